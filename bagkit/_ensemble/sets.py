"""Prediction sets: a class is in if its share is as high as that of most of its own rows.

This is the class-conditional method of Sadinle, Lei and Wasserman (2019), out of bag.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from bagkit._data.training import Training
from bagkit._ensemble.combine import Combiner
from bagkit._ensemble.conformal import LEVELS, Limits, reach_of, weights_of
from bagkit._ensemble.out_of_bag import Estimate
from bagkit._members.base import Members
from bagkit._typing import Container, Floats, Ints, Mask, State

_MANY = 400  # members, whose out-of-bag votes are fine enough as they are
_CHANCES = np.sin(np.pi / 2 * (np.arange(64) + 0.5) / 64) ** 2  # dense where a binomial is narrow
_CHANCES[[0, -1]] = 1e-9, 1 - 1e-9
_ROUNDS = 40  # of EM; stopping early keeps the distribution smooth
_DOUBT = 10.0
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over the fractions


@dataclass(frozen=True)
class Thresholds:
    """For each class of each target, the limits of minus its share in its own rows."""

    limits: tuple[Limits, ...]
    step: float  # the share of one vote, or 0 if shares don't come in votes

    @classmethod
    def learn(cls, estimate: Estimate, data: Training, combiner: Combiner) -> Self:
        layout, n_heard = data.target.outputs, int(np.count_nonzero(combiner.weights))
        rows = np.flatnonzero(~np.isnan(estimate.outputs[:, 0]))
        places = data.target.encoded[rows] + [span.start for span in layout.spans()]
        rows, places = np.repeat(rows, layout.n_targets), places.ravel()
        shares, counts = estimate.outputs[rows, places], estimate.counts[rows]
        in_votes = n_heard == len(combiner.weights) <= _MANY and _are_whole(shares * counts, counts)
        ends = np.bincount(places, minlength=layout.width).cumsum()
        limits = []
        for own in np.split(places.argsort(kind="stable"), ends[:-1]):
            weights, reach = weights_of(data, rows[own]), reach_of(data, rows[own])
            if in_votes and len(own):
                limits.append(_vote_limits(shares[own], counts[own], weights, reach, n_heard))
            else:
                weights = weights * _towards(len(combiner.weights), counts[own], reach)
                limits.append(Limits.learn(-shares[own], weights, reach))
        return cls(tuple(limits), 1 / n_heard if in_votes else 0.0)

    def sets(
        self,
        members: Members,
        combiner: Combiner,
        data: Container,
        shares: Floats,
        coverage: float,
        n_jobs: int | None,
    ) -> Mask:
        """Return (n_rows, width) booleans, given the ensemble's uncalibrated shares."""
        lowest = -np.array([limits.at(coverage) for limits in self.limits])
        if self.step:
            # Rows with equally many votes are told apart by which members cast them.
            marks, everyone = np.zeros_like(shares), range(len(members))
            keys = (np.arange(len(members)) + 0.5) * _GOLDEN
            hard = combiner.rule == "hard"
            members.accumulate(marks, data, everyone, keys, hard=hard, n_jobs=n_jobs)
            is_split = np.abs(shares - 0.5) < 0.5 - self.step / 2
            shares = shares + is_split * (marks % 1 - 0.5) * self.step
        inside: Mask = shares >= lowest - 1e-12 * np.abs(lowest)
        return inside

    def to_state(self) -> State:
        """Return flat arrays, since there may be thousands of classes."""
        return {
            "scores": np.concatenate([limits.scores for limits in self.limits]),
            "coverages": np.concatenate([limits.coverages for limits in self.limits]),
            "sizes": np.array([len(limits.scores) for limits in self.limits]),
            "step": self.step,
        }

    @classmethod
    def from_state(cls, state: State, members: Members) -> Self:
        ends, step = np.cumsum(state["sizes"]), float(state["step"])
        if len(ends) != members.outputs.width or ends[-1] != len(state["scores"]):
            raise ValueError("its thresholds do not fit its classes")
        if step not in (0, 1 / len(members)):
            raise ValueError("its thresholds do not fit its members")
        parts = (np.split(state[name], ends[:-1]) for name in ("scores", "coverages"))
        each = ({"scores": s, "coverages": c} for s, c in zip(*parts, strict=True))
        return cls(tuple(map(Limits.from_state, each)), step)


def _towards(n_members: int, counts: Ints, reach: float) -> Floats:
    """Return weights, some below zero, under which rows look as if all members had predicted them.

    By chance some rows are left out by more members than others. These are the weights of a line
    in 1 / counts, read off at the whole ensemble, and flattened as far as noise requires.
    """
    if not len(counts):
        return np.ones(0)
    gaps = 1 / counts - np.mean(1 / counts)
    distance = 1 / n_members - np.mean(1 / counts)
    noise = _DOUBT * (1 - reach) / reach  # falls with the effective number of rows
    factors: Floats = 1 + distance * gaps / (np.mean(gaps**2) + noise)
    return factors


def _are_whole(votes: Floats, counts: Ints) -> bool:
    """Tell whether members give all of their share to one class, as fully grown trees do."""
    split = votes[(votes > 0.5) & (votes < counts - 0.5)]
    return len(split) > 0 and bool(np.quantile(np.abs(split - split.round()), 0.6) < 0.05)


def _binomial(votes: Floats | Ints, counts: Ints | int) -> Floats:
    """Return the probability of so many votes under each of `_CHANCES`."""
    against = counts - votes
    ways = gammaln(counts + 1) - gammaln(votes + 1) - gammaln(against + 1)
    logs = np.outer(votes, np.log(_CHANCES)) + np.outer(against, np.log1p(-_CHANCES))
    probabilities: Floats = np.exp(logs + ways[:, None])
    return probabilities


def _vote_limits(
    shares: Floats, counts: Ints, weights: Floats, reach: float, n_members: int
) -> Limits:
    """Return the limits for the votes of all members, from those of the few out of bag.

    A few votes scatter more than many, which would make the sets too large. Each row has its own
    chance of winning a vote; the distribution of these chances is fitted by EM, and gives that
    of the full count.
    """
    cells = counts * (n_members + 1) + np.rint(shares * counts).astype(np.intp)
    cells, places = np.unique(cells, return_inverse=True)
    seen = np.bincount(places, weights) / weights.sum()
    likelihoods = _binomial(cells % (n_members + 1), cells // (n_members + 1))
    mixture = np.ones(len(_CHANCES))
    for _ in range(_ROUNDS):
        mixture *= (seen / np.maximum(likelihoods @ mixture, 1e-300)) @ likelihoods
    masses = _binomial(np.arange(n_members, -1, -1), n_members) @ mixture

    # Ties are broken evenly over one vote's width, but not where the members are unanimous.
    levels = LEVELS[(1 - 0.1 / len(shares) >= LEVELS) | (LEVELS == 1)]
    lost = np.interp(levels, masses.cumsum() / masses.sum(), np.arange(n_members + 1) + 0.5)
    lost[lost > n_members - 0.5] = n_members
    is_last = np.append(lost[1:] > lost[:-1], True)
    return Limits(lost[is_last] / n_members - 1, levels[is_last] * reach)
