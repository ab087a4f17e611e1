"""The plugin API: the operations a plugin may override, and every name that an override needs."""

from polyframe.backend.arrays import (
    Array,
    HostArray,
    Namespace,
    by_rows,
    check_layout,
    has_float64,
    same_stack,
    stack_members,
    stack_shape,
)
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.backend.earlier import EarlierSearch
from polyframe.backend.hulls import Hulls
from polyframe.backend.launch import (
    GRADIENT,
    MATRIX,
    SUM,
    GpuBackend,
    Launcher,
    Variant,
    layer_formulas,
)
from polyframe.backend.mesh import Spread
from polyframe.backend.multipole.boxes import Boxes, Neighbours
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.multipole.translations import Translation
from polyframe.backend.neighbours import Search
from polyframe.backend.polytope import PullBack
from polyframe.backend.radial import Radial
from polyframe.backend.replay import Capture, Replay
from polyframe.backend.solvers import Factor, Solver, member_by_member, not_definite
from polyframe.backend.sparse import Sparse
from polyframe.backend.sums import Expansion

__all__ = [
    "GRADIENT",
    "MATRIX",
    "SUM",
    "Array",
    "Backend",
    "Boxes",
    "Capture",
    "EarlierSearch",
    "Expansion",
    "Factor",
    "GpuBackend",
    "HostArray",
    "Hulls",
    "Launcher",
    "Namespace",
    "Neighbours",
    "PullBack",
    "Radial",
    "Replay",
    "Search",
    "Solver",
    "Sparse",
    "Spread",
    "Steps",
    "Translation",
    "Variant",
    "by_rows",
    "check_layout",
    "has_float64",
    "host",
    "layer_formulas",
    "member_by_member",
    "not_definite",
    "same_stack",
    "stack_members",
    "stack_shape",
]
