"""What the estimators share: reading data as scikit-learn does, and calling a fit."""

from datetime import date, time, timedelta
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
)
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

import polyframe as pf
from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host, owner
from polyframe.data import Schema
from polyframe.data.dataset import refuse_new_gaps
from polyframe.data.frames import column_names, is_lazy, on_host
from polyframe.data.targets import read_values


def _is_raw(X: Any) -> bool:
    """Whether it has names, text or times, which scikit-learn's conversion to floats would lose."""
    if column_names(X) is not None:
        return True
    cells = np.array(X, object) if isinstance(X, list | tuple) else X
    if not isinstance(cells, np.ndarray) or cells.ndim != 2:
        return False
    if cells.dtype != object:
        return cells.dtype.kind in "USMm"
    kinds = set(map(type, cells.flat))
    return any(issubclass(kind, str | date | time | timedelta) for kind in kinds)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose parameters are those of a ``fit_*`` function."""

    _takes_gaps = False

    def _read(self, X: Any, reset: bool) -> Any:
        """Check X as scikit-learn does, but leave a table, or a Torch or CuPy array, as it is."""
        X = X.compute() if is_lazy(X) else X
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=owner(X) is not host() or _is_raw(X),
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan" if self._takes_gaps else True,
        )

    def _query(self, X: Any) -> Any:
        """A query that has no answer is an error, as in scikit-learn, and not NaN."""
        check_is_fitted(self)
        X = self._read(X, reset=False)
        if owner(X) is host():
            refuse_new_gaps(self._schema, X)
        return X

    def _fitted(self, fit: Any, X: Any, *data: Any, **more: Any) -> Any:
        """Call a ``fit_*`` function with the parameters."""
        settings = self._settings() | more
        state = settings.pop("random_state")
        seed = state if isinstance(state, int) else check_random_state(state).randint(2**31)
        fitted = fit(X, *data, seed=seed, **settings)
        self._schema: Schema = fitted.schema
        self._seed = seed
        self.n_features_in_ = fitted.inputs
        return fitted

    def _settings(self) -> dict[str, Any]:
        settings = self.get_params(deep=False)
        return {key: settings[key] for key in settings if key not in ("domain", "class_weight")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps
        tags.input_tags.sparse = True
        return tags


class Supervised(Estimator):
    """One that fits a `model_`, and if asked a `domain_` beside it."""

    domain: bool

    def _fit(self, fit: Any, X: Any, y: Any, weights: Any, groups: Any, **more: Any) -> Self:
        """Rows are paired by position, whatever their labels, as everywhere in scikit-learn."""
        X = self._read(X, reset=True)
        weights = None if weights is None else read_values(weights, "sample_weight")
        groups = groups.to_numpy() if hasattr(groups, "iloc") else groups
        self.model_ = self._fitted(fit, X, y, weights=weights, groups=groups, **more)
        if self.domain:
            X = on_host(X)
            if weights is not None and not weights.all():
                kept = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
                X = _safe_indexing(X, kept)
                groups = None if groups is None else _safe_indexing(on_host(groups), kept)
            shared = {key: getattr(self, key) for key in ("lonlat", "periods", "progress")}
            backend = self.model_.backend
            self.domain_ = pf.fit_domain(
                X, groups=groups, backend=backend, seed=self._seed, **shared
            )
        return self

    def _require(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )

    @property
    def feature_importances_(self) -> HostArray:
        """The model's `importances`: each column's share of its predictions, summing to 1."""
        check_is_fitted(self)
        return np.asarray(self.model_.importances)

    @available_if(lambda self: self.domain)  # type: ignore[untyped-decorator]
    def in_domain(self, X: Any) -> Array:
        """Whether each row is like the training rows. It needs ``domain=True``."""
        X = self._query(X)
        return self.domain_.contains(X)
