"""Column names: reading them at fit time, and holding later input to them."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies as libraries

from bagkit._typing import Array, Container

_MOST_LISTED = 5


def is_arrow_frame(X: Container) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(X, (arrow.Table, arrow.RecordBatch))


def is_frame(X: Container) -> bool:
    """Tell whether X is a frame. The common ones are known without listing their columns."""
    is_common = libraries.is_pandas_dataframe(X) or libraries.is_polars_dataframe(X)
    return is_common or is_arrow_frame(X) or frame_labels(X) is not None


def frame_labels(X: Container) -> list[Any] | None:
    """Return a frame's column labels, of whatever type, or None if X is not a frame."""
    if isinstance(X, (np.ndarray, list, tuple)):
        return None
    if libraries.is_pandas_dataframe(X):
        return list(X.columns.tolist())
    if libraries.is_polars_dataframe(X):
        return list(X.columns)
    if is_arrow_frame(X):
        return list(X.schema.names)
    is_dask_frame = hasattr(X, "npartitions") and hasattr(X, "columns")  # narwhals warns on these
    frame = X if is_dask_frame else nw.from_native(X, pass_through=True)
    if is_dask_frame or isinstance(frame, nw.LazyFrame):
        library = type(X).__module__.partition(".")[0]
        raise TypeError(
            f"X is a lazy frame ({library} {type(X).__name__}). Load it first, with .collect() or "
            ".compute(), or fit a Dask frame with bagkit.distributed.fit_partitions."
        )
    return list(frame.columns) if isinstance(frame, nw.DataFrame) else None


def column_names(X: Container) -> Array | None:
    """Return `feature_names_in_`: a frame's column names if they are all strings, else None."""
    labels = column_labels(X)
    return labels if _are_names(labels) else None


def column_labels(X: Container) -> Array | None:
    """Return what `align_columns` needs to recognise a frame's columns, or None for other input.

    That is `column_names(X)` where there are names. Other labels come as an array of integers or
    of their text, never of objects, which is what tells them from names.
    """
    labels = frame_labels(X)
    if not labels:
        return None
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(
            f"X has duplicate column names: {repeated[:_MOST_LISTED]}. Rename or drop the copies."
        )
    types = set(map(type, labels))
    are_text = [issubclass(kind, str) for kind in types]
    if all(are_text):
        return np.array(labels if types == {str} else list(map(str, labels)), dtype=object)
    if any(are_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X "
            f"mixes {sorted(kind.__name__ for kind in types)}. Make them all strings, as with "
            "X.columns = X.columns.astype(str)."
        )
    if all(issubclass(kind, (int, np.integer)) for kind in types):
        return np.array(labels, dtype=np.int64)
    return np.array(list(map(str, labels)), dtype=str)


def align_columns(
    X: Container, names: Array | None, n_columns: int | None, owner: str
) -> Container:
    """Return X if it has the columns that `owner` was fitted on, and raise otherwise.

    `names` comes from `column_labels` or `column_names`. `n_columns` is None if the training data
    had no columns to count, as with a list of texts.
    """
    if names is None and type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == n_columns:
        return X
    if names is not None and frame_labels(X) == names.tolist():
        return X

    labels = column_labels(X)
    if names is not None and labels is not None and _are_names(names) == _are_names(labels):
        if labels.tolist() != names.tolist():
            raise ValueError(_describe_difference(names.tolist(), labels.tolist()))
        return X

    if n_columns is not None:
        _check_count(X, n_columns, owner)
    if _are_names(labels):
        message = f"X has feature names, but {owner} was fitted without feature names"
    elif _are_names(names):
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
    elif labels is not None and _are_shuffled_positions(labels):
        message = (
            f"X has its columns in the order {labels[:_MOST_LISTED].tolist()}..., but {owner} was "
            "fitted without labels and reads them by position. Pass X.sort_index(axis=1) to go by "
            "label, or X.to_numpy() to go by position."
        )
    else:
        return X
    warnings.warn(message, UserWarning, stacklevel=2)
    return X


def not_a_table(n_dimensions: int) -> ValueError:
    """Return the error for input that lacks rows and columns."""
    return ValueError(
        f"Expected 2D array, got {n_dimensions}D array instead. Reshape your data so that X has "
        "one row per sample: X.reshape(-1, 1) for a single column, X.reshape(1, -1) for a single "
        "row, or df[[name]] and df.iloc[[row]] with a frame."
    )


def _are_names(labels: Array | None) -> bool:
    return labels is not None and labels.dtype == object


def _are_shuffled_positions(labels: Array) -> bool:
    positions = np.arange(len(labels))
    return (
        labels.dtype.kind == "i"
        and not np.array_equal(labels, positions)
        and np.array_equal(np.sort(labels), positions)
    )


def _check_count(X: Container, n_columns: int, owner: str) -> None:
    if hasattr(X, "shape"):
        shape = X.shape
    elif isinstance(X, (list, tuple)):
        shape = np.array(X[:1], dtype=object).shape  # the first row tells
    else:
        shape = np.asarray(X).shape
    if len(shape) < 2:
        raise not_a_table(len(shape))
    if shape[1] != n_columns:
        raise ValueError(
            f"X has {shape[1]} features, but {owner} is expecting {n_columns} features as input."
        )


def _describe_difference(fitted: list[Any], given: list[Any]) -> str:
    # scikit-learn's estimator checks look for these headings.
    message = "The feature names should match those that were passed during fit.\n"
    extra, missing = set(given) - set(fitted), set(fitted) - set(given)
    if extra:
        message += "Feature names unseen at fit time:\n" + _bullets(sorted(extra))
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(sorted(missing))
    if not extra and not missing:
        pairs = zip(given, fitted, strict=True)
        moved = [f"{now} stands where {before} was" for now, before in pairs if now != before]
        message += "Feature names must be in the same order as they were in fit.\n"
        message += _bullets(moved)
    return message + "Pass the columns used in fit, in the same order."


def _bullets(items: Sequence[Any]) -> str:
    lines = [f"- {item}\n" for item in items[:_MOST_LISTED]]
    if len(items) > _MOST_LISTED:
        lines.append(f"- and {len(items) - _MOST_LISTED} more\n")
    return "".join(lines)
