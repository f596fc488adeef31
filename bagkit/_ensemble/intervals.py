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
_FEW = 5.0  # out-of-bag members, whose spread is so noisy that it needs a floor as high as itself
_TYPICAL = 0.8  # the quantile by which the sizes of errors are compared


class Moments:
    """Running sums of how far members lie from a centre, (n_rows, n_targets)."""

    def __init__(self, centre: Floats, unit: float) -> None:
        self.centre, self.unit = centre, unit
        self.counts = np.zeros(len(centre))
        self.sums, self.squares, self.latest = np.zeros((3, *centre.shape))

    def add(self, outputs: Floats, rows: Ints | None = None) -> None:
        where = slice(None) if rows is None else rows
        self.counts[where] += 1
        for target in range(outputs.shape[1]):  # NumPy indexes one dimension far faster
            gaps = (outputs[:, target] - self.centre[:, target][where]) / self.unit
            self.latest[:, target][where] = gaps
            self.sums[:, target][where] += gaps
            self.squares[:, target][where] += gaps * gaps

    def spreads(self) -> Floats:
        """Return the members' standard deviation, or 0 where there are fewer than two."""
        counts = self.counts[:, None]
        scatter = self.squares - np.square(self.sums) / np.maximum(counts, 1)
        scatter[scatter < 1e-12 * self.squares] = 0  # only rounding
        spreads: Floats = np.sqrt(scatter / np.maximum(counts - 1, 1))
        return spreads


@dataclass(frozen=True)
class Watched(OutOfBag):
    """Notes the members' errors while they are combined, so that none has to predict twice."""

    moments: Moments
    has_say: Mask

    @classmethod
    def around(cls, oob: OutOfBag, has_say: Mask) -> Self:
        shared = {field.name: getattr(oob, field.name) for field in fields(OutOfBag)}
        return cls(**shared, moments=Moments(oob.target.encoded, oob.spread), has_say=has_say)

    def each(self, which: range) -> Iterator[tuple[Ints, Floats]]:
        for member, (rows, outputs) in zip(which, super().each(which), strict=True):
            if self.has_say[member]:
                self.moments.add(outputs, rows)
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
    def learn(
        cls, moments: Moments, estimate: Estimate, data: Training, combiner: Combiner
    ) -> Self:
        rows = np.flatnonzero(np.isfinite(estimate.outputs).all(axis=1))
        weights, reach = weights_of(data, rows), reach_of(data, rows)
        counts, n_heard = moments.counts[rows], np.count_nonzero(combiner.weights)
        errors = np.abs(estimate.outputs[rows] - data.target.encoded[rows]) / moments.unit
        alone = np.abs(moments.latest[rows])
        limits, floors = [], []
        for target, spreads in enumerate(moments.spreads()[rows].T):
            own = errors[:, target]
            if (counts > 1).any():
                spreads = np.where(counts > 1, spreads, spreads[counts > 1].mean())
            floors.append(_floor(own, spreads, counts, weights))
            scales = spreads + floors[-1]
            own = own / scales
            own *= _shrinkage(own, alone[:, target] / scales, counts, n_heard)
            limits.append(Limits.learn(own, weights, reach))
        return cls(tuple(limits), np.array(floors), moments.unit)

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


def _shrinkage(errors: Floats, alone: Floats, counts: Floats, n_members: int) -> Floats:
    """Return the factors that turn errors of `counts` members into those of all members.

    The squared error of k members is about L + V / k. The errors of single members, `alone`, and
    those of each row's several give two equations for L and V.
    """
    several = counts > 1
    if not several.any():
        return np.ones(len(errors))
    together, single = np.quantile([errors[several], alone[several]], _TYPICAL, axis=1) ** 2
    share = np.mean(1 / counts[several])
    variance = (single - together) / (1 - share)
    lasting = single - variance
    if variance <= 0 or lasting <= 0:  # members that gain nothing, or too much to extrapolate
        return np.ones(len(errors))
    factors: Floats = np.sqrt((lasting + variance / n_members) / (lasting + variance / counts))
    return factors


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
