"""Nested settings and host arrays in one safetensors file."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from polyframe.errors import FileError
from polyframe.storage.drafts import drafted

FORMAT = 2

Location: TypeAlias = str | os.PathLike[str]


def write_tree(path: Location, kind: str, tree: dict[str, Any]) -> None:
    """Replace the file in one step. Dictionaries and lists hold arrays and JSON's scalars."""
    arrays: dict[str, Any] = {}

    def refer(array: Any) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.asarray(array, order="C")
        return {"$array": name}

    metadata = {"polyframe": kind, "format": str(FORMAT), "tree": json.dumps(tree, default=refer)}
    metadata["crc32"] = _checksum(metadata["tree"], arrays)
    try:
        with drafted(Path(os.path.realpath(path))) as draft:
            save_file(arrays, draft, metadata)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OSError(getattr(error, "errno", None), f"cannot write {path}: {reason}") from error


def read_tree(path: Location, kind: str) -> tuple[dict[str, Any], int]:
    """The tree of `write_tree`, and its format. safetensors checks sizes against the file's."""
    Path(path).open("rb").close()  # for the system's own errors
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("polyframe") != kind:
                raise FileError(f"{path} is a safetensors file, but not a polyframe {kind}")
            if int(metadata["format"]) > FORMAT:
                raise FileError(
                    f"{path} has format {metadata['format']}, and this release reads up to "
                    f"{FORMAT}; upgrade polyframe-splines"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["tree"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum is wrong")

        def resolve(node: dict[str, Any]) -> Any:
            """Each array is used once, so that a small file cannot stand for a huge model."""
            return arrays.pop(node["$array"]) if "$array" in node else node

        return dict(json.loads(metadata["tree"], object_hook=resolve)), int(metadata["format"])
    except FileError:
        raise
    except (
        SafetensorError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise FileError(f"{path} is damaged, or is not a polyframe {kind}: {error}") from error


def _checksum(text: str, arrays: dict[str, Any]) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total))
    return str(total)
