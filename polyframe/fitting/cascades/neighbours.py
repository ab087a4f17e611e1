"""A package centred on the training rows, which catches the local structure that cascades miss.

Distances are in a metric learned from the cascades: a power of the average outer product of their
gradients, as in a recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe.fitting.cascades import ridge
from polyframe.fitting.cascades.additive import Additive
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.encoding import Inputs, Seen
from polyframe.fitting.cascades.network import Parameters
from polyframe.fitting.cascades.training import Run, Training
from polyframe.fitting.cascades.trees import mapped
from polyframe.fitting.cascades.validation import Validator
from polyframe.storage import Floats, Nested, Number, carried, require, stored

MOST_INPUTS, MOST_SCORES = 300, 32
_MOST_CENTRES, _MOST_CELLS, _MOST_KEPT = 42_000, 2**23, 24_000
_SEARCHED, _JUDGED, _BLENDED = 1500, 500, 3000
"""The centres while settings are tried; the held rows that suffice for that, and for a blend."""
_ROUGH, _SMOOTH, _FLAT = 0.01, 0.4, 1.5
"""The shifts of the kernel, where rows have length 1."""
_SMOOTHINGS = (0.004, 0.02, 0.1, 0.5, 2.5, 10.0)
_FLAT_SMOOTHINGS = (0.0005, 0.003, 0.02, 0.1, 0.5, 2.5)
_DIAGONAL, _POWER, _TERMS = 0.7, 0.7, 0.5
"""The products' shrinkage to their diagonal, their power, and the additive terms' say."""
_MANY, _FEW_AXES = 6000, 24
"""With many centres, the metric has at most so many axes."""
_HOPELESS = 3.0
"""A package whose loss is so many times the best other part's is not worth solving in full."""
_UNNOTICED, _FINEST = 0.05, 0.005
"""A solve may leave this share of the rival's error, and need not pass this share of the spread."""


@stored(
    "row-package",
    inputs=Nested(Inputs, "n p K"),
    metric=Floats("width axes"),
    centres=Floats("rows axes", single=True),
    coefficients=Floats("rows k"),
    constant=Floats("1 k"),
    shift=Number(above=0),
)
@dataclass(frozen=True, eq=False)
class RowPackage:
    """k scores: a sum of order-1 kernels, in the space of one member's `inputs` times `metric`."""

    inputs: Inputs
    metric: Array
    centres: Array
    coefficients: Array
    constant: Array
    shift: float

    def __check__(self) -> None:
        fitting = (self.inputs.gains.shape[0], self.inputs.width) == (1, self.metric.shape[0])
        require(fitting, "the metric does not suit the inputs")

    def expansion(self, backend: Backend, dtype: object) -> Expansion:
        """The kernel sum, in one precision."""
        centres = backend.xp.astype(self.centres, dtype)
        return ridge.expansion(
            backend, _radial(self.shift), centres, self.coefficients, self.constant
        )

    def prepared(self, backend: Backend, dtype: object) -> Callable[[Array], Array]:
        """The map from points in the metric to the scores.

        A fused sum works on many rows at once, so one row is quicker by a matrix product.
        """
        expansion = self.expansion(backend, dtype)
        fused = backend.kernel_sum(expansion)
        phi = ridge.pairwise(backend, expansion.radial, expansion.centres)

        def values(X: Array) -> Array:
            if X.shape[-2] == 1 and dtype == backend.xp.float64 and not backend.tracked(X):
                return phi(X) @ expansion.weights + self.constant
            return fused(X)

        return values


class Settings(NamedTuple):
    """The run whose inputs and gradients make the metric, and the kernel's shift and smoothing."""

    run: int
    shift: float
    smoothing: float


class Trial(NamedTuple):
    """Some settings, and their loss and ``(R, k)`` scores on the first held rows."""

    loss: float
    settings: Settings
    scores: HostArray


