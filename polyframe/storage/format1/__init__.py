"""The migration from format 1, in which ``$type`` named a class and the keys its attributes."""

from typing import Any

from polyframe.storage.format1 import cascades, manifolds, splines

_STEPS = splines.STEPS | cascades.STEPS | manifolds.STEPS


def upgraded(tree: Any) -> Any:
    """The tree of format 2. A step sees a node whose children are already upgraded."""
    if isinstance(tree, list):
        return [upgraded(item) for item in tree]
    if not isinstance(tree, dict) or "$type" not in tree:
        return tree
    node = {key: upgraded(child) for key, child in tree.items()}
    return _STEPS[node.pop("$type")](node)
