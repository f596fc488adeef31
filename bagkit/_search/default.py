"""The search without a grid: walk along one parameter at a time, for as long as that helps.

Each step fits few members. Their squared loss, less the part that is owed to being few, tells
what a full ensemble would do at a small share of its cost.
"""

import inspect
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.tree import BaseDecisionTree
from sklearn.utils import get_tags

from bagkit._checks import count_of, is_one_of
from bagkit._data.weights import class_weights
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.base_models import as_named
from bagkit._ensemble.growing import progress_bar
from bagkit._forest import Forest
from bagkit._members.column_settings import check_columns_can_be_sampled
from bagkit._members.tree_params import columns_tried
from bagkit._search.fitter import Fitter, Params, is_plain_mean
from bagkit._search.results import Row, as_table, describe, ranks
from bagkit._search.scorers import mean_of, paired_gain
from bagkit._search.trial import Trial
from bagkit._typing import Floats

#: Steps to take in turn while each helps. An axis has one for each direction.
Ladder = list[Params]

_USUAL = 100  # members: candidates are compared as ensembles of this size
_TOLERANCE = 0.005  # the share of the final loss that may be owed to having too few members
_WORTH_MORE = 0.01  # the share of the loss that a step must save for the next to be tried
_SMALLEST_BAG = 50
_LARGE_BAG = 0.85  # of the rows, without repeats; a bootstrap holds 0.63 of them


def search_default(
    fitter: Fitter, n_rows: int, scorers: dict[str, Any], decider: str, verbose: int
) -> tuple[dict[str, Any], int, Trial]:
    """Return the table of candidates, and the place and the trial of the final ensemble."""
    with progress_bar(verbose, None, "OOBSearch") as progress:
        fitter.progress = progress
        walk = _Walk(fitter, n_rows, scorers, decider)
        for ladders in _axes(walk):
            any(walk.climb(ladder) for ladder in ladders)
        params = walk.params | {"n_estimators": walk.final_size()}
        final = fitter.extend(walk.trial, params)
        fitter.progress = None

    table = as_table([*walk.rows, walk.row | describe(params, final, scorers)])
    for name in scorers:
        table[f"rank_test_{name}"] = ranks(table[f"mean_test_{name}"])
    merits = -table["relative_loss"] if walk.by_loss else table[f"mean_test_{decider}"].copy()
    merits[-1] = np.inf
    table[f"rank_test_{decider}"] = ranks(merits)
    return table, len(walk.rows), final


