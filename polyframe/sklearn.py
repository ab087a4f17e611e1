"""scikit-learn estimators. Their parameters are those of the ``fit_*`` functions."""

from datetime import date, time, timedelta
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    OutlierMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import _safe_indexing, check_array, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import polyframe as pf
from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host, owner
from polyframe.data import Schema
from polyframe.data.dataset import refuse_new_gaps
from polyframe.data.frames import column_names, is_lazy, on_host
from polyframe.data.inputs import one_of, read
from polyframe.data.targets import read_labels, read_values

__all__ = [
    "CascadeClassifier",
    "CascadeRegressor",
    "DomainDetector",
    "ManifoldEmbedding",
    "SplineRegressor",
]

_COVERAGE = 0.95
_WIDTH = 2 * NormalDist().inv_cdf((1 + _COVERAGE) / 2)
"""That of a normal interval with this coverage, in standard deviations."""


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


class _Estimator(BaseEstimator):  # type: ignore[misc]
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


class _Supervised(_Estimator):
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


class _Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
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


class CascadeClassifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """`fit_cascade` as a classifier, with calibrated probabilities.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((500, 2))
    >>> labels = np.where(X[:, 0] > X[:, 1], "below", "above")
    >>> CascadeClassifier(widths=[8]).fit(X, labels).predict([[0.2, 0.9]]).tolist()
    ['above']
    """

    _takes_gaps = True

    def __init__(
        self,
        *,
        class_weight: Any = None,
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
        self.class_weight = class_weight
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
        """Train the cascades. A row's weight is multiplied by that of its class."""
        self._require(y)
        labels = column_or_1d(on_host(y), warn=True)
        with np.errstate(invalid="ignore"):  # it casts infinity to an integer before refusing it
            check_classification_targets(labels)
        if (missing := read_labels(y, "y")[1]).any():
            raise pf.InputError(f"`y` has no label in row {missing.argmax()}; drop that row")
        if self.class_weight is not None:
            given = 1.0 if sample_weight is None else read_values(sample_weight, "sample_weight")
            sample_weight = given * compute_sample_weight(self.class_weight, labels)
        self._fit(pf.fit_cascade, X, labels, sample_weight, groups, loss="cross-entropy")
        self.classes_ = self.model_.classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probabilities, in the order of `classes_`."""
        X = self._query(X)
        return self.model_(X)

    def predict(self, X: Any) -> Array:
        """The likeliest labels. Strings are in a NumPy array, wherever X is."""
        X = self._query(X)
        labels = self.model_.classify(X)
        return labels if labels.dtype.kind in "US" else owner(X).asarray(labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return float(super().score(*map(on_host, (X, y, sample_weight))))


class DomainDetector(OutlierMixin, _Estimator):  # type: ignore[misc]
    """`fit_domain` as an outlier detector. Fitting sets `domain_`.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((300, 2))
    >>> DomainDetector().fit(X).predict([[0.5, 0.5], [2, 2]])
    array([ 1, -1])
    """

    _takes_gaps = True

    def __init__(
        self,
        *,
        dim: int | None = None,
        coverage: float = 0.99,
        neighbours: int | None = None,
        scale: Any = "auto",
        lonlat: Any = None,
        periods: Any = None,
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.dim = dim
        self.coverage = coverage
        self.neighbours = neighbours
        self.scale = scale
        self.lonlat = lonlat
        self.periods = periods
        self.backend = backend
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit the domain."""
        self.domain_ = self._fitted(pf.fit_domain, self._read(X, reset=True), groups=groups)
        self.offset_ = -1.0
        return self

    def score_samples(self, X: Any) -> Array:
        """The domain's score, negated: lower is more unusual."""
        X = self._query(X)
        return -self.domain_.score(X)

    def decision_function(self, X: Any) -> Array:
        """Negative outside the domain."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """1 inside the domain, and -1 outside."""
        xp, inside = owner(X).xp, self.decision_function(X) >= 0
        return 2 * xp.astype(inside, xp.int64) - 1


class ManifoldEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """`fit_embedding` as a transformer. Fitting sets `embedding_`, a `polyframe.Embedding`.

    `n_components` and `n_neighbors` are scikit-learn's names for `dim` and `neighbours`.

    Examples
    --------
    >>> t = np.linspace(0, 9, 500)
    >>> ManifoldEmbedding().fit_transform(np.c_[np.cos(t), np.sin(t), t]).shape
    (500, 1)
    """

    def __init__(
        self,
        *,
        dim: int | None = None,
        method: str = "gse",
        neighbours: int | None = None,
        n_components: int | None = None,
        n_neighbors: int | None = None,
        scale: Any = "auto",
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.dim = dim
        self.method = method
        self.neighbours = neighbours
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.scale = scale
        self.backend = backend
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit the embedding."""
        self.embedding_ = self._fitted(pf.fit_embedding, self._read(X, reset=True), groups=groups)
        self._n_features_out = self.embedding_.dim
        return self

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        for own, theirs in (("dim", "n_components"), ("neighbours", "n_neighbors")):
            if (value := settings.pop(theirs)) is not None:
                if settings[own] not in (None, value):
                    raise pf.InputError(f"`{own}` and `{theirs}` are one setting; pass only one")
                settings[own] = value
        return settings

    def transform(self, X: Any) -> Array:
        """The coordinates of points."""
        X = self._query(X)
        return self.embedding_(X)

    def inverse_transform(self, X: Any) -> Array:
        """The points at coordinates."""
        check_is_fitted(self)
        return self.embedding_.inverse(read(X, "X")[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
