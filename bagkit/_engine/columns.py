"""Give the entries their keys in a column, or lump together those that share its common key."""

from typing import Any

import numpy as np

from bagkit._engine.basics import first_above
from bagkit._engine.entries import Group, Node
from bagkit._engine.gathers import append, pick_field, read_from_either, read_int32s
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    load,
    maximum,
    minimum,
    pool_largest,
    pool_smallest,
    spread,
    store,
    where,
    widen,
)
from bagkit._engine.layout import CHANNELS, COUNT, NOT_LISTED, WIDTH, Batch, Ranks, Work
from bagkit._engine.memory import Pointer, at


@inline
def places_of(batch: Batch, tree: int) -> Pointer:
    return at(batch.places, tree * batch.places_step)


@inline
def load_lanes(
    work: Work, group: Group, ranks: Ranks, batch: Batch, columns: Lanes, wanted: Lanes
) -> tuple[Lanes, Lanes]:
    """Set the keys of nodes that lie apart, each from its own column, which has dense ranks.

    Return the lowest and the highest. Nodes that are not `wanted` get a single key.
    """
    is_categorical = pick_field(ranks.columns, columns, "is_categorical") != 0
    starts = pick_field(ranks.columns, columns, "start")
    masks = pick_field(ranks.columns, columns, "mask")
    starts += where(is_categorical, widen(group.trees) * batch.places_step, 0)
    steps = widen(pick_field(ranks.columns, columns, "size"))
    low, high = spread(np.int32(NOT_LISTED)), spread(np.int32(0))
    for i in range(0, group.n, WIDTH):
        cells = starts + widen(load(work.node_rows, i)) * steps
        keys = read_from_either(is_categorical, batch.places, ranks.cells, cells)
        keys = where(wanted, keys & masks, 1)
        store(work.keys, i, keys)
        low, high = minimum(low, keys), maximum(high, keys)
    return low, high


@inline
def load_keys(
    work: Work, ranks: Ranks, column: Any, places: Pointer, n: int
) -> tuple[Lanes, Lanes]:
    """Set the keys of a node that fills the lanes. Return the lowest and the highest."""
    if column.size:
        cells = at(places if column.is_categorical else ranks.cells, column.start)
        size, mask = column.size, column.mask
        low, high = spread(np.int32(NOT_LISTED)), spread(np.int32(0))
        for i in range(0, n, WIDTH):
            keys = read_int32s(cells, load(work.node_rows, i), size) & mask
            store(work.keys, i, keys)
            low, high = minimum(low, keys), maximum(high, keys)
        return pool_smallest(low, False), pool_largest(high, False)
    next_listed, stop = column.listed, column.listed + column.n_listed
    for i in range(n):
        row = work.node_rows[i]
        if next_listed < stop and ranks.listed_rows[next_listed] < row:
            next_listed = first_above(ranks.listed_rows, next_listed, stop, row - 1)
        is_listed = next_listed < stop and ranks.listed_rows[next_listed] == row
        work.keys[i] = ranks.listed_ranks[next_listed] if is_listed else column.common
        next_listed += is_listed
    store(work.keys, n, work.keys[0])
    return key_range(work.keys, n, -1, False)


@inline
def choose_listed(work: Work, ranks: Ranks, column: Any, start: int, n: int) -> int:
    """Choose and count the entries in a column's list. Their keys go to the second region."""
    keys, n_chosen = at(work.keys, work.region), 0
    for i in range(column.listed, column.listed + column.n_listed):
        entry = work.positions[ranks.listed_rows[i]] - start
        work.chosen[n_chosen], keys[n_chosen] = entry, ranks.listed_ranks[i]
        n_chosen += (entry >= 0) & (entry < n)
    return n_chosen


@inline
def choose_uncommon(work: Work, common: int, n: int) -> int:
    """Do the same from the node's own keys."""
    n_chosen = 0
    for i in range(0, n, WIDTH):
        keys = load(work.keys, i)
        uncommon = (keys != common) & (lane_numbers() < n - i)
        append(work.keys, work.region + n_chosen, keys, uncommon)
        n_chosen += append(work.chosen, n_chosen, lane_numbers() + i, uncommon)
    return n_chosen


@inline
def lump(work: Work, node: Node, common: int, n_entries: int, n: int) -> int:
    """Fill the second region with the chosen entries, and all others as a lump, or one per class.

    Return the number of entries.
    """
    first, keys = work.region, at(work.keys, work.region)
    copy_entries(work, node, n_entries, first)

    if n_entries < n:
        n_lumps = node.n_channels if node.labelled else 1
        lumps = first + n_entries
        for k in range(n_lumps):
            keys[n_entries + k], work.labels[lumps + k] = common, k
            work.fields[COUNT * work.field + lumps + k] = (n - n_entries) * (k == 0)
        if node.labelled:
            for k in range(n_lumps):
                work.fields[lumps + k] = work.totals[(CHANNELS + k) * WIDTH]
            for i in range(first, lumps):
                work.fields[lumps + work.labels[i]] -= work.fields[i]
        else:
            for field in range(node.n_fields):
                if field != COUNT:
                    amounts, rest = at(work.fields, field * work.field), work.totals[field * WIDTH]
                    for i in range(first, lumps):
                        rest -= amounts[i]
                    amounts[lumps] = rest
        n_entries += n_lumps
    return n_entries


@inline
def copy_entries(work: Work, node: Node, n: int, first: int) -> None:
    """Copy all but the keys of the first `n` chosen entries to `first` and on."""
    for field in range(node.n_fields):
        if field != COUNT or node.min_leaf > 1:
            amounts = at(work.fields, field * work.field)
            for i in range(n):
                amounts[first + i] = amounts[work.chosen[i]]
    if node.labelled:
        for i in range(n):
            work.labels[first + i] = work.labels[work.chosen[i]]


@inline
def key_range(keys: Pointer, n: int, ignored: int, apart: bool) -> tuple[Lanes, Lanes]:
    """Return the lowest and the highest key other than `ignored`, or 0 twice if there is none."""
    low, high = spread(np.int32(NOT_LISTED)), spread(np.int32(0))
    for i in range(0, n, WIDTH):
        some = load(keys, i)
        counted = (lane_numbers() < n - i) & (some != ignored)
        low = where(counted, minimum(low, some), low)
        high = where(counted, maximum(high, some), high)
    high = pool_largest(high, apart)
    return minimum(pool_smallest(low, apart), high), high


@inline
def replace_keys(keys: Pointer, n: int, old: Lanes | int, new: Lanes) -> None:
    for i in range(0, n, WIDTH):
        some = load(keys, i)
        store(keys, i, where(some == old, new, some))
