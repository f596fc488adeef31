"""Turn nodes' rows into entries: their weights and their targets.

The *group* at hand is one node that fills every lane, or several small nodes that lie *apart*,
each down a lane of its own. Either way a node's figures are lanes, so one code serves both.
"""

from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.basics import log_ratio
from bagkit._engine.gathers import pick, pick_pairs
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    count_bits,
    item,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    narrow,
    pool_bits,
    pool_largest,
    pool_smallest,
    pool_total,
    spread,
    store,
    to_floats,
    to_integers,
    where,
    widen,
)
from bagkit._engine.layout import (
    CHANNELS,
    COUNT,
    LOG,
    POISSON,
    SQUARED,
    WEIGHT,
    WIDTH,
    Ranks,
    Targets,
    Work,
)
from bagkit._engine.memory import Pointer, at

#: Weights and residuals are scaled to integers whose sums stay below this.
FULL_SCALE = 2.0**61
#: Up to this many classes, a pass over the entries for each beats adding them up one by one.
FEW_CLASSES = 4
_NO_SPREAD = 1e-150  # squares of smaller residuals underflow


class Source(NamedTuple):
    """Where a node's rows are read: in the whole data, or in a nearby copy."""

    ranks: Ranks
    targets: Targets
    pairs: Pointer
    tree_step: int  # from one tree's weights to the next


class Group(NamedTuple):
    """The nodes at hand, and where their rows are."""

    apart: bool  # then entry `i` is row `i // WIDTH` of the node in lane `i % WIDTH`
    n_nodes: int  # further lanes repeat the last node
    n: int  # entries
    starts: Lanes  # of each node's rows, in the batch's
    sizes: Lanes
    ends: Lanes  # entries from here on are padding, which repeats the first row and weighs nothing
    trees: Lanes
    seeds: Lanes


class Node(NamedTuple):
    """What a search needs to know of the nodes at hand, in the units of their entries."""

    apart: bool
    n_channels: int
    first_channel: int  # 1 where two classes have the same gain, so that one can stand for both
    labelled: bool  # each entry belongs to one channel; otherwise it has a field in each
    n_fields: int
    criterion: int
    min_leaf: int
    min_weight: Lanes
    gain_unit: Lanes  # what a gain of 1 per unit of the tree's weight comes to
    floor: Lanes
    ceiling: Lanes
    impurity: Lanes  # weighted, so no cut gains more
    tolerance: Lanes  # gains this close differ only by rounding


@inline
def whole_group(record: Any) -> Group:
    """Return the group in which one node fills every lane."""
    n = record.stop - record.start
    sizes = spread(np.int32(n))
    return Group(
        False, 1, n, spread(record.start), sizes, sizes, spread(record.tree), spread(record.seed)
    )


@inline
def load_weights(work: Work, group: Group, rows: Pointer, source: Source, counted: bool) -> None:
    """Start the entries, with their labels or first values. They get a COUNT if `counted`."""
    scales = pick(work.weight_scales, group.trees)
    firsts, start, sums = pick(rows, group.starts), item(group.starts, 0), spread(0)
    for i in range(0, group.n, WIDTH):
        some = pick(rows, group.starts + (i >> 3)) if group.apart else load(rows, start + i)
        some = where(lane_numbers() + i < group.ends, some, firsts)
        store(work.node_rows, i, some)
        store(work.chosen, i, group.trees * source.tree_step + some)
    for i in range(0, group.n, WIDTH):
        real = lane_numbers() + i < group.ends
        weights, targets = pick_pairs(source.pairs, load(work.chosen, i))
        weights = where(real, maximum(to_integers(weights * scales), 1), 0)
        store(work.fields, i, weights)
        if source.targets.n_classes:
            store(work.labels, i, narrow(to_integers(targets)))
        else:
            store(work.values, i, targets)
        if counted:
            store(work.fields, COUNT * work.field + i, where(real, spread(1), 0))
        sums += weights
    store(work.totals, WEIGHT * WIDTH, pool_total(sums, group.apart))
    store(work.totals, COUNT * WIDTH, widen(group.sizes))


@inline
def load_labels(work: Work, group: Group, targets: Targets, criterion: int) -> tuple[int, Lanes]:
    """Give a channel to each class in a node. Return their number and the weighted impurity."""
    labels, node_weight, n_channels = work.labels, load(work.totals, WEIGHT), targets.n_classes
    sums = at(work.totals, CHANNELS * WIDTH)
    if n_channels == 2:
        seconds = spread(0)
        for i in range(0, group.n, WIDTH):
            seconds += where(load(labels, i) == 1, load(work.fields, i), 0)
        seconds = pool_total(seconds, group.apart)
        store(sums, 0, node_weight - seconds)
        store(sums, WIDTH, seconds)
    else:
        n_channels = _number_classes(work, group, targets.n_classes)
        sum_classes(sums, n_channels, work.chosen, work.fields, group.n, group.apart)

    impurity, whole = spread(0.0), to_floats(node_weight)
    for k in range(0, n_channels * WIDTH, WIDTH):
        weight = to_floats(load(sums, k))
        store(work.means, k, weight / whole)
        if criterion == LOG:
            impurity += weight * log_ratio(whole, maximum(weight, 1.0))
        else:
            impurity += weight / whole * to_floats(node_weight - load(sums, k))
    return n_channels, impurity


