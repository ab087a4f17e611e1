"""Estimates of time, which shape a tree and say when the direct sum is quicker.

The unit is one pair of the direct sum. No result depends on them by more than its tolerance.
"""

import math
from dataclasses import dataclass

from polyframe.backend.multipole.chebyshev import term_count
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import MAX_INPUTS, Costs
from polyframe.backend.radial import Radial

_LEVELS = 3
_FEWEST_PAIRS = 10**6
_CPU_CHUNK = 2**18


@dataclass(frozen=True)
class Work:
    """Sums of m columns of weights in n inputs, to a relative tolerance, made so many times.

    Derivatives and dipoles take several `sweeps` over the near pairs.
    """

    backend: Summing
    radial: Radial
    n: int
    m: int
    tolerance: float
    uses: int
    sweeps: int = 1

    def costs(self, mutual: bool = False) -> Costs:
        """Those of a tree. Near pairs are `mutual` if the targets are the centres."""
        n, m = self.n, self.m
        digits = min(max(-math.log10(self.tolerance + 1e-300), 2), 12)
        entries = {1: 20 * digits, 2: 12 * digits**2, 3: 2.5 * digits**4}[n] + 100
        terms = term_count(n, round(1.7 * digits) + 1)
        pair = self.backend.multipole_steps().pair_cost(self.radial) + m - 1
        pair *= 0.65 if mutual and self.sweeps == 1 else self.sweeps
        matrices = 3e7 + {1: 0, 2: 4e5 * digits**2, 3: 2e4 * digits**6}[n]
        return Costs(
            interaction=m * entries / pair,
            box=m * (2 * terms**2 + 3000) / pair,
            level=(matrices / self.uses + 3e6) / pair,
        )

    def beats_direct(self, k: int, r: int, shaped_for: int = 0) -> bool:
        """Whether the fast sum is the quicker one, for k centres and r targets.

        Its tree may be shaped for more targets than it is then given.
        """
        n = self.n
        if n > MAX_INPUTS or k * r < _FEWEST_PAIRS:
            return False
        # In the best tree, the near pairs take as long as the boxes.
        costs, most = self.costs(), max(r, shaped_for)
        per_leaf = costs.box + (6**n - 3**n) * costs.interaction
        balanced = math.sqrt(3**n * per_leaf * k * most) * (1 + r / most)
        fast = balanced / (2 if n == 3 else 1) + 100 * (k + r) + _LEVELS * costs.level
        # A device that wants large arrays has a fused direct sum that is as much further ahead.
        return k * r > fast * max(self.backend.chunk / _CPU_CHUNK, 1)
