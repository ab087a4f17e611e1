"""The CUDA source of each kernel variant. Nothing here needs CuPy or a GPU."""

import math
from dataclasses import dataclass
from importlib.resources import files

from polyframe.seam import launch, polytope
from polyframe.seam.launch import Variant
from polyframe.seam.radial import log_series

THREADS = 128
TUNE: dict[str, int] = {}


@dataclass(frozen=True)
class Sums:
    """A source, each of whose blocks makes `rows` x `columns` of the result."""

    text: str
    rows: int
    columns: int


def sums(variant: Variant) -> Sums:
    """The kernel for a variant."""
    passes = math.ceil(variant.width / (40 if variant.single else 20))
    tile = {
        "ROWS": 4 if variant.single and variant.width <= 20 else 2,
        "GROUP": 8,
        "COLUMNS": math.ceil(variant.width / passes),
    } | TUNE
    text = _assemble(
        "sums.cu",
        variant.single,
        {name: getattr(launch, name) for name in ("SUM", "GRADIENT", "MATRIX")}
        | {"THREADS": THREADS, "DIFFERENCES": variant.differences}
        | variant.constants
        | tile,
    )
    return Sums(text, THREADS * tile["ROWS"], tile["COLUMNS"])


def layer(inputs: int, single: bool, backward: bool) -> str:
    """The kernel of a cascade layer."""
    numbers = ", ".join(f"(real){number!r}" for number in polytope.cardinal(inputs).flat)
    names = {"N": inputs, "BACKWARD": backward, "CARDINAL": numbers, "TINY": 1e-30}
    return _assemble("polytope.cu", single, names)


def _assemble(file: str, single: bool, names: dict[str, object]) -> str:
    names = names | {"SERIES": ", ".join(repr(c / math.log(2)) for c in log_series(7))}
    lines = [f"#define {k} {int(v) if isinstance(v, bool) else v}" for k, v in names.items()]
    texts = [files(__package__).joinpath(name).read_text() for name in ("radial.cu", file)]
    return "\n".join([f"typedef {'float' if single else 'double'} real;", *lines, *texts])
