"""Split one node: draw columns, find the best cut among them, and partition the rows."""

import math
from typing import Any

import numpy as np

from bagkit._engine.absolute import search_absolute
from bagkit._engine.basics import below, first_above, fraction, mix
from bagkit._engine.cut import Best, no_best, score_queued, search_run
from bagkit._engine.entries import Node, key_range, load_keys, load_listed, replace_key
from bagkit._engine.jit import inline
from bagkit._engine.keys import midpoint, snap
from bagkit._engine.lanes import (
    append,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    pick,
    smallest,
    spread,
    store,
    total,
    where,
)
from bagkit._engine.layout import MISSING, NOT_LISTED, WEIGHT, WIDTH, Medians, Ranks, Rules, Work
from bagkit._engine.memory import Pointer, at
from bagkit._engine.tally import Run

_FEW_LOOKUPS = 192  # up to here, looking up each entry's value beats a binary search
# A cut's name is (number of the column's draw, missing values go left, key), from high bits to low.
_KEY_BITS = 32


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
) -> Best:
    """Try `n_tried` random columns, constant ones included, and more until one varies."""
    start, stop, order, drawn = record.start, record.stop, work.order, work.drawn
    best, n_drawn, any_varies = no_best(), 0, False
    # No other column can improve on a perfect cut, and any cut of two rows is one.
    enough = 0.0 if stop - start == 2 else node.impurity - node.tolerance
    while n_drawn < (rules.n_tried if any_varies else n_columns) and best.gain < enough:
        draw, bits = n_drawn, _chance(record, n_drawn)
        other = work.swaps[draw] = draw + below(bits, n_columns - draw)
        c = drawn[draw] = order[other]
        order[other] = order[draw]
        n_drawn += 1
        if (work.constant[2 * c] <= start) & (stop <= work.constant[2 * c + 1]):
            continue

        column, first, n = ranks.columns[c], 0, stop - start
        if medians is None and column.n_listed < (n if column.size else 16 * n):
            first = work.region
            n, low, high = load_listed(work, node, ranks, column, start, n)
        else:
            low, high = load_keys(work, ranks, column, places, n)
        if low >= high:
            work.constant[2 * c], work.constant[2 * c + 1] = start, stop
            continue
        any_varies, keys, has_missing = True, at(work.keys, first), low == MISSING
        if has_missing:
            low, high = key_range(keys, n, MISSING)
        if rules.random_cuts and high - low > 1:
            _cut_at_random(ranks, column, keys, n, low, high, fraction(bits))
            high = low + 1

        # Missing values go above all others and then, in a second pass, with the lowest.
        for left in range(2 if has_missing and low < high else 1):
            if has_missing:
                replace_key(keys, n, high + 1 if left else MISSING, low if left else high + 1)
            name = (2 * draw + left) << _KEY_BITS
            run = Run(first, n, low, high + has_missing - left, work.no_base, name)
            if medians is None:
                best = search_run(work, node, run, column.direction, best)
            else:
                best = search_absolute(work, medians, node, run, column.direction, best)

    for draw in range(n_drawn - 1, -1, -1):  # a node's draws must depend on its seed alone
        order[work.swaps[draw]] = drawn[draw]
    return score_queued(work, node, best, 0) if best.n_queued else best


@inline
def _chance(record: Any, draw: int) -> np.uint64:
    return mix(record.seed, draw + 2)  # the first two seed the children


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
def _cut_at_random(
    ranks: Ranks, column: Any, keys: Pointer, n: int, low: int, high: int, chance: float
) -> None:
    """Leave two keys, one for each side of a random threshold, so that there is one cut to score."""
    threshold = _random_threshold(ranks, column, low, high, chance)
    look_up = n <= _FEW_LOOKUPS and column.category < 0
    cut = 0 if look_up else _rank_at(ranks, column, low, high, threshold)
    for i in range(0, n, WIDTH):
        some = load(keys, i)
        right = (
            pick(at(ranks.values, column.values), keys, i) > threshold if look_up else some > cut
        )
        sides = where(right, spread(np.int32(low + 1)), low)
        store(keys, i, where(some == MISSING, some, sides))


@inline
def apply_split(
    work: Work,
    best: Best,
    record: Any,
    ranks: Ranks,
    places: Pointer,
    rules: Rules,
    rows: Pointer,
) -> None:
    """Partition the node's rows, keeping their order, and write the split into its record."""
    draw, missing_left = best.name >> _KEY_BITS + 1, best.name >> _KEY_BITS & 1
    cut, record.column = best.name & (1 << _KEY_BITS) - 1, work.drawn[draw]
    column, start, n = ranks.columns[record.column], record.start, record.stop - record.start
    low, high = load_keys(work, ranks, column, places, n)
    has_missing, at_random = low == MISSING, 0.0
    if has_missing:
        low, high = key_range(work.keys, n, MISSING)
        replace_key(work.keys, n, MISSING, low if missing_left else NOT_LISTED)
    if rules.random_cuts and cut == low < high:
        at_random = _random_threshold(ranks, column, low, high, fraction(_chance(record, draw)))
        cut = _rank_at(ranks, column, low, high, at_random)
    elif rules.random_cuts:
        cut = high

    n_left, n_right, left_weights = 0, 0, spread(0)
    last_left, first_right = spread(np.int32(low)), spread(np.int32(high))
    lefts, rights = work.chosen, at(work.chosen, work.region)
    for i in range(0, n, WIDTH):
        keys, some, real = load(work.keys, i), load(work.node_rows, i), lane_numbers() < n - i
        is_left, is_right = real & (keys <= cut), real & (keys > cut)
        n_left += append(lefts, n_left, some, is_left)
        n_right += append(rights, n_right, some, is_right)
        left_weights += where(is_left, load(work.fields, i), 0)
        last_left = where(is_left, maximum(keys, last_left), last_left)
        first_right = where(is_right, minimum(keys, first_right), first_right)
    _write_rows(at(rows, start), lefts, n_left)
    _write_rows(at(rows, start + n_left), rights, n_right)
    if work.tracks_positions:
        for i in range(start, start + n):
            work.positions[rows[i]] = i

    below_cut = _value(ranks, column, largest(last_left))
    above_cut = _value(ranks, column, smallest(first_right))
    if cut >= high:  # only missing values go right
        record.threshold = math.inf
    elif rules.random_cuts and math.isfinite(above_cut - below_cut):
        record.threshold = snap(at_random, at_random, below_cut, above_cut)
    else:
        record.threshold = midpoint(below_cut, above_cut)
    # With no missing value to learn from, one goes with the greater weight.
    heavier_left = 2 * total(left_weights) > work.totals[WEIGHT]
    record.middle, record.missing_left = (
        start + n_left,
        missing_left if has_missing else heavier_left,
    )


@inline
def _write_rows(rows: Pointer, source: Pointer, n: int) -> None:
    for i in range(0, n, WIDTH):
        store(rows, i, where(lane_numbers() < n - i, load(source, i), load(rows, i)))
