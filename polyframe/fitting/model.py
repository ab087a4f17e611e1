"""A fitted operator, in the caller's units."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.data.inputs import on_host
from polyframe.errors import InputError
from polyframe.operators.base import Function
from polyframe.operators.storage import stored


@stored
@dataclass(frozen=True, eq=False)
class Report:
    """How a fit went.

    Attributes
    ----------
    history
        Of a cascade: each epoch's training loss. A squared error is a share of the variance.
    validation
        The same on the held-out rows, if there were any.
    epoch
        The epoch, from 1, whose cascades were kept.
    smoothing
        Of a spline, as are the rest: the smoothing at a row of weight 1, in scaled units.
    scale
        What each input is divided by.
    noise
        The standard deviation of the noise in a row of weight 1; one for each output.
    loo_error
        The root mean square error when each point is predicted without it; one for each output.
    """

    history: tuple[float, ...] = ()
    validation: tuple[float, ...] = ()
    epoch: int | None = None
    smoothing: float | None = None
    scale: tuple[float, ...] | None = None
    noise: Array | None = None
    loo_error: Array | None = None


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

    _PARTS: ClassVar[tuple[str, ...]] = (*Function._PARTS, "_operator")
    _HOST_PARTS: ClassVar[tuple[str, ...]] = ("_report",)

    def __init__(
        self,
        operator: Function,
        *,
        inputs: int,
        flat: bool,
        single: bool,
        report: Report,
        feature_names: tuple[Hashable, ...] | None,
    ) -> None:
        self._operator, self._inputs, self._outputs = operator, inputs, operator._outputs
        self._report, self._feature_names = report, feature_names
        self._backend, self._stack, self._flat, self._single = operator.backend, (), flat, single

    @property
    def operator(self) -> Function:
        """The map from scaled inputs to scaled outputs."""
        return self._operator

    @property
    def report(self) -> Report:
        """How the fit went."""
        return self._report

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The columns of the training DataFrame; None if it was an array."""
        return self._feature_names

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
        """The uncertainty of the function, without the noise, in the shape of its output.

        For a spline it is a standard deviation; for cascades, the spread of the members.
        """
        return self._tensor("_std", X)

    def __repr__(self) -> str:
        return f"<Model of {self._operator!r}>"

    @abstractmethod
    def _std(self, X: Array) -> Array: ...
