"""The course of training: epochs, validation, recovery from divergence, and checkpoints."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.errors import FactorisationError, InputError, PolyframeError
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.encoding import Inputs
from polyframe.fitting.cascades.network import Network, Parameters
from polyframe.fitting.cascades.recipe import Recipe
from polyframe.fitting.cascades.trainers import TRAINERS, State
from polyframe.fitting.cascades.trees import leaves, mapped, rebuilt
from polyframe.fitting.cascades.validation import Validator
from polyframe.storage.files import Location, read_tree, write_tree

_TRIAL, _MARGIN = 0.3, 1.5
"""After this share of the epochs, a run whose loss is so many times the best becomes its copy.

The first style is spared, for it starts slowly.
"""
_PATIENCE = 0.12, 0.25
"""A run waits as long again as it took to reach its best, within these shares of the epochs."""
_AVERAGE_EVERY, _RECENCY = 4, 20.0
_SPAN = 64
"""Steps between looks at the clock."""
_SMALLEST_RATE, _WORTH_THREADS = 2**-8, 3e7
_NOISE_ROWS, _NOISE_STRIDE = 1021, 397


class Moving(NamedTuple):
    """The trainer's state, and running averages of its parameters."""

    state: State
    averages: Parameters


class _Job(NamedTuple):
    """Members of one style, and the ``(members, steps, size)`` rows that they are to learn from."""

    style: int
    moving: Moving
    order: Array

    def team(self, members: slice) -> "_Job":
        moving = mapped(lambda array: array[members, ...], self.moving)
        return _Job(self.style, moving, self.order[members, ...])


@dataclass(frozen=True)
class Run:
    """The members of one style, one for each fold.

    Attributes
    ----------
    style
        Its place in the recipe.
    best, loss, epoch
        The averages that did best on the validation rows, how well, and when.
    """

    style: int
    moving: Moving
    best: Parameters
    loss: float = math.inf
    epoch: int = 0

    @property
    def learns_profiles(self) -> bool:
        """Whether training changes the heights."""
        return self.moving.state.profile_moments is not None


@dataclass(frozen=True)
class Progress:
    """All that training needs to go on from the end of an epoch."""

    runs: list[Run]
    losses: list[float]
    validation: list[float]
    rate_factor: float = 1.0


