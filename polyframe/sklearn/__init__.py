"""scikit-learn estimators. Their parameters are those of the ``fit_*`` functions."""

from polyframe.sklearn.classifier import CascadeClassifier
from polyframe.sklearn.manifolds import DomainDetector, ManifoldEmbedding
from polyframe.sklearn.regressors import CascadeRegressor, SplineRegressor

__all__ = [
    "CascadeClassifier",
    "CascadeRegressor",
    "DomainDetector",
    "ManifoldEmbedding",
    "SplineRegressor",
]
