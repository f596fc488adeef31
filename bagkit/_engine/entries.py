"""Turn a node's rows into entries: their weights and targets once, their keys for each column."""

import math
from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.basics import first_above, padded
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    append,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    pick,
    pick_four_bytes,
    smallest,
    spread,
    store,
    to_floats,
    to_integers,
    total,
    where,
)
from bagkit._engine.layout import (
    CHANNELS,
    COUNT,
    LOG,
    MISSING,
    NOT_LISTED,
    POISSON,
    SQUARED,
    WEIGHT,
    WIDTH,
    Ranks,
    Targets,
    Work,
)
from bagkit._engine.memory import Pointer, at, integer

#: Weights and residuals are scaled to integers whose sums stay below this.
FULL_SCALE = 2.0**61
_NO_SPREAD = 1e-150  # squares of smaller residuals underflow


class Node(NamedTuple):
    """What a search needs to know of the node at hand, in the units of its entries."""

    n_channels: int
    labelled: bool  # each entry belongs to one channel; otherwise it has a field in each
    n_fields: int
    criterion: int
    min_leaf: int
    min_weight: int
    scale: float  # from a target's value to its channel, per unit of weight
    floor: float
    ceiling: float
    impurity: float  # weighted, so no cut gains more
    tolerance: float  # gains this close differ only by rounding


@inline
def load_weights(work: Work, row_weights: Pointer, rows: Pointer, n: int) -> None:
    """Start the entries of a node. Padding repeats the first row and weighs nothing."""
    sums = spread(0)
    for i in range(0, n, WIDTH):
        real = lane_numbers() < n - i
        store(work.node_rows, i, where(real, load(rows, i), rows[0]))
        weights = where(real, pick(row_weights, work.node_rows, i), 0)
        store(work.fields, i, weights)
        sums += weights
    work.totals[WEIGHT], work.totals[COUNT] = total(sums), n


@inline
def load_labels(work: Work, targets: Targets, n: int, criterion: int) -> tuple[int, float]:
    """Give a channel to each class in the node. Return their number and the weighted impurity."""
    labels, sums, weights = work.labels, work.class_sums, work.fields
    for label in range(0, targets.n_classes, WIDTH):
        store(sums, label, 0)
    seconds = spread(0)
    for i in range(0, n, WIDTH):
        some = pick(targets.labels, work.node_rows, i)
        store(labels, i, some)
        seconds += where(some == 1, load(weights, i), 0)
    if targets.n_classes == 2:
        sums[0], sums[1] = work.totals[WEIGHT] - total(seconds), total(seconds)
    else:
        for i in range(n):
            sums[labels[i]] += weights[i]
    n_channels = 0
    for label in range(targets.n_classes):
        weight = sums[label]
        work.totals[CHANNELS + n_channels] = weight
        sums[label] = n_channels  # from here on, the channel of the class
        n_channels += weight > 0
    if 1 < n_channels < targets.n_classes:
        for i in range(n):
            labels[i] = sums[labels[i]]

    impurity, node_weight = 0.0, work.totals[WEIGHT]
    for channel in range(n_channels):
        weight = work.totals[CHANNELS + channel]
        work.means[channel] = weight / node_weight
        others = float(node_weight - weight)
        if criterion == LOG:
            impurity += weight * math.log1p(others / weight)
        else:
            impurity += work.means[channel] * others
    return n_channels, impurity


@inline
def load_values(
    work: Work, targets: Targets, n_rows: int, n: int, criterion: int
) -> tuple[int, float, float]:
    """Give each varying target a channel of residuals. Return their number, scale and impurity.

    Centring within each node is what keeps an offset in y harmless. For LOG and POISSON the
    impurity is an upper bound.
    """
    node_weight, reach, k = float(work.totals[WEIGHT]), 0.0, 0
    for target in range(targets.n_targets):
        values = at(targets.values, target * n_rows)
        first = values[work.node_rows[0]]
        sums, low, high = spread(0.0), spread(0.0), spread(0.0)
        for i in range(0, n, WIDTH):
            shifted = pick(values, work.node_rows, i) - first
            store(work.residuals, k * work.region + i, shifted)
            sums += shifted * to_floats(load(work.fields, i))
            low, high = minimum(low, shifted), maximum(high, shifted)
        mean = total(sums) / node_weight
        work.means[k], work.offsets[k] = mean, first + mean
        work.lowest[k], work.highest[k] = smallest(low) - mean, largest(high) - mean
        own_reach = work.highest[k] - work.lowest[k]
        reach = max(reach, own_reach)
        k += own_reach > 0 or criterion == POISSON  # there, a target of zeros forbids every cut
    if reach < _NO_SPREAD:
        return k, 1.0, 0.0

    scale, impurity = FULL_SCALE / (node_weight * reach), 0.0
    for target in range(k):
        mean, amounts, squares = work.means[target], spread(0), spread(0.0)
        for i in range(0, n, WIDTH):
            residuals = (load(work.residuals, target * work.region + i) - mean) * scale
            weighted = residuals * to_floats(load(work.fields, i))
            store(work.fields, (CHANNELS + target) * work.field + i, to_integers(weighted))
            amounts += to_integers(weighted)
            squares += weighted * residuals
        work.totals[CHANNELS + target] = total(amounts)
        work.means[target] = work.totals[CHANNELS + target] / node_weight
        work.offsets[target] *= scale
        work.lowest[target] *= scale
        work.highest[target] *= scale
        if criterion != LOG and criterion != POISSON:
            impurity += total(squares)
        elif work.offsets[target] > 0:
            impurity += total(squares) / work.offsets[target]
    return k, scale, impurity


