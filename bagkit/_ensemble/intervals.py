"""Prediction intervals from out-of-bag errors, scaled by how far the members disagree.

This is the normalised out-of-bag conformal regressor of Johansson, Boström, Löfström and Linusson
(2014), with a correction for the few members that predict a row out of bag.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from bagkit._data.targets import as_values
from bagkit._data.training import Training
from bagkit._ensemble.combine import Combiner
from bagkit._ensemble.conformal import Limits, reach_of, weights_of
from bagkit._ensemble.out_of_bag import Estimate, OutOfBag, Tally
from bagkit._members.base import Members
from bagkit._typing import Container, Floats, Ints, Mask, State

_FLOORS = np.array([0.1, 0.3, 1, 3, 30])  # in mean spreads
_FEW = 3.0  # out-of-bag members, whose spread is so noisy that it needs a floor as high as itself
_FURTHEST = 1.4  # the most times that a fall in the errors is carried on
_TYPICAL = np.linspace(0.6, 0.96, 19)  # the quantiles by which the sizes of errors are compared


class Moments:
    """Running sums of how far members lie from a centre, (n_rows, n_targets)."""

    def __init__(self, centre: Floats, unit: float) -> None:
        self.centre, self.unit = centre, unit
        self.counts = np.zeros(len(centre))
        self.sums, self.squares = np.zeros((2, *centre.shape))

    def add(self, outputs: Floats, rows: Ints | None = None) -> None:
        where = slice(None) if rows is None else rows
        self.counts[where] += 1
        for target in range(outputs.shape[1]):  # NumPy indexes one dimension far faster
            gaps = (outputs[:, target] - self.centre[:, target][where]) / self.unit
            self.sums[:, target][where] += gaps
            self.squares[:, target][where] += gaps * gaps

    def joined(self, other: "Moments") -> "Moments":
        both = Moments(self.centre, self.unit)
        both.counts, both.sums = self.counts + other.counts, self.sums + other.sums
        both.squares = self.squares + other.squares
        return both

    def scores(self, floors: Floats) -> Floats:
        """Return the scaled errors of the members' mean, in the rows that have one."""
        rows = self.counts > 0
        errors = np.abs(self.sums[rows]) / self.counts[rows, None]
        scores: Floats = errors / (self.spreads()[rows] + floors)
        return scores

    def spreads(self) -> Floats:
        """Return the members' standard deviation, or its mean where there are fewer than two."""
        counts = self.counts[:, None]
        scatter = self.squares - np.square(self.sums) / np.maximum(counts, 1)
        scatter[scatter < 1e-12 * self.squares] = 0  # only rounding
        spreads: Floats = np.sqrt(scatter / np.maximum(counts - 1, 1))
        if 0 < np.count_nonzero(several := self.counts > 1) < len(several):
            spreads[~several] = spreads[several].mean(axis=0)
        return spreads


