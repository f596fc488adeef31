"""Check the parameters of scikit-learn's trees, and translate them for the engine."""

import math
from typing import Any

import numpy as np

from bagkit._checks import (
    MAX_FEATURES,
    Rule,
    check,
    count_of,
    is_count,
    is_fraction,
    is_number,
    one_of,
)
from bagkit._data.columns import Schema
from bagkit._engine.layout import ABSOLUTE, LOG, MAX_ROWS, POISSON, SQUARED, Rules
from bagkit._members.base import Outputs, Target
from bagkit._typing import Array

_CLASS_CRITERIA = {"gini": SQUARED, "entropy": LOG, "log_loss": LOG}
# With weights taken into account, Friedman's criterion is squared error under another name.
_VALUE_CRITERIA = {
    "squared_error": SQUARED,
    "absolute_error": ABSOLUTE,
    "poisson": POISSON,
    "friedman_mse": SQUARED,
}


_NOT_NEGATIVE: Rule = (lambda v: is_number(v) and v >= 0, "a finite number of 0 or more")
_ALLOWED: dict[str, Rule] = {
    "splitter": one_of("best", "random"),
    "max_depth": (lambda v: v is None or is_count(v), "None or a whole number of 1 or more"),
    "min_samples_split": (
        lambda v: is_count(v, 2) or is_fraction(v),
        "a count of 2 or more, or a fraction in (0, 1]",
    ),
    "min_samples_leaf": (
        lambda v: is_count(v) or (is_fraction(v) and v < 1),
        "a count of 1 or more, or a fraction in (0, 1)",
    ),
    "min_weight_fraction_leaf": (
        lambda v: is_number(v) and 0 <= v <= 0.5,
        "a number from 0 to 0.5",
    ),
    "max_features": MAX_FEATURES,
    "max_leaf_nodes": (
        lambda v: v is None or is_count(v, 2),
        "None or a whole number of 2 or more",
    ),
    "min_impurity_decrease": _NOT_NEGATIVE,
    "ccp_alpha": _NOT_NEGATIVE,
}
TREE_PARAMS = ("criterion", *_ALLOWED, "monotonic_cst")


def tree_params(class_name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the checked parameters of a scikit-learn tree as plain values, and its "class"."""
    criteria = _CLASS_CRITERIA if class_name.endswith("Classifier") else _VALUE_CRITERIA
    criterion = (one_of(*criteria)[0], one_of(*list(criteria)[:3])[1])  # the fourth is an old name
    params: dict[str, Any] = {"class": class_name}
    for name, rule in {"criterion": criterion, **_ALLOWED}.items():
        value = given[name]
        check(name, value, rule)
        params[name] = value.item() if isinstance(value, np.generic) else value
    if params["criterion"] == "friedman_mse":
        params["criterion"] = "squared_error"

    directions = given["monotonic_cst"]
    if directions is not None:
        directions = np.asarray(directions)
        if directions.ndim != 1 or not np.isin(directions, (-1, 0, 1)).all():
            raise ValueError(
                "monotonic_cst must be None, or a list with -1, 0 or 1 for each column. "
                f"Got {given['monotonic_cst']!r}."
            )
        directions = directions.astype(int).tolist()
    return {**params, "monotonic_cst": directions}


def criterion_of(params: dict[str, Any], target: Target) -> int:
    """Return the engine's criterion, once the target is known to suit it."""
    criterion = {**_CLASS_CRITERIA, **_VALUE_CRITERIA}[params["criterion"]]
    if criterion == POISSON and (target.encoded.min() < 0 or not target.encoded.any()):
        problem = "negative values" if target.encoded.any() else "only zeros"
        raise ValueError(
            f'y has {problem}, but criterion="poisson" is for counts and rates. '
            'Use criterion="squared_error".'
        )
    return criterion


def directions_of(params: dict[str, Any], schema: Schema, outputs: Outputs) -> Array:
    """Return each column's monotonic constraint."""
    if params["monotonic_cst"] is None:
        return np.zeros(schema.n_columns, np.int8)
    directions = np.array(params["monotonic_cst"], np.int8)
    if len(directions) != schema.n_columns:
        raise ValueError(
            f"monotonic_cst has {len(directions)} entries, but X has {schema.n_columns} columns. "
            "Give one for each column, 0 where there is no constraint."
        )
    if outputs.n_targets > 1 or outputs.width > 2:
        has = "multiple outputs" if outputs.n_targets > 1 else "multiclass labels"
        raise ValueError(
            f"monotonic_cst needs one numeric target or two classes, but y has {has}. "
            "Set it to None."
        )
    for column in np.flatnonzero(directions * schema.n_levels).tolist():
        raise ValueError(
            f"monotonic_cst constrains {schema.label(column)}, whose categories have no order. "
            "Set its entry to 0, or convert the column to numbers."
        )
    return directions


def columns_tried(max_features: Any, n_columns: int) -> int:
    return min(count_of(max_features, n_columns), n_columns)


def rules_of(
    params: dict[str, Any],
    criterion: int,
    n_rows: int,
    n_columns: int,
    impurity_unit: float,
    rows_are_drawn: bool,
) -> Rules:
    def count(name: str, default: int = 0) -> int:
        value = default if params[name] is None else params[name]
        return min(value if isinstance(value, int) else math.ceil(value * n_rows), 2 * MAX_ROWS)

    def gain(name: str) -> float:
        return float(params[name]) / max(impurity_unit, math.ulp(0))

    return Rules(
        criterion=criterion,
        random_cuts=params["splitter"] == "random",
        n_tried=columns_tried(params["max_features"], n_columns),
        max_depth=count("max_depth", MAX_ROWS),
        min_split=max(2, count("min_samples_split")),
        min_leaf=count("min_samples_leaf"),
        min_leaf_share=float(params["min_weight_fraction_leaf"]),
        min_gain=gain("min_impurity_decrease"),
        max_leaves=count("max_leaf_nodes"),
        prune_gain=gain("ccp_alpha"),
        rows_are_drawn=rows_are_drawn,
    )
