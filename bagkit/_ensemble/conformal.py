"""What intervals and sets share: how large a score must be allowed to be, for a given coverage."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from bagkit._data.training import Training
from bagkit._typing import Floats, Ints, State

_ROUNDING = 1e-9
#: The shares of the rows at which scores are kept: every half percent, and closer in the tail.
LEVELS = np.concatenate([np.arange(1, 180) / 200, 1 - np.geomspace(0.1, 1e-6, 121), [1.0]])


def check_coverage(coverage: Any) -> float:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does. Got {coverage!r}.")
    return float(coverage)


def weights_of(data: Training, rows: Ints) -> Floats:
    """Return the weights of some rows, at a scale at which they can be squared."""
    if data.sample_weight is None or not len(rows):
        return np.ones(len(rows))
    weights: Floats = data.sample_weight[rows] / data.sample_weight[rows].max()
    return weights


def reach_of(data: Training, rows: Ints) -> float:
    """Return the highest coverage that some rows can vouch for.

    A new row is worse than all of n others once in n + 1 times. A group counts as one row, and
    unequal weights as fewer rows (Kish's effective sample size).
    """
    if not len(rows):
        return 0.0
    weights = weights_of(data, rows)
    totals = weights if data.groups is None else np.bincount(data.groups[rows], weights)
    size = totals.sum() ** 2 / np.square(totals).sum()
    return float(size / (size + 1))


@dataclass(frozen=True)
class Limits:
    """A new row's score is at most `scores[i]`, with a chance of at least `coverages[i]`."""

    scores: Floats
    coverages: Floats  # ascending

    @classmethod
    def learn(cls, scores: Floats, weights: Floats, reach: float) -> Self:
        """Keep a few hundred of the scores, however many there are."""
        if not len(scores):
            return cls(scores, weights)
        order = scores.argsort(kind="stable")
        shares = weights[order].cumsum()
        shares = np.maximum.accumulate(shares / shares[-1]).clip(0, 1)  # weights may be negative
        kept = np.unique(shares.searchsorted(LEVELS - _ROUNDING))
        return cls(scores[order[kept]], shares[kept] * reach)

    def at(self, coverage: float) -> float:
        """Return the limit, which is infinite if there were too few rows to know one."""
        place = self.coverages.searchsorted(coverage - _ROUNDING)
        return float(self.scores[place]) if place < len(self.scores) else np.inf

    def to_state(self) -> State:
        return {"scores": self.scores, "coverages": self.coverages}

    @classmethod
    def from_state(cls, state: State) -> Self:
        scores, coverages = (ascending(state[name], name) for name in ("scores", "coverages"))
        if len(scores) != len(coverages) or ((coverages < 0) | (coverages > 1)).any():
            raise ValueError("its out-of-bag scores do not fit their coverages")
        return cls(scores, coverages)


def ascending(saved: Any, name: str) -> Floats:
    """Check a saved array that must be in order."""
    values = np.asarray(saved, dtype=np.float64)
    if values.ndim != 1 or np.isnan(values).any() or (values[1:] < values[:-1]).any():
        raise ValueError(f"its {name} are not numbers in ascending order")
    return values
