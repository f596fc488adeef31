"""Extra-trees' cuts: one per column, uniform between its lowest and highest value in the node.

Such a cut is named by twice the highest key on its left, plus 1 for the other cut on offer, which
has all present values on the left and the missing ones on the right.
"""

import math
from typing import Any

import numpy as np

from bagkit._engine.basics import first_above
from bagkit._engine.jit import inline
from bagkit._engine.lanes import Lanes, largest, load, maximum, pick, spread, store, where
from bagkit._engine.layout import MISSING, WIDTH, Ranks
from bagkit._engine.memory import Pointer, at

_FEW_LOOKUPS = 192  # up to here, looking up each entry's value beats a binary search
_LARGEST = float(np.finfo(np.float64).max)


@inline
def thresholds_between(lowest: Lanes, highest: Lanes, chances: Lanes) -> Lanes:
    """Return where each chance falls in its range. An infinite value is split off first."""
    drawn = lowest * (1 - chances) + highest * chances
    drawn = where((highest == math.inf) & (lowest > -math.inf), _LARGEST, drawn)
    return where((lowest <= drawn) & (drawn < highest), drawn, lowest)


@inline
def random_threshold(ranks: Ranks, column: Any, low: int, high: int, chance: float) -> float:
    lowest, highest = ranks.values[column.values + low], ranks.values[column.values + high]
    return largest(thresholds_between(spread(lowest), spread(highest), spread(chance)))


@inline
def cut_at_random(
    ranks: Ranks, column: Any, keys: Pointer, n: int, low: int, high: int, chance: float
) -> int:
    """Draw a cut and return it. Keys on its left become `low`, the others `low + 1`."""
    threshold = random_threshold(ranks, column, low, high, chance)
    if n > _FEW_LOOKUPS:
        cut = first_above(at(ranks.values, column.values), low, high, threshold) - 1
    else:
        last_left = spread(np.int32(low))
        for i in range(0, n, WIDTH):
            is_left = pick(at(ranks.values, column.values), keys, i) <= threshold
            last_left = where(is_left, maximum(load(keys, i), last_left), last_left)
        cut = largest(last_left)
    for i in range(0, n, WIDTH):
        some = load(keys, i)
        sides = where(some > cut, spread(np.int32(low + 1)), low)
        store(keys, i, where(some == MISSING, some, sides))
    return cut
