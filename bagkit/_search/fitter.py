"""Fit candidates, doing once whatever work they have in common."""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import pairwise
from time import perf_counter
from typing import Any, Self, cast

from sklearn import clone

from bagkit._bags import Bags
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.combine import AVERAGES
from bagkit._ensemble.growing import Job, Progress
from bagkit._members.base import Bag, Members, Trainer, join
from bagkit._members.tree_params import TREE_PARAMS, tree_params
from bagkit._members.tree_trainer import TreeTrainer
from bagkit._parallel import n_workers
from bagkit._random import read_seed
from bagkit._search.trial import RunningMean, Trial, concluded
from bagkit._typing import Mask

Params = dict[str, Any]

#: Candidates that differ only in these are read off one growth.
ONE_GROWTH = {"n_estimators", "max_depth", "estimator__max_depth"}
_RULES = set(TREE_PARAMS) - {"criterion", "monotonic_cst"}
_SAME_RANKS = {
    *_RULES,
    *(f"estimator__{name}" for name in _RULES),
    *("n_estimators", "max_samples", "bootstrap", "bootstrap_features", "sampler", "random_state"),
    *("voting", "aggregation", "estimator_weights", "calibration"),
}
_GROUPS = 4  # of members, for their variance
_ROWS_HELD = 2**22  # in all the trees of several depths that are in memory together
_ENSEMBLES_HELD = 5  # likewise; beyond either, the winner is grown again
_CELLS_HELD = 2**24  # in the running means of several depths


def key_without(params: Params, names: set[str]) -> Hashable:
    """Return a key that is equal for settings that differ only in `names`."""
    return frozenset(
        (name, type(value), value if isinstance(value, str | int | float) else id(value))
        for name, value in params.items()
        if name not in names
    )


def is_plain_mean(model: Ensemble) -> bool:
    """Tell whether the model predicts the mean of its members, with no step after it."""
    is_calibrated = getattr(model, "calibration", None) is not None
    return model._rule() in AVERAGES and model.estimator_weights is None and not is_calibrated


