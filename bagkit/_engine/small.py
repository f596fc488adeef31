"""Tally the cuts of a small node for a vector of columns at a time, a column in each lane.

Most nodes are small, and by itself a column of few rows costs more in overhead than in sums.
"""

import math
from typing import Any

import numpy as np

from bagkit._engine.entries import Node, cells_of
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    any_of,
    lane_numbers,
    load,
    maximum,
    minimum,
    spread,
    store,
    where,
    widen,
)
from bagkit._engine.layout import MISSING, MISSING_LEFT, NOT_LISTED, WIDTH, Ranks, Work
from bagkit._engine.memory import Pointer, at, read_int32
from bagkit._engine.random_cuts import thresholds_between
from bagkit._engine.tally import sum_left


@inline
def load_lane(
    work: Work, ranks: Ranks, column: Any, places: Pointer, n: int, lane: int, with_values: bool
) -> None:
    """Put the keys of a column with dense ranks into one lane."""
    cells, size, mask = cells_of(ranks, column, places), column.size, column.mask
    keys, values = at(work.lane_keys, lane), at(work.lane_values, lane)
    for i in range(n):
        keys[i * WIDTH] = read_int32(cells, work.node_rows[i] * size) & mask
    if with_values:
        by_rank = at(ranks.values, column.values)
        for i in range(0, n * WIDTH, WIDTH):
            values[i] = by_rank[keys[i]]


@inline
def tally_lanes(work: Work, node: Node, n: int, n_lanes: int, at_random: bool, end: int) -> int:
    """Append the lanes' cuts to the table, and return its end. That is unchanged if none varies."""
    keys, in_use = work.lane_keys, lane_numbers() < n_lanes
    least = low = spread(np.int32(NOT_LISTED))
    high = spread(np.int32(MISSING))
    for i in range(0, n * WIDTH, WIDTH):
        some = where(in_use, load(keys, i), 1)
        store(keys, i, some)
        least, high = minimum(least, some), maximum(high, some)
        low = where(some == MISSING, low, minimum(low, some))
    if not any_of(least < high):
        return end

    drawn = low
    if at_random:
        lowest, highest = spread(math.inf), spread(-math.inf)
        for i in range(0, n * WIDTH, WIDTH):
            lowest = where(load(keys, i) == low, load(work.lane_values, i), lowest)
            highest = where(load(keys, i) == high, load(work.lane_values, i), highest)
        thresholds = thresholds_between(lowest, highest, load(work.lane_chances, 0))
        for i in range(0, n * WIDTH, WIDTH):
            is_left = load(work.lane_values, i) <= thresholds
            drawn = where(is_left, maximum(load(keys, i), drawn), drawn)

    # Missing values go above all others and then, in a second pass, with the lowest.
    any_missing = any_of(least == MISSING)
    for left in range(1 + any_missing):
        for i in range(0, n * WIDTH if any_missing else 0, WIDTH):
            some = load(keys, i)
            moved = (
                where(some > high, low, some) if left else where(some == MISSING, high + 1, some)
            )
            store(keys, i, moved)
        for i in range(1 + any_missing - left if at_random else n):
            cuts = load(keys, i * WIDTH) if not at_random else high if i else drawn
            names = widen(2 * drawn + i if at_random else cuts) + left * MISSING_LEFT
            store(work.cuts, end, load(work.lane_names, 0) + names)
            sum_left(work, node, 0, n, work.no_base, keys, True, cuts, end)
            end += WIDTH
    return end
