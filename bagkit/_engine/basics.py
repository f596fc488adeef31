"""Random numbers, sorting and searching for kernels."""

import numpy as np

from bagkit._engine.jit import inline
from bagkit._engine.layout import WIDTH
from bagkit._engine.memory import Pointer, integer


@inline
def mix(seed: np.uint64, step: int) -> np.uint64:
    """Return number `step` of the SplitMix64 stream (Steele, Lea and Flood, 2014) of `seed`."""
    bits = seed + np.uint64(step + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def below(bits: np.uint64, limit: int) -> int:
    """Return a whole number under `limit`, from the high half of `bits`."""
    return integer(bits >> np.uint64(33)) * limit >> 31


@inline
def fraction(bits: np.uint64) -> float:
    """Return a number in (0, 1), from the low half of `bits`."""
    return (float(np.uint32(bits)) + 0.5) * 2.0**-32


@inline
def padded(n: int) -> int:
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
    """Sort by merging ever longer runs."""
    run = 1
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
