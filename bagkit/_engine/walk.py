"""Send a block of rows down trees.

A *walker* is one row in one tree. Hundreds step together, without branches, so that the processor
always has independent loads to overlap; those that reach a leaf are dropped every few steps. A
large block fills the walkers from one tree, and a single row from all trees.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.keys import value_of
from bagkit._engine.layout import LEAF, MAX_PLACE, NAN_KEY, NODES, PLACES, SHARES, SOFT, ZERO_KEY
from bagkit._engine.memory import Pointer, at, bits_float, raw
from bagkit._typing import Array

N_WALKERS = 512
_TOGETHER = 4
_ROOM = N_WALKERS + _TOGETHER
SCRATCH = 5 * _ROOM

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
    categorical: Array  # int64, the categorical columns
    level_starts: Array
    n_columns: int
    column_bits: int
    width: int  # of an output
    scalar: bool  # leaves hold one float


@kernel
def walk_block(
    model_: Model,
    keys_: Array,
    any_missing: bool,
    first_tree: int,
    say_: Array,
    mask_: Array,
    mode: int,
    out_: Array,
    tree_step: int,
    scratch_: Array,
) -> None:
    """Add `say[i]` times the output of tree `first_tree + i` to `out[i * tree_step:]`, row by row.

    `keys` has a row's keys and then a 0, row after row. `mask`, unless empty, picks rows for each
    tree. `scratch` has room for SCRATCH numbers and the block's categorical cells.
    """
    model, keys, mask, scratch = raw(model_), raw(keys_), raw(mask_), raw(scratch_)
    stride, n_categorical = model.n_columns + 1, model_.categorical.size
    n_rows, n_trees = keys_.size // stride, say_.size
    nodes, tags, leaves = scratch, at(scratch, _ROOM), at(scratch, 2 * _ROOM)
    trees, rows, codes = at(scratch, 3 * _ROOM), at(scratch, 4 * _ROOM), at(scratch, SCRATCH)
    for c in range(n_categorical):
        for row in range(n_rows):
            key = keys[row * stride + model.categorical[c]]
            codes[c * n_rows + row] = 0 if key == NAN_KEY else int(value_of(key)) + 1

    n, tree, next_row, placed_missing = 0, 0, 0, False
    while tree < n_trees:
        starts = at(model.starts, 4 * (first_tree + tree))
        if n_categorical and next_row == 0:
            placed_missing = _place_levels(
                model, n_categorical, starts[PLACES], codes, n_rows, keys
            )
        root, stop = starts[NODES], min(n_rows, next_row + N_WALKERS - n)
        for row in range(next_row, stop):
            nodes[n], tags[n], trees[n], rows[n] = root, n << 32 | row * stride, tree, row
            n += mask[tree * n_rows + row] if mask_.size else 1
        next_row = stop if stop < n_rows else 0
        tree += next_row == 0
        if n > N_WALKERS // 2 or tree == n_trees or n_categorical:
            if any_missing or placed_missing:
                _descend(model, keys, nodes, tags, leaves, n, True)
            else:
                _descend(model, keys, nodes, tags, leaves, n, False)
            _add_leaves(
                model, leaves, trees, rows, n, first_tree, raw(say_), mode, raw(out_), tree_step
            )
            n = 0


@inline
def _place_levels(
    model: Model, n_categorical: int, first: int, codes: Pointer, n_rows: int, keys: Pointer
) -> bool:
    """Write one tree's ranks for the categorical cells. Return whether any is missing."""
    lowest = MAX_PLACE
    for c in range(n_categorical):
        places, cells = (
            at(model.places, first + model.level_starts[c]),
            at(keys, model.categorical[c]),
        )
        for row in range(n_rows):
            place = places[codes[c * n_rows + row]]
            cells[row * (model.n_columns + 1)] = _PLACE_KEYS[place]
            lowest = min(lowest, place)
    return lowest == 0


@inline
def _step(model: Model, row: Pointer, node: int, any_missing: bool) -> int:
    link = np.int64(model.links[node])
    key, test = row[link & (1 << model.column_bits) - 1], model.tests[node]
    if any_missing:
        missing_left = np.uint64(link >> model.column_bits & 1)
        key, test = key + missing_left, test + missing_left
    return node + (link >> model.column_bits + 1) + (key > test)  # type: ignore[no-any-return]


@inline
def _descend(
    model: Model,
    keys: Pointer,
    nodes: Pointer,
    tags: Pointer,
    leaves: Pointer,
    n: int,
    missing: bool,
) -> None:
    """Take each walker to its leaf. A tag is the walker's number and where its row starts."""
    while n:
        for i in range(n, n + _TOGETHER):
            nodes[i], tags[i] = nodes[0], tags[0]
        kept = 0
        for i in range(0, n, _TOGETHER):
            a, b, c, d = nodes[i], nodes[i + 1], nodes[i + 2], nodes[i + 3]
            for _ in range(4):
                a = _step(model, at(keys, tags[i] & _LOW_HALF), a, missing)
                b = _step(model, at(keys, tags[i + 1] & _LOW_HALF), b, missing)
                c = _step(model, at(keys, tags[i + 2] & _LOW_HALF), c, missing)
                d = _step(model, at(keys, tags[i + 3] & _LOW_HALF), d, missing)
            nodes[i], nodes[i + 1], nodes[i + 2], nodes[i + 3] = a, b, c, d
        for i in range(n):
            node, tag = nodes[i], tags[i]
            leaves[tag >> 32], nodes[kept], tags[kept] = node, node, tag
            kept += np.int64(model.links[node]) >> model.column_bits + 1 != 0
        n = kept


@inline
def _add_leaves(
    model: Model,
    leaves: Pointer,
    trees: Pointer,
    rows: Pointer,
    n: int,
    first_tree: int,
    say: Pointer,
    mode: int,
    out: Pointer,
    tree_step: int,
) -> None:
    for i in range(n):
        tree = trees[i]
        starts, test = at(model.starts, 4 * (first_tree + tree)), np.int64(model.tests[leaves[i]])
        if mode == LEAF:
            out[tree * tree_step + rows[i]] = leaves[i] - starts[NODES]
            continue
        cells = at(out, tree * tree_step + rows[i] * model.width)
        if model.scalar:
            value = bits_float(test) if mode == SOFT else 1.0 * (bits_float(test) > 0.5)
            if model.width == 2:
                cells[0] += say[tree] * (1 - value)
            cells[model.width - 1] += say[tree] * value
        elif test >> 32 == 0:
            cells[test] += say[tree]
        else:
            first = starts[SHARES] + (test & _LOW_HALF)
            outputs, shares = at(model.outputs, first), at(model.shares, first)
            if mode == SOFT:
                for k in range(test >> 32):
                    cells[outputs[k]] += say[tree] * shares[k]
            else:
                top = 0
                for k in range(test >> 32):
                    if shares[k] > shares[top] or (
                        shares[k] == shares[top] and outputs[k] < outputs[top]
                    ):
                        top = k
                cells[outputs[top]] += say[tree]