class Training:
    """Trains the runs side by side. No method changes a `Progress`, so an interrupt spoils none."""

    def __init__(self, network: Network, batches: Batches, plan: Recipe, trainer: str) -> None:
        self.network, self.batches, self.plan = network, batches, plan
        self._backend = network.backend
        self._trainers = [
            TRAINERS[trainer](network, batches.loss, style, plan.group_lasso)
            for style in plan.styles
        ]
        self.validator = Validator(network, batches, batches.held) if batches.held else None
        shape = (_NOISE_ROWS + batches.size, network.inputs)
        shape = shape if any(style.jitter for style in plan.styles) else (shape[0], 1)
        noise = np.random.default_rng([batches.seed, 0]).standard_normal(shape, np.float32)
        self._noise = self._placed(noise / math.sqrt(batches.layout.blocks.max() + 1))

    def start(self, inputs: Sequence[Inputs]) -> Progress:
        """The progress before the first epoch, given the inputs of each style."""
        runs, seed, scores = [], self.batches.seed, self.batches.scaling.start
        for style, own in enumerate(inputs):
            members = range(style * self.plan.folds + 1, (style + 1) * self.plan.folds + 1)
            drawn = [
                self.network.initial(np.random.default_rng([seed, 0, i]), scores) for i in members
            ]
            values = [np.array(group) for group in zip(*drawn, strict=True)]
            parameters = mapped(self._placed, Parameters(values, own.gains, own.heights))
            moving = Moving(self._trainers[style].start(parameters), parameters)
            runs.append(Run(style, moving, parameters))
        return Progress(runs, [], [])

    def unfinished(self, progress: Progress) -> list[int]:
        """The runs that have epochs left, and whose validation loss has lately fallen."""
        done, epochs = len(progress.losses), self.plan.epochs
        least, most = (max(share * epochs, 4) for share in _PATIENCE)
        runs = enumerate(progress.runs if done < epochs else ())
        return [i for i, run in runs if done - run.epoch <= min(max(run.epoch, least), most)]

    def epoch(self, before: Progress, deadline: float) -> tuple[Progress, bool]:
        """Train for an epoch, and say whether it was whole. One that diverges is taken again."""
        ceiling = 4 * max([self.batches.constant_loss, *before.losses[:1]])
        active = self.unfinished(before)
        first_rate = before.rate_factor
        while before.rate_factor >= _SMALLEST_RATE:
            diverged = active
            with suppress(FactorisationError, np.linalg.LinAlgError):
                moved, steps = self._attempt(before, active, deadline)
                losses = [float(self._backend.xp.mean(own.state.loss)) / steps for own in moved]
                runs = zip(active, moved, losses, strict=True)
                diverged = [
                    i for i, own, loss in runs if not (loss <= ceiling and self._is_finite(own))
                ]
                if not diverged:
                    after = replace(before, losses=[*before.losses, min(losses)])
                    after = self._validated(after, dict(zip(active, moved, strict=True)))
                    return after, steps == self.batches.steps
            if before.rate_factor < first_rate:  # a lower rate did not help, so the harm was done
                before = self._from_best(before, diverged)
            before = replace(before, rate_factor=before.rate_factor / 2)
        raise PolyframeError(
            f"training diverged in epoch {len(before.losses) + 1}, even at a small rate; "
            "try dtype='float64', fewer `widths`, or less extreme `weights`"
        )

    def save(self, path: Location, identity: str, progress: Progress) -> None:
        """Write a checkpoint."""
        runs = []
        for run in progress.runs:
            arrays = list(map(self._backend.to_numpy, leaves([run.moving, run.best])))
            runs.append(
                {"style": run.style, "loss": run.loss, "epoch": run.epoch, "arrays": arrays}
            )
        write_tree(path, "checkpoint", vars(progress) | {"runs": runs, "identity": identity})

    def resume(self, path: Location, identity: str, start: Progress) -> Progress:
        """Read the checkpoint; or if there is none, stay at the start."""
        if not Path(path).exists():
            return start
        tree, _ = read_tree(path, "checkpoint")
        if tree.get("identity") != identity:
            raise InputError(
                f"the checkpoint {path} is of other data or settings; delete it, or name another"
            )
        runs = []
        for node in tree["runs"]:
            like = start.runs[node["style"]]
            arrays = map(self._backend.asarray, node["arrays"])
            moving, best = rebuilt(like.moving, arrays), rebuilt(like.best, arrays)
            runs.append(Run(node["style"], moving, best, node["loss"], node["epoch"]))
        return Progress(runs, tree["losses"], tree["validation"], tree["rate_factor"])

    def _is_finite(self, moving: Moving) -> bool:
        return all(math.isfinite(self._backend.largest(v)) for v in moving.averages.values)

    def _from_best(self, progress: Progress, chosen: list[int]) -> Progress:
        """Start these runs again from their best parameters, with a new optimiser."""
        runs = list(progress.runs)
        for i in chosen:
            best = runs[i].best
            moving = Moving(self._trainers[runs[i].style].start(best), best)
            runs[i] = replace(runs[i], moving=moving)
        return replace(progress, runs=runs)

    def _placed(self, array: Array) -> Array:
        return self._backend.asarray(np.array(array, self.batches.dtype, order="C"))

    def _attempt(
        self, before: Progress, active: list[int], deadline: float
    ) -> tuple[list[Moving], int]:
        """Take the active runs through an epoch, and count the steps."""
        xp, batches = self._backend.xp, self.batches
        number = len(before.losses) + 1
        first = done = (number - 1) * batches.steps
        styles = [before.runs[i].style for i in active]
        moved = []
        for state, averages in (before.runs[i].moving for i in active):
            moved.append(Moving(state._replace(loss=xp.zeros_like(state.loss)), averages))
        randoms = [np.random.default_rng([batches.seed, number, i + 1]) for i in active]
        for lot in batches.epoch(number):
            orders = [batches.order(lot, random) for random in randoms]
            for start in range(0, orders[0].shape[1], _SPAN):
                stop = min(start + _SPAN, orders[0].shape[1])
                steps = partial(self._steps, lot.rows, done, before.rate_factor)
                jobs = zip(styles, moved, (own[:, start:stop, :] for own in orders), strict=True)
                moved = self._shared(steps, list(map(_Job._make, jobs)))
                done += stop - start
                if time.monotonic() > deadline:
                    return moved, done - first
        return moved, done - first

    def _shared(self, steps: "partial[Moving]", jobs: list[_Job]) -> list[Moving]:
        """Take some steps of each run, with the work shared between threads.

        Runs are split into teams of members only until each thread has one, for each team repeats
        the interpreter's work. Then the teams take turns, so that no thread is left idle.
        """
        backend, folds = self._backend, self.plan.folds
        size = sum(math.prod(values.shape) for values in jobs[0].moving.averages.values)
        worth = 1 + int(len(jobs) * size * (self.batches.size + 200) / _WORTH_THREADS)
        threads = min(backend.workers, worth, len(jobs) * folds)
        count = -(-threads // len(jobs))
        teams = [job.team(members) for job in jobs for members in _slices(folds, count)]
        rounds = _slices(jobs[0].order.shape[1], threads // math.gcd(threads, len(teams)))
        turns = [(i, span) for span in rounds for i in range(len(teams))]

        def train(turn: tuple[int, slice]) -> None:
            i, span = turn
            teams[i] = teams[i]._replace(moving=steps(teams[i], span))

        for first in range(0, len(turns), threads):
            list(backend.map(train, turns[first : first + threads]))
        parts = [
            [team.moving for team in teams[i : i + count]] for i in range(0, len(teams), count)
        ]
        return [mapped(lambda *arrays: backend.xp.concat(arrays), *own) for own in parts]

    def _steps(self, rows: Array, done: int, rate_factor: float, job: _Job, span: slice) -> Moving:
        trainer, (state, averages) = self._trainers[job.style], job.moving
        order = job.order[:, span, :]
        numbers = done + span.start + 1 + np.arange(order.shape[1])
        total = self.plan.epochs * self.batches.steps
        rates = self._placed(rate_factor * trainer.rates(numbers, total))
        with np.errstate(all="ignore"):  # divergence is found at the end of the epoch
            for i, number in enumerate(numbers.tolist()):
                batch = gather(self._backend.xp, rows, order[:, i, :])
                first = number * _NOISE_STRIDE % _NOISE_ROWS
                noise = self._noise[first : first + order.shape[2], :]
                state = trainer.step(state, batch, noise, rates[i], number)
                if number % _AVERAGE_EVERY == 0:
                    share = min(_RECENCY * _AVERAGE_EVERY / number, 1.0)
                    averages = mapped(partial(_between, share), averages, state.parameters)
        return Moving(state, averages)

    def _validated(self, progress: Progress, moved: dict[int, Moving]) -> Progress:
        number, runs, losses = len(progress.losses), list(progress.runs), []
        for i, moving in moved.items():
            runs[i] = replace(runs[i], moving=moving)
            loss = self.validator.judge(moving.averages) if self.validator else math.nan
            losses.append(loss)
            if not self.validator or loss < runs[i].loss:
                runs[i] = replace(runs[i], best=moving.averages, loss=loss, epoch=number)
        if not self.validator:
            return replace(progress, runs=runs)
        if number == math.ceil(_TRIAL * self.plan.epochs):
            leader = min(runs, key=lambda run: run.loss)
            runs[1:] = [leader if run.loss > _MARGIN * leader.loss else run for run in runs[1:]]
        return replace(progress, runs=runs, validation=[*progress.validation, min(losses)])


def _slices(length: int, count: int) -> list[slice]:
    """At most `count` nearly equal parts, none empty."""
    count = min(count, length)
    return [slice(*span) for span in pairwise(length * i // count for i in range(count + 1))]


def _between(share: float, old: Array, new: Array) -> Array:
    return old + share * (new - old)
