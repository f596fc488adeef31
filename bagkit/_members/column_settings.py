"""Settings of a base model that point at columns, when each member has columns of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bagkit._typing import Estimator, Ints

_ONE_PER_COLUMN = ("monotonic_cst", "monotone_constraints", "feature_types", "min_categories")
_FOLLOWED = (*_ONE_PER_COLUMN, "categorical_features")
_REFUSED = (
    "interaction_cst",
    "interaction_constraints",
    "categorical_feature",
    "categorical_column",
    "cat_features",
    "feature_weights",
    "feature_contri",
    "feature_name",
    "metric_params",
    "categories",
    "length_scale",
    "eval_set",
    "eval_X",
    "X_val",
)


def check_columns_can_be_sampled(model: Estimator, fit_params: Mapping[str, Any]) -> None:
    """Refuse settings that would land on other columns than the ones meant."""
    for key, value in (model.get_params() | dict(fit_params)).items():
        name = key.rpartition("__")[2]
        if name == "transformers":  # a ColumnTransformer; selectors adapt to any columns
            points = not all(callable(columns) for *_, columns in value)
        elif name in _FOLLOWED:
            # Behind a transformer, there is no telling which column a position means.
            points = _lists_columns(value) and (name != key or isinstance(value, str))
        else:
            points = name in _REFUSED and _lists_columns(value)
        if points:
            raise ValueError(
                f"{key} of {type(model).__name__} refers to particular columns, but max_features "
                "or bootstrap_features gives each member other columns. Give every member all "
                "columns (max_features=1.0, bootstrap_features=False), or pick columns by dtype."
            )


def follow_columns(
    model: Estimator, columns: Ints, n_columns: int, labels: list[Any] | None
) -> dict[str, Any]:
    """Return the settings that point at the same columns within a member's `columns`."""
    settings = {}
    for name, value in model.get_params(deep=False).items():
        if name not in _FOLLOWED or not _lists_columns(value):
            continue
        if isinstance(value, Mapping):
            per_column = np.zeros(n_columns, dtype=int)
            per_column[_positions(list(value), labels, name)] = list(value.values())
        elif name == "categorical_features" and np.asarray(value).dtype != bool:
            per_column = np.zeros(n_columns, dtype=bool)
            per_column[_positions(list(value), labels, name)] = True
        else:
            per_column = np.asarray(value)
        if len(per_column) != n_columns:
            raise ValueError(f"{name} has {len(per_column)} entries for {n_columns} columns.")
        chosen = per_column[columns].tolist()
        settings[name] = tuple(chosen) if name == "monotone_constraints" else chosen
    return settings


def _lists_columns(value: Any) -> bool:
    if isinstance(value, str):  # boosting libraries also take lists as text, such as "(1,0)"
        return any(character.isdigit() for character in value) or value.startswith("name:")
    return hasattr(value, "__len__") and len(value) > 0


def _positions(keys: list[Any], labels: list[Any] | None, name: str) -> list[int]:
    unknown = [key for key in keys if isinstance(key, str) and key not in (labels or [])]
    if unknown:
        raise ValueError(f"{name} names the columns {unknown}, which X does not have.")
    return [(labels or []).index(key) if isinstance(key, str) else key for key in keys]
