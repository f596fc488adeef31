"""What the value of a parameter may be, and how many rows or columns it stands for."""

from collections.abc import Callable
from math import isfinite, isqrt
from numbers import Integral, Real
from typing import Any

import numpy as np

Rule = tuple[Callable[[Any], Any], str]  # a test, and the words that follow "must be"


def is_flag(value: Any) -> bool:
    return isinstance(value, (bool, np.bool_))


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, Integral)) and not is_flag(value)  # `int` is the quicker test


def is_count(value: Any, least: int = 1) -> bool:
    return is_integer(value) and value >= least


def is_number(value: Any) -> bool:
    return is_integer(value) or (isinstance(value, Real) and not is_flag(value) and isfinite(value))


def is_positive(value: Any) -> bool:
    return is_number(value) and value > 0


def is_fraction(value: Any) -> bool:
    return is_positive(value) and not is_integer(value) and value <= 1


def is_one_of(value: Any, *options: str | None) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def one_of(*options: str | None) -> Rule:
    expected = f"{', '.join(map(repr, options[:-1]))} or {options[-1]!r}"
    return lambda value: is_one_of(value, *options), expected


def check(name: str, value: Any, rule: Rule, owner: str | None = None) -> None:
    """Raise unless the parameter `name`, of the class `owner`, has a valid value."""
    is_valid, expected = rule
    if not is_valid(value):
        subject = f"The {name!r} parameter of {owner}" if owner else name
        raise ValueError(f"{subject} must be {expected}. Got {value!r} instead.")


MAX_FEATURES: Rule = (
    lambda v: is_count(v) or is_fraction(v) or is_one_of(v, None, "sqrt", "log2"),
    "a count, a fraction in (0, 1], 'sqrt', 'log2' or None",
)


def share_of(n: int, fraction: float) -> int:
    """Return a fraction of n, rounded down but at least 1."""
    return max(1, int(fraction * n))


def count_of(value: Any, n: int) -> int:
    """Return how many of n a checked `max_samples` or `max_features` asks for. It may be more."""
    if value is None:
        return n
    if isinstance(value, str):
        return max(1, isqrt(n) if value == "sqrt" else n.bit_length() - 1)
    return int(value) if is_integer(value) else share_of(n, value)
