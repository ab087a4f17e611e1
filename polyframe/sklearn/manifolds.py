"""The outlier detector and the embedding."""

from typing import Any, Self

from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    OutlierMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe.backend.choice import owner
from polyframe.data.inputs import read
from polyframe.sklearn.base import Estimator


class DomainDetector(OutlierMixin, Estimator):  # type: ignore[misc]
    """`fit_domain` as an outlier detector. Fitting sets `domain_`.

    Examples
    --------
    >>> import numpy as np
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


class ManifoldEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """`fit_embedding` as a transformer. Fitting sets `embedding_`, a `polyframe.Embedding`.

    `n_components` and `n_neighbors` are scikit-learn's names for `dim` and `neighbours`.

    Examples
    --------
    >>> import numpy as np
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
