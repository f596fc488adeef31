"""Checks of constructor parameters, run at the start of `fit`."""

import warnings
from collections.abc import Callable
from math import isfinite, isqrt
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from bagkit._bags import share_of
from bagkit._typing import Estimator


def is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not is_flag(value)


def is_count(value: Any) -> bool:
    return is_integer(value) and value >= 1


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not is_flag(value) and isfinite(value) and float(value) > 0


def is_one_of(value: Any, *options: str | None) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def require(model: Estimator, name: str, is_valid: Callable[[Any], Any], expected: str) -> None:
    """Raise unless the model's parameter `name` is valid. `expected` follows "must be"."""
    value = getattr(model, name)
    if not is_valid(value):
        raise ValueError(
            f"The {name!r} parameter of {type(model).__name__} must be {expected}. "
            f"Got {value!r} instead."
        )


def require_option(model: Estimator, name: str, *options: str | None) -> None:
    expected = f"{', '.join(map(repr, options[:-1]))} or {options[-1]!r}"
    require(model, name, lambda value: is_one_of(value, *options), expected)


def _is_seed(value: Any) -> bool:
    if is_integer(value):
        return bool(0 <= value < 2**32)
    return value is None or isinstance(value, np.random.RandomState | np.random.Generator)


def _is_max_features(value: Any) -> bool:
    is_fraction = is_positive(value) and value <= 1
    return is_count(value) or is_fraction or is_one_of(value, None, "sqrt", "log2")


def _is_scoring(value: Any) -> bool:
    is_name = isinstance(value, str) and value in get_scorer_names()
    return is_flag(value) or is_name or callable(value)


RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "n_estimators": (lambda v: is_count(v) or is_one_of(v, "auto"), "a positive integer or 'auto'"),
    "max_samples": (lambda v: v is None or is_positive(v), "None, a count or a positive fraction"),
    "max_features": (_is_max_features, "a count, a fraction in (0, 1], 'sqrt', 'log2' or None"),
    "bootstrap": (is_flag, "True or False"),
    "warm_start": (is_flag, "True or False"),
    "oob_score": (
        _is_scoring,
        "True, False, a name from sklearn.metrics.get_scorer_names(), a scorer or a metric",
    ),
    "n_jobs": (lambda v: v is None or (is_integer(v) and v != 0), "None or a nonzero integer"),
    "random_state": (_is_seed, "None, an integer from 0 to 2**32 - 1 or a NumPy generator"),
    "verbose": (lambda v: is_flag(v) or (is_integer(v) and v >= 0), "an integer, 0 or more"),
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


def count_columns(max_features: Any, n_columns: int, *, may_exceed: bool = False) -> int:
    """Return the number of columns that a checked `max_features` stands for."""
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        return max(1, isqrt(n_columns) if max_features == "sqrt" else n_columns.bit_length() - 1)
    if not is_integer(max_features):
        return share_of(n_columns, max_features)
    if max_features > n_columns and not may_exceed:
        raise ValueError(
            f"max_features={max_features} is more than X has (n_features={n_columns}). Lower it, "
            "or give a fraction."
        )
    return int(max_features)
