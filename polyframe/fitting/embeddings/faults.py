"""Judging a chart, and naming the cause when it cannot be trusted."""

from dataclasses import dataclass
from enum import Enum, auto

from polyframe.backend.arrays import Array, gather
from polyframe.fitting.embeddings.graph import Graph, in_blocks
from polyframe.fitting.embeddings.gse import Unrolled

_STRETCHED = 0.35
"""A distortion that no manifold with one chart should need."""
_FAR, _FOLDED = 3.0, 0.1
"""A chart is folded if this share of points lands beside rows from so many neighbourhoods away."""
_MIRRORED = 0.05
"""It is also folded if this share of it is the mirror image of the rest."""
_STRAIGHT = 0.8
"""It is bent if, as a linear fit, it explains less than this of a direction of the flat chart."""
_FLAT, _COLLAPSED = 0.1, 0.13
"""It is collapsed if it shrinks a direction so much, at this share of points for each dimension."""
_WEAK, _SHORT_CUTS = 0.5, 0.05
"""A smooth, well sampled manifold has under this share of edges of so low a weight."""
_KEPT = 0.1
"""If most edges keep their length to this share, the distortion is that of a few short cuts."""
_PROBES = 500
_EDGES = 100_000


class Cause(Enum):
    """Why a chart has a fault."""

    METHOD = auto()
    ROUGH = auto()
    SPARSE = auto()
    SHAPE = auto()


@dataclass(frozen=True)
class Verdict:
    """A chart's `distortion`, and its `fault` with the `cause`, if it has one."""

    distortion: float
    fault: str | None = None
    cause: Cause | None = None


def judged(graph: Graph, unrolled: Unrolled) -> Verdict:
    """Judge the chart of Grassmann-Stiefel eigenmaps, whose faults are those of the data."""
    before, after = _lengths(graph, unrolled.coordinates)
    distortion = _distortion(graph, before, after)
    if distortion <= _STRETCHED and not _overlaps(graph, unrolled.coordinates):
        return Verdict(distortion)
    changed = _share(graph, graph.backend.xp.abs(after - before) > _KEPT * before)
    weak = _share(graph, unrolled.laplacian.weights < _WEAK)
    local = distortion > _STRETCHED and changed < 0.5
    if not unrolled.smooth:
        cause = Cause.ROUGH
    elif local or (graph.dim > 1 and weak > _SHORT_CUTS):  # on a curve, noise is as likely
        cause = Cause.SPARSE
    else:
        cause = Cause.SHAPE
    return Verdict(distortion, "stretched" if distortion > _STRETCHED else "folded", cause)


def compared(graph: Graph, unrolled: Unrolled, best: Verdict, Z: Array, frames: Array) -> Verdict:
    """Judge another method's coordinates and frames, given the `best` verdict that the data allow.

    Those methods stretch by their nature, which alone is no fault.
    """
    xp, distortion = graph.backend.xp, _distortion(graph, *_lengths(graph, Z))
    own, unrolling = (gather(xp, array, _probes(graph)) for array in (frames, unrolled.frames))
    flat = _share(graph, graph.backend.eigvalsh(own.mT @ own)[:, 0] < _FLAT**2)
    mirrored = _share(graph, xp.linalg.det(own.mT @ unrolling) < 0)
    oriented = unrolled.smooth and best.fault is None
    if 1 - flat < (1 - _COLLAPSED) ** graph.dim:
        fault = "collapsed"
    elif (oriented and _MIRRORED < mirrored < 1 - _MIRRORED) or _overlaps(graph, Z):
        fault = "folded"
    elif oriented and _explained(graph, Z, unrolled.coordinates) < _STRAIGHT:
        fault = "bent"
    elif best.fault and distortion > _STRETCHED:
        fault = "stretched"
    else:
        return Verdict(distortion)
    return Verdict(distortion, fault, best.cause or Cause.METHOD)


