"""scikit-learn estimators. Their parameters are those of the ``fit_*`` functions."""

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
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe.backend.choice import host, owner
from polyframe.data.frames import column_names
from polyframe.data.inputs import on_host, read

__all__ = [
    "CascadeClassifier",
    "CascadeRegressor",
    "DomainDetector",
    "ManifoldEmbedding",
    "SplineRegressor",
]

_FLOATS = [np.float64, np.float32]


def _named(X: Any, checked: Array) -> Any:
    """What to fit on: a DataFrame as it is, so that the fitted object keeps its names."""
    return X if column_names(X) else checked


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def _read(self, X: Any, reset: bool = False) -> Array:
        """Check X as scikit-learn does, but leave an array of Torch or CuPy where it is."""
        if not reset:
            check_is_fitted(self)
        foreign = owner(X) is not host()
        checked = validate_data(self, X, reset=reset, skip_check_array=foreign, dtype=_FLOATS)
        return _named(X, checked) if reset else checked

    def _settings(self) -> dict[str, Any]:
        settings = self.get_params(deep=False)
        settings.pop("domain", None)
        state = settings.pop("random_state")
        seed = state if isinstance(state, int) else check_random_state(state).randint(2**31)
        return {**settings, "seed": seed}


class _Supervised(_Estimator):
    domain: bool

    def _fit(self, fit: Any, X: Any, y: Any, weights: Any, **more: Any) -> Self:
        if owner(X) is host():
            checked, y = validate_data(self, X, on_host(y), dtype=_FLOATS, multi_output=True)
            X = _named(X, checked)
        else:
            X = self._read(X, reset=True)
        if isinstance(self, ClassifierMixin):
            check_classification_targets(y := column_or_1d(on_host(y), warn=True))
        settings = self._settings()
        weights = None if weights is None else np.asarray(on_host(weights))
        self.model_ = fit(X, y, weights=weights, **settings, **more)
        if self.domain:
            kept = slice(None) if weights is None else weights > 0
            shared = {"seed": settings["seed"], "progress": settings["progress"]}
            self.domain_ = pf.fit_domain(on_host(X)[kept], backend=self.model_.backend, **shared)
        return self

    @available_if(lambda self: self.domain)  # type: ignore[untyped-decorator]
    def in_domain(self, X: Any) -> Array:
        """Whether each row is like the training rows. It needs ``domain=True``."""
        X = self._read(X)
        return self.domain_.contains(X)


class _Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictions and, if asked, the model's `std`."""
        X = self._read(X)
        return (self.model_(X), self.model_.std(X)) if return_std else self.model_(X)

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
        kernel: pf.Kernel | None = None,
        domain: bool = False,
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.smoothing, self.scale, self.kernel, self.domain = smoothing, scale, kernel, domain
        self.backend, self.random_state, self.progress = backend, random_state, progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the spline."""
        return self._fit(pf.fit_spline, X, y, sample_weight)


class _Cascade(_Supervised):
    def __init__(
        self,
        *,
        widths: Any = None,
        epochs: int | None = None,
        members: int | None = None,
        validation: float = 0.1,
        trainer: str = "preconditioned",
        time_limit: float | None = None,
        dtype: str = "float32",
        domain: bool = False,
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.widths = widths
        self.epochs = epochs
        self.members = members
        self.validation = validation
        self.trainer, self.time_limit, self.dtype, self.domain = trainer, time_limit, dtype, domain
        self.backend, self.random_state, self.progress = backend, random_state, progress


class CascadeRegressor(_Regressor, _Cascade):
    """`fit_cascade` as a regressor. Fitting sets `model_` and, with ``domain=True``, `domain_`.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((500, 2))
    >>> CascadeRegressor(widths=[8]).fit(X, X[:, 0] * X[:, 1]).predict([[0.5, 0.8]]).round(1)
    array([0.4])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the cascades."""
        return self._fit(pf.fit_cascade, X, y, sample_weight)


class CascadeClassifier(ClassifierMixin, _Cascade):  # type: ignore[misc]
    """`fit_cascade` as a classifier, with calibrated probabilities.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((500, 2))
    >>> labels = np.where(X[:, 0] > X[:, 1], "below", "above")
    >>> CascadeClassifier(widths=[8]).fit(X, labels).predict([[0.2, 0.9]]).tolist()
    ['above']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the cascades."""
        self._fit(pf.fit_cascade, X, y, sample_weight, loss="cross-entropy")
        self.classes_ = self.model_.classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probabilities, in the order of `classes_`."""
        X = self._read(X)
        return self.model_(X)

    def predict(self, X: Any) -> Array:
        """The likeliest labels. Strings are in a NumPy array, wherever X is."""
        X = self._read(X)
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

    def __init__(
        self,
        *,
        dim: int | None = None,
        coverage: float = 0.99,
        neighbours: int | None = None,
        scale: Any = "auto",
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.dim, self.coverage, self.neighbours, self.scale = dim, coverage, neighbours, scale
        self.backend, self.random_state, self.progress = backend, random_state, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the domain."""
        self.domain_, self.offset_ = pf.fit_domain(self._read(X, True), **self._settings()), -1.0
        return self

    def score_samples(self, X: Any) -> Array:
        """The domain's score, negated: lower is more unusual."""
        X = self._read(X)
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
        backend: str | pf.Backend | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.dim, self.method, self.neighbours = dim, method, neighbours
        self.backend, self.random_state, self.progress = backend, random_state, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the embedding."""
        self.embedding_ = pf.fit_embedding(self._read(X, True), **self._settings())
        self._n_features_out = self.embedding_.dim
        return self

    def transform(self, X: Any) -> Array:
        """The coordinates of points."""
        X = self._read(X)
        return self.embedding_(X)

    def inverse_transform(self, X: Any) -> Array:
        """The points at coordinates."""
        check_is_fitted(self)
        return self.embedding_.inverse(read(X, "X")[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