class Fitter:
    """Fits variants of one estimator on one set of data, all from the same seed."""

    def __init__(self, estimator: Ensemble, arguments: tuple[Any, ...], n_jobs: int | None) -> None:
        self.estimator, self.arguments, self.n_jobs = clone(estimator), arguments, n_jobs
        self.estimator.random_state = read_seed(self.estimator.random_state)
        self.progress: Progress | None = None
        self._ranked: dict[Hashable, TreeTrainer] = {}  # the latest only

    def model(self, params: Params) -> Ensemble:
        """Return a checked, unfitted candidate."""
        model: Ensemble = clone(self.estimator).set_params(**clone(params, safe=False))
        model.oob_score = model.oob_score or True  # which intervals and sets need
        if model.random_state is None:
            model.random_state = self.estimator.random_state
        model._check_parameters()
        return model

    def prepare(self, params: Params, model: Ensemble) -> Job:
        """Run the model's own first step, but hand it columns that are already ranked."""
        key = key_without(params, _SAME_RANKS)
        probe: Any = self._stand_in(model)
        probe._needs_out_of_bag = lambda: f"OOBSearch, for the candidate {params},"
        if key in self._ranked:
            trainer = _retuned(self._ranked[key], model)
            probe._make_trainer = lambda *_: trainer
        else:
            self._ranked.clear()
        job: Job = probe._prepare(*self.arguments)
        if isinstance(job.trainer, TreeTrainer) and job.trainer.problem is not None:
            self._ranked[key] = job.trainer
        return job

    def _stand_in(self, model: Ensemble) -> Ensemble:
        probe = copy(model)
        probe.random_state = clone(model.random_state, safe=False)
        probe.n_jobs, probe.verbose = self.n_jobs or model.n_jobs, 0
        return probe

    def fit_one(self, params: Params) -> Trial:
        [(_, trial)] = self.fit([params], [self.model(params)])
        return trial

    def fit(self, family: list[Params], models: list[Ensemble]) -> Iterator[tuple[int, Trial]]:
        """Yield each candidate's place and trial. They differ only in `ONE_GROWTH`."""
        by_depth: dict[Hashable, list[int]] = {}
        for place, (params, model) in enumerate(zip(family, models, strict=True)):
            if model.n_estimators != "auto":
                by_depth.setdefault(key_without(params, {"n_estimators"}), []).append(place)

        waiting = list(by_depth.values())
        while waiting:
            job = self.prepare(family[waiting[0][0]], models[waiting[0][0]])
            most = max(models[place].n_estimators for places in waiting for place in places)
            count = _depths_at_once(job, models[0], most)
            lines = [{place: models[place] for place in places} for places in waiting[:count]]
            del waiting[:count]
            yield from self._grow(job, lines)

        for place, model in enumerate(models):
            if model.n_estimators == "auto":
                start, job = perf_counter(), self.prepare(family[place], model)
                trial = concluded(model, job, self._stand_in(model)._grow(job))
                self._count(len(trial.parts[0]))
                yield place, replace(trial, seconds=perf_counter() - start)

    def extend(self, trial: Trial, params: Params) -> Trial:
        """Add members to a trial, as far as `params`, which changes only their number, asks."""
        start, model, job = perf_counter(), self.model(params), trial.job
        parts, everyone = list(trial.parts), range(model.n_estimators)
        if rest := everyone[sum(map(len, parts)) :]:
            parts.append(job.grow(rest, self.progress))
        longer = concluded(model, job, job.out_of_bag(join(parts), everyone, model._rule()))
        return replace(longer, seconds=perf_counter() - start)

    def _count(self, n_members: int) -> None:
        if self.progress:
            self.progress(n_members)

    def _grow(self, job: Job, lines: list[dict[int, Ensemble]]) -> Iterator[tuple[int, Trial]]:
        """Grow one ensemble, and read it at each size. Each line has a depth of its own."""
        firsts = [next(iter(line.values())) for line in lines]
        sizes = sorted({model.n_estimators for line in lines for model in line.values()})
        jobs, source, step = [job], job, sizes[-1]
        if len(lines) > 1:
            trainers = [_retuned(cast(TreeTrainer, job.trainer), model) for model in firsts]
            jobs = [replace(job, trainer=trainer) for trainer in trainers]
            depths = [trainer.params["max_depth"] for trainer in trainers]
            source = replace(job, trainer=_EveryDepth(trainers[0], depths))
            step = max(_trees_held(job, sizes[-1]) // len(lines), n_workers(job.n_jobs, "threads"))
        keeps = step >= sizes[-1] or not is_plain_mean(firsts[0])
        group_ends = {
            done + (size - done) * i // _GROUPS
            for done, size in pairwise([0, *sizes])
            for i in range(1, _GROUPS + 1)
        }
        means = [RunningMean(job.data.target) for _ in lines]
        kept: list[list[Members]] = [[] for _ in lines]
        rule, start = firsts[0]._rule(), perf_counter()
        progress = self.progress and (lambda n: self._count(n * len(lines)))

        for done, size in pairwise([0, *sizes]):
            for first in range(done, size, step):
                run = range(first, min(size, first + step))
                grown = source.grow(run, progress)
                each = cast(_Depths, grown).each if len(lines) > 1 else [grown]
                cuts = sorted({0, len(run)} | {end - first for end in group_ends if end in run})
                bags = _DrawnOnce(((job.draw, run),))
                for members, mean, parts in zip(each, means, kept, strict=True):
                    oob = job.out_of_bag(members, run, rule)
                    oob = replace(oob, bags=bags) if len(lines) > 1 else oob
                    for low, high in pairwise(cuts):
                        mean.add(oob, range(low, high))
                        if first + high in group_ends:
                            mean.end_group()
                    parts += [members] if keeps else []

            ready = [(i, p) for i, line in enumerate(lines) for p in line]
            ready = [(i, p) for i, p in ready if lines[i][p].n_estimators == size]
            seconds = (perf_counter() - start) / len(ready)
            for i, place in ready:
                trial = _read(lines[i][place], jobs[i], kept[i], means[i])
                if len(lines) > 1 and not _is_as_if_grown_alone(jobs[i], depths):
                    trial = replace(trial, parts=(), attributes=None)
                yield place, replace(trial, seconds=seconds)
            start = perf_counter()


def _read(model: Ensemble, job: Job, parts: list[Members], mean: RunningMean) -> Trial:
    if is_plain_mean(model):
        outputs, counts = mean.tally.estimate()
        return Trial(model, job, tuple(parts), outputs, counts, mean.unit, mean.variance(), 0.0)
    parts[:] = [join(list(parts))]
    oob = job.out_of_bag(parts[0], range(len(parts[0])), model._rule())
    return replace(concluded(model, job, oob), variance=mean.variance())


def _is_as_if_grown_alone(job: Job, depths: list[int | None]) -> bool:
    """Deeper splits reorder a leaf's rows, which moves the last bit of a sum of fractions."""
    trainer = cast(TreeTrainer, job.trainer)
    own = trainer.params["max_depth"]
    is_deepest = own is None or all(depth is not None and depth <= own for depth in depths)
    return is_deepest or (job.data.target.outputs.classes is not None and trainer.weights is None)


def _retuned(trainer: TreeTrainer, model: Ensemble) -> TreeTrainer:
    """Return a trainer for the model's trees, which shares the ranked columns."""
    trainer = copy(trainer)
    trainer.params = tree_params(trainer.params["class"], model._template().get_params())
    return trainer


def _depths_at_once(job: Job, model: Ensemble, n_members: int) -> int:
    trainer, data = job.trainer, job.data
    if not isinstance(trainer, TreeTrainer) or trainer.params["max_leaf_nodes"] is not None:
        return 1
    if is_plain_mean(model):
        return max(1, _CELLS_HELD // (data.n_rows * data.target.outputs.width))
    return max(1, _trees_held(job, n_members) // n_members)  # all members must be kept


def _trees_held(job: Job, n_members: int) -> int:
    return min(_ROWS_HELD // job.data.n_rows, _ENSEMBLES_HELD * n_members)


@dataclass(frozen=True)
class _DrawnOnce(Bags):
    """Bags that remember their out-of-bag rows, which every depth asks for."""

    known: dict[range, Mask] = field(default_factory=dict)

    def left_out(self, which: range) -> Mask:
        if which not in self.known:
            self.known[which] = super().left_out(which)
        return self.known[which]


@dataclass(frozen=True)
class _Depths:
    """The same trees cut at several depths. It is as much of `Members` as `Job.grow` needs."""

    each: list[Members]

    def __len__(self) -> int:
        return len(self.each[0])

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls([join(list(same)) for same in zip(*(part.each for part in parts), strict=True)])


class _EveryDepth(Trainer):
    prefer = TreeTrainer.prefer

    def __init__(self, trainer: TreeTrainer, depths: list[int | None]) -> None:
        self.trainer, self.depths = trainer, depths

    def batch_size(self, bag_size: int) -> int:
        return self.trainer.batch_size(bag_size)

    def fit(self, bags: Sequence[Bag]) -> Members:
        return cast(Members, _Depths([*self.trainer.fit_depths(bags, self.depths)]))