def warning(verdict: Verdict, method: str, dim: int, needed: int) -> str:
    """What to tell the caller about a fault, given the dimension that the data seem to need."""
    picture = 'for a picture of clusters, use method="tsne"'
    if needed > dim and verdict.cause is not Cause.METHOD:
        advice = (
            f"the rows vary in about {needed} dimensions, and `dim` is {dim}; raise it, or "
            f"{picture}"
        )
    elif verdict.cause is Cause.METHOD:
        advice = (
            f'the lowest modes of method="{method}" miss a direction, as they often do on a long '
            'sheet or a curve; use method="gse", which lays these rows flat'
        )
    elif verdict.cause is Cause.ROUGH:
        advice = (
            "neighbouring rows agree on no tangent plane, so they are clusters, noise or too few "
            f"to show a smooth manifold; {picture}"
        )
    elif verdict.cause is Cause.SPARSE:
        advice = (
            "neighbours jump between folds or clusters, where the rows are too sparse; use more "
            f"rows or fewer `neighbours`, or {picture}"
        )
    else:
        advice = (
            f"the manifold may have no single chart of dimension {dim}, as a sphere or a loop has "
            "none; raise `dim`, or embed it in pieces"
        )
    fault = "" if verdict.fault == "stretched" else f", and is {verdict.fault}"
    return f"the embedding has a distortion of {verdict.distortion:.2f}{fault}: {advice}"


def _probes(graph: Graph) -> Array:
    step = -(-graph.rows // _PROBES)
    return graph.backend.xp.arange(0, graph.rows, step, device=graph.backend.device)


def _distortion(graph: Graph, before: Array, after: Array) -> float:
    norm = graph.backend.xp.linalg.vector_norm
    return float(norm(after - before) / norm(before))


def _lengths(graph: Graph, Z: Array) -> tuple[Array, Array]:
    """Those of the edges along the tangents, and in the chart."""
    xp, norm = graph.backend.xp, graph.backend.xp.linalg.vector_norm

    def lengths(i: Array, j: Array) -> Array:
        offsets = graph.rises(graph.points, i, j)[:, None, :]
        first, second = (norm(offsets @ gather(xp, graph.tangents, e), axis=(1, 2)) for e in (i, j))
        return xp.stack([(first + second) / 2, norm(graph.rises(Z, i, j), axis=1)], axis=1)

    size = graph.points.shape[1] * graph.dim
    found = in_blocks(graph.backend, lengths, list(graph.some_edges(_EDGES)), size)
    return found[:, 0], found[:, 1]


def _overlaps(graph: Graph, Z: Array) -> bool:
    """Whether the nearest rows in the chart often include one that is far away in the data."""
    backend, xp, probes = graph.backend, graph.backend.xp, _probes(graph)
    beside = backend.search(Z)(gather(xp, Z, probes), min(4, graph.rows))

    def farthest(others: Array) -> Array:
        def block(own: Array, others: Array) -> Array:
            offsets = graph.rises(graph.points, own[:, None], others)
            return xp.max(xp.linalg.vector_norm(offsets, axis=2), axis=1)

        return in_blocks(backend, block, [probes, others], others.shape[1] * graph.points.shape[1])

    radii = farthest(gather(xp, graph.around, probes))
    return _share(graph, farthest(beside) > _FAR * radii) > _FOLDED


def _explained(graph: Graph, Z: Array, flat: Array) -> float:
    """The least squared canonical correlation of two charts."""
    xp, probes = graph.backend.xp, _probes(graph)
    some = (gather(xp, array, probes) for array in (Z, flat))
    first, second = (xp.linalg.qr(array - xp.mean(array, axis=0))[0] for array in some)
    return float(xp.min(xp.linalg.svdvals(first.mT @ second))) ** 2


def _share(graph: Graph, marks: Array) -> float:
    return int(graph.backend.xp.count_nonzero(marks)) / int(marks.shape[0])
