"""Floats as unsigned integers in the same order, and the thresholds between them.

NaN has the highest key. Adding 1 wraps it round to the lowest, so one integer comparison,
`key + missing_left > test + missing_left`, routes missing values too.
"""

import math

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.layout import NAN_KEY, ZERO_KEY
from bagkit._engine.memory import bits_float, float_bits, integer
from bagkit._typing import Array

_SIGN = np.iinfo(np.int64).min
_FLOAT32_STEP = 1 << 29  # from one float32 to the next
_FLOAT32_RANGE = (float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max))


@inline
def _steps_from_zero(value: float) -> int:
    bits = float_bits(value)
    return -(bits ^ _SIGN) if bits < 0 else bits


@inline
def _at_steps(steps: int) -> float:
    return bits_float(-steps | _SIGN if steps < 0 else steps)


@inline
def key_of(value: float) -> np.uint64:
    return NAN_KEY if value != value else np.uint64(_steps_from_zero(value)) ^ ZERO_KEY


@inline
def value_of(key: np.uint64) -> float:
    return _at_steps(integer(key ^ ZERO_KEY))


@kernel
def to_keys(cells: Array) -> None:
    """Turn float64s, viewed as uint64, into their keys."""
    for i in range(cells.size):
        cells[i] = key_of(bits_float(cells[i]))


@inline
def midpoint(low: float, high: float) -> float:
    """Return a threshold that has `low` on its left and `high` on its right."""
    middle = low / 2 + high / 2
    if not low <= middle < high:  # they are neighbours, or one is infinite
        return snap(float(np.float32(low)), low, low, high)
    single = float(np.float32(low)) / 2 + float(np.float32(high)) / 2
    return snap(single, middle, low, high)


@inline
def snap(near: float, threshold: float, low: float, high: float) -> float:
    """Move a threshold to where rounding to float32 flips, if that is a small step within the gap.

    It then sends every value the same way in libraries that cast their inputs to float32.
    """
    below = _steps_from_zero(near) & -_FLOAT32_STEP
    tie_rounds_up = below & _FLOAT32_STEP != 0
    flip = _at_steps(below + _FLOAT32_STEP // 2 - tie_rounds_up)
    if near == 0:
        flip = 2.0**-150
    elif not _FLOAT32_RANGE[0] < math.fabs(near) < _FLOAT32_RANGE[1]:
        return threshold
    if low <= flip < high and math.fabs(flip - threshold) <= (high - low) / 16:
        return flip
    return threshold
