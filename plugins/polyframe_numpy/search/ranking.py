"""The part that both neighbour searches share: a query's nearest rows so far."""

from polyframe_numpy.jit.tracing import Trace
from polyframe_numpy.jit.values import Memory, Value


class Ranking:
    """`count` ascending squared `distances`, and the `rows` that they belong to."""

    def __init__(self, trace: Trace, distances: Memory, rows: Memory, count: Value) -> None:
        self._trace, self._distances, self.rows, self._count = trace, distances, rows, count

    @property
    def farthest(self) -> Value:
        """The distance that a row must beat."""
        return self._distances[self._count - 1]

    def clear(self) -> None:
        """Until they are beaten, the first rows stand in, infinitely far away."""
        for i in self._trace.range(self._count):
            self._distances[i], self.rows[i] = self.farthest.like(float("inf")), i

    def offer(self, distance: Value, row: Value) -> None:
        """Insert a row in its place, unless it is too far."""
        trace, distances, rows = self._trace, self._distances, self.rows
        with trace.when(distance < self.farthest):
            place = trace.variable(self._count - 1)
            for _ in trace.repeat(
                lambda: (place[0] > 0) & (distance < distances[(place[0] - 1).at_least(0)])
            ):
                i = place[0]
                distances[i], rows[i], place[0] = distances[i - 1], rows[i - 1], i - 1
            distances[place[0]], rows[place[0]] = distance, row
