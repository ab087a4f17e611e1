"""Polyharmonic spline packages, cascades and data domains, on any array backend."""

from polyframe.comparison import compare
from polyframe.errors import BackendError, FactorisationError, FileError, InputError, PolyframeError
from polyframe.fitting.cascades.fit import fit_cascade
from polyframe.fitting.domains.fit import fit_domain
from polyframe.fitting.embeddings.embedding import Embedding
from polyframe.fitting.embeddings.fit import fit_embedding
from polyframe.fitting.model import Model
from polyframe.fitting.splines.fit import fit_spline
from polyframe.operators.cascade import Cascade
from polyframe.operators.domain import Domain
from polyframe.operators.hausdorff import hausdorff
from polyframe.operators.kernel import Kernel
from polyframe.operators.loading import load
from polyframe.operators.package import Package
from polyframe.operators.patchwork import Patchwork
from polyframe.seam.backend import Backend
from polyframe.seam.choice import backends, use_backend
from polyframe.seam.plugins import BackendSpec, hookimpl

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
