"""Predict each training row with the members that left it out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bagkit._bags import Bags
from bagkit._ensemble.combine import CELLS_AT_ONCE, ORDER_STATISTICS, Combiner, order_statistic
from bagkit._members.base import Members, Target
from bagkit._typing import Container, Floats, Ints, Mask

_MASK_BYTES = 2**24


class Estimate(NamedTuple):
    outputs: Floats  # (n_rows, width); NaN where no member with a say left the row out
    counts: Ints  # members that left each row out


class Vote(NamedTuple):
    """One member's outputs for its out-of-bag rows."""

    rows: Ints
    outputs: Floats
    say: Floats  # in each of these rows


class Tally:
    """Running sums of out-of-bag outputs. It can be read between additions."""

    def __init__(self, n_rows: int, width: int) -> None:
        self.total = np.zeros((n_rows, width))
        self.say = np.zeros(n_rows)
        self.counts = np.zeros(n_rows, dtype=np.intp)

    def estimate(self) -> Estimate:
        outputs = np.full_like(self.total, np.nan)
        np.divide(self.total, self.say[:, None], out=outputs, where=self.say[:, None] > 0)
        return Estimate(outputs, self.counts.copy())


@dataclass(frozen=True)
class OutOfBag:
    """Members beside the data that they were fitted on."""

    members: Members
    bags: Bags
    data: Container  # the training rows, as `members.read` returns them
    target: Target
    sample_weight: Floats | None
    rule: str  # the value of `voting` or `aggregation`
    n_jobs: int | None

    def masks(self, which: range) -> Iterator[tuple[range, Mask]]:
        """Yield runs of members with their out-of-bag rows, few enough to keep memory flat."""
        step = max(1, _MASK_BYTES // len(self.target.y))
        for start in range(0, len(which), step):
            run = which[start : start + step]
            yield run, self.bags.left_out(run)

    def each(self, which: range) -> Iterator[tuple[Ints, Floats]]:
        """Yield each member's out-of-bag rows and its outputs for them."""
        for run, masks in self.masks(which):
            outputs = self.members.predict_each(
                self.data, run, hard=self.rule == "hard", mask=masks, n_jobs=self.n_jobs
            )
            yield from zip(map(np.flatnonzero, masks), outputs, strict=True)

    def add(self, tally: Tally, which: range, say: Floats) -> None:
        """Add some members to a running mean. `say[i]` belongs to member `which[i]`."""
        hard = self.rule == "hard"
        for run, masks in self.masks(which):
            own = say[run.start - which.start : run.stop - which.start]
            self.members.accumulate(
                tally.total, self.data, run, own, hard=hard, mask=masks, n_jobs=self.n_jobs
            )
            counts = masks.sum(axis=0, dtype=np.int32)
            tally.counts += counts
            if (own == own[0]).all():
                tally.say += own[0] * counts
            else:
                for weight, mask in zip(own, masks, strict=True):
                    tally.say += weight * mask

    def estimate(self, weights: Floats) -> Estimate:
        """Combine the first `len(weights)` members."""
        say, which = Combiner(self.rule, weights).say, range(len(weights))
        if self.rule in ORDER_STATISTICS:
            each = zip(self.each(which), say, strict=True)
            return self._combine(Vote(r, out, np.full(len(r), s)) for (r, out), s in each)
        tally = self.new_tally()
        self.add(tally, which, say)
        return tally.estimate()

    def weigh(self, n_members: int) -> tuple[Floats, Estimate]:
        """Weigh the first members by their out-of-bag merit, and combine them.

        Weights that had seen a row would favour the members that happen to get it right. So in
        the estimate for a row, each member's merit is measured without that row and its group.
        """
        merits = np.full(n_members, np.nan)
        draws = (draw for draw, _ in self.bags)

        def votes() -> Iterator[Vote]:
            for member, (rows, outputs) in enumerate(self.each(range(n_members))):
                units = next(draws).units_of(rows)
                weights = np.ones(len(rows)) if self._weights is None else self._weights[rows]
                losses = np.bincount(units, weights * self._losses(rows, outputs))
                sizes = np.bincount(units, weights)
                if sizes.sum() > 0:
                    merits[member] = self._merit(losses.sum() / sizes.sum())
                others = sizes.sum() - sizes[units]
                loss = np.full(len(rows), 0.5)  # for a member with no other row to be judged on
                np.divide(losses.sum() - losses[units], others, out=loss, where=others > 0)
                yield Vote(rows, outputs, self._merit(loss) / n_members)

        estimate = self._combine(votes())
        is_known = ~np.isnan(merits)
        return np.where(
            is_known, merits, merits[is_known].mean() if is_known.any() else 1
        ), estimate

    def new_tally(self) -> Tally:
        return Tally(len(self.target.y), self.target.outputs.width)

    @cached_property
    def _weights(self) -> Floats | None:
        return None if self.sample_weight is None else self.sample_weight / self.sample_weight.max()

    @cached_property
    def spread(self) -> float:
        """A unit for errors in which their squares neither overflow nor vanish."""
        if self.target.outputs.classes is not None:
            return 1.0
        return float(np.ptp(self.target.encoded / 2, axis=0).max()) or 1.0

    def _losses(self, rows: Ints, outputs: Floats) -> Floats:
        truth = self.target.encoded[rows]
        if self.target.outputs.classes is None:
            errors = np.square((outputs - truth) / self.spread)
        else:
            errors = self.target.outputs.likeliest(outputs) != truth
        losses: Floats = errors.mean(axis=1)
        return losses

    def _merit(self, loss: Floats) -> Floats:
        """Return accuracy, or a multiple of the inverse squared error, in (0, 1]."""
        tiny = 2.0**-80
        if self.target.outputs.classes is None:
            return tiny / np.maximum(loss, tiny)
        return np.maximum(1 - loss, tiny)

    def _combine(self, votes: Iterator[Vote]) -> Estimate:
        tally, kept = self.new_tally(), []
        for vote in votes:
            tally.counts[vote.rows] += 1
            tally.say[vote.rows] += vote.say
            if self.rule in ORDER_STATISTICS:
                kept.append(vote)
            else:
                tally.total[vote.rows] += vote.say[:, None] * vote.outputs
        estimate = tally.estimate()
        if kept:
            self._fill_order_statistics(estimate.outputs, kept)
        return estimate

    def _fill_order_statistics(self, outputs: Floats, votes: list[Vote]) -> None:
        n_rows, width = outputs.shape
        step = max(1, CELLS_AT_ONCE // (len(votes) * width))
        for start in range(0, n_rows, step):
            block = outputs[start : start + step]
            values = np.zeros((width, len(block), len(votes)))
            say = np.zeros(values.shape[1:])
            for member, vote in enumerate(votes):
                part = slice(*vote.rows.searchsorted([start, start + step]))
                values[:, vote.rows[part] - start, member] = vote.outputs[part].T
                say[vote.rows[part] - start, member] = vote.say[part]
            heard = say.any(axis=1)
            for target in range(width if heard.any() else 0):
                block[heard, target] = order_statistic(self.rule, values[target, heard], say[heard])
