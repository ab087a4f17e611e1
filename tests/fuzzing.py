"""Random damage to model files and tables: ``python tests/fuzzing.py files|tables SEED CASES``.

The files are those of `saved`, or of a folder that follows as a fourth argument.

Each case has a gigabyte and a few seconds. It must end in an answer, or in one of polyframe's own
errors; any other ending is printed, with the number that repeats it.
"""

import copy
import datetime as dt
import decimal
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
from saved.write import answers

import polyframe as pf
from polyframe.data import Schema, read_dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Nested, files

SAVED = Path(__file__).with_name("saved")
SECONDS = 5
SCALARS = [None, True, -1, 0, 1, 2, 7, 10**9, 10**400, 0.5, 1e308, np.nan, np.inf, "", "x", [], {}]
CELLS = [
    *SCALARS,
    *(-np.inf, 2**63, 1j, b"\xff", "1.5", "1,5", "nan", "2024-02-30", "\ud800", "\0", (1, 2), [[]]),
    *(pd.NA, pd.NaT, np.ma.masked, pd.Period("2020-01"), pd.Interval(0, 1), object, np.ones(2)),
    *(decimal.Decimal("1.5"), decimal.Decimal("1e999"), np.float16(1), np.str_("a"), np.True_),
    *(dt.datetime.max, dt.datetime.min.replace(tzinfo=dt.UTC), dt.date.min, dt.timedelta.max),
    *(np.datetime64("NaT"), np.datetime64(2**62, "D"), np.timedelta64(1, "Y"), np.timedelta64(3)),
    *(np.datetime64(5, "as"), dt.time(1, tzinfo=dt.UTC), pd.Timestamp(1), pd.Timedelta(1)),
]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def trails(node, trail=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 3)):
            yield (*trail, key)
            yield from trails(node[key], (*trail, key))


def at(tree, trail):
    return at(tree[trail[0]], trail[1:]) if trail else tree


def damaged_array(random, array):
    one = array.copy()
    if one.size:
        odd = [0, -1, 1e300, 1e-300, np.nan, np.inf] if one.dtype.kind == "f" else [0, 1, 100]
        one.flat[random.integers(one.size)] = pick(random, odd)
    rows = np.atleast_1d(array)
    shapes = [rows[:0], rows[:1], rows[1:], rows[::-1], rows.T, rows.ravel(), rows[None]]
    types = [array.astype(dtype) for dtype in ("f2", "f4", "i8", "u1", "?")]
    return pick(random, pick(random, [[one], [0 * array, array * 100], shapes, types]))


def file_cases(folder, saved):
    """Files with a valid checksum, and one to three entries changed, moved or removed."""
    trees = []
    for file in sorted(saved.rglob("*.safetensors")):
        answers(opened := pf.load(file))  # which compiles its kernels, outside any case's time
        opened.save(folder / "model")
        trees += [files.read_tree(file, "operator"), files.read_tree(folder / "model", "operator")]

    def case(random):
        tree, written_in = copy.deepcopy(pick(random, trees))
        for _ in range(pick(random, [1, 1, 1, 2, 3])):
            places = list(trails(tree))
            *trail, key = pick(random, places)
            parent, draw = at(tree, trail), random.random()
            if draw < 0.1:
                del parent[key]
            elif draw < 0.25:
                parent[key] = copy.deepcopy(at(tree, pick(random, places)))
            elif isinstance(parent[key], np.ndarray):
                parent[key] = damaged_array(random, parent[key])
            else:
                parent[key] = copy.deepcopy(pick(random, SCALARS))
        current, files.FORMAT = files.FORMAT, written_in
        files.write_tree(folder / "model", "operator", tree)
        files.FORMAT = current
        try:
            opened = pf.load(folder / "model")
        except pf.FileError:
            return False
        with suppress(pf.InputError):
            answers(opened)
        return True

    return case


def random_column(random, rows):
    steps = random.integers(0, 20, rows).tolist()
    start = dt.datetime(2020, 1, 1, tzinfo=pick(random, [None, dt.UTC]))
    makers = [
        *(float, int, bool, str, np.float32, decimal.Decimal, "level {}".format, "{}.5".format),
        *(dt.timedelta, dt.time, lambda step: start + dt.timedelta(step), lambda _: None),
    ]
    cells = list(map(pick(random, makers), steps))
    if rows and random.random() < 0.3:
        odd = pick(random, [None, None, pick(random, CELLS)])
        for row in range(rows) if random.random() < 0.2 else [random.integers(rows)]:
            cells[row] = odd
    return cells


def held(random, columns):
    """The columns in some container that will have them."""
    holders = [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).astype("category"),
        lambda c: pd.DataFrame(c).to_records(index=False),
        lambda c: pd.DataFrame(c).to_numpy(),
        lambda c: pd.DataFrame(c).to_dict("records"),
        lambda c: pd.DataFrame(c).to_xarray(),
        lambda c: {name: np.array(cells) for name, cells in c.items()},
        lambda c: list(zip(*c.values(), strict=True)),
        lambda c: pd.Series(c["a"]),
        lambda c: pl.Series(c["a"]),
        lambda c: c["a"],
    ]
    with suppress(Exception, pl.exceptions.PanicException):
        return pick(random, holders)(columns)
    return columns


def table_cases(folder):
    """Tables of mixed types in any container, with a few odd cells."""

    def case(random):
        rows = pick(random, [0, 1, 2, 5, 40, 40])
        columns = {name: random_column(random, rows) for name in "abc"[: random.integers(1, 4)]}
        X = held(random, columns) if random.random() < 0.97 else pick(random, CELLS)
        settings = {
            name: held(random, {"a": random_column(random, rows)})
            for name in ("Y", "weights", "groups")
            if random.random() < 0.25
        }
        if random.random() < 0.2:
            settings["periods"] = {pick(random, ["a", 0, 9]): pick(random, [24, *CELLS])}
        if random.random() < 0.2:
            settings["lonlat"] = pick(random, [(0, 1), ("b", pick(random, CELLS)), *CELLS[:5]])
        labels = "Y" in settings and random.random() < 0.5
        with suppress(pf.InputError):
            pf.Package(X, np.arange(rows), smoothing=1)
        try:
            data = read_dataset(X, missing_inputs=True, labels=labels, **settings)
        except pf.InputError:
            return False
        field = Nested(Schema)
        files.write_tree(folder / "schema", "schema", field.write(data.schema))
        schema = field.read(files.read_tree(folder / "schema", "schema")[0], {})
        if data.kept is None:
            np.testing.assert_array_equal(schema.read(X)[0].reshape(data.X.shape), data.X)
        assert np.isfinite(PlainEncoder.fitted(schema, data.X).encode(np, data.X)).all()
        for other in (columns, {name: random_column(random, rows) for name in columns}):
            with suppress(pf.InputError):
                schema.read(held(random, other))
        return True

    return case


def out_of_time(*_):
    raise TimeoutError(f"over {SECONDS} s")


def main(target, seed, cases, saved=SAVED):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        make = {"files": partial(file_cases, saved=Path(saved)), "tables": table_cases}[target]
        case = make(Path(folder))
        room = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        signal.signal(signal.SIGPROF, out_of_time)
        accepted = 0
        for number in range(seed, seed + cases):
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                accepted += case(np.random.default_rng(number))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                print(f"{Path(last.filename).name}:{last.lineno} case {number}: {error!r:.150}")
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(accepted, "accepted")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
