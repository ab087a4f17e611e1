"""Cascades and their models, of format 1."""

from functools import partial

from polyframe.storage.format1.nodes import Node, Step, operator, tagged


def _layer(node: Node) -> Node:
    return operator("layer", node, values=node["given"])


def _model(node: Node) -> Node:
    return operator("cascade-model", node, report=tagged("cascade-report", node["report"]))


STEPS: dict[str, Step] = {
    "Layer": _layer,
    "Cascade": partial(operator, "cascade"),
    "Squashing": partial(tagged, "squashing"),
    "Knots": partial(tagged, "knots"),
    "CascadeModel": _model,
}
