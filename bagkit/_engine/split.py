"""Split one node: draw columns, find the best cut among them, and partition the rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.absolute import best_absolute_cut
from bagkit._engine.basics import below, first_above, fraction, mix
from bagkit._engine.criteria import NO_GAIN
from bagkit._engine.cut import NO_CUT, best_cut
from bagkit._engine.entries import Node, key_range, load_keys, load_listed, replace_key
from bagkit._engine.jit import inline
from bagkit._engine.keys import midpoint, snap
from bagkit._engine.lanes import (
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    pick,
    smallest,
    spread,
    store,
    where,
)
from bagkit._engine.layout import MISSING, NOT_LISTED, WIDTH, Medians, Ranks, Rules, Work
from bagkit._engine.memory import Pointer, at
from bagkit._engine.tally import Run

_ALL_PRESENT = NOT_LISTED  # the cut that leaves only missing values on the right
_FEW_LOOKUPS = 64  # up to here, looking up each entry's value beats a binary search


class Split(NamedTuple):
    gain: float
    column: int
    cut: int
    missing_left: bool
    chance: float  # places a random cut within the column's range


@inline
def find_split(
    work: Work,
    medians: Medians | None,
    node: Node,
    record: Any,
    ranks: Ranks,
    places: Pointer,
    rules: Rules,
    n_columns: int,
) -> Split:
    """Try `n_tried` random columns, constant ones included, and more until one varies."""
    start, stop, order = record.start, record.stop, work.order
    split, n_drawn, any_varies = Split(NO_GAIN, 0, NO_CUT, False, 0.0), 0, False
    # No other column can improve on a perfect cut, and any cut of two rows is one.
    enough = 0.0 if stop - start == 2 else node.impurity - node.tolerance
    while n_drawn < (rules.n_tried if any_varies else n_columns) and split.gain < enough:
        bits = mix(record.seed, n_drawn + 2)
        other = n_drawn + below(bits, n_columns - n_drawn)
        c = order[other]
        order[other], work.swaps[2 * n_drawn], work.swaps[2 * n_drawn + 1] = order[n_drawn], other, c
        n_drawn += 1
        if work.constant[2 * c] <= start and stop <= work.constant[2 * c + 1]:
            continue

        column = ranks.columns[c]
        run = _load_column(work, medians is None, node, ranks, column, places, start, stop - start)
        if run.low >= run.high:
            work.constant[2 * c], work.constant[2 * c + 1] = start, stop
            continue
        any_varies = True
        keys, has_missing, low, high = at(work.keys, run.first), run.low == MISSING, run.low, run.high
        if has_missing:
            low, high = key_range(keys, run.n, MISSING)
        if rules.random_cuts and high - low > 1:
            _cut_at_random(ranks, column, keys, Run(run.first, run.n, low, high), fraction(bits))
            high = low + 1

        # Missing values go above all others and then, in a second pass, with the lowest.
        for second in range(2 if has_missing and low < high else 1):
            if has_missing:
                replace_key(keys, run.n, high + 1 if second else MISSING, low if second else high + 1)
            bar = split.gain + node.tolerance
            if medians is None:
                run = Run(run.first, run.n, low, high + has_missing - second)
                best = best_cut(work, node, run, column.direction, bar)
            else:
                best = best_absolute_cut(work, medians, node, run.n, column.direction, bar)
            if best.cut != NO_CUT:
                cut = best.cut if best.cut < high else _ALL_PRESENT
                split = Split(best.gain, np.int64(c), cut, second == 1, fraction(bits))

    # Undo the shuffle, so that a node's draw depends on its seed alone.
    for i in range(n_drawn - 1, -1, -1):
        order[work.swaps[2 * i]] = work.swaps[2 * i + 1]
    return split


@inline
def _load_column(
    work: Work,
    may_lump: bool,
    node: Node,
    ranks: Ranks,
    column: Any,
    places: Pointer,
    start: int,
    n: int,
) -> Run:
    if may_lump and column.n_listed < (n if column.size else 16 * n):
        n_entries, low, high = load_listed(work, node, ranks, column, start, n)
        return Run(work.region, n_entries, low, high)
    low, high = load_keys(work, ranks, column, places, n)
    return Run(0, n, low, high)


@inline
def _value(ranks: Ranks, column: Any, rank: int) -> float:
    return float(rank) if column.category >= 0 else ranks.values[column.values + rank]


@inline
def _random_threshold(ranks: Ranks, column: Any, low: int, high: int, chance: float) -> float:
    """Return a uniform draw between two ranks' values; an infinite one is split off first."""
    lowest, highest = _value(ranks, column, low), _value(ranks, column, high)
    if highest == math.inf and lowest > -math.inf:
        return _value(ranks, column, high - 1)
    threshold = lowest * (1 - chance) + highest * chance
    return threshold if lowest <= threshold < highest else lowest


