"""The course of training: epochs, validation, recovery from divergence, and checkpoints."""

import math
import time
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.errors import FactorisationError, InputError, PolyframeError
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.network import Network
from polyframe.fitting.cascades.trainers import Trainer
from polyframe.fitting.cascades.validation import Validator
from polyframe.storage.files import Location, read_tree, write_tree

_TRIAL, _MARGIN = 0.3, 0.99
"""After this share of the epochs, profiles are kept if they bring the loss below this share."""
_PATIENCE = 0.25
_AVERAGE_EVERY, _RECENCY = 4, 20.0
_STINT, _SMALLEST_RATE, _WORTH_THREADS = 64, 2**-8, 3e7


@dataclass(frozen=True)
class Progress:
    """All that training needs to go on from the end of an epoch.

    Attributes
    ----------
    state, averages, best
        On the backend: the trainer's state, running averages of its parameters, and the averages
        that did best on the validation rows.
    records
        The loss and epoch of `best`: during the trial, one record for the even
        members and one for the odd ones, which have profiles.
    """

    state: list[Array]
    averages: list[Array]
    best: list[Array]
    records: list[tuple[float, int]]
    losses: list[float]
    validation: list[float]
    caution: float = 1.0


class Training:
    """Trains a stack of members. No method changes a `Progress`, so an interrupt spoils none."""

    def __init__(
        self, network: Network, trainer: Trainer, batches: Batches, labelled: bool, epochs: int
    ) -> None:
        self._network, self._trainer, self._batches = network, trainer, batches
        self._backend, self._epochs, held = network.backend, epochs, batches.held
        self._validator = None if held is None else Validator(network, held, labelled)

    def start(self, members: int, dtype: str, seed: int) -> Progress:
        """The progress before the first epoch."""
        drawn = [
            self._network.initial(np.random.default_rng([seed, 0, i + 1])) for i in range(members)
        ]
        *parameters, odd = (
            self._backend.asarray(np.array(array, dtype))
            for array in (*zip(*drawn, strict=True), np.arange(members) % 2)
        )
        records = [(math.inf, 0)] * (2 if self._network.profiles[0] else 1)
        return Progress(
            self._trainer.start(parameters, odd), parameters, parameters, records, [], []
        )

    def is_over(self, progress: Progress) -> bool:
        """Whether all epochs are done, or the validation loss has long stopped falling."""
        done, best = len(progress.losses), max(record[1] for record in progress.records)
        return done >= self._epochs or done - best > max(_PATIENCE * self._epochs, 4)

    def epoch(self, before: Progress, deadline: float) -> tuple[Progress, bool]:
        """Train for an epoch, and say whether it was whole. One that diverges is taken again."""
        ceiling = 4 * max([1.0, math.log(self._network.outputs), *before.losses[:1]])
        while before.caution >= _SMALLEST_RATE:
            try:
                after, whole = self._attempt(before, deadline)
                finite = all(map(math.isfinite, map(self._backend.largest, after.averages)))
                if finite and after.losses[-1] < ceiling:
                    return self._validate(after), whole
            except (FactorisationError, np.linalg.LinAlgError):
                pass
            before = replace(before, caution=before.caution / 2)
        raise PolyframeError(
            f"training diverged in epoch {len(before.losses) + 1}, even at a small rate; "
            "try dtype='float64', fewer `widths`, or less extreme `weights`"
        )

    def _decided(self, progress: Progress) -> Progress:
        """End the trial: both members of each pair become copies of the one of the better kind."""
        if len(progress.records) == 1:
            return progress
        xp, count = self._backend.xp, progress.best[0].shape[0]
        kind = int(progress.records[1][0] < _MARGIN * progress.records[0][0])
        winners = np.arange(count) // 2 * 2 + kind
        winners = self._backend.asarray(np.where(winners < count, winners, kind))
        state, averages, best = (
            [xp.take(array, winners, axis=0) for array in arrays]
            for arrays in (progress.state, progress.averages, progress.best)
        )
        records = [progress.records[kind]]
        return replace(progress, state=state, averages=averages, best=best, records=records)

    def result(self, progress: Progress) -> tuple[list[Array], Array | None, int, float]:
        """The best layers, their profiles' heights unless flat, their epoch and temperature."""
        progress, knots, heights = self._decided(progress), self._batches.knots, None
        best, ((_, epoch),), temperature = progress.best, progress.records, 1.0
        if not epoch:
            raise InputError("the loss on `validation` is never finite; check it for huge values")
        if self._validator and knots and self._backend.xp.any(best[-1] != 0):
            heights = self._validator.smoothed(best[:-1], best[-1], knots)
            best = [*best[:-1], heights]
        if self._validator:
            ((_, temperature),) = self._validator.scores(best)
        return self._network.layers(best), heights, epoch, temperature

    def save(self, path: Location, identity: str, progress: Progress) -> None:
        """Write a checkpoint."""
        arrays = {name: list(map(self._backend.to_numpy, vars(progress)[name])) for name in _ARRAYS}
        write_tree(path, "checkpoint", vars(progress) | arrays | {"identity": identity})

    def resume(self, path: Location, identity: str) -> Progress | None:
        """Read the checkpoint, if there is one."""
        if not Path(path).exists():
            return None
        tree, _ = read_tree(path, "checkpoint")
        if tree.get("identity") != identity:
            raise InputError(
                f"the checkpoint {path} is of other data or settings; delete it, or name another"
            )
        tree |= {name: list(map(self._backend.asarray, tree[name])) for name in _ARRAYS}
        return Progress(*(tree[field.name] for field in fields(Progress)))

    def _attempt(self, before: Progress, deadline: float) -> tuple[Progress, bool]:
        backend, xp, batches = self._backend, self._backend.xp, self._batches
        first = done = len(before.losses) * batches.steps
        arrays = [*before.averages, xp.zeros_like(before.state[0]), *before.state[1:]]
        lots = batches.epoch(len(before.losses) + 1)
        for rows, order in ((r, o[:, i:j, :]) for r, o in lots for i, j in _spans(o.shape[1])):
            steps = done + 1 + np.arange(order.shape[1])
            rates = before.caution * self._trainer.rates(steps, self._epochs * batches.steps)
            arrays = self._stint(
                arrays, rows, order, xp.astype(backend.asarray(rates), rows.dtype), done
            )
            done += order.shape[1]
            if time.monotonic() > deadline:
                break
        averages, state = arrays[: self._network.count], arrays[self._network.count :]
        losses = [*before.losses, float(xp.mean(state[0])) / (done - first)]
        after = replace(before, state=state, averages=averages, losses=losses)
        return after, done - first == batches.steps

    def _stint(
        self, arrays: list[Array], rows: Array, order: Array, rates: Array, done: int
    ) -> list[Array]:
        """Take some steps, with the members shared between threads."""
        backend, xp, count = self._backend, self._backend.xp, self._network.count

        def train(team: slice) -> list[Array]:
            own = [array[team, ...] for array in arrays]
            averages, state = own[:count], own[count:]
            with np.errstate(all="ignore"):  # divergence is found at the end of the epoch
                for i, number in enumerate(range(done + 1, done + 1 + order.shape[1])):
                    batch = gather(xp, rows, order[team, i, :])
                    state = self._trainer.step(state, batch, rates[i], number)
                    if number % _AVERAGE_EVERY == 0:
                        share = min(_RECENCY * _AVERAGE_EVERY / number, 1.0)
                        pairs = zip(averages, self._trainer.parameters(state), strict=True)
                        averages = [old + share * (new - old) for old, new in pairs]
            return averages + state

        members = order.shape[0]
        work = sum(math.prod(array.shape) for array in arrays[:count]) * (order.shape[2] + 200)
        teams = min(backend.workers, members, 1 + int(work / _WORTH_THREADS))
        bounds = pairwise(members * i // teams for i in range(teams + 1))
        results = backend.map(train, [slice(*span) for span in bounds])
        return [xp.concat(parts) for parts in zip(*results, strict=True)]

    def _validate(self, progress: Progress) -> Progress:
        backend, xp = self._backend, self._backend.xp
        number, members = len(progress.losses), progress.best[0].shape[0]
        if self._validator is None:
            return replace(progress, best=progress.averages, records=[(math.nan, number)])
        scores = self._validator.scores(progress.averages, apart=len(progress.records) > 1)
        gains = [new[0] < old[0] for new, old in zip(scores, progress.records, strict=True)]
        better = backend.asarray(np.resize(gains, members))
        progress = replace(
            progress,
            best=[
                xp.where(xp.reshape(better, (-1, 1, 1, 1)), new, old)
                for new, old in zip(progress.averages, progress.best, strict=True)
            ],
            records=[
                (loss, number) if gain else old
                for gain, (loss, _), old in zip(gains, scores, progress.records, strict=True)
            ],
            validation=[*progress.validation, min(loss for loss, _ in scores)],
        )
        return self._decided(progress) if number >= _TRIAL * self._epochs else progress


def _spans(steps: int) -> list[tuple[int, int]]:
    return [(i, min(i + _STINT, steps)) for i in range(0, steps, _STINT)]


_ARRAYS = ("state", "averages", "best")
