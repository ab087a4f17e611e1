"""Training rows that stay in Dask's blocks, and are read where they lie."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import Delayed, delayed

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data import frames
from polyframe.data.dataset import Dataset, read_dataset
from polyframe.data.learning import merged
from polyframe.data.schema import Schema
from polyframe.data.targets import group_numbers, output_names, read_groups, read_values
from polyframe.errors import InputError

_BY_ROW = "X", "Y", "weights", "groups", "kept"


@dataclass(frozen=True, eq=False)
class Blocks:
    """A `Dataset` in parts, all with one `schema`. Each is checked when it is computed.

    Attributes
    ----------
    parts
        Each computes to the `Dataset` of one block, which is empty if no row of it counts. Its
        `kept` holds the caller's numbers of its rows.
    starts
        The caller's number of each block's first row, then the count of all rows.
    backend
        Where the fit should run.
    """

    parts: list[Delayed]
    starts: HostArray
    schema: Schema
    backend: Backend

    @property
    def rows(self) -> int:
        """How many rows the caller gave."""
        return int(self.starts[-1])

    def sample(self, size: int, seed: int) -> Dataset:
        """Those that count among `size` random rows, in memory. The blocks do not affect which."""
        random = np.random.default_rng(seed)
        rows = np.sort(random.choice(self.rows, min(self.rows, size), replace=False))
        own = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        return self.gathered(map(delayed(_numbered), self.parts, own))

    def heading(self) -> Dataset:
        """A data set like the parts, with no rows."""
        return self.gathered([delayed(taken)(self.parts[0], np.arange(0))])

    def gathered(self, parts: Iterable[Delayed]) -> Dataset:
        """Compute some rows of the parts, and join them in memory."""
        data = joined(compute(*parts))
        everyone = len(data.X) == self.rows
        return replace(
            data, rows=self.rows, kept=None if everyone else data.kept, backend=self.backend
        )


def taken(data: Dataset, chosen: HostArray | slice) -> Dataset:
    """Some rows of a part."""
    arrays = {name: getattr(data, name) for name in _BY_ROW}
    return replace(data, **{name: a[chosen] for name, a in arrays.items() if a is not None})


def joined(parts: Sequence[Dataset]) -> Dataset:
    """The rows of several parts, end to end."""
    width = max(part.weights.shape[1] for part in parts)
    parts = [replace(p, weights=np.broadcast_to(p.weights, (len(p.X), width))) for p in parts]
    names = [name for name in _BY_ROW if getattr(parts[0], name) is not None]
    arrays: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
    return replace(parts[0], **arrays)


def read_blocks(
    X: Any,
    Y: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    lonlat: Any = None,
    periods: Any = None,
    backend: str | Backend | None = None,
    missing_outputs: bool = False,
) -> Blocks:
    """`read_dataset` for a Dask array or DataFrame X, whose rows never gather in one place.

    The other arguments may be in memory, or in any blocks. Only `groups` is gathered, as one
    integer a row. One pass over X learns the schema, after one that counts its rows if need be.
    """
    if not frames.is_frame(X) and X.ndim not in (1, 2):
        raise InputError(f"`X` has shape {X.shape}; it must be (rows, columns)")
    inputs, lengths = _cut(X)
    starts = np.cumsum([0, *lengths])
    if not starts[-1]:
        raise InputError("`X` has no rows; it needs at least one row")
    values = _cut_like(Y, "Y", lengths)
    shares = _cut_like(weights, "weights", lengths)
    codes = None if groups is None else group_numbers(read_groups(groups).ravel(), slice(None))
    labels = _cut_like(codes, "groups", lengths)
    used = [i for i, length in enumerate(lengths) if length]

    learn = delayed(partial(_schema, lonlat=lonlat, periods=periods))
    found = compute(*(learn(inputs[i], shares[i], starts[i]) for i in used))
    if not any(found):
        raise InputError("`weights` must not be negative, nor all zero")
    names = None if isinstance(Y, da.Array) else output_names(Y)
    schema = replace(merged([schema for schema in found if schema]), output_names=names)

    read = delayed(partial(_dataset, schema=schema, missing_outputs=missing_outputs))
    parts = [read(inputs[i], values[i], shares[i], labels[i], starts[i]) for i in used]
    return Blocks(parts, np.r_[starts[used], starts[-1]], schema, choose(backend))


def _cut(data: Any) -> tuple[Sequence[Delayed], tuple[int, ...]]:
    """A Dask collection's blocks of whole rows, and their lengths."""
    if not isinstance(data, da.Array):
        blocks = data.to_delayed()
        return blocks, compute(*map(delayed(len), blocks))
    data = _sized(data)
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel(), data.chunks[0]


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _cut_like(data: Any, name: str, lengths: tuple[int, ...]) -> Sequence[Any]:
    """Blocks of these lengths. One value, or None, goes with every block."""
    if frames.is_lazy(data) and not isinstance(data, da.Array):
        blocks, own = _cut(data)
        if own == lengths:  # their row labels can then be compared with those of X
            return blocks
        data = data.to_dask_array(lengths=own)
    if data is not None:
        data = _sized(data) if isinstance(data, da.Array) else read_values(data, name)
    if data is None or not data.ndim:
        return [data] * len(lengths)
    if len(data) != sum(lengths):
        raise InputError(f"`X` has {sum(lengths)} rows and `{name}` {len(data)}; they must agree")
    if isinstance(data, da.Array):
        return _cut(data.rechunk({0: lengths}))[0]
    return [delayed(data[start:end]) for start, end in pairwise(np.cumsum([0, *lengths]))]


def _schema(X: Any, weights: Any, start: int, **settings: Any) -> Schema | None:
    """That of one block, unless no row of it counts."""
    if weights is not None:
        weights = read_values(weights, "weights")
        weights = weights.max(axis=1) if weights.ndim == 2 else weights
        if not weights.any():
            return None
    return read_dataset(X, weights=weights, first_row=start, backend="numpy", **settings).schema


def _dataset(X: Any, Y: Any, weights: Any, groups: Any, start: int, **settings: Any) -> Dataset:
    data = read_dataset(X, Y, weights=weights, first_row=start, backend="numpy", **settings)
    kept = np.arange(data.rows) if data.kept is None else data.kept
    return replace(data, groups=None if groups is None else groups[kept], kept=start + kept)


def _numbered(part: Dataset, rows: HostArray) -> Dataset:
    """Those of the caller's `rows` that count."""
    assert part.kept is not None
    return taken(part, np.isin(part.kept, rows))
