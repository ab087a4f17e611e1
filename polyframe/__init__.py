"""Polyharmonic spline packages, cascades and data domains, on any array backend."""

from polyframe.backend.base import Backend
from polyframe.backend.choice import backends, use_backend
from polyframe.backend.plugins import BackendSpec, hookimpl
from polyframe.comparison import compare
from polyframe.errors import BackendError, FactorisationError, FileError, InputError, PolyframeError
from polyframe.fitting.cascades.fit import fit_cascade
from polyframe.fitting.domains.fit import fit_domain
from polyframe.fitting.embeddings.embedding import Embedding
from polyframe.fitting.embeddings.fit import fit_embedding
from polyframe.fitting.model import Model
from polyframe.fitting.splines.fit import fit_spline
from polyframe.operators.cascades.cascade import Cascade
from polyframe.operators.loading import load
from polyframe.operators.manifolds.domain import Domain
from polyframe.operators.manifolds.hausdorff import hausdorff
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package
from polyframe.operators.splines.patchwork import Patchwork

__all__ = [
    "Backend",
    "BackendError",
    "BackendSpec",
    "Cascade",
    "Domain",
    "Embedding",
    "FactorisationError",
    "FileError",
    "InputError",
    "Kernel",
    "Model",
    "Package",
    "Patchwork",
    "PolyframeError",
    "backends",
    "compare",
    "fit_cascade",
    "fit_domain",
    "fit_embedding",
    "fit_spline",
    "hausdorff",
    "hookimpl",
    "load",
    "use_backend",
]
