"""The domain that `fit_domain` returns."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, Namespace, by_rows, gather
from polyframe.backend.neighbours import Search
from polyframe.errors import InputError
from polyframe.fitting.domains.gaps import Filler, features
from polyframe.fitting.domains.misfits import MOST_NEIGHBOURS, SLACK, Rebuilt, Reference
from polyframe.fitting.encoders import PlainEncoder
from polyframe.operators.base import OPERATOR
from polyframe.operators.edge import Question, answer, refuse
from polyframe.operators.manifolds.domain import ScaledDomain
from polyframe.operators.manifolds.finders import Finder, Measure, Nearest, where_finite
from polyframe.storage import Floats, Maybe, Nested, Number, Whole, require, stored

_UNSEEN = 2.0
"""The least score of a row with a level that the sample lacks."""
_STEEP = 16
"""Under 1, a term that only draws an edge is raised to this power, so that it ranks nothing."""


@stored(
    "fitted-domain",
    **OPERATOR,
    encoder=Nested(PlainEncoder, "n e"),
    filler=Maybe(Nested(Filler, "e")),
    sample=Floats("N e"),
    rows=Maybe(Floats("N n", finite=False)),
    scale=Floats("e", above=0),
    dim=Whole(1, "e"),
    neighbours=Whole(2, "N"),
    count=Whole(2, MOST_NEIGHBOURS),
    threshold=Number(above=0, most=1),
    slack=Floats("N", above=0),
    repeats=Floats("N", least=1),
    resolution=Number(least=0),
    centre=Floats("e"),
    ranges=Floats("4 e"),
    levels=Floats("n", least=1, finite=False),
    edges=Floats("4"),
    common=Number(above=0),
)
class FittedDomain(ScaledDomain):
    """The points that the sample's rows can rebuild about as well as they rebuild each other.

    The `sample` holds the sites' features over `scale`, and `rows` their columns if those differ.
    A point is rebuilt from `count` sites. A site with `common` repeats is inside, wherever it
    lies. `Reference` describes `slack`, `repeats` and `resolution`; and the functions `ranges`,
    `known_levels` and `edges` what is named after them.
    """

    _encoder: PlainEncoder
    _filler: Filler | None
    _rows: Array | None
    _count: int
    _slack: Array
    _repeats: Array
    _resolution: float
    _centre: Array
    _ranges: Array
    _levels: Array
    _edges: Array
    _common: float

    def __init__(self, reference: Reference, search: Search, **fields: Any) -> None:
        self._backend = reference.backend
        self._sample = reference.sites
        self._slack = reference.slack
        self._repeats = reference.repeats
        self._resolution = reference.resolution
        self._search = search
        vars(self).update({f"_{name}": value for name, value in fields.items()})

    def __check__(self) -> None:
        require(self._dim < self._neighbours, "it has too few neighbours")
        require(self._count < self._sample.shape[0], "it has too few rows")
        require(self._encoder.schema == self._schema, "its encoder is for other columns")
        require((self._rows is None) == self._encoder.is_identity, "its rows do not suit it")
        require(np.all(self._ranges[2:] > 0), "a margin is not positive")

    @property
    def sample(self) -> Array:
        """The ``(N, n)`` distinct rows, with a category as its place among the schema's levels."""
        return super().sample if self._rows is None else self._copy(self._rows)

    @property
    def scale(self) -> Array:
        """``(n,)``, what each column is divided by."""
        firsts = np.unique(self._encoder.sources, return_index=True)[1]
        with self._backend.scope():
            return self._copy(self._backend.xp.take(self._scale, self._backend.asarray(firsts)))

    def score(self, X: Any) -> Array:
        """How far outside each point is, ``(r,)``: below 1 inside, and 1 at the domain's edge.

        It grows with the error of rebuilding the point from its neighbours, and with any column's
        distance past its range.
        """
        return super().score(X)

    def explain(self, X: Any) -> Array:
        """``(r, n)``: each column's share of the `score`. A row's shares sum to 1.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> d = pf.fit_domain(np.random.default_rng(0).random((500, 3)))
        >>> d.explain([[0.5, 3.0, 0.5]]).round(1)
        array([[0., 1., 0.]])
        """
        return answer(self, Question(type(self).block_explain, (self.inputs,), tracking=refuse), X)

    def block_score(self, X: Array) -> Array:
        """``(..., r, 1)``"""
        return self._of_features(X, self._scores)

    def block_explain(self, X: Array) -> Array:
        """``(..., r, n)``"""
        return self._of_features(X, self._shares)

    @cached_property
    def block_width(self) -> int:
        return self._encoder.features + self._count**2

    @cached_property
    def finder(self) -> Finder:
        return Nearest(self._backend, self._sample, self._neighbours, self._search)

    @cached_property
    def _search(self) -> Search:
        return self._backend.approximate_search(self._sample)

    @property
    def _reference(self) -> Reference:
        return Reference(self._backend, self._sample, self._slack, self._repeats, self._resolution)

    def _measure(self, X: Array, measure: Measure, missing: float = np.nan) -> Array:
        if not self._encoder.is_identity:
            raise InputError(
                "this domain has categories, periods, `lonlat` or missing cells, so it has only "
                "`score`, `contains` and `explain`; for its geometry, fit plain numbers"
            )
        return super()._measure(X, measure, missing)

    def _of_features(self, X: Array, compute: Callable[[Array, Array], Array]) -> Array:
        """Apply ``compute(features, unseen)`` to a block, where `unseen` marks new levels."""
        xp = self._backend.xp
        rows = xp.reshape(X, (math.prod(X.shape[:-1]), self.inputs))
        Z = features(xp, self._encoder, self._filler, rows) / self._scale
        unseen = rows >= self._levels if self._schema.categories else None
        result = where_finite(xp, lambda Z: compute(Z, unseen), Z, self._sample, np.nan)
        return xp.reshape(xp.astype(result, X.dtype, copy=False), (*X.shape[:-1], result.shape[1]))

    def _rebuilt(self, Z: Array) -> Rebuilt:
        return self._reference.rebuild(Z, self._search(Z, self._count + 1))

    def _misfit(self, rebuilt: Rebuilt) -> Array:
        """``(r, 1)``, the part of the score that the neighbours decide. Its first kind ranks."""
        xp = self._backend.xp
        logs = self._reference.misfits(rebuilt) - self._edges
        others = xp.maximum(logs[:, 1:2], xp.maximum(logs[:, 2:3], logs[:, 3:]))
        return xp.exp(xp.maximum(logs[:, :1], xp.minimum(others, _STEEP * others)))

    def _excesses(self, Z: Array) -> Array:
        """``(r, e)``: how far each feature is past its range, in margins; negative within it."""
        low, high, below, above = (self._ranges[i, :] for i in range(4))
        return self._backend.xp.maximum((low - Z) / below, (Z - high) / above)

    def _scores(self, Z: Array, unseen: Array | None) -> Array:
        xp = self._backend.xp
        rebuilt = self._rebuilt(Z)

        def farthest(Z: Array) -> Array:
            return xp.max(self._excesses(Z), axis=1, keepdims=True)

        step = self._backend.chunk // (8 * Z.shape[1])
        excess = xp.clip(by_rows(xp, farthest, [Z], step), min=0.0)
        score = xp.maximum(self._misfit(rebuilt), _steepened(xp, excess))
        score = xp.minimum(score, self._common / (rebuilt.repeats + 1e-290))
        if unseen is None:
            return score
        return score + _UNSEEN * xp.astype(xp.any(unseen, axis=1, keepdims=True), xp.float64)

    def _shares(self, Z: Array, unseen: Array | None) -> Array:
        """Each term of the score is split among the columns, and weighed by its square."""
        xp = self._backend.xp
        rebuilt = self._rebuilt(Z)
        offsets = gather(xp, self._sample, rebuilt.rows) - Z[:, None, :]
        residual = (rebuilt.hulls.shares[:, None, :] @ offsets)[:, 0, :]
        trust = _portions(xp, 1 / rebuilt.slack)
        local = xp.clip(residual * (trust[:, None, :] @ offsets)[:, 0, :], min=0.0)
        # Among remote neighbours, the fault is in the columns that make them remote.
        trusted = xp.clip(SLACK / xp.min(rebuilt.slack, axis=1, keepdims=True), max=1.0) ** 0.5
        remote = (Z - self._centre) ** 2
        parts = trusted * _portions(xp, local) + (1 - trusted) * _portions(xp, remote)
        excesses = _steepened(xp, xp.clip(self._excesses(Z), min=0.0))
        misfit = self._misfit(rebuilt)
        unit = xp.maximum(xp.maximum(misfit, xp.max(excesses, axis=1, keepdims=True)), 1.0)
        parts = parts * (misfit / unit) ** 2 + (excesses / unit) ** 2

        sources = self._backend.asarray(self._encoder.sources)
        if not self._encoder.is_identity:
            columns = xp.arange(self.inputs, device=self._backend.device)
            parts = parts @ xp.astype(sources[:, None] == columns, xp.float64)
        if unseen is not None:
            parts = parts + _UNSEEN**2 * xp.astype(unseen, xp.float64)
        return _portions(xp, parts)


def _steepened(xp: Namespace, term: Array) -> Array:
    return term * xp.clip(term, max=1.0) ** (_STEEP - 1)


def _portions(xp: Namespace, parts: Array) -> Array:
    """Scale each row to a sum of 1."""
    parts = parts + 1e-300
    return parts / xp.sum(parts, axis=1, keepdims=True)
