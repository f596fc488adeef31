"""Check y and groups, and encode their labels."""

import warnings
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_polars_dataframe
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from bagkit._data.names import frame_labels, is_arrow_frame
from bagkit._members.base import Outputs, Target
from bagkit._typing import Array, Container, Floats, Ints, Mask


def read_target(y: Container, n_rows: int, *, classify: bool, kept: Mask | None = None) -> Target:
    """Check y. Rows outside `kept` may hold anything: they get the values of a kept row."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = as_values(y)
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(
            f"y must have shape (n_rows,) or (n_rows, n_targets), but has shape {values.shape}."
        )
    check_length(values, n_rows, "y")
    if values.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y with shape "
            "(n_rows,), such as y.ravel() or df[name].",
            DataConversionWarning,
            stacklevel=4,
        )
    if kept is not None:
        values = values[np.where(kept, np.arange(n_rows), kept.argmax())]
    columns = list(values.reshape(n_rows, -1).T)
    names = _describe(y, len(columns))
    if not classify:
        numbers = np.column_stack(list(map(_as_numbers, columns, names)))
        flat = numbers[:, 0] if len(columns) == 1 else numbers
        return Target(Outputs(len(columns), None), flat, numbers)
    classes, codes = zip(*map(_as_classes, columns, names), strict=True)
    outputs = Outputs(len(columns), classes)
    encoded = np.column_stack(codes).astype(np.int32)
    return Target(outputs, decode(classes, encoded), encoded)


def decode(classes: tuple[Array, ...], encoded: Ints) -> Array:
    """Return the labels at the (n_rows, n_targets) places in `classes`."""
    if len(classes) == 1:
        return classes[0].take(encoded[:, 0])
    columns = [labels.take(codes) for labels, codes in zip(classes, encoded.T, strict=True)]
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns)


def joint_classes(target: Target) -> Ints:
    """Number the classes from 0. With several targets, a class is a combination of labels."""
    if target.outputs.n_targets == 1:
        return target.encoded[:, 0]
    return np.unique(target.encoded, axis=0, return_inverse=True)[1].ravel()


def read_groups(groups: Container, n_rows: int) -> Ints:
    """Number each row's group, in order of first appearance."""
    values = as_values(groups)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"groups must hold one label per row, but has shape {values.shape}.")
    check_length(values, n_rows, "groups")
    _refuse_missing(values, "groups")
    labels = values.tolist()
    return _places(labels, list(dict.fromkeys(labels)))


def as_values(data: Container) -> Array:
    """Return a column or a frame as an array in which missing values are still missing."""
    if isinstance(data, np.ndarray) or is_pandas_dataframe(data):
        return np.asarray(data)
    if sparse.issparse(data):
        return np.asarray(data.toarray())
    if getattr(data, "null_count", None) and hasattr(data, "to_pylist"):
        return np.array(data.to_pylist(), dtype=object)  # Arrow would fill in a dictionary's nulls
    if isinstance(data, list | tuple):
        values = np.asarray(data)
        is_text = values.dtype.kind == "U"
        if is_text and set(map(type, np.array(data, dtype=object).flat)) - {str, np.str_}:
            return np.array(data, dtype=object)  # NumPy would turn NaN among text into "nan"
        return values
    if is_pandas_series(data) and data.dtype.name in ("str", "string", "category"):
        codes, distinct = data.array.factorize(use_na_sentinel=False)
        labels: Array = np.asarray(distinct).take(codes)  # one object per label, not per row
        return labels
    if is_polars_dataframe(data):
        return _side_by_side([column.to_numpy() for column in data.get_columns()])
    if is_arrow_frame(data):
        return _side_by_side(list(map(as_values, data.columns)))
    return np.asarray(data)


def _side_by_side(columns: list[Array]) -> Array:
    if any(column.dtype.kind in "UO" for column in columns):
        columns = [column.astype(object) for column in columns]
    try:
        return np.column_stack(columns)
    except TypeError:  # times beside numbers; as objects, some of them would pass for integers
        return _side_by_side([c.astype(str) if c.dtype.kind in "Mm" else c for c in columns])


def check_length(values: Array, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {len(values)}."
        )


def _describe(y: Container, n_targets: int) -> list[str]:
    """Name each target for error messages."""
    names: Any = frame_labels(y)
    if names is None:
        names = range(n_targets) if n_targets > 1 else [getattr(y, "name", None)]
    return ["y" if name is None or name == "" else f"y (column {name!r})" for name in names]


def _is_missing(value: Any) -> bool:
    # Comparing pandas' NA gives NA, and NaN and NaT differ from themselves.
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _refuse_missing(values: Array, name: str) -> None:
    if values.dtype.kind in "fmM":
        missing = np.isnan(values)
    elif values.dtype.kind == "O" and any(map(_is_missing, _distinct(values.tolist(), name))):
        missing = np.array([_is_missing(value) for value in values])
    else:
        return
    if missing.any():
        raise ValueError(
            f"Input {name} contains NaN or other missing values, in {missing.sum()} of "
            f"{len(values)} rows, first at position {missing.argmax()}. Drop those rows or fill "
            "them in."
        )


def _distinct(labels: list[Any], name: str) -> set[Any]:
    try:
        return set(labels)
    except TypeError as error:
        raise ValueError(
            f"{name} must hold one number or label per cell ({error}). For several labels per "
            "row, make a column for each, as MultiLabelBinarizer does."
        ) from None


def _places(labels: list[Any], distinct: list[Any]) -> Ints:
    place = {label: i for i, label in enumerate(distinct)}
    return np.fromiter(map(place.__getitem__, labels), dtype=np.intp, count=len(labels))


def _as_numbers(values: Array, name: str) -> Floats:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    _refuse_missing(values, name)
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers, such as days.")
    try:
        numbers = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be numeric for regression ({error}). To predict labels, use a classifier."
        ) from None
    if not np.isfinite(numbers).all():
        _refuse_missing(numbers, name)
        raise ValueError(f"Input {name} contains infinity. Drop or cap those values.")
    return numbers


def _as_classes(values: Array, name: str) -> tuple[Array, Ints]:
    if values.dtype.kind in "OUT":
        # Hashing text is many times quicker than sorting it.
        labels = values.tolist()
        distinct = _distinct(labels, name)
        is_text = [isinstance(label, str | bytes) for label in distinct]
        if all(is_text):
            ordered = sorted(distinct)
            dtype = values.dtype if values.dtype.kind == "U" else object
            return np.array(ordered, dtype=dtype), _places(labels, ordered)
        _refuse_missing(values, name)
        if any(is_text):
            kinds = sorted({type(label).__name__ for label in distinct})
            raise ValueError(
                f"Unknown label type: {name} mixes {kinds}. Make its labels all text or numbers."
            )
        values = np.array(labels)
    if values.dtype.kind in "fc":
        fractional = _as_numbers(values, name) % 1 != 0
        if fractional.any():
            raise ValueError(
                f"Unknown label type: continuous. {name} holds values such as "
                f"{values[fractional.argmax()]}, but a classifier needs classes. Use a regressor, "
                "or turn the labels into text."
            )
    _refuse_missing(values, name)
    classes = np.unique(values)
    return classes, classes.searchsorted(values)