class _Space(NamedTuple):
    """One member's inputs, on the host, and the average outer product of its gradients by them."""

    inputs: Inputs
    products: HostArray


class Neighbours:
    """Fits the package: on the rows of each fold, to be judged, and then on all rows.

    The `rival` is the least loss of the blend's other parts.
    """

    def __init__(
        self,
        training: Training,
        validator: Validator,
        runs: Sequence[Run],
        additives: Sequence[Additive | None],
        seen_by_fold: Callable[[int], Seen],
        rival: float,
    ) -> None:
        self._rival = rival
        constant = training.batches.scaling.start + np.zeros_like(validator.held.weights)
        unexplained = min(rival / validator.loss(constant), 1)
        self._tolerance = max(_UNNOTICED * unexplained**0.5, _FINEST)
        self._network = training.network
        self._batches = training.batches
        self._backend = training.network.backend
        self._validator = validator
        self._held = validator.held
        self._additives = additives
        self._seen_by_fold = seen_by_fold
        random = np.random.default_rng([self._batches.seed, 0, 0])
        count = min(_MOST_CENTRES, _MOST_CELLS // self._network.inputs)
        table = self._batches.table
        rows = random.permutation(table.some(count, random))
        self._numbers, weights = _distinct(self._batches, rows)
        self._seen, self._Y, _ = self._batches.seen(table, self._numbers)
        self._weights = self._backend.asarray(weights)
        self._copies = len(rows) / len(self._numbers)
        self._spaces = [self._spaces_of(run.best) for run in runs]
        self._learned = [run.learns_profiles for run in runs]

    def validated(self) -> Trial | None:
        """The best settings; or None, if their loss is far from the rival one."""
        rows = len(self._numbers)
        searched = min(max(rows // 6, _SEARCHED), _MANY)
        judged = max(searched // 3, _JUDGED) * round(self._copies)
        trial = partial(self._best, smoothings=_SMOOTHINGS, centres=searched, judged=judged)
        rough = min(
            (trial(run, _ROUGH) for run in range(len(self._spaces))), key=attrgetter("loss")
        )
        smooth = trial(rough.settings.run, _SMOOTH)
        if smooth.loss < rough.loss:
            # A flat kernel needs straight inputs, which another run may have.
            runs = range(len(self._spaces)) if rows <= _SEARCHED else [rough.settings.run]
            flat = [trial(run, _FLAT, smoothings=_FLAT_SMOOTHINGS) for run in runs]
            smooth = min(smooth, *flat, key=attrgetter("loss"))
        # More rows than were searched resolve more detail, which suits the rough kernel.
        best = smooth if smooth.loss * max(rows / searched, 1) ** 0.02 < rough.loss else rough
        if not best.loss < _HOPELESS * self._rival:
            return None
        run, shift, smoothing = best.settings
        factors = (1 / 9, 1 / 3, 1, 3) if self._network.outputs < 3 else (1,)
        least = _FLAT_SMOOTHINGS[0] if shift == _FLAT else _SMOOTHINGS[0] / 3
        smoothings = [max(smoothing * factor, least) for factor in factors]
        return self._best(run, shift, smoothings, _MOST_CENTRES, _BLENDED)

    def package(self, settings: Settings, factor: HostArray) -> RowPackage:
        """The package on all rows, on the backend, with its scores times a ``(1, k)`` factor."""
        # Members that learn their profiles learn different ones, which cannot be averaged.
        spaces = self._spaces[settings.run][: 1 if self._learned[settings.run] else None]
        heights = [space.inputs.heights for space in spaces if space.inputs.heights is not None]
        inputs = Inputs(
            spaces[0].inputs.direct,
            np.mean([space.inputs.gains for space in spaces], axis=0),
            np.mean(heights, axis=0) if heights else None,
        )
        space = _Space(inputs, np.mean([space.products for space in spaces], axis=0))
        additives = [own for own in self._additives if own is not None]
        additive = Additive.mean(additives) if additives else None
        rows = np.arange(len(self._numbers))
        found = self._fit(space, additive, rows, settings.shift, [settings.smoothing])
        if len(rows) > _MOST_KEPT:
            found = self._thinned(found, settings.smoothing)
        scale = self._backend.asarray(factor)
        return replace(
            found, coefficients=found.coefficients * scale, constant=found.constant * scale
        )

    def _thinned(self, package: RowPackage, smoothing: float) -> RowPackage:
        """Nearly the same function, quicker to evaluate: refit on the centres that weigh most."""
        backend, xp = self._backend, self._backend.xp
        sizes = backend.to_numpy(squared_norms(xp, package.coefficients))[:, 0]
        kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_KEPT])
        centres = gather(xp, package.centres, backend.asarray(kept))
        values = package.prepared(backend, xp.float64)(xp.astype(centres, xp.float64))
        slight = backend.asarray(np.full(values.shape[1], min(smoothing / 10, _SMOOTHINGS[1])))
        weights = xp.ones_like(values[:, :1])
        solved = ridge.solve(
            backend, _radial(package.shift), centres, values, weights, slight, self._tolerance / 2
        )
        return RowPackage(package.inputs, package.metric, centres, *solved, package.shift)

    def _best(
        self, run: int, shift: float, smoothings: Sequence[float], centres: int, judged: int
    ) -> Trial:
        """The best smoothing, on enough folds to judge by."""
        backend, held, scores = self._backend, self._held, []
        for i, fold in enumerate(self._batches.folds[: 1 if held.shared else None]):
            rows = np.flatnonzero(~np.isin(self._numbers, fold.barred))[:centres]
            found = self._fit(self._spaces[run][i], self._additives[i], rows, shift, smoothings)
            seen = self._seen_by_fold(i)
            scores.append(backend.to_numpy(_scores(backend, found, seen)))
            if sum(map(len, scores)) >= judged:
                break
        trials = np.split(held.pooled(scores), len(smoothings), axis=1)
        trials = [trial + self._batches.scaling.start for trial in trials]
        losses = np.nan_to_num([self._validator.loss(trial) for trial in trials], nan=np.inf)
        best = int(np.argmin(losses))
        return Trial(losses[best], Settings(run, shift, smoothings[best]), trials[best])

    def _fit(
        self,
        space: _Space,
        additive: Additive | None,
        rows: HostArray,
        shift: float,
        smoothings: Sequence[float],
    ) -> RowPackage:
        """A package on some of the rows, with the scores of each smoothing side by side."""
        backend, xp = self._backend, self._backend.xp
        inputs = carried(space.inputs, backend.asarray)
        V, Y, weights = (
            gather(xp, array, backend.asarray(rows))
            for array in (inputs(xp, self._seen)[0, ...], *self._working(additive))
        )
        centred = V[: min(len(rows), _MANY), :]
        centred = centred - xp.mean(centred, axis=0)
        covariance = backend.to_numpy(centred.mT @ centred) / centred.shape[0]
        axes = _FEW_AXES if len(self._numbers) > _MANY else MOST_INPUTS
        metric = backend.asarray(_metric(space.products, covariance, self._network.profiles, axes))
        centres = xp.astype(V @ metric, xp.float32)
        smoothing = backend.asarray(np.repeat(smoothings, Y.shape[1]))
        Y = xp.concat([Y] * len(smoothings), axis=1)
        solved = ridge.solve(
            backend, _radial(shift), centres, Y, weights, smoothing, self._tolerance
        )
        return RowPackage(inputs, metric, centres, *solved, shift)

    def _working(self, additive: Additive | None) -> tuple[Array, Array]:
        """The responses and weights of a Newton step from the additive model, less the start."""
        xp, loss = self._backend.xp, self._batches.loss
        start = self._backend.asarray(self._batches.scaling.start)
        scores = start + xp.zeros_like(self._weights)
        if additive is not None:
            scores = carried(additive, self._backend.asarray)(xp, self._seen)[0, ...]
        curvature = xp.max(loss.curvature(xp, scores, self._Y), axis=1, keepdims=True)
        curvature = xp.maximum(curvature, 0.2 * xp.mean(curvature))
        responses = scores - start - loss.errors(xp, scores, self._Y)[1] / curvature
        weights = curvature * self._weights
        return responses, weights / xp.mean(weights)

    def _spaces_of(self, run: Parameters) -> list[_Space]:
        """Those of each member of a run."""
        backend, xp, network = self._backend, self._backend.xp, self._network
        members, batches = run.gains.shape[0], self._batches
        rows = backend.asarray(batches.encode(batches.table, self._numbers[:1000]))
        X, _ = network.enter(run, xp.broadcast_to(rows, (members, *rows.shape)))
        (*_, scores), backward = network.through(run.values, X)
        # A random combination of the scores at each row gives the sum over them, on average.
        signs = np.random.default_rng(0).choice([-1, 1], scores.shape).astype(batches.dtype)
        roots = xp.sqrt(batches.loss.curvature(xp, scores, network.targets(rows)[0]))
        J = backward(backend.asarray(signs) * roots, True)[0][0]
        products = backend.to_numpy(backend.matmul(J.mT, J)).astype(float)
        _, gains, heights = mapped(lambda a: backend.to_numpy(a).astype(float), run)
        spaces = []
        for i in range(members):
            own = None if heights is None else heights[i : i + 1]
            spaces.append(_Space(Inputs(batches.layout.direct, gains[i : i + 1], own), products[i]))
        return spaces


def _distinct(batches: Batches, rows: HostArray) -> tuple[HostArray, HostArray]:
    """The first of each set of copies among some rows, and the sets' ``(r, 1)`` total weights."""
    weights = batches.table.targets(rows)[1]
    if batches.units is None or batches.table.data.groups is not None:
        return rows, weights
    units = batches.units[rows]
    sets = np.where(units < 0, -1 - np.arange(len(rows)), units)
    _, first, labels = np.unique(sets, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return rows[first[order]], np.bincount(labels, weights[:, 0])[order, None]


def _scores(backend: Backend, package: RowPackage, seen: Seen) -> Array:
    xp = backend.xp
    points = package.inputs(xp, seen)[0, ...] @ package.metric
    return package.prepared(backend, xp.float32)(xp.astype(points, xp.float32))


def _radial(shift: float) -> Radial:
    return Radial(1, degree=0, shift=shift)


def _metric(products: HostArray, covariance: HostArray, terms: int, axes: int) -> HostArray:
    """The ``(width, axes)`` map to the principal axes of a space where rows have length 1.

    The last so many inputs are additive `terms`, which count whatever the gradients say.
    """

    def normalised(form: HostArray) -> HostArray:
        size = np.sum(form * covariance)
        return np.asarray(form / size if size > 1e-100 else 0 * form)

    varied = np.diag(covariance) > 1e-20
    products = products * np.outer(varied, varied)
    products = (1 - _DIAGONAL) * products + _DIAGONAL * np.diag(np.diag(products))
    sizes, turn = np.linalg.eigh(products / max(products.max(), 1e-300))
    form = normalised(turn * (np.maximum(sizes, 0) + 1e-6) ** _POWER @ turn.T)
    is_term = np.arange(len(form)) >= len(form) - terms
    form = normalised(form + _TERMS * normalised(np.diag(1.0 * (is_term & varied))))
    sizes, turn = np.linalg.eigh(form)
    root = turn * np.sqrt(np.maximum(sizes, 0))
    sizes, turn = np.linalg.eigh(root.T @ covariance @ root)
    kept = min(max(int(np.sum(sizes > 1e-7)), 1), axes)
    return np.asarray(root @ turn[:, -kept:] * varied.any())
