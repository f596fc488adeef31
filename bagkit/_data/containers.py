"""Take rows and columns from X without changing what kind of container it is."""

from collections import Counter
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy import sparse

from bagkit._data.names import frame_labels, is_frame
from bagkit._typing import Container, Ints


def as_container(X: Container, *, as_table: bool = True) -> Container:
    """Return X in a form whose rows can be taken, copying it only if it has none.

    With `as_table`, a list of equally long lists becomes an array. Other lists stay lists.
    """
    if isinstance(X, np.ndarray):
        X = np.asarray(X) if isinstance(X, np.matrix) else X
    elif sparse.issparse(X):
        return X if X.format in ("csr", "csc") else X.tocsr()
    elif isinstance(X, list | tuple):
        return _as_table(list(X)) if as_table else list(X)
    elif is_frame(X) or _is_series(X):
        return X
    elif hasattr(X, "to_pylist"):
        return X.to_pylist()
    elif hasattr(X, "__array__") or hasattr(X, "__len__"):
        given, X = X, np.asarray(X)
        X = X if X.ndim else given
    if not getattr(X, "ndim", 0):
        raise TypeError(
            "X must hold one entry per row: an array, a sparse matrix, a frame or a list. "
            f"Got {type(X).__name__}."
        )
    return X


def _is_series(X: Container) -> bool:
    return isinstance(nw.from_native(X, series_only=True, pass_through=True), nw.Series)


def _as_table(rows: list[Any]) -> Container:
    if not rows or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return rows
    try:
        table = np.asarray(rows)
    except ValueError:  # ragged, as lists of tokens are
        return rows
    # NumPy would turn the numbers that stand beside text into text.
    return np.array(rows, dtype=object) if table.dtype.kind in "US" else table


def is_mapped(X: Container) -> bool:
    """Tell whether X is an array whose values lie in a file."""
    while isinstance(X, np.ndarray):
        if getattr(X, "filename", None) is not None:
            return True
        X = X.base
    return False


def shape_of(X: Container) -> tuple[int, int | None]:
    """Return the number of rows and of columns, which is None for a sequence such as of texts."""
    shape: Any = X.shape if hasattr(X, "shape") else (len(X),)
    return int(shape[0]), int(shape[1]) if len(shape) > 1 else None


def take_rows(X: Container, rows: Ints) -> Container:
    """Return the given rows, repeats included."""
    if isinstance(X, np.ndarray):
        # `take` is the quicker, but would first copy all of an array in another layout.
        return np.asarray(X.take(rows, axis=0) if X.flags.c_contiguous else X[rows])
    if sparse.issparse(X):
        return X[rows]
    if isinstance(X, list | tuple):
        return [X[row] for row in rows.tolist()]
    if is_pandas_dataframe(X) or is_pandas_series(X):
        taken = X.take(rows)
        # Repeated index labels would break transformers that join their outputs on the index.
        return taken if taken.index.is_unique else taken.reset_index(drop=True)
    return nw.from_native(X, allow_series=True)[rows].to_native()


def take_columns(X: Container, columns: Ints | None) -> Container:
    """Return the given columns, or all for None. In a frame, a repeated column gets a new name."""
    if columns is None:
        return X
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[:, columns]
    labels = frame_labels(X) or []
    picked = [labels[column] for column in columns]
    if is_pandas_dataframe(X):
        return X.take(columns, axis=1).set_axis(_distinct(picked), axis=1)
    pairs = zip(picked, _distinct(picked), strict=True)
    frame = nw.from_native(X, eager_only=True)
    return frame.select(*(frame.get_column(old).alias(new) for old, new in pairs)).to_native()


def _distinct(labels: list[Any]) -> list[Any]:
    if len(set(labels)) == len(labels):
        return labels
    if not isinstance(labels[0], str):
        return list(range(len(labels)))
    seen: Counter[str] = Counter()
    names = []
    for label in labels:
        seen[label] += 1
        names.append(label if seen[label] == 1 else f"{label}__copy{seen[label]}")
    return names
