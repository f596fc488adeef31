"""Check the parameters of scikit-learn's trees, and translate them for the engine."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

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


def _count(least: int) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, Integral) and not isinstance(v, bool) and int(v) >= least


def _number(low: float, high: float) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, Real) and not isinstance(v, bool) and low <= float(v) <= high


def _fraction(value: Any) -> bool:
    return not isinstance(value, Integral) and _number(math.ulp(0), 1)(value)


def _one_of(*options: str | None) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str | None) and value in options


_NOT_NEGATIVE = ("a finite number of 0 or more", [_number(0, np.finfo(float).max)])
_ALLOWED: dict[str, tuple[str, list[Callable[[Any], bool]]]] = {
    "splitter": ('"best" or "random"', [_one_of("best", "random")]),
    "max_depth": ("None or a whole number of 1 or more", [_one_of(None), _count(1)]),
    "min_samples_split": ("a count of 2 or more, or a fraction in (0, 1]", [_count(2), _fraction]),
    "min_samples_leaf": (
        "a count of 1 or more, or a fraction in (0, 1)",
        [_count(1), lambda value: _fraction(value) and value < 1],
    ),
    "min_weight_fraction_leaf": ("a number from 0 to 0.5", [_number(0, 0.5)]),
    "max_features": (
        'a count of 1 or more, a fraction in (0, 1], "sqrt", "log2" or None',
        [_count(1), _fraction, _one_of("sqrt", "log2", None)],
    ),
    "max_leaf_nodes": ("None or a whole number of 2 or more", [_one_of(None), _count(2)]),
    "min_impurity_decrease": _NOT_NEGATIVE,
    "ccp_alpha": _NOT_NEGATIVE,
}
TREE_PARAMS = ("criterion", *_ALLOWED, "monotonic_cst")


def tree_params(class_name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the checked parameters of a scikit-learn tree as plain values, and its "class"."""
    criteria = _CLASS_CRITERIA if class_name.endswith("Classifier") else _VALUE_CRITERIA
    criterion = (f"one of {', '.join(map(repr, list(criteria)[:3]))}", [_one_of(*criteria)])
    params: dict[str, Any] = {"class": class_name}
    for name, (wanted, tests) in {"criterion": criterion, **_ALLOWED}.items():
        value = given[name]
        if not any(test(value) for test in tests):
            raise ValueError(f"{name} must be {wanted}. Got {value!r}.")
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
    if max_features is None or isinstance(max_features, int):
        return min(max_features or n_columns, n_columns)
    of_all = {"sqrt": math.sqrt, "log2": math.log2}.get(max_features, lambda n: max_features * n)
    return max(1, int(of_all(n_columns)))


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
