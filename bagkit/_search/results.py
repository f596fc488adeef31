"""The table of candidates, `cv_results_`."""

from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
from scipy.stats import rankdata

from bagkit._search.fitter import Params
from bagkit._search.scorers import fold_spread, score
from bagkit._search.trial import Trial
from bagkit._typing import Array

Row = dict[str, Any]


def describe(params: Params, trial: Trial, scorers: dict[str, Any]) -> Row:
    """Return a candidate's row of the table."""
    start = perf_counter()
    row: Row = {"params": params, "n_scored_rows": int(trial.scored.sum())}
    for name, scorer in scorers.items():
        row[f"mean_test_{name}"] = score(scorer, trial)
        row[f"std_test_{name}"] = fold_spread(scorer, trial)
    return row | {"mean_fit_time": trial.seconds, "mean_score_time": perf_counter() - start}


def as_table(rows: list[Row]) -> dict[str, Any]:
    """Turn rows into columns, with one for each parameter."""
    params = [row["params"] for row in rows]
    names = sorted({name for each in params for name in each})
    table: dict[str, Any] = {f"param_{name}": _param_column(name, params) for name in names}
    for column in rows[0]:
        table[column] = params if column == "params" else np.array([row[column] for row in rows])
    return table


def _param_column(name: str, params: list[Params]) -> Array:
    given = {place: each[name] for place, each in enumerate(params) if name in each}
    kinds = {type(value) for value in given.values()}
    is_numeric = len(kinds) == 1 and all(issubclass(kind, Real) for kind in kinds)
    column = np.zeros(len(params), kinds.pop() if is_numeric else object)
    for place, value in given.items():
        column[place] = value
    return np.ma.MaskedArray(column, [name not in each for each in params])


def ranks(scores: Any) -> Array:
    """Rank the highest first and NaN last. Ties share their best rank."""
    order: Array = rankdata(np.where(np.isnan(scores), np.inf, -np.asarray(scores)), method="min")
    return order.astype(np.int32)
