"""The CUDA source of each kernel variant. Nothing here needs CuPy or a GPU."""

import math
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from polyframe.backend import launch
from polyframe.backend.launch import Variant, layer_formulas
from polyframe.formulas.listing import write

THREADS = 128

SIDE = 16
TILE = 32
"""A block of the product has SIDE x SIDE threads, and makes TILE x TILE of the result."""


@dataclass(frozen=True)
class Sums:
    """A source, each of whose blocks makes `rows` x `columns` of the result."""

    text: str
    rows: int
    columns: int


def sums(variant: Variant, capability: int) -> Sums:
    """The kernel for a variant, on a GPU of this compute capability (90 for 9.0)."""
    wide = variant.is_wide and variant.mode != launch.MATRIX and capability >= 80
    passes = math.ceil(variant.width / (64 if wide else 16))
    columns = math.ceil(variant.width / passes)
    if wide:
        tile = {"TILES": 2 if variant.single else 1, "COLUMNS": 8 * math.ceil(columns / 8)}
        rows = THREADS // 2 * tile["TILES"]
    else:
        tile = {"ROWS": 4 if variant.single else 2, "GROUP": 8, "COLUMNS": columns}
        rows = THREADS * tile["ROWS"]
    names = {name: getattr(launch, name) for name in ("SUM", "GRADIENT", "MATRIX")}
    names |= {"THREADS": THREADS, "BLOCK_ROWS": rows, "CAPABILITY": capability}
    names |= {"DIFFERENCES": variant.differences} | variant.constants | tile
    parts = "locate.cu", "wide.cu" if wide else "narrow.cu"
    text = _assemble(variant.single, names, variant.formulas, *parts)
    return Sums(text, rows, tile["COLUMNS"])


def layer(inputs: int, single: bool, backward: bool) -> str:
    """The kernel of a cascade layer."""
    formulas = layer_formulas(inputs, single, backward)
    return _assemble(single, {"N": inputs, "BACKWARD": backward}, formulas, "polytope.cu")


def product(single: bool) -> str:
    """The kernel of a stacked matrix product."""
    return _assemble(single, {"SIDE": SIDE, "TILE": TILE}, {}, "product.cu")


def _assemble(single: bool, names: dict[str, Any], formulas: dict[str, Any], *parts: str) -> str:
    lines = [f"typedef {'float' if single else 'double'} real;"]
    for name, value in (names | {"SINGLE": single}).items():
        lines.append(f"#define {name} {int(value) if isinstance(value, bool) else value}")
    lines.append(_read("primitives.cu"))
    lines += [write("c", name, formula) for name, formula in formulas.items()]
    return "\n".join([*lines, *map(_read, parts)])


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
