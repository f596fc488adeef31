"""Random numbers, logarithms, sorting and searching for kernels."""

import math

import numpy as np

from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    item,
    load,
    spread,
    to_floats,
    unsigned,
    view_floats,
    view_integers,
    where,
)
from bagkit._engine.layout import WIDTH
from bagkit._engine.memory import Pointer, float_bits

_LOG_2 = math.log(2)
_FIRST_RUN = 64


@inline
def mix(seed: np.uint64, step: int) -> np.uint64:
    """Return number `step` of the SplitMix64 stream (Steele, Lea and Flood, 2014) of `seed`."""
    bits = seed + unsigned(step + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def below(bits: np.uint64, limit: int) -> np.uint64:
    """Return a whole number under `limit`, from the high half of `bits`."""
    return (bits >> np.uint64(33)) * np.uint64(limit) >> np.uint64(31)


@inline
def fraction(bits: np.uint64) -> float:
    """Return a number in (0, 1), from the low half of `bits`."""
    return (float(np.uint32(bits)) + 0.5) * 2.0**-32


@inline
def fractions(bits: Lanes) -> Lanes:
    """Do the same for each lane."""
    return (to_floats(view_integers(bits) & 2**32 - 1) + 0.5) * 2.0**-32


@inline
def log_ratio(a: Lanes, b: Lanes) -> Lanes:
    """Return log(a / b) for positive lanes, by the series for 2 atanh((a - b) / (a + b))."""
    exponent = (view_integers(a) - view_integers(b) + (1 << 51)) >> 52
    near = view_floats(view_integers(a) - (exponent << 52))
    z = (near - b) / (near + b)
    s = z * z  # written out, since kernels unroll no loop
    series = 2 / 11 + s * (2 / 13 + s * (2 / 15 + s * (2 / 17 + s * (2 / 19))))
    series = 2 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * series))))
    return series * z + to_floats(exponent) * _LOG_2


@inline
def bit_length(size: float) -> int:
    """Return the exponent of the first power of two above a positive number."""
    return (float_bits(size) >> 52) - 1022


@inline
def padded(n: int) -> int:
    """Round up to whole vectors."""
    return (n + WIDTH - 1) & -WIDTH


@inline
def first_above(items: Pointer, start: int, stop: int, item: float) -> int:
    """Return where the ascending `items[start:stop]` first exceed `item`, or `stop`."""
    n = stop - start
    while n > 0:
        half = n >> 1
        start += (n - half) * (items[start + half] <= item)
        n = half
    return start


@inline
def sort(items: Pointer, n: int, spare: Pointer) -> None:
    """Sort distinct 64-bit integers, by merging ever longer runs. A vector after them is read."""
    run = _FIRST_RUN
    for start in range(0, n, run):  # in a short run, an item's place is the number below it
        stop = min(start + run, n)
        for first in range(start, stop, WIDTH):
            some, places = load(items, first), spread(start)
            for i in range(start, stop):
                places = where(some > items[i], places + 1, places)
            for i in range(first, min(first + WIDTH, stop)):
                spare[item(places, i - first)] = items[i]
    for i in range(n):
        items[i] = spare[i]
    while run < n:
        for start in range(0, n - run, 2 * run):
            for i in range(run):
                spare[i] = items[start + i]
            left, right, stop = 0, start + run, min(start + 2 * run, n)
            while left < run and right < stop:
                a, b = spare[left], items[right]
                items[left + right - run] = min(a, b)
                left += a <= b
                right += a > b
            for i in range(left, run):
                items[i + right - run] = spare[i]
        run *= 2
