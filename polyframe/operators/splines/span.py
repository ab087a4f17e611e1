"""The directions that a package's centres span, when they are far fewer than the inputs."""

from polyframe.backend.arrays import Array, Namespace, join


class Span:
    """Writes the linear terms of ``[1, x, ...]`` in an orthonormal basis that holds the centres.

    No centre has a part across it, so those terms need no place in the system.
    """

    def __init__(self, xp: Namespace, centres: Array) -> None:
        self._xp, self._basis = xp, xp.linalg.qr(centres.mT)[0]
        self._inputs, self.size = self._basis.shape[-2:]

    def reduced(self, rows: Array) -> Array:
        """Map ``(..., r, q)`` rows of terms to the basis."""
        return self._turned(rows, self._inputs, self._basis)

    def restored(self, rows: Array) -> Array:
        """The transpose of `reduced`."""
        return self._turned(rows, self.size, self._basis.mT)

    def across(self, rows: Array) -> Array:
        """What `reduced` drops, in the shape of its argument."""
        return rows - self.restored(self.reduced(rows))

    def _turned(self, rows: Array, count: int, turn: Array) -> Array:
        first, linear = rows[..., :1], rows[..., 1 : count + 1]
        last = [rows[..., -1:]] if rows.shape[-1] > count + 1 else []
        return join(self._xp, [first, linear @ turn, *last], -1)
