"""The one entry point: each suite prints a Markdown table of one run."""

import argparse
from importlib import import_module
from pathlib import Path

SUITES = (
    "cpu",
    "splines",
    "large",
    "jobs",
    "multipole",
    "cascades",
    "tabarena",
    "manifolds",
    "embeddings",
    "host",
    "sweep",
    "trouble",
    "gpu",
)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suite", choices=SUITES, nargs="?", default="cpu")
parser.add_argument("--data", type=Path, help="the folder of .npz data sets")
parser.add_argument("--only", default="", help="run only the groups whose name contains this")
arguments = parser.parse_args()

suite = import_module(f"benchmarks.{arguments.suite}")
if getattr(suite, "NEEDS_DATA", False) and arguments.data is None:
    parser.error(f"the {arguments.suite} suite needs --data")
header = getattr(suite, "HEADER", ["work", "peer", "ours", "peer's", "ratio"])
print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
for group in suite.GROUPS:
    if arguments.only in group.__name__:
        for row in group(*[arguments.data] * getattr(suite, "NEEDS_DATA", False)):
            print(row, flush=True)
