"""Send rows down trees.

A *walker* is one row in one tree. Hundreds step together, without branches, so that the processor
always has independent loads to overlap; those that reach a leaf are dropped every few steps. Many
rows fill the walkers from one tree, and a single row from all trees.

Rows are turned into keys a block at a time, unless they are so wide that most keys would go unread.
Sparse rows have keys for their stored values alone, which a table of slots points to.
"""

from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.gathers import pick
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.lanes import load, minimum, store, where, widen_unsigned
from bagkit._engine.layout import LEAF, NODES, PLACES, SHARES, SOFT, WIDTH, Model
from bagkit._engine.memory import Pointer, at, bits_float, integer, prefetch, raw
from bagkit._engine.row_keys import Rows, Stored, fill_slots, make_keys, place_levels, read_keys
from bagkit._typing import Array

N_WALKERS = 256
_STEPS_PER_ROUND = 4
_FEWEST_TO_FETCH, _NODES_PER_ROW = 1000, 16
SCRATCH = 6 * (N_WALKERS + WIDTH)
# How a step gets its key.
_COMPLETE_KEYS, _KEYS, _VALUES = range(3)

_LOW_HALF = 2**32 - 1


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
    stored_: Stored | None,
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

    `cells` are the bytes of the rows, unless those are `stored_`. `mask`, unless empty, picks
    rows for each tree. `scratch` has room for SCRATCH numbers and, if the rows are sparse or read
    `as_keys`, for a block's keys and categorical cells.
    """
    model, room, stored = raw(Model(*model_fields)), raw(scratch), raw(stored_)
    stride = model.n_columns + 1 if as_keys else 1
    walkers, keys = _make_walkers(room), at(room, 5 * (N_WALKERS + WIDTH))
    codes = at(keys, block_rows * stride + WIDTH if as_keys else 0)
    width = 1 if mode == LEAF else model.width
    for first_row in range(0, n_rows, block_rows):
        n_block = min(block_rows, n_rows - first_row)
        rows = Rows(at(raw(cells), first_row * row_step), single, row_step, column_step)
        if stored_ is None:
            any_missing = as_keys and make_keys(model, rows, n_block, keys, codes)
        else:
            any_missing = fill_slots(model, stored, first_row, n_block, keys, True)
        n, tree, start = 0, 0, 0
        while tree < say.size:
            starts = at(model.starts, 4 * (first_tree + tree))
            stop = min(n_block, start + N_WALKERS - n)
            root, first_out = starts[NODES], tree * tree_step + first_row * width
            for row in range(start, stop):
                walkers.nodes[n], walkers.tags[n] = root, n << 32 | row * stride
                walkers.trees[n], walkers.outs[n] = tree, first_out + row * width
                n += raw(mask)[tree * n_rows + first_row + row] if mask.size else 1
            unseen = place_levels(model, starts[PLACES], codes, n_block, start, stop, keys)
            if tree + 1 < say.size:
                _fetch_ahead(model, at(starts, 4), start, stop, n_block)
            start = stop if stop < n_block else 0
            tree += start == 0
            # The next tree ranks the categorical cells anew, so walkers cannot wait for it.
            if n > N_WALKERS // 2 or tree == say.size or model.n_categorical:
                source = _KEYS if any_missing or unseen else _COMPLETE_KEYS
                source = source if as_keys or stored_ is not None else _VALUES
                _descend(model, rows, stored, keys, walkers, n, source)
                _add_leaves(model, walkers, n, first_tree, raw(say), mode, raw(out))
                n = 0
        if stored_ is not None:
            fill_slots(model, stored, first_row, n_block, keys, False)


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
    n = N_WALKERS + WIDTH
    return Walkers(room, at(room, n), at(room, 2 * n), at(room, 3 * n), at(room, 4 * n))


@inline
def column_of(model: Model, node: int) -> int:
    """Return the column that a node tests: `model.n_columns` for a leaf."""
    return integer(model.links[node]) & (1 << model.column_bits) - 1


@inline
def child_of(model: Model, node: int, key: np.uint64, may_be_missing: bool) -> int:
    """Return where a key goes from a node. A leaf leads to itself."""
    link, test = integer(model.links[node]), model.tests[node]
    if may_be_missing:
        missing_left = np.uint64(link >> model.column_bits & 1)
        key, test = key + missing_left, test + missing_left
    return int(node + (link >> model.column_bits + 1) + (key > test))


@inline
def _step(
    model: Model, stored: Stored | None, keys: Pointer, walkers: Walkers, i: int, source: int
) -> int:
    """Return the node to which walker `i` goes next."""
    node, row = walkers.nodes[i], walkers.tags[i] & _LOW_HALF
    column = column_of(model, node)
    if stored is not None:
        key = keys[stored.slots[column * stored.block_rows + row]]
    else:
        key = keys[i if source == _VALUES else row + column]
    return child_of(model, node, np.uint64(key), source != _COMPLETE_KEYS)


@inline
def _read_own_keys(model: Model, rows: Rows, keys: Pointer, walkers: Walkers, n: int) -> None:
    """Give each walker the key for its next step. So short a loop overlaps many cache misses."""
    for i in range(0, n, WIDTH):
        links = widen_unsigned(pick(model.links, load(walkers.nodes, i)))
        columns = links & (1 << model.column_bits) - 1
        starts = minimum(columns, model.n_columns - 1) * rows.column_step
        starts += (load(walkers.tags, i) & _LOW_HALF) * rows.row_step
        store(keys, i, where(columns < model.n_columns, read_keys(rows, starts), 0))


@inline
def _step_all(
    model: Model, stored: Stored | None, keys: Pointer, walkers: Walkers, n: int, source: int
) -> None:
    for i in range(0, n, 2):  # two at a time, to halve the cost of the loop itself
        first = _step(model, stored, keys, walkers, i, source)
        second = _step(model, stored, keys, walkers, i + 1, source)
        walkers.nodes[i], walkers.nodes[i + 1] = first, second


@inline
def _descend(
    model: Model,
    rows: Rows,
    stored: Stored | None,
    keys: Pointer,
    walkers: Walkers,
    n: int,
    source: int,
) -> None:
    """Take each walker to its leaf."""
    nodes, tags, n_steps, n_taken = walkers.nodes, walkers.tags, model.first_steps, 0
    while n:
        store(nodes, n, nodes[0])
        store(tags, n, tags[0])
        for _ in range(n_steps):
            if source == _COMPLETE_KEYS:  # a loop for each source, with the others' code left out
                _step_all(model, stored, keys, walkers, n, _COMPLETE_KEYS)
            elif source == _KEYS:
                _step_all(model, stored, keys, walkers, n, _KEYS)
            else:
                _read_own_keys(model, rows, keys, walkers, n)
                _step_all(model, stored, keys, walkers, n, _VALUES)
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
            add_value(model, leaves[i], say[trees[i]], mode, at(out, walkers.outs[i]))
    else:
        for i in range(n):
            test, first = integer(model.tests[leaves[i]]), starts[4 * trees[i] + SHARES]
            add_shares(model, test, first, say[trees[i]], mode, at(out, walkers.outs[i]))


@inline
def add_value(model: Model, leaf: int, say: float, mode: int, out: Pointer) -> None:
    value = bits_float(model.tests[leaf])
    value = value if mode == SOFT else 1.0 * (value > 0.5)
    if model.width == 2:
        out[0] += say * (1 - value)
    out[model.width - 1] += say * value


@inline
def add_shares(model: Model, test: int, first: int, say: float, mode: int, out: Pointer) -> None:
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