@dataclass(frozen=True)
class Watched(OutOfBag):
    """Notes the members' errors while they are combined, so that none has to predict twice."""

    halves: tuple[Moments, Moments]  # of the earlier members, and of the later ones
    has_say: Mask

    @classmethod
    def around(cls, oob: OutOfBag, has_say: Mask) -> Self:
        shared = {field.name: getattr(oob, field.name) for field in fields(OutOfBag)}
        early, late = (Moments(oob.target.encoded, oob.spread) for _ in range(2))
        return cls(**shared, halves=(early, late), has_say=has_say)

    def each(self, which: range) -> Iterator[tuple[Ints, Floats]]:
        heard = np.flatnonzero(self.has_say)
        for member, (rows, outputs) in zip(which, super().each(which), strict=True):
            if self.has_say[member]:
                self.halves[int(member >= heard[len(heard) // 2])].add(outputs, rows)
            yield rows, outputs

    def add(self, tally: Tally, which: range, say: Floats) -> None:
        for own, (rows, outputs) in zip(say, self.each(which), strict=True):
            tally.counts[rows] += 1
            tally.say[rows] += own
            for target in range(outputs.shape[1]):
                tally.total[:, target][rows] += own * outputs[:, target]


@dataclass(frozen=True)
class Errors:
    """For each target, the limits of |error| / (spread + floor)."""

    limits: tuple[Limits, ...]
    floors: Floats
    unit: float  # of errors, spreads and floors

    @classmethod
    def learn(cls, oob: Watched, estimate: Estimate, data: Training) -> Self:
        moments = Moments.joined(*oob.halves)
        rows = np.flatnonzero(np.isfinite(estimate.outputs).all(axis=1))
        weights, reach = weights_of(data, rows), reach_of(data, rows)
        errors = np.abs(estimate.outputs[rows] - data.target.encoded[rows]).T / moments.unit
        spreads, counts = moments.spreads()[rows].T, moments.counts[rows]
        floors = np.array(
            [_floor(*own, counts, weights) for own in zip(errors, spreads, strict=True)]
        )
        scores = errors / (spreads + floors[:, None])
        levels, factors = _shrinkage(oob, moments, floors)
        for own, *curve in zip(scores, levels.T, factors.T, strict=True):
            own *= np.interp(own, *curve)
        return cls(tuple(Limits.learn(own, weights, reach) for own in scores), floors, moments.unit)

    def half_widths(
        self,
        members: Members,
        combiner: Combiner,
        data: Container,
        centre: Floats,
        coverage: float,
        n_jobs: int | None,
    ) -> Floats:
        moments = Moments(centre, self.unit)
        each = members.predict_each(data, range(len(members)), n_jobs=n_jobs)
        for weight, outputs in zip(combiner.weights, each, strict=True):
            if weight:
                moments.add(outputs)
        limits = np.array([limits.at(coverage) for limits in self.limits])
        widths: Floats = (moments.spreads() + self.floors) * limits * self.unit
        return widths

    def to_state(self) -> State:
        limits = [limits.to_state() for limits in self.limits]
        return {"limits": limits, "floors": self.floors, "unit": self.unit}

    @classmethod
    def from_state(cls, state: State, members: Members) -> Self:
        limits = tuple(map(Limits.from_state, state["limits"]))
        floors, unit = np.asarray(state["floors"], dtype=np.float64), float(state["unit"])
        fits = floors.shape == (len(limits),) == (members.outputs.width,)
        if not (fits and np.isfinite(floors).all() and floors.min() > 0 and 0 < unit < np.inf):
            raise ValueError("its out-of-bag errors do not fit its targets")
        return cls(limits, floors, unit)


def _floor(errors: Floats, spreads: Floats, counts: Floats, weights: Floats) -> float:
    """Return what to add to the spreads: little, if they foretell the errors well."""
    if not spreads.any() or not errors.any():
        return 1.0
    floors = (_FLOORS + (_FEW / counts.mean()) ** 2) * np.average(spreads, weights=weights)

    def misfit(floor: float) -> float:  # that of Laplace errors with a multiple of these scales
        scales = spreads + floor
        return float(
            np.average(np.log(scales), weights=weights)
            + np.log(np.average(errors / scales, weights=weights))
        )

    return float(min(floors, key=misfit))


def _shrinkage(oob: Watched, moments: Moments, floors: Floats) -> tuple[Floats, Floats]:
    """Return some out-of-bag scores, and the factors that give those of the whole ensemble.

    The fewer the members, the larger their error and the less sure their spread. How each quantile
    fell from half of the members to all that left a row out is carried on, in 1 / members.
    """
    parts = (*oob.halves, moments)
    if any(half.counts.max() < 2 for half in oob.halves):  # it has no spread to compare by
        return np.ones((1, len(floors))), np.ones((1, len(floors)))
    early, late, both = (np.quantile(part.scores(floors), _TYPICAL, axis=0) for part in parts)
    ratios = np.divide(early / 2 + late / 2, both, out=np.ones_like(both), where=both > 1e-12)
    line = np.column_stack([np.ones_like(_TYPICAL), _TYPICAL])
    falls = line @ np.linalg.lstsq(line, np.log(ratios.clip(0.5, 2)), rcond=None)[0]  # smoothed
    *halves, whole = (np.mean(1 / part.counts[part.counts > 0]) for part in parts)
    ahead, behind = whole - 1 / oob.has_say.sum(), sum(halves) / 2 - whole
    # A lone member was given the mean spread, which hides some of the fall.
    ahead *= 1 + np.mean([np.mean(half.counts[half.counts > 0] == 1) for half in oob.halves])
    steps = ahead / behind if ahead < _FURTHEST * behind else _FURTHEST
    return both, np.exp(-steps * falls.clip(min=0))


def half_widths_from(residuals: Any, n_targets: int, coverage: float) -> Floats:
    """Return the split-conformal half-width of each target, from the caller's own errors."""
    try:
        errors = np.abs(np.asarray(as_values(residuals), dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise ValueError(f"residuals must hold numbers, none of them missing ({error}).") from None
    errors = errors[:, None] if errors.ndim == 1 else errors
    if errors.ndim != 2 or errors.shape[1] != n_targets:
        raise ValueError(
            f"residuals must have a row for each forecast and {n_targets} column(s), as "
            f"y - model.predict(X) does, but have shape {errors.shape}."
        )
    if not np.isfinite(errors).all():
        raise ValueError("residuals must be finite. Drop the forecasts whose outcome is unknown.")
    rank = int(np.ceil((len(errors) + 1) * coverage - 1e-9))
    widths: Floats = np.vstack([np.sort(errors, axis=0), np.full(n_targets, np.inf)])
    return widths[max(rank, 1) - 1]  # type: ignore[no-any-return]
