"""Turn the rows to be predicted into keys, which trees compare with their tests."""

from typing import NamedTuple

import numpy as np

from bagkit._engine.gathers import read_doubles, read_singles
from bagkit._engine.jit import inline
from bagkit._engine.keys import key_of, key_of_bits, value_of
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    minimum,
    spread,
    store,
    to_double,
    total,
    view_integers,
    where,
    widen,
)
from bagkit._engine.layout import MAX_PLACE, NAN_KEY, WIDTH, ZERO_KEY, Model
from bagkit._engine.memory import Pointer, at
from bagkit._typing import Array

PLACE_KEYS = np.arange(MAX_PLACE + 1.0).view(np.uint64) ^ ZERO_KEY
PLACE_KEYS[0] = NAN_KEY


class Rows(NamedTuple):
    """A block of rows as bytes."""

    cells: Pointer  # float64, or float32 if `single`
    single: bool
    row_step: int
    column_step: int


class Stored(NamedTuple):
    """The rows of a CSR matrix."""

    row_starts: Array  # int64, like the next
    columns: Array
    values: Array  # float64
    slots: Array  # int32 zeros, per column and row of a block: where its key is
    block_rows: int


@inline
def read_keys(rows: Rows, starts: Lanes) -> Lanes:
    if rows.single:
        return key_of_bits(view_integers(to_double(read_singles(rows.cells, starts, 1))))
    return key_of_bits(view_integers(read_doubles(rows.cells, starts, 1)))


@inline
def level_code(key: np.uint64) -> int:
    """Return where a categorical cell's level stands among its column's places."""
    return 0 if key == NAN_KEY else int(value_of(key)) + 1


@inline
def make_keys(model: Model, rows: Rows, n_rows: int, keys: Pointer, codes: Pointer) -> bool:
    """Write each row's keys and then a 0, for leaves. Return whether a number is missing."""
    n_columns, n_missing, counts = model.n_columns, 0, spread(0)
    for row in range(n_rows):
        own = at(keys, row * (n_columns + 1))
        for first in range(0, n_columns + 1, WIDTH):
            columns = widen(lane_numbers()) + first
            starts = minimum(columns, n_columns - 1) * rows.column_step + row * rows.row_step
            some = where(columns < n_columns, read_keys(rows, starts), 0)
            store(own, first, some)
            counts = where(some == -1, counts + 1, counts)
        for c in range(model.n_categorical):
            key = np.uint64(own[model.categorical[2 * c]])
            codes[c * n_rows + row] = level_code(key)
            n_missing -= key == NAN_KEY
    return total(counts) + n_missing > 0


@inline
def place_levels(
    model: Model, first: int, codes: Pointer, n_rows: int, start: int, stop: int, keys: Pointer
) -> bool:
    """Write one tree's ranks for some rows' categorical cells. Return whether any is missing."""
    lowest, stride = MAX_PLACE, model.n_columns + 1
    for c in range(model.n_categorical):
        cells, own = at(keys, model.categorical[2 * c]), at(codes, c * n_rows)
        places = at(model.places, first + model.categorical[2 * c + 1])
        for row in range(start, stop):
            place = places[own[row]]
            cells[row * stride] = PLACE_KEYS[place]
            lowest = min(lowest, place)
    return lowest == 0


@inline
def fill_slots(
    model: Model, stored: Stored, first_row: int, n_rows: int, keys: Pointer, fill: bool
) -> bool:
    """Point a block's slots to their keys, or back to zero's. Return whether any is missing."""
    keys[0], keys[1], n, any_missing = ZERO_KEY, 0, 2, False
    for row in range(n_rows):
        stored.slots[model.n_columns * stored.block_rows + row] = 1  # for leaves
        for i in range(stored.row_starts[first_row + row], stored.row_starts[first_row + row + 1]):
            key = keys[n] = key_of(stored.values[i])
            stored.slots[stored.columns[i] * stored.block_rows + row] = n * fill
            n, any_missing = n + 1, any_missing | (key == NAN_KEY)
    return any_missing
