"""One way to get at the columns of arrays, sparse matrices and each library's frames.

Frames are read through their own library, because a common layer costs more per column than a
small forest takes to predict.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies as libraries
from scipy import sparse

from bagkit._data import values
from bagkit._data.matrices import as_array, as_compressed, check_has_cells
from bagkit._data.names import is_arrow_frame, is_frame
from bagkit._data.values import Column, Measured
from bagkit._typing import Array, Container, Ints, Table

_FEW_COLUMNS = 10
_FEW_ROWS = 1000  # Python hashes these in the time that polars takes to plan a query


class Source(ABC):
    """The columns of one X."""

    table: Table | None = None  # X itself, if it is numbers that need no converting

    def __init__(self, X: Container) -> None:
        self.X = X
        self.shape: tuple[int, int] = X.shape
        check_has_cells(self.shape)

    def keep(self, column: Array) -> Table:
        """Return a converted column in the form in which it waits for the others."""
        return column

    @property
    @abstractmethod
    def widths(self) -> Ints:
        """Per column, the bytes of the float that holds it, or 0 if `block` can't read it."""

    @abstractmethod
    def block(self, columns: Ints | None) -> Array:
        """Return these columns, or all, in one array that converts to floats."""

    @abstractmethod
    def column(self, j: int, as_levels: bool) -> Column:
        """Return one column. With `as_levels`, large integers are kept exact."""

    @abstractmethod
    def rows(self, has_levels: bool) -> Sequence[Sequence[Any]] | None:
        """Return the cells as Python objects, or None if that would change them."""


def open_source(X: Container) -> Source:
    if isinstance(X, (np.ndarray, list, tuple)):
        return ArraySource(as_array(X))
    if libraries.is_pandas_dataframe(X):
        source = PandasSource(X)
        return SparseSource(as_compressed(X.sparse.to_coo())) if source.is_sparse() else source
    if libraries.is_polars_dataframe(X):
        return PolarsSource(X)
    if sparse.issparse(X):
        check_has_cells(X.shape)
        return SparseSource(as_compressed(X))
    if not is_frame(X):
        return ArraySource(as_array(X))
    if not is_arrow_frame(X):
        return ArrowSource(nw.from_native(X, eager_only=True).to_arrow())
    table_type = libraries.get_pyarrow().Table
    return ArrowSource(X if isinstance(X, table_type) else table_type.from_batches([X]))


def _width(dtype: Any) -> int:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fiub":
        return 0
    return 4 if np.can_cast(dtype, np.float32) else 8


def _per_column(keys: list[Any], width_of: Callable[[Any], int]) -> Ints:
    """Return the width of each column, asking once for each distinct key."""
    if keys.count(keys[0]) == len(keys):  # as in most wide frames
        return np.full(len(keys), width_of(keys[0]), np.int8)
    widths = {key: width_of(key) for key in set(keys)}
    return np.fromiter(map(widths.__getitem__, keys), np.int8, len(keys))


class ArraySource(Source):
    def __init__(self, X: Container) -> None:
        super().__init__(X)
        if X.dtype.kind in "fiub":
            self.table = X

    @property
    def widths(self) -> Ints:
        width = _width(self.X.dtype)
        if self.X.dtype == object and values.NUMBER_TYPES.issuperset(map(type, self.X.flat)):
            width = 8
        return np.full(self.shape[1], width)

    def block(self, columns: Ints | None) -> Array:
        return np.asarray(self.X if columns is None else self.X[:, columns])

    def column(self, j: int, as_levels: bool) -> Column:
        return values.read_array(self.X[:, j], as_levels)

    def rows(self, has_levels: bool) -> Sequence[Sequence[Any]] | None:
        return None if self.X.dtype.kind in "Mm" else list(self.X.tolist())


class SparseSource(ArraySource):
    """Its table stays sparse, so it is only ever read one column at a time."""

    @cached_property
    def _by_column(self) -> Table:
        return self.X.tocsc()

    def column(self, j: int, as_levels: bool) -> Column:
        return Measured("number", self._by_column[:, [j]].toarray().ravel())

    def keep(self, column: Array) -> Table:
        return sparse.csc_array(column[:, None])

    def rows(self, has_levels: bool) -> None:
        return None


