"""Polyharmonic spline packages, cascades and data domains, on any array backend."""

from importlib import import_module
from typing import TYPE_CHECKING

from polyframe.backend.base import Backend
from polyframe.backend.choice import backends, use_backend
from polyframe.backend.plugins import BackendSpec, hookimpl
from polyframe.errors import BackendError, FactorisationError, FileError, InputError, PolyframeError

if TYPE_CHECKING:
    from polyframe.comparison import compare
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

_HOMES = {
    "Cascade": "operators.cascades.cascade",
    "Domain": "operators.manifolds.domain",
    "Embedding": "fitting.embeddings.embedding",
    "Kernel": "operators.splines.kernel",
    "Model": "fitting.model",
    "Package": "operators.splines.package",
    "Patchwork": "operators.splines.patchwork",
    "compare": "comparison",
    "fit_cascade": "fitting.cascades.fit",
    "fit_domain": "fitting.domains.fit",
    "fit_embedding": "fitting.embeddings.fit",
    "fit_spline": "fitting.splines.fit",
    "hausdorff": "operators.manifolds.hausdorff",
    "load": "operators.loading",
}
"""These names are imported on first use, so that a program pays only for what it needs."""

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

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'polyframe' has no attribute {name!r}")
        # A file may hold any stored class, and each registers its tag when it is imported.
        for needed in _HOMES if name == "load" else [name]:
            globals()[needed] = getattr(import_module(f"polyframe.{_HOMES[needed]}"), needed)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
