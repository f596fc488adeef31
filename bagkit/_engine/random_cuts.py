"""Extra-trees' cuts: one per column, uniform between its lowest and highest value in the node."""

import math

import numpy as np

from bagkit._engine.gathers import pick
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    lane_numbers,
    load,
    maximum,
    narrow,
    pool_largest,
    pool_smallest,
    spread,
    where,
    widen,
)
from bagkit._engine.layout import WIDTH
from bagkit._engine.memory import Pointer

_FEW_LOOKUPS = 256  # up to here, looking up each entry's value beats a search
_LARGEST = float(np.finfo(np.float64).max)


@inline
def thresholds_between(lowest: Lanes, highest: Lanes, chances: Lanes) -> Lanes:
    """Return where each chance falls in its range. An infinite value is split off first."""
    drawn = lowest * (1 - chances) + highest * chances
    drawn = where((highest == math.inf) & (lowest > -math.inf), _LARGEST, drawn)
    return where((lowest <= drawn) & (drawn < highest), drawn, lowest)


@inline
def cut_at_random(
    values: Pointer,
    origins: Lanes,
    keys: Pointer,
    n: int,
    low: Lanes,
    high: Lanes,
    chances: Lanes,
    apart: bool,
) -> Lanes:
    """Draw a threshold for each node, and return a key that parts the entries as it does.

    Key `k` has the value `values[origins + k]`.
    """
    if not any_of(high - low > 1):
        return low
    left, right = origins + widen(low), origins + widen(high)
    thresholds = thresholds_between(pick(values, left), pick(values, right), chances)
    if n <= _FEW_LOOKUPS:
        for i in range(0, n, WIDTH):
            places = origins + widen(where(lane_numbers() < n - i, load(keys, i), low))
            left = where(pick(values, places) <= thresholds, maximum(places, left), left)
        return narrow(pool_largest(left, apart) - origins)
    steps = spread(WIDTH // 2) if apart else widen(lane_numbers())  # a node with all lanes uses all
    while any_of(right - left > 1):
        places = left + ((right - left) * steps >> 3)
        is_left = pick(values, places) <= thresholds
        left = pool_largest(where(is_left, places, left), apart)
        right = pool_smallest(where(is_left, right, places), apart)
    return narrow(left - origins)
