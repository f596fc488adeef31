"""One candidate's out-of-bag predictions, and what they say about a larger ensemble."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.growing import Job
from bagkit._ensemble.out_of_bag import OutOfBag, Tally
from bagkit._ensemble.scoring import perfect_outputs
from bagkit._members.base import Members, Target, join
from bagkit._typing import Floats, Ints, Mask

_SAY = 2.0**-30  # any power of two gives the very bits of the ensemble's own mean


@dataclass
class Trial:
    """A fitted candidate."""

    model: Ensemble  # unfitted
    job: Job
    parts: tuple[Members, ...]  # empty if the members were not kept
    outputs: Floats  # as in `Estimate`
    counts: Ints
    unit: float  # of errors
    variance: Floats | None  # among members, for each row; NaN where too few left it out
    seconds: float
    attributes: dict[str, Any] | None = None  # of the fitted model, if they were worked out

    @cached_property
    def scored(self) -> Mask:
        scored: Mask = ~np.isnan(self.outputs[:, 0])
        return scored

    @cached_property
    def squared_errors(self) -> Floats:
        """Each row's squared error, or Brier score."""
        return _squares((self.outputs - perfect_outputs(self.job.data.target)) / self.unit)

    def losses(self, n_members: float) -> Floats:
        """Return the squared errors to expect if `n_members` predicted each row.

        The mean of k members has the loss L + V / k, and out of bag k is a small share of them.
        """
        if self.variance is None:
            return self.squared_errors
        excess: Floats = self.variance * (1 / self.counts.clip(1) - 1 / n_members)
        return self.squared_errors - excess

    def fitted_model(self) -> Ensemble:
        """Return what `model.fit` would, from these members if they were kept."""
        attributes = self.attributes
        if attributes is None:
            which = range(self.model.n_estimators)
            members = join(list(self.parts)) if self.parts else self.job.grow(which)
            oob = self.job.out_of_bag(members, which, self.model._rule())
            attributes = self.model._conclude(self.job, oob)
        self.model._commit(attributes)
        return self.model


def concluded(model: Ensemble, job: Job, oob: OutOfBag) -> Trial:
    """Make a trial by the ensemble's own steps, whatever its way of combining members."""
    attributes = model._conclude(job, oob)
    classes, counts = job.data.target.outputs.classes, attributes["oob_counts_"]
    outputs = attributes["oob_prediction_" if classes is None else "oob_decision_function_"]
    if classes is not None and len(classes) > 1:
        outputs = np.hstack([outputs[:, : len(labels), i] for i, labels in enumerate(classes)])
    outputs = outputs.reshape(len(counts), -1)
    return Trial(model, job, (oob.members,), outputs, counts, oob.spread, None, 0.0, attributes)


class RunningMean:
    """The out-of-bag mean of a growing ensemble, and the variance among its members.

    Members are summed in groups, whose means scatter as an analysis of variance needs. That is far
    quicker than looking at each member's predictions.
    """

    def __init__(self, target: Target) -> None:
        n_rows = len(target.y)
        self.tally = Tally(n_rows, target.outputs.width)
        self.unit = 1.0
        self._mean = np.zeros_like(self.tally.total)  # these two: when the last group ended
        self._counts = np.zeros(n_rows, np.intp)
        self._scatter = np.zeros(n_rows)
        self._freedom = np.zeros(n_rows, np.intp)

    def add(self, oob: OutOfBag, which: range) -> None:
        self.unit = oob.spread
        oob.add(self.tally, which, np.full(len(which), _SAY))

    def end_group(self) -> None:
        # Welford's update: g votes that move the mean of k by d add d² k (k + g) / g.
        before, now = self._counts, self.tally.counts.copy()
        mean = self.tally.total / (_SAY * now.clip(1))[:, None]
        self._mean -= mean
        self._mean /= self.unit
        with np.errstate(over="ignore", invalid="ignore"):  # only in rows with no earlier vote
            step = _squares(self._mean) * before * now / (now - before).clip(1)
        tells = (before > 0) & (now > before)
        self._scatter += np.where(tells, step, 0)
        self._freedom += tells
        self._mean, self._counts = mean, now

    def variance(self) -> Floats:
        return np.where(self._freedom > 0, self._scatter / self._freedom.clip(1), np.nan)


def _squares(errors: Floats) -> Floats:
    sums: Floats = np.einsum("ij,ij->i", errors, errors)
    return sums
