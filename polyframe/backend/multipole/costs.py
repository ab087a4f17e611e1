"""Estimates of time, which shape a tree and say when the direct sum is quicker.

The unit is one pair of the direct sum. No result depends on them by more than its tolerance.
"""

import math

from polyframe.backend.multipole.chebyshev import term_count
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import MAX_INPUTS, Costs

_LEVELS = 3
_CPU_CHUNK = 2**18


def tree_costs(backend: Summing, n: int, m: int, tolerance: float, uses: int) -> Costs:
    """For m columns of weights at a relative tolerance, on a tree that is used so many times."""
    digits = min(2 - math.log10(max(tolerance, 1e-16)), 13)
    entries = {1: 20 * digits, 2: 18 * digits**2, 3: 3.5 * digits**4}[n] + 200
    terms = term_count(n, round(1.8 * digits) + 1)
    pair = backend.multipole_steps().pair_cost * (7 + m) / 8
    matrices = 2e6 + entries * {1: 2e3, 2: 4e3, 3: 2e4}[n]
    return Costs(
        interaction=m * entries / pair,
        box=m * (2 * terms**2 + 2000) / pair,
        level=(8 * matrices / uses + 2e6) / pair,
    )


def beats_direct(
    backend: Summing,
    n: int,
    m: int,
    k: int,
    r: int,
    tolerance: float,
    uses: int,
    shaped_for: int = 0,
) -> bool:
    """Whether the fast sum is the quicker one, for k centres and r targets.

    Its tree may be shaped for more targets than it is then given.
    """
    if n > MAX_INPUTS:
        return False
    costs = tree_costs(backend, n, m, tolerance, uses)
    # In the best tree, the near pairs take as long as the boxes.
    per_leaf = costs.box + (6**n - 3**n) * costs.interaction
    most = max(r, shaped_for, 1)
    balanced = math.sqrt(3**n * per_leaf * k * most) * (1 + r / most)
    fast = balanced / (2 if n == 3 else 1) + 150 * (k + r) + _LEVELS * costs.level
    # A device that wants large arrays has a fused direct sum that is as much further ahead.
    return k * r > fast * max(backend.chunk / _CPU_CHUNK, 1)
