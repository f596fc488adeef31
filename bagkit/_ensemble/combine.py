"""Turn the members' outputs into the ensemble's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bagkit._members.base import Members
from bagkit._typing import Container, Floats, Ints

AVERAGES = ("soft", "hard", "mean")
ORDER_STATISTICS = ("median", "mode")
CELLS_AT_ONCE = 2**21  # members times rows that a median or a mode sorts together


@dataclass(frozen=True)
class Combiner:
    rule: str  # the value of `voting` or `aggregation`
    weights: Floats  # one per member, at any scale

    @cached_property
    def say(self) -> Floats:
        """The weights, scaled to a sum below 1, so that no weighted sum overflows.

        Equal weights become a power of two: they round nothing, and tied votes stay tied.
        """
        return self.weights / float(self.weights.max()) * 0.5 ** len(self.weights).bit_length()

    @cached_property
    def total_say(self) -> float:
        return float(self.say.cumsum()[-1])  # in the members' order, so no share exceeds 1

    @cached_property
    def _divisor(self) -> Floats:
        return np.array(self.total_say)  # NumPy takes longer over a float than over one row

    def combine(self, members: Members, data: Container, n_rows: int, n_jobs: int | None) -> Floats:
        """Return the ensemble's outputs, (n_rows, width)."""
        say = self.say
        everyone = range(len(say))
        if self.rule in ORDER_STATISTICS:
            each = np.stack(list(members.predict_each(data, everyone, n_jobs=n_jobs)), axis=-1)
            values = each.reshape(-1, len(say))
            return order_statistic(self.rule, values, say[None]).reshape(n_rows, -1)
        total = np.zeros((n_rows, members.outputs.width))
        members.accumulate(total, data, everyone, say, hard=self.rule == "hard", n_jobs=n_jobs)
        total /= self._divisor
        return total


def order_statistic(rule: str, values: Floats, weights: Floats) -> Floats:
    """Return the weighted median or mode of each row. Each row needs a weight above zero."""
    # Whole numbers add up exactly, so that "half of the weight" means the same in any batch.
    shares = weights / weights.max(axis=1, keepdims=True)
    whole = np.broadcast_to(np.rint(shares * (720720 * 2**10)).astype(np.int64), values.shape)
    values = np.where(whole > 0, values, np.inf)
    order = values.argsort(axis=1)
    values, whole = np.take_along_axis(values, order, 1), np.take_along_axis(whole, order, 1)
    return _median(values, whole) if rule == "median" else _half_sample_mode(values, whole)


def _median(values: Floats, weights: Ints) -> Floats:
    reached = weights.cumsum(axis=1)
    excess = 2 * reached - reached[:, -1:]
    rows = np.arange(len(values))
    lower, upper = (excess >= 0).argmax(axis=1), (excess > 0).argmax(axis=1)
    middle: Floats = values[rows, lower] / 2 + values[rows, upper] / 2
    return middle


def _half_sample_mode(values: Floats, weights: Ints) -> Floats:
    """Keep the narrowest run that holds half of the weight, again and again (Bickel, 2002)."""
    modes = np.empty(len(values))
    active = np.arange(len(values))
    while len(active):
        n_rows, n_values = values.shape
        rows = np.arange(n_rows)
        reached = weights.cumsum().reshape(values.shape)  # through all rows, for a single search
        half = (weights.sum(axis=1, keepdims=True) + 1) // 2
        ends = reached.ravel().searchsorted(reached - weights + half) - n_values * rows[:, None]
        fits = (weights > 0) & (ends < n_values)
        ends = np.where(fits, ends, 0)
        halves = np.where(weights > 0, values / 2, 0)  # halved so that no width overflows
        widths = np.where(fits, np.take_along_axis(halves, ends, 1) - halves, np.inf)
        first = widths.argmin(axis=1)
        last = ends[rows, first]

        # Of two values, or three evenly spaced ones, neither end is the denser.
        sizes = (weights > 0).sum(axis=1)
        second = min(1, n_values - 1)
        is_even = (sizes <= 3) & (widths[:, 0] == widths[:, second]) & (ends[:, 0] < sizes - 1)
        is_even &= (ends[:, second] > second) | (sizes == 2)
        middle = halves[rows, (sizes - 1) // 2] + halves[rows, sizes // 2]
        modes[active] = np.where(is_even, middle, values[rows, first])

        goes_on = ~is_even & (widths[rows, first] > 0) & (last - first + 1 < sizes)
        window = first[goes_on, None] + np.arange((last - first).max() + 1)
        inside = window <= last[goes_on, None]
        window = window.clip(max=n_values - 1)
        values = np.take_along_axis(values[goes_on], window, 1)
        weights = np.take_along_axis(weights[goes_on], window, 1) * inside
        active = active[goes_on]
    return modes
