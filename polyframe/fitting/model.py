"""A fitted operator, in the caller's units."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.data import Schema
from polyframe.data.frames import on_host
from polyframe.errors import InputError
from polyframe.fitting.explanations import Explainer, Shortcut
from polyframe.operators.base import FUNCTION, Function
from polyframe.operators.edge import Question, answer, detach
from polyframe.storage import Field, Floats, Maybe

MODEL: dict[str, Field] = FUNCTION | {
    "sample": Maybe(Floats("sampled n", finite=False), default=None, attribute="_sampled")
}
"""What every model stores. The sample is a few training rows, which explanations refer to."""


class Model(Function):
    """What a ``fit_*`` function returns: input scaling, an operator, then output scaling.

    It is called and differentiated like a `Package`. If it was fitted on a DataFrame, the columns
    of a DataFrame query are matched by name, and `vjp` and `jacobian` follow `feature_names`.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> x = np.linspace(0, 100, 200)
    >>> model = pf.fit_cascade(x, 3 * x, widths=[4])
    >>> model.jacobian([50.0]).round()
    array([[3.]])
    """

    def __init__(
        self,
        operator: Function,
        *,
        schema: Schema,
        flat: bool,
        single: bool,
        report: Any,
        sample: Array | None = None,
    ) -> None:
        self._backend = operator.backend
        self._operator = operator
        self._schema = schema
        self._outputs = operator.outputs
        self._flat = flat
        self._single = single
        self._report = report
        self._sampled = sample

    @property
    def operator(self) -> Function:
        """The map from scaled inputs to scaled outputs."""
        return self._operator

    @property
    def report(self) -> Any:
        """How the fit went: a `SplineReport` or a `CascadeReport`."""
        return self._report

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The columns of the training DataFrame; None if it was an array."""
        return self._schema.names

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of its probabilities; else None."""
        return None

    def classify(self, X: Any) -> Array:
        """A classifier's likeliest label for each row, in a NumPy array.

        Examples
        --------
        >>> import polyframe as pf
        >>> model = pf.fit_cascade([0, 1, 8, 9], ["no", "no", "yes", "yes"], loss="cross-entropy")
        >>> model.classify([0.5, 8.5]).tolist()
        ['no', 'yes']
        """
        if (classes := self.classes) is None:
            raise InputError("this model is no classifier; fit one with loss='cross-entropy'")
        chances = np.asarray(on_host(self(X)))
        if (unknown := np.isnan(chances[..., 0])).any():
            raise InputError(
                f"`X` has NaN or infinity in row {unknown.argmax()}, so it has no label"
            )
        return classes[chances.argmax(axis=-1)]

    def std(self, X: Any) -> Array:
        """The function's standard deviation, without the noise, in the shape of its output."""
        return answer(self, Question(type(self).block_std, self.output_shape, axes=("output",)), X)

    def interval(self, X: Any, coverage: float = 0.95) -> tuple[Array, Array]:
        """The bounds, low and high, that hold a new measurement with this probability.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> x = np.linspace(0, 1, 300)
        >>> model = pf.fit_spline(x, x + np.random.default_rng(0).normal(0, 0.1, 300))
        >>> np.round(model.interval([0.5]), 1)
        array([[0.3],
               [0.7]])
        """
        if self.classes is not None:
            raise InputError("a classifier has no interval; call it for its probabilities")
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise InputError(f"`coverage` is {coverage!r}; it must be between 0 and 1")
        compute = partial(type(self).block_interval, coverage=float(coverage))
        bounds = answer(self, Question(compute, (2, self._outputs), axes=("output",)), X)
        outputs = 0 if self._flat else slice(None)
        return bounds[..., 0, outputs], bounds[..., 1, outputs]

    def explain(self, X: Any) -> Array:
        """Each column's contribution to each prediction, in the shape of the `jacobian`.

        They estimate Shapley values, and add up to the prediction less the `baseline`.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> X = np.random.default_rng(0).normal(size=(100, 2))
        >>> X -= X.mean(axis=0)
        >>> model = pf.fit_spline(X, 10 + X[:, 0] - 3 * X[:, 1])
        >>> model.explain([[1.0, 1.0]]).round(2), round(model.baseline, 2)
        (array([[ 1., -3.]]), 10.0)
        """
        shape = (*self.output_shape, self.inputs)
        return answer(self, Question(type(self).block_explain, shape, tracking=detach), X)

    @property
    def baseline(self) -> float | HostArray:
        """The mean prediction on a sample of the training rows, from which `explain` counts."""
        with self._backend.scope():
            mean = np.array(self._backend.to_numpy(self._explainer.baseline))
        return float(mean[0]) if self._flat else mean

    @property
    def importances(self) -> HostArray:
        """How far each column moves the predictions, as shares of 1, in a NumPy array.

        Each is the root mean square change when that column is shuffled (Sobol's total effect).

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> pf.fit_spline(X, X[:, 0] + 3 * X[:, 2]).importances.argsort()
        array([1, 0, 2])
        """
        with self._backend.scope():
            return self._explainer.importances.copy()

    def block_explain(self, X: Array) -> Array:
        """``(..., r, m * n)``"""
        return self._explainer.contributions(X)

    @property
    def _shortcut(self) -> Shortcut | None:
        """A subclass's quicker way to contributions, as `Explainer` describes."""
        return None

    @cached_property
    def _explainer(self) -> Explainer:
        if self._sampled is None:
            raise InputError("this model's file holds no training rows to explain by; fit it again")
        return Explainer(self, self._sampled, self._shortcut)

    def __repr__(self) -> str:
        return f"<Model of {self._operator!r}>"

    @abstractmethod
    def block_std(self, X: Array) -> Array:
        """``(..., r, m)``"""

    @abstractmethod
    def block_interval(self, X: Array, coverage: float) -> Array:
        """``(..., r, 2 * m)``: all the low bounds, then the high ones."""
