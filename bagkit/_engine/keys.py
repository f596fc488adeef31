"""Floats as integers in the same order, and the thresholds between them.

Zero has key 0 and NaN the highest key. Adding 1 wraps NaN round to the lowest, so one integer
comparison, `key + missing_left > test`, routes missing values too.
"""

import math

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.memory import bits_float, float_bits
from bagkit._typing import Array

NAN_KEY = np.iinfo(np.int64).max
LOWEST_KEY = np.iinfo(np.int64).min
_INFINITY_KEY = 0x7FF << 52
_FLOAT32_STEP = 1 << 29  # from one float32 to the next, in keys
_FLOAT32_RANGE = (float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max))


@inline
def key_of(value: float) -> int:
    bits = float_bits(value)
    size = bits & NAN_KEY
    return NAN_KEY if size > _INFINITY_KEY else -size if bits < 0 else size


@inline
def value_of(key: int) -> float:
    return bits_float(-key | LOWEST_KEY if key < 0 else key)


@kernel
def to_keys(cells: Array) -> None:
    """Turn float64s, viewed as int64, into their keys."""
    for i in range(cells.size):
        cells[i] = key_of(bits_float(cells[i]))


@inline
def midpoint(low: float, high: float) -> float:
    """Return a threshold that has `low` on its left and `high` on its right."""
    middle = low / 2 + high / 2
    if not low <= middle < high:  # they are neighbours, or one is infinite
        return low
    single = float(np.float32(low)) / 2 + float(np.float32(high)) / 2
    return snap(single, middle, low, high)


@inline
def snap(near: float, threshold: float, low: float, high: float) -> float:
    """Move a threshold to where rounding to float32 flips, if that is a small step within the gap.

    It then sends every value the same way in libraries that cast their inputs to float32.
    """
    below = key_of(near) & -_FLOAT32_STEP
    tie_rounds_up = below & _FLOAT32_STEP != 0
    flip = value_of(below + _FLOAT32_STEP // 2 - tie_rounds_up)
    if near == 0:
        flip = 2.0**-150
    elif not _FLOAT32_RANGE[0] < math.fabs(near) < _FLOAT32_RANGE[1]:
        return threshold
    if low <= flip < high and math.fabs(flip - threshold) <= (high - low) / 16:
        return flip
    return threshold
