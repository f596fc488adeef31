"""Carry a split out: partition the node's rows, and place the threshold."""

import math
from typing import Any

import numpy as np

from bagkit._engine.basics import fraction
from bagkit._engine.cut import Best
from bagkit._engine.entries import key_range, load_keys, replace_key
from bagkit._engine.jit import inline
from bagkit._engine.keys import midpoint, snap
from bagkit._engine.lanes import (
    append,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    spread,
    store,
    total,
    where,
)
from bagkit._engine.layout import (
    DRAW,
    MISSING,
    MISSING_LEFT,
    NOT_LISTED,
    WEIGHT,
    WIDTH,
    Ranks,
    Rules,
    Work,
)
from bagkit._engine.memory import Pointer, at, prefetch
from bagkit._engine.random_cuts import random_threshold
from bagkit._engine.split import chance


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
    draw, missing_left = best.name // DRAW, best.name & MISSING_LEFT != 0
    cut, record.column = best.name & MISSING_LEFT - 1, work.drawn[draw]
    column, start, n = ranks.columns[record.column], record.start, record.stop - record.start
    low, high = load_keys(work, ranks, column, places, n)
    has_missing = low == MISSING
    if has_missing:
        low, high = key_range(work.keys, n, MISSING)
        if cut < low and not rules.random_cuts:  # a threshold can't have only missing values left
            cut, missing_left = high, False
        replace_key(work.keys, n, MISSING, low if missing_left else NOT_LISTED)
    if rules.random_cuts:
        cut = high if cut & 1 else cut >> 1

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

    record.draw, record.low, record.high = draw, low, high
    record.last_left, record.first_right = largest(last_left), smallest(first_right)
    # With no missing value to learn from, one goes with the greater weight.
    heavier_left = 2 * total(left_weights) > work.totals[WEIGHT]
    record.middle, record.missing_left = (
        start + n_left,
        missing_left if has_missing else heavier_left,
    )


@inline
def fetch_values(record: Any, ranks: Ranks) -> None:
    """Start to fetch what `threshold_of` will read."""
    if record.left:
        values = at(ranks.values, ranks.columns[record.column].values)
        prefetch(values, record.last_left)
        prefetch(values, record.first_right)


@inline
def threshold_of(record: Any, ranks: Ranks, at_random: bool) -> float:
    """Return a split's threshold. Looking values up while growing would wait on each cache miss."""
    if record.last_left == record.high:  # only missing values go right
        return math.inf
    column = ranks.columns[record.column]
    below = ranks.values[column.values + record.last_left]
    above = ranks.values[column.values + record.first_right]
    if not (at_random and math.isfinite(above - below)):
        return midpoint(below, above)
    share = fraction(chance(record, record.draw))
    drawn = random_threshold(ranks, column, record.low, record.high, share)
    drawn = drawn if below <= drawn < above else below
    return snap(drawn, drawn, below, above)


@inline
def _write_rows(rows: Pointer, source: Pointer, n: int) -> None:
    for i in range(0, n, WIDTH):
        store(rows, i, where(lane_numbers() < n - i, load(source, i), load(rows, i)))
