"""The cascade layer: a package centred on the origin and the 2n points +-e_j.

By symmetry its cardinal functions H = K U, which weigh the values at the centres, take O(n) a
row. With q = |x|^2 and phi(m) = m ln(m) / 2, write

    phi_0 = phi(q),   phi_j+- = phi(q + 1 -+ 2 x_j),   mean = the average of the 2n phi_j+-.

Each column of H is a fixed combination of these, of q and of x_j.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from polyframe.formulas import radial
from polyframe.formulas.arithmetic import Arithmetic, Number

B, C = 5.0, 400.0
"""The constants of the layer's kernel, P1 (3)."""

_TINY = 1e-30
_PHI = radial.classical(2)


class Cardinal(NamedTuple):
    """The constants of a layer: Python floats, or stand-ins if a kernel reads them as it runs.

    With `total` the sum of the 2n phi_j+-,

        H_0   = origin . (phi_0, total, q, 1)
        H_j+- = vertex . (phi_0, total, q, 1) + own phi_j+- + opposite phi_j-+ +- linear x_j.
    """

    origin_phi: Number
    origin_total: Number
    origin_q: Number
    origin_one: Number
    vertex_phi: Number
    vertex_total: Number
    vertex_q: Number
    vertex_one: Number
    own: Number
    opposite: Number
    linear: Number


@cache
def cardinal(inputs: int) -> Cardinal:
    """Invert the kernel matrix on each of its invariant subspaces, in float64."""
    k0 = C
    k1, k2, k4 = (m * (math.log(m) / 2 - B) + C for m in (1, 2, 4))
    odd = k0 - k4
    even = k0 + k4 - 2 * k2
    symmetric = [[k0, 2 * inputs * k1], [k1, k0 + k4 + (2 * inputs - 2) * k2]]
    common = np.linalg.solve(symmetric, [[1, 0, -B, C], [0, 1, -B, C - B]])
    common[1, 1] -= 1 / even
    common[:, 1] /= 2 * inputs
    own = (1 / even + 1 / odd) / 2
    opposite = (1 / even - 1 / odd) / 2
    return Cardinal._make([*common.ravel().tolist(), own, opposite, 2 * B / odd])


class LayerSteps:
    """The elementwise steps of a layer. A schedule adds up across each row between them.

    Forward, from q: `squares`, `phi` of each, their total, `common` and `vertices`.

    Backward, P1 (52), from the gradients by H_0 and by each H_j+-, whose sum is `by_vertex`:
    `by_total`, the `slope` at each of the `squares`, `pulls`, their total, and `along`. The
    gradient by x_j is ``x_j * along + step_j``.
    """

    def __init__(self, math: Arithmetic, constants: Cardinal) -> None:
        self._math = math
        self._h = constants

    def squares(self, q: Number, x: Number) -> tuple[Number, Number]:
        """The squared distances to e_j and -e_j."""
        far = q + 1.0
        return far - x * 2.0, far + x * 2.0

    def log(self, m: Number) -> Number:
        """What `phi` and `slope` share. Rounding may have taken m below zero."""
        return self._math.log(self._math.at_least(m, _TINY))

    def phi(self, m: Number, log: Number = None) -> Number:
        """phi of a squared distance. A schedule that has its `log` gives it."""
        return self._radial(_PHI, m, self.log(m) if log is None else log)

    def slope(self, m: Number, log: Number = None) -> Number:
        """2 dphi/dm, which needs no m given its `log`.

        At a centre it is some finite number, which then multiplies an offset of zero.
        """
        return self._radial(_PHI.slope, m, self.log(m) if log is None else log)

    def common(self, q: Number, phi: Number, total: Number) -> tuple[Number, Number]:
        """H_0, and the part that all H_j+- share."""
        h = self._h
        origin = phi * h.origin_phi + (total * h.origin_total + (q * h.origin_q + h.origin_one))
        vertex = phi * h.vertex_phi + (total * h.vertex_total + (q * h.vertex_q + h.vertex_one))
        return origin, vertex

    def vertices(
        self, vertex: Number, plus: Number, minus: Number, x: Number
    ) -> tuple[Number, Number]:
        """H_j+ and H_j-, given phi_j+ and phi_j-."""
        h = self._h
        odd = x * h.linear
        return (
            vertex + odd + plus * h.own + minus * h.opposite,
            vertex - odd + minus * h.own + plus * h.opposite,
        )

    def by_total(self, by_origin: Number, by_vertex: Number) -> Number:
        """The gradient by the sum of the phi_j+-."""
        return by_origin * self._h.origin_total + by_vertex * self._h.vertex_total

    def pulls(
        self, plus: Number, minus: Number, by_total: Number, by_plus: Number, by_minus: Number
    ) -> tuple[Number, Number]:
        """Input j's share of `along`, and step_j, given the slopes at e_j and -e_j."""
        h = self._h
        plus = plus * (by_total + by_plus * h.own + by_minus * h.opposite)
        minus = minus * (by_total + by_minus * h.own + by_plus * h.opposite)
        return plus + minus, minus - plus + (by_plus - by_minus) * h.linear

    def along(self, slope: Number, by_origin: Number, by_vertex: Number, pulls: Number) -> Number:
        """The multiple of x in the gradient, given the slope at the origin."""
        h = self._h
        by_phi = by_origin * h.origin_phi + by_vertex * h.vertex_phi
        by_q = by_origin * h.origin_q + by_vertex * h.vertex_q
        return pulls + slope * by_phi + by_q * 2.0

    def _radial(self, terms: radial.Terms, m: Number, log: Number) -> Number:
        numbers = terms.numbers(self._math.nats)
        return radial.phi(self._math, terms.form, numbers, m, log) * numbers.factor
