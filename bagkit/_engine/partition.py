"""Carry splits out: partition the nodes' rows, and place the thresholds."""

import math
from typing import NamedTuple

import numpy as np

from bagkit._engine.basics import fractions
from bagkit._engine.columns import key_range, load_keys, load_lanes, places_of, replace_keys
from bagkit._engine.cut import Best
from bagkit._engine.entries import Group, Node
from bagkit._engine.gathers import append, pick, pick_field
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    item,
    lane_numbers,
    load,
    maximum,
    minimum,
    narrow,
    pool_largest,
    pool_smallest,
    pool_total,
    spread,
    store,
    where,
    widen,
)
from bagkit._engine.layout import (
    DRAW_BITS,
    KEY,
    MISSING,
    MISSING_LEFT,
    NOT_LISTED,
    WEIGHT,
    WIDTH,
    Batch,
    Ranks,
    Rules,
    Work,
)
from bagkit._engine.memory import Pointer, at
from bagkit._engine.random_cuts import thresholds_between
from bagkit._engine.split import chance, may_improve
from bagkit._engine.thresholds import threshold_in
from bagkit._typing import Array


class Sides(NamedTuple):
    """What partitioning found out about each node."""

    middles: Lanes  # where its right child's rows start
    left_weights: Lanes
    last_left: Lanes  # the highest key on the left, and the lowest on the right
    first_right: Lanes


@inline
def apply_splits(
    work: Work,
    group: Group,
    node: Node,
    best: Best,
    records: Array,
    ranks: Ranks,
    batch: Batch,
    rules: Rules,
) -> int:
    """Partition the rows of the nodes that gain enough, and fill in their records.

    Return their number. Their lanes are then in `work.chosen_lanes`.
    """
    splits = (best.gain + node.tolerance >= rules.min_gain * node.gain_unit) & (node.impurity > 0)
    is_first = lane_numbers() < group.n_nodes
    n_splits = append(work.chosen_lanes, 0, lane_numbers(), splits & is_first)
    n, apart, draws = group.n, group.apart, where(splits, best.name >> DRAW_BITS, 0)
    if n_splits == 0 and not apart:
        return 0
    columns = pick(work.drawn, narrow(draws) * WIDTH + lane_numbers() * apart)
    if apart:
        low, high = load_lanes(work, group, ranks, batch, columns, splits)
    else:
        places = places_of(batch, item(group.trees, 0))
        low, high = load_keys(work, ranks, ranks.columns[item(columns, 0)], places, n)
    has_missing, missing_left = low == MISSING, best.name & MISSING_LEFT != 0
    if any_of(has_missing):
        low, high = key_range(work.keys, n, MISSING, apart)
        replace_keys(work.keys, n, MISSING, where(missing_left, low, NOT_LISTED))
    sides = _partition(work, group, splits, narrow(best.name & KEY), low, high, batch)

    values, origins = ranks.values, pick_field(ranks.columns, columns, "values")
    below = drawn = pick(values, origins + widen(sides.last_left))
    above = pick(values, origins + widen(sides.first_right))
    if rules.random_cuts:
        lowest, highest = pick(values, origins + widen(low)), pick(values, origins + widen(high))
        drawn = thresholds_between(lowest, highest, fractions(chance(group.seeds, draws)))
    thresholds = threshold_in(below, above, drawn, rules.random_cuts)
    thresholds = where(sides.last_left == high, math.inf, thresholds)  # only missing ones go right
    # With no missing value to learn from, one goes with the greater weight.
    heavier_left = 2 * sides.left_weights > load(work.totals, WEIGHT)
    goes_left = where(where(has_missing, missing_left, heavier_left), spread(np.int32(1)), 0)
    # After a perfect cut, rounding would depend on how many more columns had been queued.
    gains = where(may_improve(node, best), maximum(best.gain, 0.0), node.impurity) / node.gain_unit
    for i in range(n_splits):
        lane = work.chosen_lanes[i]
        record = records[work.group[lane]]
        record.column, record.threshold = item(columns, lane), item(thresholds, lane)
        record.middle, record.missing_left = item(sides.middles, lane), item(goes_left, lane)
        record.gain = item(gains, lane)
    return n_splits


@inline
def _partition(
    work: Work, group: Group, splits: Lanes, cut: Lanes, low: Lanes, high: Lanes, batch: Batch
) -> Sides:
    """Put the rows with keys up to `cut` before the others, and keep the order on each side."""
    n_left, n_right, middles, left_weights = 0, 0, group.starts, spread(0)
    last_left, first_right, apart = low, high, group.apart
    lefts, rights = work.chosen, at(work.chosen, work.region)
    for i in range(0, group.n, WIDTH):
        keys, real = load(work.keys, i), lane_numbers() + i < group.ends
        is_left, is_right = real & (keys <= cut), real & (keys > cut)
        if apart:
            middles = where(is_left, middles + 1, middles)
        else:
            n_left += append(lefts, n_left, load(work.node_rows, i), is_left)
            n_right += append(rights, n_right, load(work.node_rows, i), is_right)
        left_weights += where(is_left, load(work.fields, i), 0)
        last_left = where(is_left, maximum(keys, last_left), last_left)
        first_right = where(is_right, minimum(keys, first_right), first_right)
    if apart:
        _deal_rows(work, group, splits, cut, middles, batch)
    else:
        rows = at(batch.rows, item(group.starts, 0))
        _write_rows(rows, lefts, n_left)
        _write_rows(at(rows, n_left), rights, n_right)
    last_left, first_right = pool_largest(last_left, apart), pool_smallest(first_right, apart)
    return Sides(middles + n_left, pool_total(left_weights, apart), last_left, first_right)


@inline
def _deal_rows(
    work: Work, group: Group, splits: Lanes, cut: Lanes, middles: Lanes, batch: Batch
) -> None:
    """Move the rows of nodes that lie apart. Padding and unsplit nodes write to a spare place."""
    lefts, rights, spare = group.starts, middles, batch.starts[batch.n_trees]
    for i in range(0, group.n, WIDTH):
        is_left, real = load(work.keys, i) <= cut, lane_numbers() + i < group.ends
        store(work.chosen, i, where(real & splits, where(is_left, lefts, rights), spare))
        lefts, rights = where(is_left, lefts + 1, lefts), where(is_left, rights, rights + 1)
    for i in range(group.n):
        batch.rows[work.chosen[i]] = work.node_rows[i]


@inline
def _write_rows(rows: Pointer, source: Pointer, n: int) -> None:
    """Copy whole vectors, but leave the next node's rows as they are."""
    for i in range(0, n, WIDTH):
        store(rows, i, where(lane_numbers() < n - i, load(source, i), load(rows, i)))
