"""Send rows down trees.

A *walker* is one row in one tree. Hundreds step together, without branches, so that the processor
always has independent loads to overlap; those that reach a leaf are dropped every few steps. Many
rows fill the walkers from one tree, and a single row from all trees.

Rows are turned into keys a block at a time, unless they are so wide that most keys would go unread.
"""

from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.keys import key_of, value_of
from bagkit._engine.layout import LEAF, MAX_PLACE, NAN_KEY, NODES, PLACES, SHARES, SOFT, ZERO_KEY
from bagkit._engine.memory import Pointer, at, bits_float, integer, prefetch, raw, read_float
from bagkit._typing import Array

N_WALKERS = 256
_STEPS_PER_ROUND = 4
_FEWEST_TO_FETCH, _NODES_PER_ROW = 1000, 16
SCRATCH = 5 * N_WALKERS
# How a step gets its key.
_COMPLETE_KEYS, _KEYS, _VALUES = range(3)

_LOW_HALF = 2**32 - 1
_PLACE_KEYS = np.arange(MAX_PLACE + 1.0).view(np.uint64) ^ ZERO_KEY
_PLACE_KEYS[0] = NAN_KEY


class Model(NamedTuple):
    """The part of `Trees` that predicts, with flat, read-only arrays."""

    starts: Array
    links: Array
    tests: Array
    outputs: Array
    shares: Array
    places: Array
    categorical: Array  # int64: each categorical column, then where it starts in a tree's places
    n_categorical: int
    n_columns: int
    column_bits: int
    width: int  # of an output
    scalar: bool  # leaves hold one float
    first_steps: int  # few walks are shorter


class Rows(NamedTuple):
    cells: Pointer  # float64, or float32 if `single`
    single: bool
    row_step: int
    column_step: int


class Walkers(NamedTuple):
    nodes: Pointer
    tags: Pointer  # its number in the high half, and where its row starts in the low
    leaves: Pointer  # by number, like the next two
    trees: Pointer
    outs: Pointer  # where its output goes


@kernel_as_written
def walk_rows(
    model_fields: tuple[Any, ...],
    cells: Array,
    single: bool,
    row_step: int,
    column_step: int,
    n_rows: int,
    block_rows: int,
    as_keys: bool,
    first_tree: int,
    say: Array,
    mask: Array,
    mode: int,
    out: Array,
    tree_step: int,
    scratch: Array,
) -> None:
    """Add `say[i]` times the outputs of tree `first_tree + i` to `out[i * tree_step:]`.

    `cells` are the bytes of the rows. `mask`, unless empty, picks rows for each tree. `scratch`
    has room for SCRATCH numbers and, with `as_keys`, for a block's keys and categorical cells.
    """
    model, room = raw(Model(*model_fields)), raw(scratch)
    stride = model.n_columns + 1
    walkers, keys = _make_walkers(room), at(room, SCRATCH)
    codes, width = (
        at(keys, block_rows * stride if as_keys else 0),
        1 if mode == LEAF else model.width,
    )
    for first_row in range(0, n_rows, block_rows):
        n_block = min(block_rows, n_rows - first_row)
        rows = Rows(at(raw(cells), first_row * row_step), single, row_step, column_step)
        any_missing = as_keys and _make_keys(model, rows, n_block, keys, codes)
        n, tree, start = 0, 0, 0
        while tree < say.size:
            starts = at(model.starts, 4 * (first_tree + tree))
            stop = min(n_block, start + N_WALKERS - n)
            root, first_out = starts[NODES], tree * tree_step + first_row * width
            for row in range(start, stop):
                walkers.nodes[n], walkers.tags[n] = root, n << 32 | row * (stride if as_keys else 1)
                walkers.trees[n], walkers.outs[n] = tree, first_out + row * width
                n += raw(mask)[tree * n_rows + first_row + row] if mask.size else 1
            unseen = _place_levels(model, starts[PLACES], codes, n_block, start, stop, keys)
            if tree + 1 < say.size:
                _fetch_ahead(model, at(starts, 4), start, stop, n_block)
            start = stop if stop < n_block else 0
            tree += start == 0
            # The next tree ranks the categorical cells anew, so walkers cannot wait for it.
            if n > N_WALKERS // 2 or tree == say.size or model.n_categorical:
                source = _KEYS if any_missing or unseen else _COMPLETE_KEYS
                _descend(model, rows, keys, walkers, n, source if as_keys else _VALUES)
                _add_leaves(model, walkers, n, first_tree, raw(say), mode, raw(out))
                n = 0