@inline
def _number_classes(work: Work, group: Group, n_classes: int) -> int:
    """Renumber each node's labels from 0, in order, with a bit for each of 64 classes at a time."""
    n_before = spread(0)
    for first in range(0, n_classes, 64):
        present = spread(0)
        for i in range(0, group.n, WIDTH):
            bits = widen(load(work.labels, i)) - first
            present |= where(bits >> 6 == 0, spread(1) << (bits & 63), 0)
        present = pool_bits(present, group.apart)
        for i in range(0, group.n, WIDTH):
            bits = widen(load(work.labels, i)) - first
            channels = n_before + count_bits(present & (spread(1) << (bits & 63)) - 1)
            labels = where(bits >> 6 == 0, narrow(channels), load(work.labels, i))
            store(work.labels, i, labels)
            store(work.chosen, i, labels * WIDTH + lane_numbers())
        n_before += count_bits(present)
    return largest(n_before)


@inline
def sum_classes(
    sums: Pointer, n_channels: int, places: Pointer, weights: Pointer, n: int, apart: bool
) -> None:
    """Add up weights in a vector for each channel. A place is a lane of one of those."""
    for k in range(0, n_channels * WIDTH, WIDTH):
        store(sums, k, 0)
    scatter(sums, places, weights, n)
    for k in range(0, 0 if apart else n_channels * WIDTH, WIDTH):
        store(sums, k, pool_total(load(sums, k), apart))


@inline
def scatter(cells: Pointer, places: Pointer, amounts: Pointer, n: int) -> None:
    for i in range(n):
        cells[places[i]] += amounts[i]


@inline
def load_values(
    work: Work, group: Group, targets: Targets, n_rows: int, criterion: int
) -> tuple[int, Lanes, Lanes]:
    """Give each varying target a channel of residuals. Return their number, scale and impurity.

    Centring within each node is what keeps an offset in y harmless. For LOG and POISSON the
    impurity is an upper bound.
    """
    node_weight, reach, k, apart = to_floats(load(work.totals, WEIGHT)), spread(0.0), 0, group.apart
    for target in range(targets.n_targets):
        column, values = at(targets.values, target * n_rows), at(work.values, k * work.region)
        for i in range(0, group.n if target else 0, WIDTH):  # the first came with the weights
            store(values, i, pick(column, load(work.node_rows, i)))
        first = load(values, 0) if apart else spread(values[0])
        sums, low, high = spread(0.0), spread(0.0), spread(0.0)
        for i in range(0, group.n, WIDTH):
            some = load(values, i)
            sums += (some - first) * to_floats(load(work.fields, i))
            low, high = minimum(low, some - first), maximum(high, some - first)
        mean = pool_total(sums, apart) / node_weight
        low, high = pool_smallest(low, apart), pool_largest(high, apart)
        store(work.means, k * WIDTH, mean)
        store(work.offsets, k * WIDTH, first)
        store(work.lowest, k * WIDTH, low - mean)
        store(work.highest, k * WIDTH, high - mean)
        reach = maximum(reach, high - low)
        k += any_of(low < high) or criterion == POISSON  # there, a target of zeros forbids any cut

    scale, impurity = FULL_SCALE / (node_weight * maximum(reach, _NO_SPREAD)), spread(0.0)
    for channel in range(k):
        own, values = channel * WIDTH, at(work.values, channel * work.region)
        first, mean = load(work.offsets, own), load(work.means, own)
        amounts, squares = spread(0), spread(0.0)
        for i in range(0, group.n, WIDTH):
            residuals = (load(values, i) - first - mean) * scale
            weighted = residuals * to_floats(load(work.fields, i))
            store(work.fields, (CHANNELS + channel) * work.field + i, to_integers(weighted))
            amounts += to_integers(weighted)
            squares += weighted * residuals
        amounts, squares = pool_total(amounts, apart), pool_total(squares, apart)
        offset = (first + mean) * scale
        store(work.totals, CHANNELS * WIDTH + own, amounts)
        store(work.means, own, to_floats(amounts) / node_weight)
        store(work.offsets, own, offset)
        store(work.lowest, own, load(work.lowest, own) * scale)
        store(work.highest, own, load(work.highest, own) * scale)
        if criterion != SQUARED:
            squares = where(offset > 0, squares / offset, 0.0)
        impurity += squares
    return k, scale, where(reach >= _NO_SPREAD, impurity, 0.0)
