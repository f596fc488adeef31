"""The checked arguments of `fit`, and a fingerprint by which to know them again."""

import math
from dataclasses import dataclass
from functools import cached_property
from zlib import crc32

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from scipy import sparse

from bagkit._data.containers import as_container, is_mapped, shape_of, take_rows
from bagkit._data.names import column_labels, is_arrow_frame
from bagkit._data.sources import open_source
from bagkit._data.targets import as_values, read_groups, read_target
from bagkit._data.weights import read_weights
from bagkit._members.base import Target
from bagkit._typing import Array, Container, Floats, Ints, State

_PROBED_ROWS = 32
_MANY_ROWS = 1000
_MOST_CELLS_SUMMED = 2**22
# The text of other objects may hold an address, or an order that varies between processes.
_PRINTABLE = (str, int, float, list, tuple, dict, np.generic, np.ndarray)


@dataclass(frozen=True)
class Training:
    X: Container  # the caller's own container; members check its values
    n_rows: int
    n_columns: int | None  # None for a sequence, such as of texts
    labels: Array | None  # of a frame's columns
    target: Target
    sample_weight: Floats | None
    groups: Ints | None

    def fingerprint(self, rows: Ints) -> State:
        """Sum up y, the weights, X at a few of `rows`, and all numbers in a modest, dense X.

        The other rows of a file stay unread.
        """
        rows = rows[:: max(1, len(rows) // _PROBED_ROWS)][:_PROBED_ROWS].copy()
        return {
            "n_rows": self.n_rows,
            "rows": rows,
            "checksum": self._checksum(rows),
            "numbers": self._sum_of_numbers(),
            "weights": self._sum_of_weights(),
        }

    def matches(self, fingerprint: State) -> bool:
        """Tell whether this is the data of an earlier fit, with its rows in the same order."""
        if fingerprint["n_rows"] != self.n_rows:
            return False
        each = [fingerprint, *fingerprint.get("others", ())]  # a merged ensemble has several
        numbers = self._sum_of_numbers()
        if any(
            numbers.get(form, old) != old for one in each for form, old in one["numbers"].items()
        ):
            return False
        return all(
            one["checksum"] == self._checksum(one["rows"])
            or one["checksum"] == self._checksum(one["rows"], early=True)
            for one in each
        )

    def has_weights_of(self, fingerprint: State) -> bool:
        """Tell whether these are the weights of an earlier fit, at any scale."""
        old, new = fingerprint["weights"], self._sum_of_weights()
        return old is new if old is None or new is None else math.isclose(old, new, rel_tol=1e-6)

    def _sum_of_weights(self) -> float | None:
        weights = self.sample_weight
        if weights is None or (weights == weights[0]).all():
            return None
        return float(
            np.average(np.sin(np.arange(self.n_rows)) + 2, weights=weights / weights.max())
        )

    @cached_property
    def _numbers(self) -> Array | None:
        """The numeric columns of a modest, dense X, as one array."""
        if self.n_columns is None or self.n_rows * self.n_columns > _MOST_CELLS_SUMMED:
            return None
        X = self.X
        if is_pandas_dataframe(X):
            X = X.select_dtypes("number")
            if self.n_rows > _MANY_ROWS and X.iloc[:1].to_numpy().dtype == object:
                return None  # nullable numbers, which would be made into objects for nothing
            X = X.to_numpy()
        if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf" or X.itemsize > 8:
            return None
        return None if is_mapped(X) else np.asarray(X)

    def _sum_of_numbers(self) -> dict[str, int]:
        """Return a checksum, under the name of the dtype and shape for which it holds."""
        X = self._numbers
        if X is None:
            return {}
        bits = X.view(f"u{X.itemsize}")
        sums = np.einsum("ij...->i...", bits) << (X.dtype.kind == "f")  # a NaN has either sign
        return {f"{X.dtype.str}{X.shape}": crc32(sums.tobytes())}

    def _checksum(self, rows: Ints, *, early: bool = False) -> int:
        """Sum up y and some rows of X; with `early`, as the first saved models did."""
        checksum = crc32(np.ascontiguousarray(self.target.encoded).data)
        probe = take_rows(self.X, rows) if early else self._probe(rows)
        return crc32(_as_bytes(probe, print_floats=early), checksum)

    def _probe(self, rows: Ints) -> Container:
        """Return some rows, as an array where that saves going through a frame's columns."""
        if self._numbers is not None and self._numbers.shape[1] == self.n_columns:
            return self._numbers[rows]
        probe = take_rows(self.X, rows)
        if is_polars_dataframe(probe) or is_arrow_frame(probe):
            source = open_source(probe)
            return source.block(None) if source.widths.all() else probe
        return probe


def _as_bytes(X: Container, *, print_floats: bool = False) -> bytes:
    """Return the same bytes for the same values, in any process."""
    if sparse.issparse(X):
        X = X.tocsr()
        X.sum_duplicates()
        return _as_bytes(X.data) + _as_bytes(X.indices)
    with np.errstate(invalid="ignore"):  # pandas casts the gaps among integer categories
        cells = X if isinstance(X, list) else as_values(X).ravel()
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        numbers = cells.astype(np.float64)
        numbers[np.isnan(numbers)] = np.nan  # there are many NaNs
        return numbers.tobytes()
    # Printing the floats of a wide frame takes longer than fitting it.
    unprinted = () if print_floats else float
    floats = np.array([cell for cell in cells if isinstance(cell, unprinted)], np.float64)
    texts = [
        "." if isinstance(cell, unprinted) else str(cell) if isinstance(cell, _PRINTABLE) else ""
        for cell in cells
    ]
    return "\0".join(texts).encode(errors="replace") + _as_bytes(floats)


def read_training(
    X: Container, y: Container, sample_weight: Container, groups: Container, *, classify: bool
) -> Training:
    """Check everything but the values in X."""
    X = as_container(X)
    n_rows, n_columns = shape_of(X)
    for count, unit in ((n_rows, "sample"), (n_columns, "feature")):
        if count == 0:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={getattr(X, 'shape', (0,))}) while a minimum of 1 is "
                "required."
            )
    weights = read_weights(sample_weight, n_rows)
    kept = None if weights is None or weights.all() else weights > 0
    target = read_target(y, n_rows, classify=classify, kept=kept)
    codes = None if groups is None else read_groups(groups, n_rows)
    return Training(X, n_rows, n_columns, column_labels(X), target, weights, codes)
