"""Arrays and sparse matrices, checked so that kernels can trust them."""

import numpy as np
from scipy import sparse

from bagkit._data.names import not_a_table
from bagkit._data.values import complex_data
from bagkit._typing import Array, Container, Table


def check_has_cells(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise not_a_table(len(shape))
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def as_array(X: Container) -> Array:
    """Return a plain array in which lists keep each cell's type and masked cells are missing."""
    if isinstance(X, (list, tuple)):
        cells = np.array(X, dtype=object)
        if cells.ndim == 1 and any(isinstance(row, (list, tuple, np.ndarray)) for row in X):
            raise ValueError("The rows of X differ in length. Fill the gaps with None.")
        if cells.ndim == 1 and any(isinstance(row, dict) for row in X):
            raise TypeError("The rows of X are dicts. Make a frame of them: pandas.DataFrame(X).")
        return cells
    if not np.ma.isMaskedArray(X) or not np.ma.is_masked(X):
        return np.asarray(X)
    if X.dtype.kind in "fiubc":
        return np.asarray(np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan))
    if X.dtype.kind in "Mm":
        return np.asarray(X.filled(X.dtype.type("NaT")))
    cells = np.asarray(X).astype(object)
    cells[X.mask] = None
    return cells


def as_compressed(X: Container) -> Table:
    """Return a CSR or CSC matrix with valid, sorted, distinct indices, leaving X as it is."""
    if X.dtype.kind == "c":
        raise complex_data()
    # SciPy's own conversions trust the indices, so they are checked first.
    if X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _require(len(indices) == len(X.data) and _all_below(indices, size))
    elif X.format == "bsr":
        _check_compressed(X, X.shape[0] // X.blocksize[0], X.shape[1] // X.blocksize[1])
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    _check_compressed(X, *(X.shape if X.format == "csr" else X.shape[::-1]))
    _require(X.data.ndim == 1)

    # A new matrix on the same arrays: X's own note of being canonical may be out of date.
    n_stored = X.indptr[-1]
    matrix = type(X)((X.data[:n_stored], X.indices[:n_stored], X.indptr), shape=X.shape)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def replace_columns(X: Table, columns: dict[int, Table]) -> Table:
    """Return a CSC matrix in which some of X's columns are swapped for one-column matrices."""
    order = np.arange(X.shape[1])
    order[list(columns)] = X.shape[1] + np.arange(len(columns))
    return sparse.hstack([X, *columns.values()], format="csc", dtype=np.float64)[:, order]


def _check_compressed(X: Container, n_runs: int, run_length: int) -> None:
    starts, indices = X.indptr, X.indices
    _require(starts.dtype.kind == indices.dtype.kind == "i" and indices.ndim == 1)
    _require(starts.shape == (n_runs + 1,) and starts[0] == 0)
    _require(starts[-1] <= min(len(indices), len(X.data)) and (starts[:-1] <= starts[1:]).all())
    _require(_all_below(indices[: starts[-1]], run_length))


def _all_below(indices: Array, size: int) -> bool:
    return len(indices) == 0 or bool(indices.min() >= 0 and indices.max() < size)


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError(
            "X is a damaged sparse matrix: its indices do not fit its shape and data. Build it "
            "again from its rows, columns and values."
        )
