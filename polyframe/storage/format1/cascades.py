"""Cascades and their models, of format 1."""

from functools import partial

import numpy as np

from polyframe.storage.fields import require
from polyframe.storage.format1.nodes import Node, Step, operator, tagged


def _layer(node: Node) -> Node:
    return operator("layer", node, values=node["given"])


def _model(node: Node) -> Node:
    """Its features were its columns, and its members predicted alone."""
    model = operator("cascade-model", node, report=tagged("cascade-report", node["report"]))
    n, cascade, heights = node["inputs"], node["operator"], node["heights"]
    # Members whose profiles were flat took zeros in their place.
    spare = cascade["inputs"] - n if heights is None else 0
    first = cascade["packages"][0]["values"]
    require(0 <= spare < first.size > n > 0, "the cascades do not suit the columns")
    direct = np.minimum(np.arange(n + spare), n - 1)
    gains = np.tile(1.0 * (np.arange(n + spare) < n), (len(first), 1, 1))
    plain = tagged("plain-encoder", {}, schema=model["schema"], codes=np.empty(0), fill=np.zeros(n))
    return model | {
        "encoder": tagged(
            "table-encoder", {}, plain=plain, cycles=[], looked_up=[], entries=np.empty(0)
        ),
        "member_inputs": tagged("cascade-inputs", {}, direct=direct, gains=gains, heights=heights),
        "constant": np.zeros((1, 1)),
        "link": "identity" if node["classes"] is None else "softmax",
        **dict.fromkeys(("shares", "additive", "package", "uncertainty")),
    }


STEPS: dict[str, Step] = {
    "Layer": _layer,
    "Cascade": partial(operator, "cascade"),
    "Squashing": partial(tagged, "squashing"),
    "Knots": partial(tagged, "knots"),
    "CascadeModel": _model,
}
