"""The `scoring` parameter, applied to out-of-bag predictions."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from bagkit._ensemble.scoring import score_outputs
from bagkit._search.trial import Trial
from bagkit._typing import Container, Estimator, Floats, Mask

N_FOLDS = 5


def read_scoring(scoring: Any, refit: Any) -> tuple[dict[str, Any], str]:
    """Return the scorers by their names in `cv_results_`, and the name of the one that decides."""
    if isinstance(scoring, list | tuple | set) and all(isinstance(s, str) for s in scoring):
        scoring = {name: name for name in sorted(scoring)}
    several = isinstance(scoring, dict) and bool(scoring)
    scorers = dict(scoring) if several else {"score": scoring}
    for scorer in scorers.values():
        if not (scorer is None or _is_scorer(scorer)):
            raise ValueError(
                "The 'scoring' parameter of OOBSearch must be None, a name from "
                "sklearn.metrics.get_scorer_names(), a scorer(estimator, X, y), or a list or dict "
                f"of them. Got {scorer!r}. Wrap a metric in sklearn.metrics.make_scorer, which "
                "says whether greater is better."
            )
    if several and isinstance(refit, str) and refit in scorers:
        return scorers, refit
    if not (callable(refit) or refit is False or (refit is True and not several)):
        allowed = f"one of {list(scorers)}" if several else "True"
        raise ValueError(
            f"The 'refit' parameter of OOBSearch must be {allowed}, False or a function of "
            f"cv_results_. Got {refit!r}."
        )
    return scorers, next(iter(scorers))


def _is_scorer(scorer: Any) -> bool:
    if isinstance(scorer, str):
        return scorer in get_scorer_names()
    if not callable(scorer):
        return False
    signature = inspect.signature(scorer)
    try:
        signature.bind(None, None, None)
    except TypeError:
        return False
    return "y_true" not in signature.parameters


def _call(scorer: Callable[..., Any], estimator: Estimator, X: Container, y: Any, **kw: Any) -> Any:
    return scorer(estimator, X, y, **kw)


def score(scorer: Any, trial: Trial, rows: Mask | None = None) -> float:
    """Score a trial on its out-of-bag rows, or on those of them that `rows` marks."""
    data = trial.job.data
    if callable(scorer):
        scorer = partial(_call, scorer)  # `score_outputs` knows a scorer by its parameter's name
    outputs = trial.outputs if rows is None else np.where(rows[:, None], trial.outputs, np.nan)
    return score_outputs(scorer, outputs, data)


def paired_gain(scorer: Any, trial: Trial, other: Trial) -> float:
    """Return how much better `trial` scores than `other` on the rows that both can predict."""
    rows = trial.scored & other.scored
    both = rows if rows.any() else None
    return score(scorer, trial, both) - score(scorer, other, both)


def fold_spread(scorer: Any, trial: Trial) -> float:
    """Return the standard deviation of the scores on five parts of the rows, as in five folds."""
    data = trial.job.data
    if data.groups is not None:
        places = data.groups
    elif data.target.outputs.classes is None:
        places = np.arange(data.n_rows)
    else:  # each part gets its share of every class
        places = np.empty(data.n_rows, np.intp)
        places[data.target.encoded[:, 0].argsort(kind="stable")] = np.arange(data.n_rows)
    folds = places % N_FOLDS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a part may be too small for a score that the whole has
        try:
            return float(np.std([score(scorer, trial, folds == fold) for fold in range(N_FOLDS)]))
        except ValueError:
            return np.nan


def mean_of(values: Floats, weights: Floats | None) -> float:
    """Return the weighted mean of the values that are not NaN, or NaN if there are none."""
    known = ~np.isnan(values)
    if not known.any():
        return np.nan
    shares = None if weights is None else weights[known] / weights.max()
    return float(np.average(values[known], weights=shares))
