"""Fit members in batches, either a given number or until more would not help."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bagkit._bags import Bags, Draw
from bagkit._data.training import Training
from bagkit._data.weights import ClassStep
from bagkit._ensemble.out_of_bag import OutOfBag, Tally
from bagkit._ensemble.scoring import perfect_outputs
from bagkit._members.base import Members, Trainer, join
from bagkit._parallel import n_workers, run_tasks, tasks_per_worker
from bagkit._shipping import arrays_stay_on_workers
from bagkit._typing import Floats

Progress = Callable[[int], object]

MOST_MEMBERS = 1000
_ROUND = 25
# The share of the loss that may be owed to having too few members. That is an expectation: on a
# test set, the luck of the draw adds or takes a few times as much.
_TOLERANCE = 0.002
_STEPS_SHOWN = 20
_SMALLEST_BATCH_ONE_IN = 6  # of a trainer's largest; less is not worth handing to another thread
_ROWS_PER_BATCH = 2**23  # in all of a batch's bags, which are held at once


@contextmanager
def progress_bar(verbose: int, total: int | None, description: str) -> Iterator[Progress | None]:
    """Yield a function that counts fitted members, or None unless `verbose`."""
    if not verbose:
        yield None
        return
    from tqdm import tqdm  # not tqdm.auto, which warns in a notebook without ipywidgets

    with tqdm(total=total, desc=description, unit=" members") as bar:
        yield bar.update


@dataclass(frozen=True)
class Job:
    """A fit made ready. Any run of members can be grown from it, in any order."""

    data: Training
    draw: Draw
    class_step: ClassStep | None
    trainer: Trainer
    n_jobs: int | None

    def grow(self, which: range, progress: Progress | None = None) -> Members:
        """Fit the members with these places in the ensemble."""
        trainer = self.trainer
        workers = min(n_workers(self.n_jobs, trainer.prefer), len(which))
        limit = trainer.batch_size(self.draw.bag_size)
        each = tasks_per_worker(self.n_jobs, trainer.prefer)
        if limit and each is None and not progress:
            tasks = [(run,) for run in _taper(which, limit, workers)]
        else:
            n_batches = each * workers if each else math.ceil(len(which) / (limit or len(which)))
            n_batches = max(n_batches, _STEPS_SHOWN if progress else 1)
            # Equal batches, and equally many for each worker, let all workers finish together.
            n_batches = min(len(which), workers * math.ceil(n_batches / workers))
            tasks = [(run,) for run in cut(which, n_batches)]
        shared = (trainer, self.draw, self.class_step)

        def parts() -> Generator[Members, None, None]:
            for part in run_tasks(_fit_batch, tasks, self.n_jobs, trainer.prefer, shared):
                if progress:
                    progress(len(part))
                yield part

        with closing(parts()) as arriving:  # an error or Ctrl-C stops the workers at once
            return trainer.collect(arriving, len(which))

    def out_of_bag(self, members: Members, which: range, rule: str) -> OutOfBag:
        """Set members that `grow(which)` returned beside the training data."""
        data, bags = self.data, Bags(((self.draw, which),))
        return OutOfBag(
            members, bags, self.trainer.data, data.target, data.sample_weight, rule, self.n_jobs
        )

    @arrays_stay_on_workers()
    def grow_until_settled(self, rule: str, progress: Progress | None = None) -> Members:
        """Add members until infinitely many would lower the squared error by under `_TOLERANCE`.

        The mean of M members has the loss L + V / M, where V is the variance among members. Both
        terms are estimated out of bag: V from how far each round's mean lies from that of the
        rounds before it. The rounds' sizes depend on these estimates alone.
        """
        if rule == "mode":  # it settles far more slowly than a mean
            return self.grow(range(MOST_MEMBERS), progress)
        parts: list[Members] = []
        so_far = Tally(self.data.n_rows, self.data.target.outputs.width)
        gaps = np.zeros(2)
        done, goal = 0, _ROUND
        while done < goal:
            which = range(done, goal)
            parts.append(self.grow(which, progress))
            oob = self.out_of_bag(parts[-1], which, rule)
            latest = oob.new_tally()
            oob.add(latest, range(len(which)), np.full(len(which), 2.0**-10))
            gaps += self._gaps(so_far, latest, oob.spread)
            so_far.total += latest.total
            so_far.say += latest.say
            so_far.counts += latest.counts
            needed = self._members_needed(so_far, gaps, oob.spread)
            needed *= math.pi / 2 if rule == "median" else 1  # a median's greater variance
            done, goal = goal, _ROUND * math.ceil(min(needed, 2 * goal, MOST_MEMBERS) / _ROUND)
        return join(parts)

    def _row_weights(self) -> Floats:
        weights = self.data.sample_weight
        return np.ones(self.data.n_rows) if weights is None else weights / weights.max()

    def _gaps(self, one: Tally, other: Tally, unit: float) -> Floats:
        """Return the squared distance between two means, and the multiple of V to expect."""
        both = (one.counts > 0) & (other.counts > 0)
        weights = self._row_weights()[both]
        gaps = (one.estimate().outputs[both] - other.estimate().outputs[both]) / unit
        expected = 1 / one.counts[both] + 1 / other.counts[both]
        return np.array([(weights * np.square(gaps).sum(axis=1)).sum(), (weights * expected).sum()])

    def _members_needed(self, tally: Tally, gaps: Floats, unit: float) -> float:
        if not gaps[1]:
            return math.inf
        variance = gaps[0] / gaps[1]
        seen = tally.counts > 0
        errors = (tally.estimate().outputs - perfect_outputs(self.data.target))[seen]
        losses = np.square(errors / unit).sum(axis=1) - variance / tally.counts[seen]
        floor = np.average(losses, weights=self._row_weights()[seen])
        if variance < 1e-24:  # the members agree, up to rounding
            return 0
        return float(variance / (_TOLERANCE * floor)) if floor > 0 else math.inf


def _fit_batch(trainer: Trainer, draw: Draw, class_step: ClassStep | None, which: range) -> Members:
    step = max(1, _ROWS_PER_BATCH // draw.bag_size)
    step = min(step, trainer.batch_size(draw.bag_size) or step)
    runs = [which[start : start + step] for start in range(0, len(which), step)]
    return join([trainer.fit(draw.bags(run, class_step)) for run in runs])


def _taper(which: range, limit: int, workers: int) -> Iterator[range]:
    """Cut runs that shrink towards the end, so that threads finish together."""
    least = max(1, limit // _SMALLEST_BATCH_ONE_IN)
    while which:
        size = min(limit, max(least, math.ceil(len(which) / workers)))
        if len(which) - size < least / 2:
            size = len(which)
        yield which[:size]
        which = which[size:]


def cut(which: range, n_runs: int) -> list[range]:
    """Cut a run of members into runs of nearly equal length."""
    ends = [len(which) * i // n_runs for i in range(n_runs + 1)]
    return [which[start:stop] for start, stop in pairwise(ends)]
