"""Place a threshold in the gap between the values on a cut's left and those on its right."""

import math

import numpy as np

from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    maximum,
    to_double,
    to_single,
    view_floats,
    view_integers,
    where,
)

_SIGN = np.iinfo(np.int64).min
_FLOAT32_STEP = 1 << 29  # from one float32 to the next
_FLOAT32_RANGE = (float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max))


@inline
def threshold_in(low: Lanes, high: Lanes, drawn: Lanes, at_random: bool) -> Lanes:
    """Return one with `low` on its left and `high` on its right: `drawn`, or else half way."""
    single_low, single_high = to_double(to_single(low)), to_double(to_single(high))
    middle = low * 0.5 + high * 0.5
    has_middle = (low <= middle) & (middle < high)  # unless they are neighbours, or infinite
    near = where(has_middle, single_low * 0.5 + single_high * 0.5, single_low)
    threshold = where(has_middle, middle, low)
    if at_random:
        drawn = where((low <= drawn) & (drawn < high), drawn, low)
        is_finite = high - low < math.inf
        near, threshold = where(is_finite, drawn, near), where(is_finite, drawn, threshold)
    return _snap(near, threshold, low, high)


@inline
def _snap(near: Lanes, threshold: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Move a threshold to where rounding to float32 flips, if that is a small step within the gap.

    It then sends every value the same way in libraries that cast their inputs to float32.
    """
    below = _mirror(view_integers(near)) & -_FLOAT32_STEP
    tie_rounds_up = (below & _FLOAT32_STEP) >> 29
    flip = view_floats(_mirror(below + _FLOAT32_STEP // 2 - tie_rounds_up))
    flip, size = where(near == 0, 2.0**-150, flip), maximum(near, 0 - near)
    is_usual = (near == 0) | (size > _FLOAT32_RANGE[0]) & (size < _FLOAT32_RANGE[1])
    is_near = maximum(flip - threshold, threshold - flip) <= (high - low) * (1 / 16)
    return where(is_usual & (low <= flip) & (flip < high) & is_near, flip, threshold)


@inline
def _mirror(bits: Lanes) -> Lanes:
    """Turn a float's bits into its number of steps from zero, or back."""
    return where(bits < 0, _SIGN - bits, bits)
