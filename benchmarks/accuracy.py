"""Cross-validated error beside scikit-learn's forests, on numbers and on categories."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sklearn.ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

import bagkit
from benchmarks.data import Workload, workloads
from benchmarks.harness import Options, Ratio, Table, mean_ratio

_MOST_ROWS = 5_000
_FEW_ROWS, _ROUNDS = 2_000, 4  # small frames are cross-validated repeatedly
_MOST_DUMMIES = 250
_LEVEL = 1.02  # a mean ratio of errors up to this counts as level
_EXPLAINED = (
    "Error is the share misclassified, or the mean squared error, in 5-fold cross-validation on up "
    "to {:,} rows. Ratios are bagkit's over scikit-learn's, so lower is better. Noise is two "
    "standard errors of the error ratio, paired by row."
)


class Losses(NamedTuple):
    """Each row's loss. `squared` is the Brier score in classification."""

    error: np.ndarray
    squared: np.ndarray


def _cross_validate(model: Any, work: Workload, options: Options) -> Losses:
    n_rows = min(len(work.y), options.scaled(_MOST_ROWS))
    n_rounds = options.scaled(_ROUNDS, least=1) if n_rows < _FEW_ROWS and work.categorical else 1
    error, squared = np.zeros(n_rows), np.zeros(n_rows)
    rows_of = getattr(work.X, "iloc", work.X)
    for train, test in RepeatedKFold(n_repeats=n_rounds, random_state=0).split(error):
        fitted, y = clone(model).fit(rows_of[train], work.y[train]), work.y[test]
        if work.n_classes:
            shares = np.zeros((len(y), work.n_classes))
            shares[:, fitted.classes_] = fitted.predict_proba(rows_of[test])
            error[test] += shares.argmax(axis=1) != y
            squared[test] += ((shares - np.eye(work.n_classes)[y]) ** 2).sum(axis=1)
        else:
            error[test] = squared[test] = error[test] + (fitted.predict(rows_of[test]) - y) ** 2
    return Losses(error / n_rounds, squared / n_rounds)


def _compare(ours: Losses, theirs: Losses) -> dict[str, Ratio]:
    # One row's worth of loss on each side keeps the ratio finite where nothing is misclassified.
    floor = 0 if ours.error.any() and theirs.error.any() else 1 / len(ours.error)
    base = theirs.error.mean() + floor
    return {
        "error ratio": Ratio((ours.error.mean() + floor) / base),
        "noise": Ratio(2 * np.std(ours.error - theirs.error) / len(ours.error) ** 0.5 / base),
        "squared ratio": Ratio(ours.squared.mean() / theirs.squared.mean()),
    }


def _conclude(table: Table, options: Options, most: float) -> Table:
    if table.rows:
        for name in ("error ratio", "squared ratio"):
            table.target(f"Geometric mean of the {name}", mean_ratio(table.column(name)), most=most)
        worst = max(table.rows, key=lambda row: row["error ratio"] - row["noise"])
        beyond = Ratio(worst["error ratio"] - worst["noise"])
        table.target(f"Worst error ratio less its noise ({worst['workload']})", beyond, most=1.05)
    table.notes.append(_EXPLAINED.format(options.scaled(_MOST_ROWS)))
    return table


def numeric(options: Options) -> Iterator[Table]:
    table = Table(f"Error on numeric data ({options.trees} trees)")
    generated = ("tiny", "binary", "regression", "classes-10", "few-valued", "missing", "entropy")
    for work in workloads(options, generated):
        if work.categorical:
            continue
        for extra_trees in (False, True):
            variant = replace(work, X=work.numbers, extra_trees=extra_trees)
            ours, theirs = (
                _cross_validate(variant.forest(library, options), variant, options)
                for library in (bagkit, sklearn.ensemble)
            )
            table.add(
                {"workload": work.name, "forest": "extra-trees" if extra_trees else "random"}
                | {"bagkit": ours.error.mean(), "sklearn": theirs.error.mean()}
                | _compare(ours, theirs)
            )
    yield _conclude(table, options, _LEVEL)


def encodings(options: Options) -> Iterator[Table]:
    results = {}
    for work in workloads(options, ["categorical"]):
        if work.categorical:
            models = {"bagkit": work.forest(bagkit, options)} | _encoded_forests(work, options)
            results[work.name] = {n: _cross_validate(m, work, options) for n, m in models.items()}
    if not results:
        return
    best = min(
        ("one-hot", "ordinal", "target"),
        key=lambda name: mean_ratio(losses[name].error.mean() for losses in results.values()),
    )
    table = Table(f"Error on raw frames, against {best} encoding, the best of three overall")
    for name, losses in results.items():
        errors = {model: each.error.mean() for model, each in losses.items()}
        table.add({"workload": name} | errors | _compare(losses["bagkit"], losses[best]))
    table.notes.append(
        f"One-hot encoding pools all but a column's {_MOST_DUMMIES} commonest levels."
    )
    yield _conclude(table, options, 1)


def _encoded_forests(work: Workload, options: Options) -> dict[str, Any]:
    task = {0: "continuous", 2: "binary"}.get(work.n_classes, "multiclass")
    encoders = {
        "one-hot": OneHotEncoder(
            handle_unknown="ignore", max_categories=_MOST_DUMMIES + 1, sparse_output=False
        ),
        "ordinal": OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
        "target": TargetEncoder(target_type=task, cv=KFold(5)),
    }
    return {
        name: make_pipeline(
            make_column_transformer((encoder, work.categorical), remainder="passthrough"),
            work.forest(sklearn.ensemble, options),
        )
        for name, encoder in encoders.items()
    }
