"""Replace each column by its dense ranks, once for all trees."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bagkit._engine.basics import first_above, sort
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.keys import key_of, value_of
from bagkit._engine.layout import (
    COLUMN,
    MAX_PLACE,
    MISSING,
    NAN_KEY,
    NOT_LISTED,
    ZERO_KEY,
    Ranks,
    read_only,
)
from bagkit._engine.memory import Pointer, at, bits_float, integer, raw
from bagkit._typing import Array, Table

_BLOCK_CELLS = 2**17
#: A column gets a list too if at most one row in this many lacks its most common value.
_LISTED_ONE_IN = 4
#: Hashing beats sorting if at most one row in this many brings a new value.
_FEW_VALUES_ONE_IN, _MOST_HASHED = 8, 2**14

_SIGNED_NAN = integer(NAN_KEY ^ ZERO_KEY)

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
        step = max(1, _BLOCK_CELLS // n_rows)
        spans = [slice(start, start + step) for start in range(0, n_columns, step)]
        blocks = list(map_blocks(lambda span: _rank_dense(X[:, span]), spans))
    # Categorical columns share the first values, which equal their ranks.
    blocks[0] = blocks[0]._replace(
        values=np.concatenate([np.arange(MAX_PLACE + 1.0), blocks[0].values])
    )
    blocks[-1] = blocks[-1]._replace(cells=np.append(blocks[-1].cells, np.zeros(3, np.uint8)))
    fields = list(zip(*blocks, strict=True))
    del blocks
    # One field at a time, so that the pieces are never all held twice.
    arrays = [np.concatenate(fields.pop(0)) for _ in _Block._fields]
    columns = arrays[0] = arrays[0].astype(COLUMN)
    columns["start"] = _starts(columns["size"]) * n_rows
    columns["values"] = _starts(columns["n_values"]) + MAX_PLACE
    columns["listed"] = _starts(np.where(columns["n_listed"] == NOT_LISTED, 0, columns["n_listed"]))
    categorical = np.flatnonzero(n_levels)
    own = {
        "is_categorical": True,
        "is_lumpy": False,
        "n_listed": NOT_LISTED,
        "size": 1,
        "values": 0,
    }
    for name, value in (own | {"start": np.arange(len(categorical)) * n_rows}).items():
        columns[name][categorical] = value
    columns["mask"] = (1 << np.minimum(8 * columns["size"].astype(np.int64), 31)) - 1
    columns["direction"] = directions
    return Ranks(n_rows, *map(read_only, arrays))


def _starts(sizes: Array) -> Array:
    starts: Array = np.cumsum(sizes, dtype=np.int64) - sizes
    return starts


def _rank_dense(X: Array) -> _Block:
    floats = np.array(X.T, dtype=np.float64, order="C")
    keys, columns = floats.view(np.uint64), np.zeros(len(floats), COLUMN)
    ranks, values = np.empty(keys.shape, np.int32), np.empty(keys.shape)
    most = min(len(X) // _FEW_VALUES_ONE_IN, _MOST_HASHED)
    slots, ids = (
        np.empty(1 << (4 * most).bit_length(), np.int32),
        np.empty(4 * (most + 2), np.int64),
    )
    _rank_few_values(keys.ravel(), columns, ranks.ravel(), values.ravel(), most, slots, ids)
    many = np.flatnonzero(columns["n_values"] < 0)
    order = np.argsort(keys[many] if len(many) < len(keys) else keys, axis=1)
    _rank_in_order(keys.ravel(), columns, ranks.ravel(), values.ravel(), many, order.ravel())
    values = values[np.arange(len(X)) < columns["n_values"][:, None]]

    columns["size"] = 1 << np.searchsorted([2**8, 2**16], columns["n_values"], side="right")
    cells = np.empty(int(columns["size"].sum()) * len(X), np.uint8)
    for size in np.unique(columns["size"]).tolist():
        of_size = columns["size"] == size
        pieces = _starts(columns["size"])[of_size, None] + np.arange(size)
        narrow = ranks[of_size].astype(f"u{size}").view(np.uint8)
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


@kernel_as_written
def _rank_few_values(
    cells: Array, columns: Array, ranks: Array, values: Array, most: int, slots: Array, ids: Array
) -> None:
    """Turn the floats in `cells` into keys, and rank the columns with at most `most` values.

    The others get -1 as their number of values.
    """
    n_rows, seen = cells.size // columns.size, raw(ids)
    counts, ordered, spare = at(seen, most + 2), at(seen, 2 * most + 4), at(seen, 3 * most + 6)
    for c in range(columns.size):
        keys, own, column = at(raw(cells), c * n_rows), at(raw(ranks), c * n_rows), columns[c]
        for row in range(n_rows):
            keys[row] = key_of(bits_float(keys[row]))
        n_seen = _number_keys(keys, n_rows, own, most, raw(slots), slots.size, seen, counts)
        column.n_values = -1
        if n_seen > most:
            continue
        for i in range(n_seen):
            ordered[i] = seen[i]
        sort(ordered, n_seen, spare)
        column.n_values, column.n_listed = n_seen - (ordered[n_seen - 1] == _SIGNED_NAN), n_rows
        for i in range(n_seen):
            raw(values)[c * n_rows + i] = value_of(np.uint64(ordered[i]) ^ ZERO_KEY)
            spare[i] = (
                MISSING if seen[i] == _SIGNED_NAN else first_above(ordered, 0, n_seen, seen[i])
            )
            if n_rows - counts[i] < column.n_listed:
                column.common, column.n_listed = spare[i], n_rows - counts[i]
        for row in range(n_rows):
            own[row] = spare[own[row]]


@inline
def _number_keys(
    keys: Pointer,
    n_rows: int,
    numbers: Pointer,
    most: int,
    slots: Pointer,
    n_slots: int,
    seen: Pointer,
    counts: Pointer,
) -> int:
    """Number the distinct keys as they come, and return how many there are, or `most + 1`."""
    for slot in range(n_slots):
        slots[slot] = -1
    n_seen = 0
    for row in range(n_rows):
        key, mixed = integer(keys[row] ^ ZERO_KEY), keys[row] ^ (keys[row] >> np.uint64(32))
        slot = integer(mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & n_slots - 1
        while slots[slot] >= 0 and seen[slots[slot]] != key:
            slot = slot + 1 & n_slots - 1
        if slots[slot] < 0:
            if n_seen == most:
                return most + 1
            slots[slot], seen[n_seen], counts[n_seen] = n_seen, key, 0
            n_seen += 1
        number = numbers[row] = slots[slot]
        counts[number] += 1
    return n_seen


@kernel_as_written
def _rank_in_order(
    cells: Array, columns: Array, ranks: Array, values: Array, which: Array, orders: Array
) -> None:
    n_rows = cells.size // columns.size
    for i in range(which.size):
        first, order = which[i] * n_rows, at(raw(orders), i * n_rows)
        keys, own, by_rank = at(raw(cells), first), at(raw(ranks), first), at(raw(values), first)
        rank, previous, run, longest, common = 0, NAN_KEY, 0, 0, 0
        for place in range(n_rows):
            row = order[place]
            key = keys[row]
            run = 1 + run * (key == previous)
            if key == NAN_KEY:
                own[row] = MISSING
            else:
                rank += key != previous
                own[row], by_rank[rank - 1] = rank, value_of(key)
            if run > longest:
                longest, common = run, own[row]
            previous = key
        column = columns[which[i]]
        column.n_values, column.common, column.n_listed = rank, common, n_rows - longest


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