@inline
def _rank_at(ranks: Ranks, column: Any, low: int, high: int, threshold: float) -> int:
    if column.category >= 0:
        return int(threshold)
    return first_above(at(ranks.values, column.values), low, high, threshold) - 1


@inline
def _cut_at_random(ranks: Ranks, column: Any, keys: Pointer, run: Run, chance: float) -> None:
    """Leave two keys, one for each side of a random threshold, so that there is one cut to score."""
    threshold = _random_threshold(ranks, column, run.low, run.high, chance)
    look_up = run.n <= _FEW_LOOKUPS and column.category < 0
    cut = 0 if look_up else _rank_at(ranks, column, run.low, run.high, threshold)
    if run.first:
        store(keys, run.n, run.low)  # listed entries have no padding yet
    for i in range(0, run.n, WIDTH):
        some = load(keys, i)
        right = pick(at(ranks.values, column.values), keys, i) > threshold if look_up else some > cut
        sides = where(right, spread(np.int32(run.low + 1)), run.low)
        store(keys, i, where(some == MISSING, some, sides))


@inline
def apply_split(
    work: Work,
    split: Split,
    record: Any,
    ranks: Ranks,
    places: Pointer,
    rules: Rules,
    rows: Pointer,
) -> None:
    """Partition the node's rows, keeping their order, and write the split into its record."""
    column, start, n = ranks.columns[split.column], record.start, record.stop - record.start
    low, high = load_keys(work, ranks, column, places, n)
    has_missing, cut, drawn = low == MISSING, split.cut, 0.0
    if has_missing:
        low, high = key_range(work.keys, n, MISSING)
    if rules.random_cuts and cut != _ALL_PRESENT:
        drawn = _random_threshold(ranks, column, low, high, split.chance)
        cut = _rank_at(ranks, column, low, high, drawn)
    if has_missing:
        replace_key(work.keys, n, MISSING, low if split.missing_left else NOT_LISTED)
    cut = min(cut, high)

    last_left, first_right = spread(np.int32(low)), spread(np.int32(high))
    for i in range(0, n, WIDTH):
        keys = where(lane_numbers() < n - i, load(work.keys, i), low)
        last_left = where(keys <= cut, maximum(keys, last_left), last_left)
        first_right = where(keys <= cut, first_right, minimum(keys, first_right))
    below_cut = _value(ranks, column, largest(last_left))
    above_cut = _value(ranks, column, smallest(first_right))
    if cut == high:
        record.threshold = math.inf
    elif rules.random_cuts and math.isfinite(above_cut - below_cut):
        record.threshold = snap(drawn, drawn, below_cut, above_cut)
    else:
        record.threshold = midpoint(below_cut, above_cut)

    n_left, left_weight, node_rows = 0, 0, at(rows, start)
    for i in range(n):
        row, goes_left = work.node_rows[i], work.keys[i] <= cut
        node_rows[n_left] = work.chosen[i - n_left] = row
        left_weight += work.fields[i] * goes_left
        n_left += goes_left
    for i in range(n - n_left):
        node_rows[n_left + i] = work.chosen[i]
    if work.tracks_positions:
        for i in range(n):
            work.positions[node_rows[i]] = start + i

    record.middle, record.column = start + n_left, split.column
    # With no missing value to learn from, one goes with the greater weight.
    record.missing_left = split.missing_left if has_missing else 2 * left_weight > work.totals[0]
