"""The regressors."""

from statistics import NormalDist
from typing import Any, Self

from sklearn.base import (
    RegressorMixin,
)
from sklearn.utils import check_array

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe.backend.choice import host, owner
from polyframe.data.frames import on_host
from polyframe.data.inputs import one_of
from polyframe.sklearn.base import Supervised

_COVERAGE = 0.95
_WIDTH = 2 * NormalDist().inv_cdf((1 + _COVERAGE) / 2)
"""That of a normal interval with this coverage, in standard deviations."""


class _Regressor(RegressorMixin, Supervised):  # type: ignore[misc]
    def _values(self, y: Any) -> Array:
        self._require(y)
        if owner(y) is not host():
            return y
        return check_array(y, ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictions and, if asked, the standard deviation of a new measurement.

        That includes the noise: 1.96 of them each way are as wide as the model's 95% `interval`.
        """
        X = self._query(X)
        return (self.model_(X), self._deviation(X)) if return_std else self.model_(X)

    def _deviation(self, X: Any) -> Array:
        low, high = self.model_.interval(X, _COVERAGE)
        return (high - low) / _WIDTH

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 of the predictions."""
        from sklearn.metrics import r2_score

        y, found, weights = map(on_host, (y, self.predict(X), sample_weight))
        return float(r2_score(y, found, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class SplineRegressor(_Regressor):
    """`fit_spline` as a regressor. Fitting sets `model_` and, with ``domain=True``, `domain_`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((200, 2))
    >>> regressor = SplineRegressor(domain=True).fit(X, X[:, 0] + X[:, 1])
    >>> regressor.predict([[0.5, 0.2]]).round(2), regressor.in_domain([[0.5, 0.2], [3, 3]])
    (array([0.7]), array([ True, False]))
    """

    def __init__(
        self,
        *,
        smoothing: float | str = "auto",
        scale: Any = "auto",
        kernel: pf.Kernel | str | None = None,
        bounds: Any = None,
        lonlat: Any = None,
        periods: Any = None,
        domain: bool = False,
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.smoothing = smoothing
        self.scale = scale
        self.kernel = kernel
        self.bounds = bounds
        self.lonlat = lonlat
        self.periods = periods
        self.domain = domain
        self.backend = backend
        self.random_state = random_state
        self.progress = progress

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, gradients: Any = None
    ) -> Self:
        """Fit the spline."""
        y = self._values(y)
        return self._fit(pf.fit_spline, X, y, sample_weight, groups, gradients=gradients)


class CascadeRegressor(_Regressor):
    """`fit_cascade` as a regressor. Fitting sets `model_` and, with ``domain=True``, `domain_`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((500, 2))
    >>> CascadeRegressor(widths=[8]).fit(X, X[:, 0] * X[:, 1]).predict([[0.5, 0.8]]).round(1)
    array([0.4])
    """

    _takes_gaps = True

    def __init__(
        self,
        *,
        loss: str = "squared",
        widths: Any = None,
        epochs: int | None = None,
        members: int | None = None,
        validation: float = 0.125,
        trainer: str = "preconditioned",
        time_limit: float | None = None,
        dtype: str = "float32",
        lonlat: Any = None,
        periods: Any = None,
        domain: bool = False,
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.loss = loss
        self.widths = widths
        self.epochs = epochs
        self.members = members
        self.validation = validation
        self.trainer = trainer
        self.time_limit = time_limit
        self.dtype = dtype
        self.lonlat = lonlat
        self.periods = periods
        self.domain = domain
        self.backend = backend
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the cascades."""
        one_of(self.loss, "loss", ("squared", "absolute", "poisson"))
        return self._fit(pf.fit_cascade, X, self._values(y), sample_weight, groups)
