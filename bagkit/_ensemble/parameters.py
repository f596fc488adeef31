"""Checks of constructor parameters, run at the start of `fit`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from bagkit._checks import (
    MAX_FEATURES,
    Rule,
    check,
    is_count,
    is_flag,
    is_integer,
    is_one_of,
    is_positive,
    one_of,
)
from bagkit._typing import Estimator


def require(model: Estimator, name: str, is_valid: Callable[[Any], Any], expected: str) -> None:
    """Raise unless the model's parameter `name` is valid. `expected` follows "must be"."""
    check(name, getattr(model, name), (is_valid, expected), type(model).__name__)


def require_option(model: Estimator, name: str, *options: str | None) -> None:
    require(model, name, *one_of(*options))


def _is_seed(value: Any) -> bool:
    if is_integer(value):
        return bool(0 <= value < 2**32)
    return value is None or isinstance(value, np.random.RandomState | np.random.Generator)


def _is_scoring(value: Any) -> bool:
    is_name = isinstance(value, str) and value in get_scorer_names()
    return is_flag(value) or is_name or callable(value)


RULES: dict[str, Rule] = {
    "n_estimators": (lambda v: is_count(v) or is_one_of(v, "auto"), "a positive integer or 'auto'"),
    "max_samples": (lambda v: v is None or is_positive(v), "None, a count or a positive fraction"),
    "max_features": MAX_FEATURES,
    "bootstrap": (is_flag, "True or False"),
    "warm_start": (is_flag, "True or False"),
    "oob_score": (
        _is_scoring,
        "True, False, a name from sklearn.metrics.get_scorer_names(), a scorer or a metric",
    ),
    "n_jobs": (lambda v: v is None or (is_integer(v) and v != 0), "None or a nonzero integer"),
    "random_state": (_is_seed, "None, an integer from 0 to 2**32 - 1 or a NumPy generator"),
    "verbose": (lambda v: is_flag(v) or is_count(v, 0), "an integer, 0 or more"),
    "estimator_weights": (
        lambda v: is_one_of(v, None, "oob") or (not isinstance(v, str) and np.ndim(v) == 1),
        "None, 'oob' or one weight per member",
    ),
}


def check_shared_parameters(model: Estimator, *, classify: bool) -> None:
    """Check the parameters that all six estimators have."""
    for name, rule in RULES.items():
        require(model, name, *rule)
    names = ("stratified", "balanced") if classify else ()
    require(
        model,
        "sampler",
        lambda v: is_one_of(v, None, *names) or (hasattr(v, "draw") and not isinstance(v, type)),
        f"{', '.join(map(repr, (None, *names)))}, Blocks(length) or an object with a draw method",
    )
    if model.n_estimators == "auto":
        when = "when n_estimators='auto'"
        require(model, "warm_start", lambda v: not v, f"False {when}")
        require(
            model, "estimator_weights", lambda v: is_one_of(v, None, "oob"), f"None or 'oob' {when}"
        )
    elif not is_one_of(model.estimator_weights, None, "oob"):
        count = model.n_estimators
        require(model, "estimator_weights", lambda v: len(v) == count, f"{count} weights long")
    if is_integer(model.max_samples) and model.max_samples == 1:
        warnings.warn(
            "max_samples=1 fits each member on a single row. For as many rows as X has, write "
            "max_samples=1.0.",
            UserWarning,
            stacklevel=4,
        )
