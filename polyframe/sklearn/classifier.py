"""The classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    ClassifierMixin,
)
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe.backend.choice import owner
from polyframe.data.frames import on_host
from polyframe.data.targets import read_labels, read_values
from polyframe.sklearn.base import Supervised


class CascadeClassifier(ClassifierMixin, Supervised):  # type: ignore[misc]
    """`fit_cascade` as a classifier, with calibrated probabilities.

    Examples
    --------
    >>> import numpy as np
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
