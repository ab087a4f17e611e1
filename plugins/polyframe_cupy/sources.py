"""The CUDA source of each kernel variant. Nothing here needs CuPy or a GPU."""

import math
from dataclasses import dataclass
from importlib.resources import files

from polyframe.backend import launch, polytope
from polyframe.backend.launch import Variant
from polyframe.backend.radial import log2_series

THREADS = 128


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
    text = _assemble(variant.single, names, "locate.cu", "wide.cu" if wide else "narrow.cu")
    return Sums(text, rows, tile["COLUMNS"])


def layer(inputs: int, single: bool, backward: bool) -> str:
    """The kernel of a cascade layer."""
    numbers = ", ".join(f"(real){number!r}" for number in polytope.cardinal(inputs).flat)
    names = {"N": inputs, "BACKWARD": backward, "CARDINAL": numbers, "TINY": 1e-30}
    return _assemble(single, names, "polytope.cu")


def _assemble(single: bool, names: dict[str, object], *parts: str) -> str:
    names = names | {"SINGLE": single, "SERIES": ", ".join(map(repr, log2_series(7)))}
    lines = [f"#define {k} {int(v) if isinstance(v, bool) else v}" for k, v in names.items()]
    texts = [files(__package__).joinpath(name).read_text() for name in ("radial.cu", *parts)]
    return "\n".join([f"typedef {'float' if single else 'double'} real;", *lines, *texts])
