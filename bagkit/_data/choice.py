"""The `categorical_features` parameter."""

from typing import Any

import numpy as np

_FORMS = (
    'categorical_features must be "from_dtype", None, a mask of booleans, or a list of column '
    "positions or of column names"
)


def named_columns(choice: Any, names: tuple[str, ...] | None, n_columns: int) -> frozenset[int]:
    """Return the positions of the columns that `categorical_features` names."""
    if choice is None or (isinstance(choice, str) and choice == "from_dtype"):
        return frozenset()
    if isinstance(choice, (str, bytes, dict)) or not np.iterable(choice):
        raise ValueError(f"{_FORMS}; got {choice!r}.")
    items = list(choice)
    if not items:
        return frozenset()
    if all(isinstance(item, str) for item in items):
        return _find_names(items, names)
    if all(isinstance(item, (bool, np.bool_)) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"As a mask, categorical_features needs one entry for each of X's {n_columns} "
                f"columns; got {len(items)}."
            )
        return frozenset(np.flatnonzero(items).tolist())
    if not all(type(item) is int or isinstance(item, np.integer) for item in items):
        raise ValueError(f"{_FORMS}; got {choice!r:.200}.")
    outside = [int(item) for item in items if not 0 <= item < n_columns]
    if outside:
        raise ValueError(
            f"Positions in categorical_features must be from 0 to {n_columns - 1}; got {outside}."
        )
    return frozenset(map(int, items))


def _find_names(wanted: list[str], names: tuple[str, ...] | None) -> frozenset[int]:
    if names is None:
        raise ValueError(
            "categorical_features holds column names, but X has none. Pass a frame with string "
            "column names, or give positions."
        )
    position = {name: j for j, name in enumerate(names)}
    unknown = [str(name) for name in wanted if name not in position]
    if unknown:
        raise ValueError(
            f"categorical_features names {unknown}, which X lacks. Choose from its columns: "
            f"{list(names)!r:.300}."
        )
    return frozenset(position[name] for name in wanted)
