"""A trained ensemble of cascades, in the caller's units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.errors import InputError
from polyframe.fitting.cascades.additive import Additive
from polyframe.fitting.cascades.encoding import Inputs, Knots, Seen, Squashing
from polyframe.fitting.cascades.features import TableEncoder
from polyframe.fitting.cascades.losses import LINKS, linked, unlinked
from polyframe.fitting.cascades.neighbours import RowPackage
from polyframe.fitting.cascades.paths import integrated, through_link
from polyframe.fitting.cascades.report import CascadeReport
from polyframe.fitting.cascades.uncertainty import Uncertainty
from polyframe.fitting.explanations import Shortcut
from polyframe.fitting.model import MODEL, Model
from polyframe.operators.cascades.cascade import Cascade
from polyframe.storage import Floats, Labels, Maybe, Nested, Text, require, stored


@stored(
    "cascade-model",
    **MODEL,
    operator=Nested(Cascade, "m=k"),
    encoder=Nested(TableEncoder, "n"),
    squashing=Nested(Squashing, "n=e"),
    knots=Maybe(Nested(Knots, "n=e p K")),
    member_inputs=Nested(Inputs, "n=e s p K"),
    shares=Maybe(Floats("s 1 k", least=0)),
    constant=Floats("1 k|1"),
    additive=Maybe(Nested(Additive, "n=e k p K")),
    package=Maybe(Nested(RowPackage, "n=e k p K")),
    link=Text(LINKS),
    scale=Floats("1 k|1", least=0),
    offset=Floats("1 k|1"),
    uncertainty=Maybe(Nested(Uncertainty, "n=e m")),
    report=Nested(CascadeReport, "m", host=True),
    classes=Maybe(Labels("m"), host=True),
)
class CascadeModel(Model):
    """A blend of a stack of cascades, an additive model and a package, on a table's features.

    The scores are the sum of the `constant`, the cascades times their `shares`, and the other two.
    The predictions are ``link(scores * scale + offset)``. With no shares, each cascade predicts
    alone, and the model is their mean.
    """

    def __init__(
        self,
        operator: Cascade,
        *,
        encoder: TableEncoder,
        squashing: Squashing,
        knots: Knots | None,
        member_inputs: Inputs,
        shares: Array | None,
        constant: Array,
        additive: Additive | None,
        package: RowPackage | None,
        link: str,
        scale: Array,
        offset: Array,
        uncertainty: Uncertainty | None,
        classes: Array | None,
        **parts: Any,
    ) -> None:
        super().__init__(operator, **parts)
        self._encoder, self._squashing, self._knots = encoder, squashing, knots
        self._member_inputs, self._shares, self._constant = member_inputs, shares, constant
        self._additive, self._package = additive, package
        self._link, self._scale, self._offset = link, scale, offset
        self._uncertainty = uncertainty
        self._classes = classes
        self._outputs = operator.outputs + (link == "logistic")

    def __check__(self) -> None:
        inputs, operator = self._member_inputs, self._operator
        require(operator.stack == inputs.gains.shape[:1], "a model needs one stack of cascades")
        require(operator.inputs == inputs.width, "the inputs do not suit the cascades")
        require(len(self._encoder.sources) == len(self._squashing.gain), "the features disagree")
        require(self._encoder.plain.schema == self._schema, "the encoder is of other columns")
        outputs = operator.outputs + (self._link == "logistic")
        require(outputs == self._outputs, "the cascades do not suit the outputs")
        parts = (inputs, self._additive, self._package and self._package.inputs)
        tabled = {part.heights is not None for part in parts if part}
        require(tabled == {self._knots is not None}, "profiles lack knots or heights")
        require(self._shares is not None or not any(parts[1:]), "a blend needs shares")

    @property
    def classes(self) -> Array | None:
        return None if self._classes is None else self._classes.copy()

    @cached_property
    def block_width(self) -> int:
        return self._members * (self._operator.inputs + 128) + len(self._encoder.sources)

    def block_values(self, X: Array) -> Array:
        seen = self._seen(X)
        Y = self._operator.block_values(self._entered(seen, X.dtype))
        return self._left(self._predictions(self._scores(seen, Y)), X.dtype)

    def block_vjp(self, X: Array, G: Array) -> Array:
        return self._pull_back(X)(G)

    def block_jacobian(self, X: Array) -> Array:
        return self._by_output(X, self._pull_back(X))

    def block_std(self, X: Array) -> Array:
        if self._members == 1 and self._uncertainty is None:
            raise InputError("`std` needs an ensemble or held-out rows; fit with `members` above 1")
        Z, scores, variance = self.block_parts(X)
        if self._uncertainty is not None:
            variance, _ = self._uncertainty.variances(self._backend.xp, Z, scores, variance)
        return self._left(self._backend.xp.sqrt(variance), X.dtype)

    def block_interval(self, X: Array, coverage: float) -> Array:
        if self._uncertainty is None:
            raise InputError(
                "an interval is calibrated on held-out rows, and this cascade has none; "
                "fit it with `validation` above 0, on 10 rows or more"
            )
        xp = self._backend.xp
        Z, scores, spread = self.block_parts(X)
        size = xp.sqrt(sum(self._uncertainty.variances(xp, Z, scores, spread)))
        centre = self._predictions(scores)
        ends = self._backend.asarray(self._uncertainty.bounds(coverage))
        bounds = xp.concat([centre + size * end for end in xp.unstack(ends)], axis=-1)
        return self._left(xp.clip(bounds, min=0.0) if self._link == "exp" else bounds, X.dtype)

    def block_parts(self, X: Array) -> tuple[Array, Array, Array]:
        """Squashed features, scores, and the variance of the members; each ``(..., 1, r, ·)``."""
        xp, seen = self._backend.xp, self._seen(X)
        Y = self._operator.block_values(self._entered(seen, X.dtype))
        correction = min(self._members - 1, 1)
        spread = xp.var(self._predictions(Y), axis=-3, correction=correction, keepdims=True)
        return seen.Z, self._scores(seen, Y), spread

    @property
    def _shortcut(self) -> Shortcut:
        return self._integrated_gradients

    def _integrated_gradients(self, X: Array, centre: Array) -> Array:
        xp, inputs, package = self._backend.xp, self._member_inputs, self._package
        start, end = self._seen(centre[None, :]), self._seen(X)

        def of_cascades(V: Array) -> Callable[[Array], Array]:
            return self._operator.block_linearised(V)[1]

        parts = integrated(xp, of_cascades, inputs(xp, start), inputs(xp, end), self._shares)
        parts = inputs.by_feature(xp, end, parts)
        if self._additive is not None:
            parts = parts + self._additive.terms(xp, end) - self._additive.terms(xp, start)
        if package is not None:
            gradient = self._kernel_sum("gradient", xp.float64)

            def of_package(V: Array) -> Callable[[Array], Array]:
                return lambda G: gradient(V @ package.metric, G) @ package.metric.mT

            ends = package.inputs(xp, start), package.inputs(xp, end)
            own = integrated(xp, of_package, *ends, xp.ones_like(package.constant)[None, ...])
            parts = parts + package.inputs.by_feature(xp, end, own)
        if not np.array_equal(sources := self._encoder.sources, np.arange(self.inputs)):
            by_column = np.equal.outer(sources, np.arange(self.inputs)).astype(float)
            parts = parts @ self._backend.asarray(by_column)
        if self._link == "identity":
            return parts * self._scale.mT
        return through_link(xp, self._predictions, self.block_parts(centre[None, :])[1], parts)

    @property
    def _members(self) -> int:
        return self._operator.stack[0]

    @cached_property
    def _kernel_sums(self) -> dict[tuple[str, Any], Callable[..., Array]]:
        return {}

    def _kernel_sum(self, kind: str, dtype: Any) -> Callable[..., Array]:
        """The package's "values" or "gradient", prepared for one precision."""
        assert self._package is not None
        if (kind, dtype) not in self._kernel_sums:
            backend, package = self._backend, self._package
            self._kernel_sums[kind, dtype] = (
                package.prepared(backend, dtype)
                if kind == "values"
                else backend.kernel_gradient(package.expansion(backend, dtype))
            )
        return self._kernel_sums[kind, dtype]

    def _columns(self, X: Array) -> Array:
        """Float64 ``(..., 1, r, n)``, with an axis for the members."""
        return self._backend.xp.astype(X, self._backend.xp.float64, copy=False)[..., None, :, :]

    def _features(self, X: Array) -> Array:
        """A row with any feature that is not finite is NaN throughout."""
        xp = self._backend.xp
        features = self._encoder.encode(xp, self._columns(X))
        return xp.where(xp.all(xp.isfinite(features), axis=-1, keepdims=True), features, np.nan)

    def _seen(self, X: Array) -> Seen:
        xp = self._backend.xp
        return Seen.of(xp, self._squashing(xp, self._features(X)), self._knots)

    def _entered(self, seen: Seen, dtype: Any) -> Array:
        xp = self._backend.xp
        dtype = dtype if self._operator.single else xp.float64
        return xp.astype(self._member_inputs(xp, seen), dtype, copy=False)

    def _placed(self, seen: Seen, dtype: Any) -> Array:
        """The rows in the package's metric."""
        assert self._package is not None
        xp = self._backend.xp
        return xp.astype(self._package.inputs(xp, seen) @ self._package.metric, dtype, copy=False)

    def _scores(self, seen: Seen, Y: Array) -> Array:
        """Blend the cascades' outputs Y with the other parts."""
        xp = self._backend.xp
        if self._shares is None:
            return Y
        scores = xp.sum(Y * self._shares, axis=-3, keepdims=True) + self._constant
        if self._additive is not None:
            scores = scores + self._additive.trainable(self._backend)(xp, seen)
        if self._package is not None:
            scores = scores + self._kernel_sum("values", Y.dtype)(self._placed(seen, Y.dtype))
        return scores

    def _predictions(self, scores: Array) -> Array:
        return linked(self._backend.xp, self._link, scores * self._scale + self._offset)

    def _left(self, results: Array, dtype: Any) -> Array:
        """Drop the members' axis."""
        xp = self._backend.xp
        mean = results[..., 0, :, :] if results.shape[-3] == 1 else xp.mean(results, axis=-3)
        return xp.astype(mean, dtype, copy=False)

    def _pull_back(self, X: Array) -> Callable[[Array], Array]:
        xp, seen, columns = self._backend.xp, self._seen(X), self._columns(X)
        Y, through_cascades = self._operator.block_linearised(self._entered(seen, X.dtype))
        predictions = None if self._link == "identity" else self._predictions(self._scores(seen, Y))
        slopes = self._squashing.slope(xp, self._features(X))
        shares = 1 / self._members if self._shares is None else self._shares

        def pull_back(G: Array) -> Array:
            G = xp.astype(G, xp.float64)[..., None, :, :]
            G = unlinked(xp, self._link, predictions, G) * self._scale
            by_inputs = through_cascades(xp.astype(xp.ones_like(Y) * shares * G, Y.dtype))
            by_Z = self._member_inputs.pull_back(xp, seen, xp.astype(by_inputs, xp.float64))
            if self._additive is not None:
                by_Z = by_Z + self._additive.pull_back(xp, seen, G)
            if self._package is not None:
                gradient = self._kernel_sum("gradient", Y.dtype)
                by_place = gradient(self._placed(seen, Y.dtype), xp.astype(G, Y.dtype))
                by_inputs = xp.astype(by_place, xp.float64) @ self._package.metric.mT
                by_Z = by_Z + self._package.inputs.pull_back(xp, seen, by_inputs)
            by_X = self._encoder.pull_back(xp, columns, (by_Z * slopes)[..., None, :])
            return self._left(by_X[..., 0, :], X.dtype)

        return pull_back