@inline
def gain_unit(node: Node) -> float:
    """Return what a gain of 1 in the targets' units comes to in the entries'."""
    return node.scale * node.scale if node.criterion == SQUARED else node.scale


@inline
def cells_of(ranks: Ranks, column: Any, places: Pointer) -> Pointer:
    return at(places if column.is_categorical else ranks.cells, column.start)


@inline
def load_keys(work: Work, ranks: Ranks, column: Any, places: Pointer, n: int) -> tuple[int, int]:
    """Set the keys of the node's own entries. Return the lowest and the highest."""
    if column.size:
        cells, size, mask = cells_of(ranks, column, places), column.size, column.mask
        low, high = spread(np.int32(NOT_LISTED)), spread(np.int32(0))
        for i in range(0, n, WIDTH):
            keys = pick_four_bytes(cells, size, work.node_rows, i) & mask
            store(work.keys, i, keys)
            low, high = minimum(low, keys), maximum(high, keys)
        return integer(smallest(low)), integer(largest(high))
    next_listed, stop = column.listed, column.listed + column.n_listed
    for i in range(n):
        row = work.node_rows[i]
        if next_listed < stop and ranks.listed_rows[next_listed] < row:
            next_listed = first_above(ranks.listed_rows, next_listed, stop, row - 1)
        is_listed = next_listed < stop and ranks.listed_rows[next_listed] == row
        work.keys[i] = ranks.listed_ranks[next_listed] if is_listed else column.common
        next_listed += is_listed
    store(work.keys, n, work.keys[0])
    return key_range(work.keys, n, -1)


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
def lump(work: Work, node: Node, common: int, n_entries: int, n: int) -> tuple[int, int, int]:
    """Fill the second region with the chosen entries, and all others as a lump, or one per class.

    Return the number of entries, and their lowest and highest key.
    """
    first, keys = work.region, at(work.keys, work.region)
    if n_entries == 0:
        return 0, MISSING, MISSING
    copy_entries(work, node, n_entries, first)

    if n_entries < n:
        n_lumps = node.n_channels if node.labelled else 1
        lumps = first + n_entries
        for k in range(n_lumps):
            keys[n_entries + k], work.labels[lumps + k] = common, k
            work.fields[COUNT * work.field + lumps + k] = (n - n_entries) * (k == 0)
        if node.labelled:
            for k in range(n_lumps):
                work.fields[lumps + k] = work.totals[CHANNELS + k]
            for i in range(first, lumps):
                work.fields[lumps + work.labels[i]] -= work.fields[i]
        else:
            for field in range(node.n_fields):
                if field != COUNT:
                    amounts, rest = at(work.fields, field * work.field), work.totals[field]
                    for i in range(first, lumps):
                        rest -= amounts[i]
                    amounts[lumps] = rest
        n_entries += n_lumps
    store(keys, n_entries, keys[0])
    low, high = key_range(keys, n_entries, -1)
    return n_entries, low, high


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
def key_range(keys: Pointer, n: int, ignored: int) -> tuple[int, int]:
    """Return the lowest and the highest key other than `ignored`."""
    low, high = spread(np.int32(NOT_LISTED)), spread(np.int32(0))
    for i in range(0, n, WIDTH):
        some = load(keys, i)
        counted = (lane_numbers() < n - i) & (some != ignored)
        low = where(counted, minimum(low, some), low)
        high = where(counted, maximum(high, some), high)
    return integer(smallest(low)), integer(largest(high))


@inline
def replace_key(keys: Pointer, n: int, old: int, new: int) -> None:
    for i in range(0, padded(n), WIDTH):
        some = load(keys, i)
        store(keys, i, where(some == old, new, some))