class _Walk:
    """The best candidate so far, and a row for each that was tried."""

    def __init__(self, fitter: Fitter, n_rows: int, scorers: dict[str, Any], decider: str) -> None:
        self.fitter, self.n_rows, self.scorers = fitter, n_rows, scorers
        self.scorer = scorers[decider]
        self.by_loss = self.scorer is None
        model = fitter.model({})
        has_weights = not is_one_of(model.estimator_weights, None, "oob")
        self.fixed_size: int | None = model.n_estimators if has_weights else None
        # Other scores have no correction for few members. Fewer rows need, and can afford, more.
        least = 100 if not self.by_loss else 24 if is_plain_mean(model) else 48
        self.size = max(least, min(_USUAL, 80_000 // max(1, n_rows)))
        # The standard errors by which a step must help. On few rows, a wrong step costs more.
        self.evidence = min(1.5, max(0.25, 22 / math.sqrt(max(1, n_rows))))
        self.rows: list[Row] = []

        start: Params = {}
        if not model.bootstrap and model.sampler is None and model.max_samples is None:
            start["max_samples"] = _LARGE_BAG
        if not isinstance(model, Forest) and model.estimator is None:
            start["estimator"] = model._template()
        self.params, self.trial, self.row = self._try(start)
        self.weights = _row_weights(self.trial)
        self.first_loss = mean_of(self.trial.losses(_USUAL), self.weights)
        if self.by_loss:
            self.row.update(relative_loss=1.0, relative_loss_error=0.0)

    def _try(self, params: Params) -> tuple[Params, Trial, Row]:
        size = self.size
        if params.get("max_samples") == _LARGE_BAG:  # each member predicts under half as many rows
            size = min(2 * size, _USUAL)
        params = params | {"n_estimators": self.fixed_size or size}
        trial = self.fitter.fit_one(params)
        self.rows.append(describe(params, trial, self.scorers))
        return params, trial, self.rows[-1]

    def climb(self, ladder: Ladder) -> bool:
        """Take steps while they help, and tell whether the first did."""
        for place, step in enumerate(ladder):
            params, trial, row = self._try(self.params | step)
            if self.by_loss:
                gain, error = self._saving(trial)
                row["relative_loss"] = self.row["relative_loss"] - gain / (self.first_loss or 1)
                row["relative_loss_error"] = error / (self.first_loss or 1)
            else:
                gain, error = paired_gain(self.scorer, trial, self.trial), 0.0
            if not gain > self.evidence * error:
                return place > 0
            self.params, self.trial, self.row = params, replace(trial, attributes=None), row
            if self.by_loss and gain < _WORTH_MORE * self.first_loss * row["relative_loss"]:
                break
        return bool(ladder)

    def _saving(self, trial: Trial) -> tuple[float, float]:
        """Return the loss that `trial` saves, on rows that both predict, and its standard error."""
        savings = self.trial.losses(_USUAL) - trial.losses(_USUAL)
        gain, known = mean_of(savings, self.weights), ~np.isnan(savings)
        if not known.any():
            return gain, gain
        shares = self.weights[known] / self.weights[known].sum()
        scatter, groups = shares * (savings[known] - gain), trial.job.data.groups
        if groups is not None:
            scatter = np.bincount(groups[known], scatter)
        return gain, float(np.linalg.norm(scatter))

    def final_size(self) -> int:
        """Return enough members, but no more than large data can afford."""
        if self.fixed_size or self.trial.variance is None:
            return int(self.params["n_estimators"])
        variance = mean_of(self.trial.variance, self.weights)
        floor = mean_of(self.trial.losses(math.inf), self.weights)
        needed = variance / (_TOLERANCE * floor) if floor > 0 else _USUAL
        most = min(max(300_000 // self.n_rows, 125), 500)
        return 25 * math.ceil(min(max(needed, _USUAL), most) / 25)


def _row_weights(trial: Trial) -> Floats:
    """Weigh the classes as the model was told to, or the search would undo that."""
    model, data = trial.model, trial.job.data
    weights = np.ones(data.n_rows) if data.sample_weight is None else data.sample_weight
    weights, by_class = weights / weights.max(), model._class_weight()
    if is_one_of(model.sampler, "balanced") or is_one_of(by_class, "balanced_subsample"):
        by_class = "balanced"
    if getattr(model, "calibration", None) is not None:  # which undoes it on purpose
        by_class = None
    weighted: Floats = weights * class_weights(by_class, data.target, weights)
    return weighted


def _axes(walk: _Walk) -> Iterator[list[Ladder]]:
    """Yield the axes, each once the walk is done with the last. What the user set stays."""
    model, job = walk.trial.model, walk.trial.job
    n_columns, n_bag = job.data.n_columns or 0, job.draw.bag_size
    tree, prefix = (model, "") if isinstance(model, Forest) else (model.estimator, "estimator__")
    is_tree = isinstance(tree, Forest | BaseDecisionTree)
    leaf = f"{prefix}min_samples_leaf"

    def along(name: str, *ladders: list[Any]) -> list[Ladder]:
        is_free = _is_default(tree, name)
        return [[{prefix + name: value} for value in each] for each in ladders if is_free]

    if is_tree:
        leaves = along("min_samples_leaf", [n for n in (4, 12, 36, 100) if 20 * n <= n_bag])
        n_seen = job.draw.columns_per_bag or n_columns
        tried = columns_tried(tree.max_features, n_seen)
        columns = along("max_features", *_column_ladders(tried, n_seen))
        # Regressors start with all columns, and fewer make each later step cheaper.
        yield from (columns, leaves) if tried == n_seen else (leaves, columns)
        if model._classifies and leaf not in walk.params:
            yield along("criterion", ["entropy"])
    elif _can_sample_columns(model, n_columns):
        counts = {count_of(share, n_columns) for share in (0.7, 0.45, 0.25)}
        yield [[{"max_features": count} for count in sorted(counts, reverse=True)]]

    given = walk.fitter.estimator
    if given.sampler is None and given.max_samples is None:
        n_units = job.draw.n_units
        can_grow = given.bootstrap and n_units >= _SMALLEST_BAG
        larger = [{"bootstrap": False, "max_samples": _LARGE_BAG}] if can_grow else []
        smaller = [{"max_samples": s} for s in (0.5, 0.25) if s * n_units >= _SMALLEST_BAG]
        if not is_tree:
            yield [larger, smaller]
        elif leaf not in walk.params:  # else the data is noisy, and larger bags only fit the noise
            yield [larger]


def _column_ladders(tried: int, n_columns: int) -> tuple[list[int], list[int]]:
    """Return the numbers of columns per split above and below the present one."""
    if tried == n_columns:
        fewer = {max(1, round(n_columns * share)) for share in (0.65, 0.35, 0.15)}
        return [], sorted(fewer - {tried}, reverse=True)
    more = {min(tried * factor, n_columns) for factor in (2, 4)}
    return sorted(more), [tried // 2] if tried > 1 else []


def _is_default(model: Any, name: str) -> bool:
    value, default = getattr(model, name), inspect.signature(type(model)).parameters.get(name)
    return default is not None and type(value) is type(default.default) and value == default.default


def _can_sample_columns(model: Ensemble, n_columns: int) -> bool:
    if n_columns < 2 or not _is_default(model, "max_features"):
        return False
    for _, base in as_named(model.estimator) or [("", model.estimator)]:
        settings = base.get_params()
        if any("__" in name for name in settings):  # a step inside may need particular columns
            return False
        try:
            check_columns_can_be_sampled(base, {})
        except ValueError:
            return False
    return not get_tags(model).input_tags.pairwise
