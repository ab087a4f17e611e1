"""Domains and embeddings of format 1."""

from functools import partial

import numpy as np

from polyframe.storage.format1.nodes import Node, Step, operator, tagged


def _embedding(node: Node) -> Node:
    """It was itself the chart, of columns in one unit, and each row was one of its points."""
    rows, n = node["points"].shape
    chart = operator("chart", node)
    return operator(
        "embedding",
        node,
        encoder=tagged(
            "plain-encoder", {}, schema=chart["schema"], codes=np.empty(0), fill=np.zeros(n)
        ),
        scale=np.ones(n),
        chart=chart,
        labels=np.empty((rows, 0)),
        coordinates=node["values"][node["places"]],
        components=node["parts"][node["places"]],
    )


STEPS: dict[str, Step] = {
    "Domain": partial(operator, "domain"),
    "CalibratedDomain": partial(operator, "calibrated-domain"),
    "Embedding": _embedding,
}