class PandasSource(Source):
    @cached_property
    def dtypes(self) -> list[Any]:
        return list(self.X.dtypes.tolist())

    def is_sparse(self) -> bool:
        """Return whether all columns are numbers that leave their zeros out."""
        sparse_dtype = libraries.get_pandas().SparseDtype
        return self.shape[0] > 1 and all(  # one row is small, and asking for dtypes is slow
            isinstance(dtype, sparse_dtype)
            and _width(dtype.subtype)
            and values.read_value(dtype.fill_value)[1] == 0
            for dtype in self.dtypes
        )

    @cached_property
    def widths(self) -> Ints:
        def width_of(kind: type) -> int:
            dtype = self.dtypes[types.index(kind)]
            if dtype.kind not in "fiub" or isinstance(dtype, libraries.get_pandas().ArrowDtype):
                return 0  # all of Arrow's types share one class
            return _width(getattr(dtype, "numpy_dtype", dtype))  # nullable numbers have one

        # By class, since hashing a categorical dtype reads all of its categories.
        types = list(map(type, self.dtypes))
        return _per_column(types, width_of)

    @cached_property
    def _series(self) -> list[Any] | None:
        """All columns, unless few will be asked for: `iloc` costs twice as much for each."""
        is_worth_it = np.count_nonzero(self.widths) <= max(_FEW_COLUMNS, self.shape[1] // 2)
        return [series for _, series in self.X.items()] if is_worth_it else None

    def block(self, columns: Ints | None) -> Array:
        if columns is not None and self._series:
            return np.array([values.as_numbers(self.column(j, False)) for j in columns]).T
        frame = self.X if columns is None else self.X.take(columns, axis=1)
        return np.asarray(frame.to_numpy(f"f{self.widths.max()}", na_value=np.nan))

    def column(self, j: int, as_levels: bool) -> Column:
        pandas = libraries.get_pandas()
        series, dtype = self._series[j] if self._series else self.X.iloc[:, j], self.dtypes[j]
        if isinstance(dtype, pandas.CategoricalDtype):
            used, codes = values.drop_unused(series.array.codes, len(dtype.categories))
            return values.from_codes(dtype.categories.take(used).tolist(), codes, declared=True)
        if isinstance(dtype, pandas.ArrowDtype):
            arrow = libraries.get_pyarrow()
            return _read_arrow(arrow.table({"cells": series.array})[0], as_levels)
        if isinstance(dtype, pandas.DatetimeTZDtype):
            return values.read_times(series.array.tz_convert(None).to_numpy())
        if isinstance(dtype, pandas.PeriodDtype):
            return values.read_times(series.array.start_time.to_numpy())
        if isinstance(dtype, pandas.StringDtype) or (as_levels and dtype.kind in "iu"):
            codes, distinct = series.array.factorize()
            return values.from_codes(distinct.to_numpy(object).tolist(), codes)
        if not isinstance(dtype, np.dtype) and dtype.kind in "fiub":  # nullable or sparse
            return Measured("number", series.to_numpy(f"f{self.widths[j] or 8}", na_value=np.nan))
        cells = series.to_numpy()
        if cells.dtype == object and pandas.api.types.infer_dtype(cells) == "string":
            codes, distinct = pandas.factorize(cells)
            return values.from_codes(distinct.tolist(), codes)
        return values.read_array(cells, as_levels)

    def rows(self, has_levels: bool) -> Sequence[Sequence[Any]]:
        if has_levels and self.shape[0] == 1:
            # `iloc` is much quicker at text, but it rounds or refuses a mixture of numbers alone.
            with suppress(TypeError, ValueError):
                if (row := self.X.iloc[0]).dtype.kind == "O":
                    return [row.tolist()]
        return list(self.X.to_numpy(object).tolist())


class PolarsSource(Source):
    @property
    def widths(self) -> Ints:
        pl = libraries.get_polars()
        narrow = (pl.Float32, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16, pl.Boolean)
        wide = (pl.Float64, pl.Int32, pl.Int64, pl.UInt32, pl.UInt64)
        types = list(map(type, self.X.dtypes))
        return _per_column(types, lambda kind: 4 * (kind in narrow) + 8 * (kind in wide))

    def block(self, columns: Ints | None) -> Array:
        return np.asarray((self.X if columns is None else self.X[:, columns]).to_numpy())

    def column(self, j: int, as_levels: bool) -> Column:
        pl = libraries.get_polars()
        series = self.X.to_series(j)
        dtype = series.dtype
        declared = isinstance(dtype, (pl.Categorical, pl.Enum))
        if declared or dtype == pl.String:
            if len(series) <= _FEW_ROWS:
                return values.from_cells(series.to_list(), declared)
            distinct = series.unique().drop_nulls()
            if declared:  # its own codes will do, once the gaps among them are closed
                distinct = distinct[distinct.to_physical().arg_sort()]
            coded = series if declared else series.cast(pl.Enum(distinct))
            codes = coded.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            _, codes = values.drop_unused(codes, codes.max() + 1)
            return values.from_codes(distinct.to_list(), codes, declared)
        if dtype == pl.Time:
            return values.read_times(series.cast(pl.Duration("ns")).to_numpy())
        if dtype.is_temporal():
            return values.read_times(series.to_numpy())
        if dtype.is_nested():
            raise values.unusable(dtype)
        if dtype in (pl.Boolean, pl.Float32):
            return Measured("number", series.cast(pl.Float32).to_numpy())
        if dtype.is_float() or (dtype.is_integer() and not as_levels):
            return Measured("number", series.cast(pl.Float64).to_numpy())
        return values.read_array(np.fromiter(series.to_list(), object), as_levels)

    def rows(self, has_levels: bool) -> Sequence[Sequence[Any]] | None:
        # Python's times stop at microseconds.
        return None if any(d.is_temporal() for d in self.X.dtypes) else list(self.X.rows())


class ArrowSource(Source):
    @property
    def widths(self) -> Ints:
        pa = libraries.get_pyarrow()
        narrow = {t.id for t in (pa.float32(), pa.int8(), pa.int16(), pa.uint8(), pa.uint16())}
        wide = {t.id for t in (pa.float64(), pa.int32(), pa.int64(), pa.uint32())}
        ids = [dtype.id for dtype in self.X.schema.types]
        return _per_column(ids, lambda i: 4 * (i in narrow) + 8 * (i in wide))

    def block(self, columns: Ints | None) -> Array:
        table = self.X if columns is None else self.X.select(columns.tolist())
        batches = [batch for batch in table.to_batches() if len(batch)]
        parts = [batch.to_tensor(null_to_nan=True, row_major=False).to_numpy() for batch in batches]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)

    def column(self, j: int, as_levels: bool) -> Column:
        return _read_arrow(self.X.column(j), as_levels)

    def rows(self, has_levels: bool) -> Sequence[Sequence[Any]] | None:
        if any(map(libraries.get_pyarrow().types.is_temporal, self.X.schema.types)):
            return None
        return list(zip(*(column.to_pylist() for column in self.X.columns), strict=True))


