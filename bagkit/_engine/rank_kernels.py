"""Rank a block of dense columns, by hashing those with few values and sorting the others."""

import numpy as np

from bagkit._engine.basics import first_above, sort
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.keys import key_of, value_of
from bagkit._engine.layout import COLUMN, MISSING, NAN_KEY, WIDTH, ZERO_KEY
from bagkit._engine.memory import Pointer, at, bits_float, float_bits, integer, raw
from bagkit._typing import Array

#: Hashing beats sorting if at most one row in this many brings a new value.
_FEW_VALUES_ONE_IN, _MOST_HASHED = 8, 2**14
_SIGNED_NAN = np.int64(NAN_KEY ^ ZERO_KEY)


def rank_columns(X: Array) -> tuple[Array, Array, Array]:
    """Return the columns' records, their ranks column by column, and all their distinct values."""
    keys = np.array(X.T, dtype=np.float64, order="C").view(np.uint64)
    columns, row_bits = np.zeros(len(keys), COLUMN), len(X).bit_length()
    ranks, orders = np.empty(keys.shape, np.int32), np.empty_like(keys)
    most = min(len(X) // _FEW_VALUES_ONE_IN, _MOST_HASHED)
    slots = np.empty(1 << (4 * most).bit_length(), np.int32)
    spare = np.empty(max(4 * (most + 2), 2 * len(X)) + WIDTH, np.int64)
    flat = keys.ravel(), columns, ranks.ravel(), orders.ravel(), row_bits, spare
    n_many = _hash_or_tag(*flat, most, slots)
    orders[:n_many].sort(axis=1)
    return columns, ranks, keys.ravel()[: _rank_sorted(*flat)].view(np.float64).copy()


@kernel_as_written
def _hash_or_tag(
    cells: Array,
    columns: Array,
    ranks: Array,
    orders: Array,
    row_bits: int,
    spare: Array,
    most: int,
    slots: Array,
) -> int:
    """Rank the columns with at most `most` values, and leave their distinct keys in `cells`.

    The others get -1 as their number of values, and all their keys. For each of them in turn,
    `orders` gets its keys with the row in place of the low bits, since sorting those is several
    times quicker than `argsort`. Return how many they are.
    """
    n_rows, seen, n_many = cells.size // columns.size, raw(spare), 0
    counts, ordered, numbered = at(seen, most + 2), at(seen, 2 * most + 4), at(seen, 3 * most + 6)
    for c in range(columns.size):
        keys, own, column = at(raw(cells), c * n_rows), at(raw(ranks), c * n_rows), columns[c]
        n_seen = _number_values(keys, n_rows, own, most, raw(slots), slots.size, seen, counts)
        if n_seen > most:
            order, column.n_values = at(raw(orders), n_many * n_rows), -1
            n_many += 1
            for row in range(n_rows):
                key = keys[row] = key_of(bits_float(keys[row]))
                order[row] = integer(key) >> row_bits << row_bits | row
            continue
        for i in range(n_seen):
            seen[i] = ordered[i] = key_of(bits_float(seen[i])) ^ ZERO_KEY
        sort(ordered, n_seen, numbered)
        column.n_values, column.n_listed = n_seen - (ordered[n_seen - 1] == _SIGNED_NAN), n_rows
        for i in range(n_seen):
            keys[i] = np.uint64(ordered[i]) ^ ZERO_KEY
            numbered[i] = first_above(ordered, 0, n_seen, seen[i]) * (seen[i] != _SIGNED_NAN)
            if n_rows - counts[i] < column.n_listed:
                column.common, column.n_listed = numbered[i], n_rows - counts[i]
        for row in range(n_rows):
            own[row] = numbered[own[row]]
    return n_many


@inline
def _number_values(
    cells: Pointer,
    n_rows: int,
    numbers: Pointer,
    most: int,
    slots: Pointer,
    n_slots: int,
    seen: Pointer,
    counts: Pointer,
) -> int:
    """Number the distinct floats as they come, and return how many there are, or `most + 1`."""
    for slot in range(n_slots):
        slots[slot] = -1
    n_seen = 0
    for row in range(n_rows):
        value = bits_float(cells[row]) + 0.0  # zero has two forms, and NaN has many
        bits = np.uint64(float_bits(value if value == value else np.nan))
        mixed = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        slot = integer(mixed >> np.uint64(40)) & n_slots - 1
        while slots[slot] >= 0 and seen[slots[slot]] != integer(bits):
            slot = slot + 1 & n_slots - 1
        if slots[slot] < 0:
            if n_seen == most:
                return most + 1
            slots[slot], seen[n_seen], counts[n_seen] = n_seen, bits, 0
            n_seen += 1
        number = numbers[row] = slots[slot]
        counts[number] += 1
    return n_seen


@kernel_as_written
def _rank_sorted(
    cells: Array, columns: Array, ranks: Array, orders: Array, row_bits: int, spare: Array
) -> int:
    """Rank the columns that were left, put all distinct values first in `cells`, and count them."""
    n_rows, n_many, n_values = cells.size // columns.size, 0, 0
    for c in range(columns.size):
        keys, column = at(raw(cells), c * n_rows), columns[c]
        if column.n_values < 0:
            order, ordered = at(raw(orders), n_many * n_rows), raw(spare)
            n_many += 1
            _finish_order(keys, order, n_rows, row_bits, ordered, at(ordered, n_rows))
            rank, previous, run, longest, common = 0, NAN_KEY, 0, 0, 0
            for place in range(n_rows):
                key = np.uint64(ordered[place])
                run = 1 + run * (key == previous)
                rank += (key != previous) & (key != NAN_KEY)
                keys[max(rank - 1, 0) + (key == NAN_KEY) * (rank > 0)] = key
                own = raw(ranks)[c * n_rows + integer(order[place])] = (
                    rank if key != NAN_KEY else MISSING
                )
                common, longest, previous = own if run > longest else common, max(run, longest), key
            column.n_values, column.common, column.n_listed = rank, common, n_rows - longest
        for i in range(column.n_values):
            raw(cells)[n_values + i] = float_bits(value_of(keys[i]))
        n_values += column.n_values
    return n_values


@inline
def _finish_order(
    keys: Pointer, order: Pointer, n: int, row_bits: int, ordered: Pointer, spare: Pointer
) -> None:
    """Reduce `order` to rows and fill `ordered` with their keys, settling ties in the high bits."""
    low_bits = (1 << row_bits) - 1
    for place in range(n):
        order[place] = integer(order[place]) & low_bits
        ordered[place] = keys[order[place]]
    place = 1
    while place < n:
        if np.uint64(ordered[place]) < np.uint64(ordered[place - 1]):
            high, start = ordered[place] >> row_bits, place
            while start and ordered[start - 1] >> row_bits == high:
                start -= 1
            while place < n and ordered[place] >> row_bits == high:
                place += 1
            for i in range(start, place):
                ordered[i] = (ordered[i] & low_bits) << row_bits | integer(order[i])
            sort(at(ordered, start), place - start, spare)
            for i in range(start, place):
                order[i] = ordered[i] & low_bits
                ordered[i] = keys[order[i]]
        place += 1
