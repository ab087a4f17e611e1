"""Kernel sums in linear time, in up to three inputs: a kernel-independent fast multipole method.

Space is divided into boxes (`tree`). The centres in a box act on distant boxes through their
Chebyshev moments (`chebyshev`), which small matrices carry between boxes (`translations`, `far`),
and on neighbouring boxes directly (`pairs`). `passes` is the algorithm, `steps` holds its four
heavy operations, which a plugin may override, and `accuracy` checks it against the direct sum.
"""

from polyframe.backend.multipole.expansion import FastExpansion
from polyframe.backend.multipole.product import KernelProduct
from polyframe.backend.multipole.tree import MAX_INPUTS

__all__ = ["MAX_INPUTS", "FastExpansion", "KernelProduct"]