def _read_arrow(cells: Any, as_levels: bool) -> Column:
    """Read a chunked array."""
    pa = libraries.get_pyarrow()
    dtype, types = cells.type, pa.types
    declared = types.is_dictionary(dtype)
    if types.is_string(dtype) or types.is_string_view(dtype):
        cells = cells.cast(pa.large_string())
    if declared or types.is_large_string(cells.type) or (as_levels and types.is_integer(dtype)):
        coded = (cells if declared else cells.dictionary_encode()).combine_chunks()
        distinct, codes = coded.dictionary, coded.indices.cast(pa.int64())
        codes = (codes.fill_null(-1) if codes.null_count else codes).to_numpy()
        if declared:
            used, codes = values.drop_unused(codes, len(distinct))
            distinct = distinct.take(used)
        return values.from_codes(distinct.to_pylist(), codes, declared)
    if types.is_time(dtype):
        ticks = cells.cast(pa.time64("ns")).cast(pa.int64())
        return values.read_times(ticks.cast(pa.duration("ns")).to_numpy())
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        return values.read_times(cells.to_numpy())
    if types.is_nested(dtype):
        raise values.unusable(dtype)
    if types.is_boolean(dtype):
        return Measured("number", cells.cast(pa.float32()).to_numpy())
    if types.is_integer(dtype) or types.is_floating(dtype):
        return Measured("number", cells.to_numpy())
    return values.read_array(np.fromiter(cells.to_pylist(), object), as_levels)
