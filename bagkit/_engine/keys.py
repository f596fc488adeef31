"""Floats as unsigned integers in the same order.

NaN has the highest key. Adding 1 wraps it round to the lowest, so one integer comparison,
`key + missing_left > test + missing_left`, routes missing values too.
"""

from typing import Any

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.layout import ZERO_KEY
from bagkit._engine.memory import bits_float, float_bits, integer
from bagkit._typing import Array

_SIZE, _INFINITY = 2**63 - 1, int(np.float64(np.inf).view(np.int64))


@inline
def key_of_bits(bits: Any) -> Any:
    """Return the key, as a signed integer, of a float's bits, or of lanes of them."""
    size, sign = bits & _SIZE, bits >> 63  # a branch on the sign would often be mispredicted
    return ((size ^ sign) - sign) ^ ~_SIZE | (_INFINITY - size) >> 63


@inline
def key_of(value: float) -> np.uint64:
    return np.uint64(key_of_bits(float_bits(value)))


@inline
def value_of(key: np.uint64) -> float:
    steps = integer(key ^ ZERO_KEY)
    return bits_float(abs(steps) | steps & ~_SIZE)


@kernel
def to_keys(cells: Array) -> None:
    """Turn float64s, viewed as uint64, into their keys."""
    for i in range(cells.size):
        cells[i] = key_of(bits_float(cells[i]))
