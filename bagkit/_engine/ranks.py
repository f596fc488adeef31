"""Replace each column by its dense ranks, once for all trees."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bagkit._engine.jit import kernel
from bagkit._engine.keys import to_keys, value_of
from bagkit._engine.layout import COLUMN, MISSING, NAN_KEY, NOT_LISTED, Ranks, read_only
from bagkit._engine.memory import at, raw
from bagkit._typing import Array, Table

_BLOCK_CELLS = 2**17
_RANK_DTYPES = (np.uint8, np.uint16, np.int32)
#: A column gets a list too if at most one row in this many lacks its most common value.
_LISTED_ONE_IN = 4

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class _Block(NamedTuple):
    columns: Array
    small: Array
    medium: Array
    large: Array
    values: Array
    listed_rows: Array
    listed_ranks: Array


def rank(X: Table, n_levels: Array, directions: Array, map_blocks: Mapper = map) -> Ranks:
    """Rank all columns. Categorical ones, with `n_levels` above 0, get their ranks per tree."""
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        blocks = [_rank_sparse(X.tocsc())]
    else:
        step = max(1, _BLOCK_CELLS // n_rows)
        spans = [slice(start, start + step) for start in range(0, n_columns, step)]
        blocks = list(map_blocks(lambda span: _rank_dense(X[:, span]), spans))
    # Ranks start at 1, so the values start with a blank.
    blocks[0] = blocks[0]._replace(values=np.concatenate([[np.nan], blocks[0].values]))
    fields = list(zip(*blocks, strict=True))
    del blocks
    # One field at a time, so that the pieces are never all held twice.
    arrays = [np.concatenate(fields.pop(0)) for _ in _Block._fields]
    columns = arrays[0] = arrays[0].astype(COLUMN)
    for size in (1, 2, 4):
        of_size = columns["size"] == size
        columns["start"][of_size] = np.arange(of_size.sum()) * n_rows
    columns["values"] = _starts(columns["n_values"])
    columns["listed"] = _starts(np.where(columns["n_listed"] == NOT_LISTED, 0, columns["n_listed"]))
    columns["n_listed"][n_levels > 0] = NOT_LISTED
    columns["category"] = np.where(n_levels > 0, np.cumsum(n_levels > 0) - 1, -1)
    columns["direction"] = directions
    return Ranks(n_rows, *map(read_only, arrays))


def _starts(sizes: Array) -> Array:
    starts: Array = np.cumsum(sizes, dtype=np.int64) - sizes
    return starts


def _rank_dense(X: Array) -> _Block:
    keys = np.array(X.T, dtype=np.float64, order="C").view(np.uint64)
    to_keys(keys.ravel())
    columns = np.zeros(len(keys), COLUMN)
    ranks, values = np.empty(keys.shape, np.int32), np.empty(keys.size)
    order = np.argsort(keys, axis=1)
    n_values = _assign_ranks(keys.ravel(), order.ravel(), columns, ranks.ravel(), values)

    columns["size"] = 1 << np.searchsorted([2**8, 2**16], columns["n_values"], side="right")
    by_size = [
        ranks[columns["size"] == np.dtype(dtype).itemsize].astype(dtype, copy=False).ravel()
        for dtype in _RANK_DTYPES
    ]
    listed = columns["n_listed"] <= len(X) // _LISTED_ONE_IN
    columns["n_listed"][~listed] = NOT_LISTED
    ranks = ranks[listed]
    cells = np.flatnonzero(ranks != columns["common"][listed, None])
    rows = (cells % len(X)).astype(np.int32)
    return _Block(columns, *by_size, values[:n_values].copy(), rows, ranks.ravel()[cells])


@kernel
def _assign_ranks(keys: Array, order: Array, columns: Array, ranks: Array, values: Array) -> int:
    n_rows, n_values = keys.size // columns.size, 0
    for c in range(columns.size):
        column_keys, column_ranks = at(raw(keys), c * n_rows), at(raw(ranks), c * n_rows)
        rank, previous, run, longest, common = 0, NAN_KEY, 0, 0, 0
        for i in range(c * n_rows, (c + 1) * n_rows):
            row = raw(order)[i]
            key = column_keys[row]
            run = 1 + run * (key == previous)
            if key == NAN_KEY:
                column_ranks[row] = MISSING
            else:
                rank += key != previous
                column_ranks[row] = rank
                raw(values)[n_values + rank - 1] = value_of(key)
            if run > longest:
                longest, common = run, column_ranks[row]
            previous = key
        column = columns[c]
        column.n_values, column.common, column.n_listed = rank, common, n_rows - longest
        n_values += rank
    return n_values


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
    no_dense_ranks = [np.empty(0, dtype) for dtype in _RANK_DTYPES]
    rows = X.indices[: X.indptr[-1]].astype(np.int32)
    return _Block(columns, *no_dense_ranks, values[pairs % len(values)], rows, ranks[n_columns:])
