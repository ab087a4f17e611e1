"""Many polyharmonic splines on shared centres."""

import copy
import math
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data import Schema
from polyframe.data.frames import column_names, same_order
from polyframe.data.inputs import as_matrix, common_stack, is_single, one_of, per_row, training
from polyframe.errors import FactorisationError, InputError
from polyframe.operators.base import FUNCTION, RandomFunction
from polyframe.operators.splines.costs import can_factorise, is_iterative_quicker
from polyframe.operators.splines.dipoles import WithDipoles
from polyframe.operators.splines.equations import Equations, SplineSolver
from polyframe.operators.splines.extended import Extended, can_extend
from polyframe.operators.splines.fast import FastSpline, may_pay
from polyframe.operators.splines.frame import DEFAULT_CUTOFF, Frame
from polyframe.operators.splines.gradients import Gradients, require_differentiable
from polyframe.operators.splines.iterative.solver import Iterative
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.repeats import Repeats
from polyframe.operators.splines.rounding import single_reach
from polyframe.operators.splines.small import dense_solver
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.tail import tail_terms
from polyframe.storage import Flag, Floats, Maybe, Nested, require, stored


@stored(
    "package",
    **FUNCTION,
    kernel=Maybe(Nested(Kernel)),
    centres=Floats("... k n"),
    values=Floats("... k m"),
    smoothing=Floats("k|1 1", least=0),
    frame=Nested(Frame, "... n"),
    weights=Floats("... K m"),
    beta=Floats("... q m"),
    single_centres=Flag(),
    gradients=Maybe(Nested(Gradients, "m n"), default=None),
    iterative=Flag(default=False),
)
class Package(RandomFunction):
    """The splines that take `values` at `centres`, solved together.

    Parameters
    ----------
    centres
        ``(..., k, n)``, or ``(k,)`` for one input. Leading axes are stacks, and broadcast.
    values
        ``(..., k, m)``, or ``(k,)`` for one output, whose axis results then drop.
    kernel
        By default ``Kernel.from_cutoff(0.01 / diameter)``, so that units do not matter.
    smoothing
        Added to the kernel matrix's diagonal: a number, or one for each centre. Zero interpolates.
    gradients
        A pair ``(places, slopes)`` of shapes ``(g, n)`` and ``(g, n)`` or ``(g, m, n)``: observed
        derivatives, NaN where there is none. The default kernel is then ``Kernel.classical(3)``.
    gradient_smoothing
        Their own smoothing: a number, ``(g,)`` or ``(g, n)``.
    method
        ``"dense"`` factorises, and ``"iterative"`` uses conjugate gradients. Both give the same
        spline, and ``"auto"`` takes the quicker.
    progress
        Whether an iterative solve shows a bar on a terminal.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.

    Examples
    --------
    >>> import polyframe as pf
    >>> corners = [[0, 0], [1, 0], [0, 1], [1, 1]]
    >>> p = pf.Package(corners, [0, 1, 2, 3], kernel=pf.Kernel.classical())
    >>> p([[0.5, 0.25]]).round(6), p.jacobian([[0.5, 0.25]]).round(6)
    (array([1.]), array([[1., 2.]]))
    """

    _gradients: Gradients | None = None
    _progress = True

    def __init__(
        self,
        centres: Any,
        values: Any,
        *,
        kernel: Kernel | None = None,
        smoothing: Any = 0.0,
        gradients: tuple[Any, Any] | None = None,
        gradient_smoothing: Any = 0.0,
        method: str = "auto",
        progress: bool = True,
        backend: str | Backend | None = None,
    ) -> None:
        if not isinstance(kernel, Kernel | None):
            raise InputError(f"`kernel` is {kernel!r}; pass a Kernel, such as Kernel.classical(2)")
        self._backend, self._kernel = choose(backend, centres, values), kernel
        self._progress = progress
        one_of(method, "method", ("auto", "dense", "iterative"))
        xp = self._backend.xp
        names = column_names(centres)
        same_order(centres=centres, values=values, smoothing=smoothing)
        with self._backend.scope():
            centres = as_matrix(training(centres, "centres", self._backend, squared=True))
            self._single_centres = is_single(self._backend, centres)
            self._centres = xp.astype(centres, xp.float64)
            self._schema = Schema.numeric(centres.shape[-1], names)
            self._smoothing = per_row(smoothing, "smoothing", centres.shape[-2], self._backend)
            if self._backend.largest(-self._smoothing) > 0:
                raise InputError("`smoothing` must not be negative")
            places = self._centres
            if gradients is not None:
                self._gradients = self._read_gradients(gradients, gradient_smoothing)
                places = xp.concat([places, self._gradients.places])
            self._frame = Frame.around(self._backend, places, self._kernel)
            self._read_values(values)
            self._solve_by(method)

    def __check__(self) -> None:
        stack = common_stack(centres=self._centres.shape[:-2], values=self._values.shape[:-2])
        require(stack == self._stack == self._weights.shape[:-2], "a package's stacks differ")
        require(self._frame.origin.shape[:-2] == self._centres.shape[:-2], "its frame is another's")
        with np.errstate(over="ignore"):
            require(np.abs(self._frame(self._centres)).max() < 1e30, "its centres leave its frame")
        terms = tail_terms(self.inputs, self._degree)
        require(self._beta.shape[-2] == terms, "a package's tail does not suit its kernel")
        log_unit = self._order * np.log(self._frame.diameter)
        require(np.all(np.abs(log_unit) < 700), "a package's kernel overflows at its diameter")
        require(self._weights.shape[-2] == self._equations.rows, "a package's weights are too few")
        require(not self._iterative or self._centres.ndim == 2, "a stack is never iterative")
        if self._gradients is not None:
            require(self._kernel and not self._stack, "gradients need a kernel, and no stack")
            require_differentiable(self._kernel or Kernel())

    @property
    def centres(self) -> Array:
        """``(..., k, n)``"""
        return self._copy(self._centres)

    @property
    def values(self) -> Array:
        """``(..., k, m)``, or ``(k,)`` if they were given so."""
        return self._copy(self._values[..., 0] if self._flat else self._values)

    @property
    def coefficients(self) -> Array:
        """Lambda of P1 (10), in the caller's units and the shape of `values`."""
        with self._backend.scope():
            coefficients = self._weights[..., : self._centres.shape[-2], :] / self._equations.unit
        return self._copy(coefficients[..., 0] if self._flat else coefficients)

    @property
    def kernel(self) -> Kernel | None:
        """The kernel; None for the default on a stack of centres, where each has its own."""
        if self._kernel is None and self._centres.ndim == 2:
            return Kernel.from_cutoff(DEFAULT_CUTOFF / self._backend.largest(self._frame.diameter))
        return self._kernel

    @property
    def smoothing(self) -> float | Array:
        """A number, or ``(k,)``."""
        if self._smoothing.shape[0] == 1:
            return self._backend.largest(self._smoothing)
        return self._copy(self._smoothing[:, 0])

    @property
    def gradients(self) -> tuple[Array, Array] | None:
        """The places and slopes, if any were observed."""
        if self._gradients is None:
            return None
        slopes = self._gradients.slopes
        slopes = slopes[:, 0, :] if self._flat else slopes
        return self._copy(self._gradients.places), self._copy(slopes)

    @property
    def method(self) -> str:
        """How it was solved: ``"dense"`` or ``"iterative"``."""
        return "iterative" if self._iterative else "dense"

    @cached_property
    def solver(self) -> SplineSolver:
        """What solves its equations. It is not saved, and is made again when it is needed."""
        with self._backend.scope():
            if self._iterative:
                return Iterative(self._equations, self._progress)
            return dense_solver(self._equations)

    def with_values(self, values: Any, slopes: Any = None) -> "Package":
        """The package with other values at the same centres, without factorising again.

        A package with gradients also needs other `slopes`.

        Examples
        --------
        >>> Package([0.0, 1.0, 2.0], [0.0, 1.0, 4.0]).with_values([5, 6, 7])([1.0]).round(6)
        array([6.])
        """
        if (slopes is None) != (self._gradients is None):
            raise InputError("pass `slopes` if the package was given gradients, and only then")
        with self._backend.scope():
            other = copy.copy(self)
            other.solver = self.solver
            other._equations = self._equations
            other._repeats = self._repeats
            if self._gradients is not None:
                other._gradients = self._gradients.with_slopes(self._backend, slopes)
            other._read_values(values)
            other._solve_by("auto" if self._iterative else "dense")
        return other

    def extended(self, centres: Any, values: Any, *, smoothing: Any = 0.0) -> "Package":
        """The package with more `centres` after its own, and the `values` at all of them.

        `smoothing` is that of the new centres. A dense package keeps its factorisation, so that
        one more of k centres takes time k^2.

        Examples
        --------
        >>> Package([0.0, 1.0, 2.0], [0, 1, 4]).extended([3.0], [0, 1, 4, 9])([3.0]).round(6)
        array([9.])
        """
        backend, xp = self._backend, self._backend.xp
        if self._centres.ndim > 2:
            raise InputError("a stack of centres cannot be extended; make a new Package")
        with backend.scope():
            more = as_matrix(training(centres, "centres", backend, squared=True))
            if more.shape[1:] != (self.inputs,):
                raise InputError(
                    f"`centres` is {tuple(more.shape)}; it needs {self.inputs} columns"
                )
            added = per_row(smoothing, "smoothing", more.shape[0], backend)
            if backend.largest(-added) > 0:
                raise InputError("`smoothing` must not be negative")
            more = xp.astype(more, xp.float64)
            other = copy.copy(self)
            other._kernel = self.kernel
            other._centres = xp.concat([self._centres, more])
            own = self._smoothing * xp.ones_like(self._centres[:, :1])
            other._smoothing = xp.concat([own, added * xp.ones_like(more[:, :1])])
            other._read_values(values)
            if not self._iterative and can_extend(self.solver, other._centres.shape[0]):
                with suppress(FactorisationError), backend.serial():
                    other.solver = Extended(other._equations, self.solver)
                    other._solve_by("dense")
                    return other
            fresh = copy.copy(other)
            fresh._frame = Frame.around(backend, fresh._centres, fresh._kernel)
            fresh._solve_by("auto")
        return fresh

    def left_out(self, rows: Any = None) -> tuple[Array, Array]:
        """Leave-one-out cross-validation: each value less the spline of all the others.

        `rows` picks some of the k centres. An iterative package estimates both results from each
        centre's neighbours.

        Returns
        -------
        errors
            ``(..., k, m)``, in float64.
        variances
            ``(..., k, 1)``: those of the errors, smoothing included, if the kernel itself were the
            covariance. Where the others leave a term of the tail open, the variance is infinite
            and the error is given as 0.

        Examples
        --------
        >>> line = Package([0.0, 1.0, 2.0], [0.0, 3.0, 2.0], kernel=Kernel.classical(1))
        >>> line.left_out()[0][:, 0].round(6)
        array([-3.,  2., -1.])
        """
        backend, xp = self._backend, self._backend.xp
        with backend.scope():
            chosen = np.arange(self._centres.shape[-2])
            chosen = backend.asarray(chosen if rows is None else chosen[rows])

            def of_rows(array: Array) -> Array:
                array = backend.detach(array)
                return xp.take(array, chosen, axis=array.ndim - 2) if array.shape[-2] > 1 else array

            unit = backend.detach(self._equations.unit)
            precisions = backend.detach(self.solver.precisions(chosen))
            level = self._frame.magnitude(self._kernel) * unit + of_rows(self._smoothing)
            known = precisions * level > 1e-12
            variances = xp.where(known, 1 / xp.where(known, precisions, 1.0), 0.0)
            variances = xp.where(of_rows(self._repeats.shared()), 0.0, variances)
            errors = of_rows(self._weights) / unit * variances  # Rippa's formula
            return errors, xp.where(known, variances, math.inf)

    def __repr__(self) -> str:
        stack = f"stack {self._stack} of " if self._stack else ""
        sizes = f"{self._centres.shape[-2]} centres, {self.inputs} -> {self._outputs}"
        return f"<Package: {stack}{sizes}, on {self._backend}>"

    # Solving

    @property
    def _order(self) -> float:
        return 2 if self._kernel is None else self._kernel.order

    @property
    def _degree(self) -> int | None:
        return None if self._kernel is None else self._kernel.degree

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self._backend, self._centres, self._smoothing)

    @cached_property
    def _equations(self) -> Equations:
        magnitude = self._frame.magnitude(self._kernel) * self._frame.diameter**self._order
        smoothing = self._smoothing + self._repeats.mask * magnitude
        settings = self._single_centres, self._frame, self._gradients
        return Equations(self._backend, self._kernel, self._centres, smoothing, *settings)

    def _read_gradients(self, pair: Any, smoothing: Any) -> Gradients:
        self._kernel = self._kernel or Kernel.classical(3)
        require_differentiable(self._kernel)
        if self._centres.ndim > 2:
            raise InputError("a stack of packages takes no `gradients`; make one at a time")
        gradients = Gradients.read(self._backend, pair, smoothing, self.inputs)
        if self._backend.tracked(self._centres, gradients.places):
            raise InputError("with `gradients`, `centres` and `places` must not require grad")
        return gradients

    def _read_values(self, data: Any) -> None:
        backend, xp, k = self._backend, self._backend.xp, self._centres.shape[-2]
        given = training(data, "values", backend)
        values = xp.astype(as_matrix(given), xp.float64, copy=False)
        if values.shape[-2] != k:
            raise InputError(
                f"`values` has shape {tuple(given.shape)} and there are {k} centres; "
                f"it must be ({k},) or (..., {k}, outputs)"
            )
        self._stack = common_stack(centres=self._centres.shape[:-2], values=values.shape[:-2])
        self._values, self._flat, self._outputs = values, given.ndim == 1, values.shape[-1]
        self._single = self._single_centres and is_single(backend, given)
        self._repeats.check(values)
        if self._gradients is not None and values.shape[1:] != self._gradients.slopes.shape[1:2]:
            raise InputError(
                f"`values` has shape {tuple(given.shape)}, and `slopes` has "
                f"{self._gradients.slopes.shape[1]} outputs; they must agree, with no stack"
            )

    @property
    def _observed(self) -> Array:
        """The values, and then the observed derivatives in the frame."""
        if self._gradients is None:
            return self._values
        slopes = self._gradients.rows(self._backend) * self._frame.diameter
        return self._backend.xp.concat([self._values, slopes])

    def _solve_by(self, method: str) -> None:
        backend, equations = self._backend, self._equations
        if method == "iterative" and self._centres.ndim > 2:
            raise InputError("a stack of centres cannot be solved with method='iterative'")
        if "solver" not in vars(self):
            columns = self._outputs * math.prod(self._stack)
            quicker = method == "auto" and is_iterative_quicker(equations, columns)
            self._iterative = quicker or method == "iterative"
        thin = equations.rows > 128 and equations.terms < 256 and not self._iterative
        try:
            with backend.serial() if thin else nullcontext():
                self._weights, self._beta = self.solver.solve(self._observed)
        except FactorisationError:
            if not (method == "auto" and self._iterative and can_factorise(equations)):
                raise
            del self.solver
            self._solve_by("dense")

    # Evaluating

    @cached_property
    def block_width(self) -> int:
        return tail_terms(self.inputs, self._degree) + self._outputs

    def _make_spline(self, dtype: Any, tracked: bool) -> Spline | WithDipoles:
        xp, equations = self._backend.xp, self._equations
        arrays = (equations.given[0], self._weights, self._beta)
        centres, weights, beta = (xp.astype(array, dtype, copy=False) for array in arrays)
        return equations.spline(centres, weights, beta, tracked)

    @cached_property
    def _fast(self) -> FastSpline:
        backend, equations = self._backend, self._equations
        scale = backend.to_numpy(backend.xp.min(equations.scale(self._observed), axis=0))
        share = 1e-6 if self._iterative else 1e-9
        return FastSpline(equations, self._weights, self._beta, share * scale)

    def _is_fast(self, X: Array) -> bool:
        """Whether the fast multipole method applies, and is quicker than the direct sum."""
        rows = math.prod(X.shape[:-1])
        return not self._stack and may_pay(self._equations, rows) and self._fast.pays(rows)

    @cached_property
    def _splines(self) -> dict[Any, Spline | WithDipoles]:
        return {}

    @cached_property
    def _reach(self) -> float:
        if self._gradients is not None:
            return 0.0
        radial = self._frame.radial(self._kernel)
        solution = self._values, self._weights, self._beta
        return single_reach(self._backend, radial, self._degree or 2, *solution)

    def _enter(self, X: Array, *others: Array) -> tuple[Spline | WithDipoles | FastSpline, Array]:
        """The query in the frame, and the spline, in the cheapest dtype that is accurate."""
        backend, xp, x = self._backend, self._backend.xp, self._frame(X)
        tracked = backend.tracked(X, self._weights, *others)
        if not tracked and self._is_fast(X):
            return self._fast, x
        # For a few pairs, the check would take longer than float32 saves.
        if (
            X.dtype != x.dtype
            and math.prod(x.shape) * self._centres.shape[-2] > 2**16
            and self._reach
        ):
            far = squared_norms(xp, backend.detach(x)) > self._reach**2
            if not backend.largest(xp.astype(far, xp.float32)):
                x = xp.astype(x, xp.float32)
        if tracked:  # a graph belongs to one call
            return self._make_spline(x.dtype, tracked=True), x
        if (spline := self._splines.get(x.dtype)) is None:
            spline = self._splines[x.dtype] = self._make_spline(x.dtype, tracked=False)
        return spline, x

    def block_values(self, X: Array) -> Array:
        spline, x = self._enter(X)
        Y = spline.values(x)
        return Y if Y.dtype == X.dtype else self._backend.xp.astype(Y, X.dtype)

    def block_vjp(self, X: Array, G: Array) -> Array:
        xp, (spline, x) = self._backend.xp, self._enter(X, G)
        gradient = spline.vjp(x, xp.astype(G, x.dtype, copy=False))
        return xp.astype(gradient / self._frame.diameter, X.dtype, copy=False)

    def block_jacobian(self, X: Array) -> Array:
        xp, (spline, x) = self._backend.xp, self._enter(X)
        J = spline.jacobian(x)
        J = xp.reshape(J, (*J.shape[:-2], self._outputs * self.inputs))
        return xp.astype(J / self._frame.diameter, X.dtype, copy=False)

    def block_hessian(self, X: Array) -> Array:
        xp = self._backend.xp
        spline, x = self._enter(xp.astype(X, xp.float64))
        H = spline.hessian(x)
        H = xp.reshape(H, (*H.shape[:-3], self._outputs * self.inputs**2))
        return xp.astype(H / self._frame.diameter**2, X.dtype, copy=False)

    def block_variance(self, X: Array) -> Array:
        return self.solver.variance(X)

    def _amplitude(self, variance: Array) -> Array:
        """Its maximum-likelihood estimate; NaN if the polynomial alone fits any values."""
        xp = self._backend.xp
        energy = xp.sum(self._observed * self._weights, axis=-2, keepdims=True)
        repeats = xp.sum(self._repeats.mask, axis=-2, keepdims=True)
        repeats = repeats + self._equations.repeated_slopes
        freedom = self._equations.rows - repeats - self.solver.free
        freedom = xp.where(freedom > 0, freedom, xp.full_like(freedom, math.nan))
        return xp.abs(energy) / (freedom * self._frame.diameter**self._order)
