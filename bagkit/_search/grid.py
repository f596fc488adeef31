"""Search a grid that the user gave."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from bagkit._ensemble.growing import progress_bar
from bagkit._search.fitter import ONE_GROWTH, Fitter, Params, key_without
from bagkit._search.results import Row, as_table, describe, ranks
from bagkit._search.scorers import mean_of, paired_gain
from bagkit._search.trial import Trial

_MATERIAL = 0.02  # the share of the loss that is worth a warning


def search_grid(
    fitter: Fitter, grid: list[Params], scorers: dict[str, Any], decider: str, verbose: int
) -> tuple[dict[str, Any], int, Trial]:
    """Return the table of candidates, and the place and the trial of the best."""
    sizes: list[float] = []
    families: dict[Hashable, list[int]] = {}
    growths: dict[Hashable, float] = {}
    models = [fitter.model(params) for params in grid]
    for place, (params, model) in enumerate(zip(grid, models, strict=True)):
        if not model.bootstrap and model.sampler is None and model.max_samples in (None, 1.0):
            fitter.prepare(params, model)  # refuses it before any time is spent
        sizes.append(math.inf if model.n_estimators == "auto" else model.n_estimators)
        families.setdefault(key_without(params, ONE_GROWTH), []).append(place)
        line = key_without(params, {"n_estimators"})
        growths[line] = max(growths.get(line, 0), sizes[-1])
    total = sum(growths.values())

    board = _Board(grid, sizes, scorers, decider)
    with progress_bar(verbose, int(total) if total < math.inf else None, "OOBSearch") as progress:
        fitter.progress = progress
        for places in sorted(families.values(), key=lambda each: -max(sizes[p] for p in each)):
            for i, trial in fitter.fit([grid[p] for p in places], [models[p] for p in places]):
                board.enter(places[i], trial)
        fitter.progress = None

    table = as_table([board.rows[place] for place in range(len(grid))])
    for name in scorers:
        table[f"rank_test_{name}"] = ranks(table[f"paired_test_{name}"])
    assert board.best is not None
    _, place, trial = board.best
    board.warn_if_too_few(place)
    return table, place, trial


class _Board:
    """Compares candidates as they come, and keeps only the best and a reference.

    A small ensemble has no prediction for some rows, and may be lucky in which. So each candidate
    is set against one reference, on the rows that both predict. Between candidates that predict
    every row, that is the difference of their own scores.
    """

    def __init__(
        self, grid: list[Params], sizes: list[float], scorers: dict[str, Any], decider: str
    ) -> None:
        self.grid, self.sizes, self.scorers, self.decider = grid, sizes, scorers, decider
        self.rows: dict[int, Row] = {}
        self.best: tuple[tuple[float, int], int, Trial] | None = None
        self._reference: tuple[Row, Trial] | None = None
        self._waiting: list[tuple[int, Trial]] = []  # for a reference that predicts more rows
        self._losses = np.full((2, len(grid)), np.nan)  # out of bag, and with all members

    def enter(self, place: int, trial: Trial) -> None:
        self.rows[place] = describe(self.grid[place], trial, self.scorers)
        if self._reference is None:
            draw = trial.job.draw
            n_kept = draw.n_rows if draw.kept is None else len(draw.kept)
            light = replace(trial, parts=(), attributes=None)
            if trial.scored.sum() < n_kept and self.sizes[place] < max(self.sizes):
                self._waiting.append((place, light))
                return
            self._reference = self.rows[place], light
        while self._waiting:
            self._compare(*self._waiting.pop())
        self._compare(place, trial)

    def _compare(self, place: int, trial: Trial) -> None:
        assert self._reference is not None
        row, (known, reference) = self.rows[place], self._reference
        same_rows = np.array_equal(trial.scored, reference.scored)
        for name, scorer in self.scorers.items():
            row[f"paired_test_{name}"] = (
                row[f"mean_test_{name}"]
                if same_rows
                else known[f"mean_test_{name}"] + paired_gain(scorer, trial, reference)
            )
        value = row[f"paired_test_{self.decider}"]
        merit = (-math.inf if math.isnan(value) else value, -place)
        if self.best is None or merit > self.best[0]:
            self.best = merit, place, trial

        weights, errors = trial.job.data.sample_weight, trial.squared_errors
        base = reference.squared_errors
        seen = mean_of(base, weights) + mean_of(errors - base, weights)
        excess = 0.0
        if trial.variance is not None:
            votes = trial.counts.clip(1)
            excess = mean_of(trial.variance, weights) * mean_of(
                np.where(trial.scored, 1 / votes - 1 / self.sizes[place], np.nan), weights
            )
        self._losses[:, place] = seen, seen - excess

    def warn_if_too_few(self, winner: int) -> None:
        """Warn if a rival lost only because few of its members predict each row out of bag."""
        largest: dict[Hashable, int] = {}  # the most members speak for their setting
        for place in np.argsort(self.sizes, kind="stable").tolist():
            largest[key_without(self.grid[place], {"n_estimators"})] = place
        seen, full = self._losses
        rivals = [
            place
            for place in largest.values()
            if seen[place] > seen[winner] and full[place] < (1 - _MATERIAL) * full[winner]
        ]
        if rivals:
            rival = min(rivals, key=lambda place: full[place])
            warnings.warn(
                f"Too few members decided this search. {self.grid[winner]} beat "
                f"{self.grid[rival]}, but an out-of-bag score is pessimistic because only some "
                "members predict each row, and with all of them the second is likely to be "
                "better. Raise n_estimators.",
                UserWarning,
                stacklevel=4,
            )
