"""What the steps of the migration share."""

from collections.abc import Callable
from typing import Any, TypeAlias

from polyframe.storage.records import TAG

Node: TypeAlias = dict[str, Any]
Step: TypeAlias = Callable[[Node], Node]


def tagged(tag: str, node: Node, **changed: Any) -> Node:
    """The node under a tag, with some entries added or replaced. Unused entries do no harm."""
    return node | changed | {TAG: tag}


def operator(tag: str, node: Node, **changed: Any) -> Node:
    """Like `tagged`, for an operator. All its columns were numbers."""
    schema = tagged("schema", {"inputs": node["inputs"], "names": node["feature_names"]})
    return tagged(tag, node, schema=schema, **changed)
