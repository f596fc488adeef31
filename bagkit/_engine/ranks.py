"""Replace each column by its dense ranks, once for all trees."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bagkit._engine.layout import (
    COLUMN,
    MAX_PLACE,
    MISSING,
    NOT_LISTED,
    Ranks,
    read_only,
)
from bagkit._engine.rank_kernels import rank_columns
from bagkit._typing import Array, Table

_BLOCK_CELLS = 2**17
#: A column gets a list too if at most one row in this many lacks its most common value.
_LISTED_ONE_IN = 4

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class _Block(NamedTuple):
    columns: Array
    cells: Array
    values: Array
    listed_rows: Array
    listed_ranks: Array


def rank(X: Table, n_levels: Array, directions: Array, map_blocks: Mapper = map) -> Ranks:
    """Rank all columns. Categorical ones, with `n_levels` above 0, get their ranks per tree."""
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        blocks = [_rank_sparse(X.tocsc())]
    else:
        n_blocks = -(-n_rows * n_columns // _BLOCK_CELLS)
        step = -(-n_columns // (n_blocks + n_blocks % 2 * (n_blocks > 1)))  # even, to share out
        spans = [slice(start, start + step) for start in range(0, n_columns, step)]
        blocks = list(map_blocks(lambda span: _rank_dense(X[:, span]), spans))
    nothing = _Block(*(field[:0].copy() for field in blocks[0]))
    # Categorical columns share the first values, which equal their ranks.
    blocks.insert(0, nothing._replace(values=np.arange(MAX_PLACE + 1.0)))
    blocks.append(nothing._replace(cells=np.zeros(3, np.uint8), values=np.zeros(1)))
    fields = list(zip(*blocks, strict=True))
    del blocks
    # One field at a time, so that the pieces are never all held twice.
    arrays = [np.concatenate(fields.pop(0)) for _ in _Block._fields]
    columns = arrays[0] = arrays[0].astype(COLUMN)
    columns["start"] = _starts(columns["size"]) * n_rows
    columns["values"] = _starts(columns["n_values"]) + MAX_PLACE
    columns["listed"] = _starts(np.where(columns["n_listed"] == NOT_LISTED, 0, columns["n_listed"]))
    categorical = np.flatnonzero(n_levels)
    columns["is_categorical"][categorical], columns["is_lumpy"][categorical] = True, False
    columns["start"][categorical] = np.arange(len(categorical)) * n_rows
    columns["size"][categorical], columns["values"][categorical] = 1, 0
    columns["n_listed"][categorical] = NOT_LISTED
    columns["mask"] = (1 << np.minimum(8 * columns["size"].astype(np.int64), 31)) - 1
    columns["direction"] = directions
    return Ranks(n_rows, *map(read_only, arrays))


def _starts(sizes: Array) -> Array:
    starts: Array = np.cumsum(sizes, dtype=np.int64) - sizes
    return starts


def _rank_dense(X: Array) -> _Block:
    columns, ranks, values = rank_columns(X)
    columns["size"] = 1 + np.searchsorted([2**8, 2**16, 2**24], columns["n_values"], side="right")
    cells = np.empty(int(columns["size"].sum()) * len(X), np.uint8)
    for size in np.unique(columns["size"]).tolist():
        of_size = columns["size"] == size
        pieces = _starts(columns["size"])[of_size, None] + np.arange(size)
        wide = ranks[of_size].astype(f"u{size + (size == 3)}")
        narrow = wide.view(np.uint8).reshape(-1, wide.itemsize)[:, :size]
        cells.reshape(-1, len(X))[pieces.ravel()] = narrow.reshape(-1, len(X))
    # A heavy value costs most where it shares a bucket with others.
    most_others = len(X) // np.where(columns["size"] > 1, 2, 2 * _LISTED_ONE_IN)
    columns["is_lumpy"] = (columns["n_listed"] <= most_others) & (columns["n_values"] > 2)
    listed = columns["n_listed"] <= len(X) // _LISTED_ONE_IN
    columns["n_listed"][~listed] = NOT_LISTED
    ranks = ranks[listed]
    others = np.flatnonzero(ranks != columns["common"][listed, None])
    rows = (others % len(X)).astype(np.int32)
    return _Block(columns, cells, values, rows, ranks.ravel()[others])


def _rank_sparse(X: Table) -> _Block:
    n_columns, n_listed = X.shape[1], np.diff(X.indptr)
    # Each column gets one zero besides its stored values, so that zero has a rank in it.
    owners = np.concatenate([np.arange(n_columns), np.repeat(np.arange(n_columns), n_listed)])
    cells = np.concatenate([np.zeros(n_columns), X.data[: X.indptr[-1]]], dtype=np.float64)
    present = ~np.isnan(cells)
    values, value_ids = np.unique(cells[present], return_inverse=True)
    pairs, pair_ids = np.unique(owners[present] * len(values) + value_ids, return_inverse=True)

    columns = np.zeros(n_columns, COLUMN)
    columns["n_values"] = np.bincount(pairs // len(values), minlength=n_columns)
    ranks = np.full(len(cells), MISSING, np.int32)
    ranks[present] = pair_ids - _starts(columns["n_values"])[owners[present]] + 1
    columns["common"], columns["n_listed"] = ranks[:n_columns], n_listed
    rows = X.indices[: X.indptr[-1]].astype(np.int32)
    return _Block(
        columns, np.empty(0, np.uint8), values[pairs % len(values)], rows, ranks[n_columns:]
    )