@inline
def _fetch_ahead(model: Model, starts: Pointer, start: int, stop: int, n_rows: int) -> None:
    """Fetch the next tree in step with the rows, if they are enough to visit most of it."""
    first, n_nodes = starts[NODES], starts[4 + NODES] - starts[NODES]
    if _FEWEST_TO_FETCH < n_nodes < _NODES_PER_ROW * n_rows:
        for node in range(first + n_nodes * start // n_rows, first + n_nodes * stop // n_rows, 8):
            prefetch(model.tests, node)
            prefetch(model.links, node)


@inline
def _make_walkers(room: Pointer) -> Walkers:
    n = N_WALKERS
    return Walkers(room, at(room, n), at(room, 2 * n), at(room, 3 * n), at(room, 4 * n))


@inline
def _make_keys(model: Model, rows: Rows, n_rows: int, keys: Pointer, codes: Pointer) -> bool:
    """Write each row's keys and then a 0, for leaves. Return whether a number is missing."""
    n_columns, n_missing = model.n_columns, 0
    for row in range(n_rows):
        own, cells = at(keys, row * (n_columns + 1)), at(rows.cells, row * rows.row_step)
        for column in range(n_columns):
            key = own[column] = key_of(read_float(cells, column * rows.column_step, rows.single))
            n_missing += key == NAN_KEY
        own[n_columns] = 0
        for c in range(model.n_categorical):
            key = np.uint64(own[model.categorical[2 * c]])
            codes[c * n_rows + row] = 0 if key == NAN_KEY else int(value_of(key)) + 1
            n_missing -= key == NAN_KEY
    return n_missing > 0


@inline
def _place_levels(
    model: Model, first: int, codes: Pointer, n_rows: int, start: int, stop: int, keys: Pointer
) -> bool:
    """Write one tree's ranks for some rows' categorical cells. Return whether any is missing."""
    lowest, stride = MAX_PLACE, model.n_columns + 1
    for c in range(model.n_categorical):
        cells, own = at(keys, model.categorical[2 * c]), at(codes, c * n_rows)
        places = at(model.places, first + model.categorical[2 * c + 1])
        for row in range(start, stop):
            place = places[own[row]]
            cells[row * stride] = _PLACE_KEYS[place]
            lowest = min(lowest, place)
    return lowest == 0


@inline
def _step(model: Model, rows: Rows, keys: Pointer, node: int, tag: int, source: int) -> int:
    link = integer(model.links[node])
    column, distance = link & (1 << model.column_bits) - 1, link >> model.column_bits + 1
    test = model.tests[node]
    if source == _VALUES:
        is_split = distance > 0
        cell = (tag & _LOW_HALF) * rows.row_step + column * is_split * rows.column_step
        key = key_of(read_float(rows.cells, cell, rows.single)) * np.uint64(is_split)
    else:
        key = np.uint64(keys[(tag & _LOW_HALF) + column])
    if source != _COMPLETE_KEYS:
        missing_left = np.uint64(link >> model.column_bits & 1)
        key, test = key + missing_left, test + missing_left
    return node + distance + (key > test)


@inline
def _step_all(
    model: Model, rows: Rows, keys: Pointer, walkers: Walkers, n: int, source: int
) -> None:
    for i in range(n):
        walkers.nodes[i] = _step(model, rows, keys, walkers.nodes[i], walkers.tags[i], source)


@inline
def _descend(
    model: Model, rows: Rows, keys: Pointer, walkers: Walkers, n: int, source: int
) -> None:
    """Take each walker to its leaf."""
    nodes, tags, n_steps, n_taken = walkers.nodes, walkers.tags, model.first_steps, 0
    while n:
        for _ in range(n_steps):
            if source == _COMPLETE_KEYS:  # a loop for each source, with the others' code left out
                _step_all(model, rows, keys, walkers, n, _COMPLETE_KEYS)
            elif source == _KEYS:
                _step_all(model, rows, keys, walkers, n, _KEYS)
            else:
                _step_all(model, rows, keys, walkers, n, _VALUES)
        n_kept = 0
        for i in range(n):
            node, tag = nodes[i], tags[i]
            walkers.leaves[tag >> 32], nodes[n_kept], tags[n_kept] = node, node, tag
            n_kept += model.links[node] != model.n_columns
        n_taken += n_steps
        n, n_steps = n_kept, max(_STEPS_PER_ROUND, n_taken >> 3)


@inline
def _add_leaves(
    model: Model, walkers: Walkers, n: int, first_tree: int, say: Pointer, mode: int, out: Pointer
) -> None:
    starts, leaves, trees = at(model.starts, 4 * first_tree), walkers.leaves, walkers.trees
    if mode == LEAF:
        for i in range(n):
            out[walkers.outs[i]] = leaves[i] - starts[4 * trees[i] + NODES]
    elif model.scalar:
        for i in range(n):
            value, cell = bits_float(model.tests[leaves[i]]), walkers.outs[i]
            value = value if mode == SOFT else 1.0 * (value > 0.5)
            if model.width == 2:
                out[cell] += say[trees[i]] * (1 - value)
            out[cell + model.width - 1] += say[trees[i]] * value
    else:
        for i in range(n):
            test, first = integer(model.tests[leaves[i]]), starts[4 * trees[i] + SHARES]
            _add_shares(model, test, first, say[trees[i]], mode, at(out, walkers.outs[i]))


@inline
def _add_shares(model: Model, test: int, first: int, say: float, mode: int, out: Pointer) -> None:
    n = test >> 32
    if n == 0:
        out[test] += say
        return
    first += test & _LOW_HALF
    outputs, shares, top = at(model.outputs, first), at(model.shares, first), 0
    for k in range(n):
        if mode == SOFT:
            out[outputs[k]] += say * shares[k]
        elif shares[k] > shares[top] or (shares[k] == shares[top] and outputs[k] < outputs[top]):
            top = k
    if mode != SOFT:
        out[outputs[top]] += say
