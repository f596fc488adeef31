"""One way to get at the columns of arrays, sparse matrices and each library's frames.

Frames are read through their own library, because a common layer costs more per column than a
small forest takes to predict.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies as libraries
from scipy import sparse

from bagkit._data import values
from bagkit._data.matrices import as_array, as_compressed, check_shape
from bagkit._data.names import frame_labels
from bagkit._data.values import Column, Measured
from bagkit._typing import Array, Container, Ints, Table


class Source(ABC):
    """The columns of one X."""

    table: Table | None = None  # X itself, if it is numbers that need no converting

    def __init__(self, X: Container) -> None:
        self.X = X
        self.shape: tuple[int, int] = X.shape
        check_shape(self.shape)

    def keep(self, column: Array) -> Table:
        """Return a converted column in the form in which it waits for the others."""
        return column

    @abstractmethod
    def widths(self) -> Ints:
        """Return per column the bytes of the float that holds it, or 0 if `block` can't read it."""

    @abstractmethod
    def block(self, columns: Ints | None) -> Array:
        """Return these columns, or all, in one array that converts to floats."""

    @abstractmethod
    def column(self, j: int, as_levels: bool) -> Column:
        """Return one column. With `as_levels`, large integers are kept exact."""

    @abstractmethod
    def rows(self) -> Sequence[Sequence[Any]] | None:
        """Return the cells as Python objects, or None if that would change them."""


def open_source(X: Container) -> Source:
    if isinstance(X, (np.ndarray, list, tuple)):
        return ArraySource(as_array(X))
    if libraries.is_pandas_dataframe(X):
        return SparseSource(as_compressed(X.sparse.to_coo())) if _is_sparse(X) else PandasSource(X)
    if libraries.is_polars_dataframe(X):
        return PolarsSource(X)
    if sparse.issparse(X):
        check_shape(X.shape)
        return SparseSource(as_compressed(X))
    if frame_labels(X) is None:
        return ArraySource(as_array(X))
    arrow = libraries.get_pyarrow()
    if arrow and isinstance(X, (arrow.Table, arrow.RecordBatch)):
        return ArrowSource(arrow.table(X))
    return ArrowSource(nw.from_native(X, eager_only=True).to_arrow())


def _is_sparse(frame: Any) -> bool:
    """Return whether all of a pandas frame's columns are numbers that leave their zeros out."""
    if 0 in frame.shape or frame.shape[0] == 1:  # one row is small, and asking for dtypes is slow
        return False
    sparse_dtype = libraries.get_pandas().SparseDtype
    return all(
        isinstance(dtype, sparse_dtype)
        and _width(dtype.subtype)
        and values.read_value(dtype.fill_value)[1] == 0
        for dtype in frame.dtypes.tolist()
    )


def _width(dtype: Any) -> int:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fiub":
        return 0
    return 4 if np.can_cast(dtype, np.float32) else 8


def _per_column(keys: Sequence[Any], width_of: dict[Any, int]) -> Ints:
    return np.fromiter(map(width_of.__getitem__, keys), np.int8, len(keys))


class ArraySource(Source):
    def __init__(self, X: Container) -> None:
        super().__init__(X)
        if X.dtype.kind in "fiub":
            self.table = X

    def widths(self) -> Ints:
        width = _width(self.X.dtype)
        if self.X.dtype == object and values.NUMBER_TYPES.issuperset(map(type, self.X.flat)):
            width = 8
        return np.full(self.shape[1], width)

    def block(self, columns: Ints | None) -> Array:
        return np.asarray(self.X if columns is None else self.X[:, columns])

    def column(self, j: int, as_levels: bool) -> Column:
        return values.read_array(self.X[:, j], as_levels)

    def rows(self) -> Sequence[Sequence[Any]] | None:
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

    def rows(self) -> None:
        return None


class PandasSource(Source):
    @cached_property
    def dtypes(self) -> list[Any]:
        return list(self.X.dtypes.tolist())

    def widths(self) -> Ints:
        # By type, since hashing a categorical dtype reads all of its categories.
        types = list(map(type, self.dtypes))
        examples = dict(zip(types, self.dtypes, strict=True))
        return _per_column(types, {kind: _width(dtype) for kind, dtype in examples.items()})

    def block(self, columns: Ints | None) -> Array:
        frame = self.X if columns is None else self.X.take(columns, axis=1)
        # Booleans beside numbers would otherwise come out as objects.
        has_booleans = np.dtypes.BoolDType in set(map(type, self.dtypes))
        return np.asarray(frame.to_numpy(np.float64 if has_booleans else None))

    def column(self, j: int, as_levels: bool) -> Column:
        pandas = libraries.get_pandas()
        series, dtype = self.X.iloc[:, j], self.dtypes[j]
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
            width = _width(getattr(dtype, "numpy_dtype", None)) or 8
            return Measured("number", series.to_numpy(f"f{width}", na_value=np.nan))
        cells = series.to_numpy()
        if cells.dtype == object and pandas.api.types.infer_dtype(cells) == "string":
            codes, distinct = pandas.factorize(cells)
            return values.from_codes(distinct.tolist(), codes)
        return values.read_array(cells, as_levels)

    def rows(self) -> Sequence[Sequence[Any]]:
        return list(self.X.to_numpy(object).tolist())


class PolarsSource(Source):
    def widths(self) -> Ints:
        pl = libraries.get_polars()
        narrow = (pl.Float32, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16, pl.Boolean)
        wide = (pl.Float64, pl.Int32, pl.Int64, pl.UInt32, pl.UInt64)
        types = list(map(type, self.X.dtypes))
        return _per_column(types, {t: 4 * (t in narrow) + 8 * (t in wide) for t in set(types)})

    def block(self, columns: Ints | None) -> Array:
        return np.asarray((self.X if columns is None else self.X[:, columns]).to_numpy())

    def column(self, j: int, as_levels: bool) -> Column:
        pl = libraries.get_polars()
        series = self.X.to_series(j)
        dtype = series.dtype
        declared = dtype in (pl.Categorical, pl.Enum)
        if declared or dtype == pl.String:
            texts = series.cast(pl.String)
            distinct = texts.unique().drop_nulls()
            codes = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
            return values.from_codes(distinct.to_list(), codes.to_numpy(), declared)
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

    def rows(self) -> Sequence[Sequence[Any]] | None:
        # Python's times stop at microseconds.
        return None if any(d.is_temporal() for d in self.X.dtypes) else list(self.X.rows())


class ArrowSource(Source):
    def widths(self) -> Ints:
        pa = libraries.get_pyarrow()
        narrow = {t.id for t in (pa.float32(), pa.int8(), pa.int16(), pa.uint8(), pa.uint16())}
        wide = {t.id for t in (pa.float64(), pa.int32(), pa.int64(), pa.uint32())}
        ids = [dtype.id for dtype in self.X.schema.types]
        return _per_column(ids, {i: 4 * (i in narrow) + 8 * (i in wide) for i in set(ids)})

    def block(self, columns: Ints | None) -> Array:
        table = self.X if columns is None else self.X.select(columns.tolist())
        batches = [batch for batch in table.to_batches() if len(batch)]
        parts = [batch.to_tensor(null_to_nan=True, row_major=False).to_numpy() for batch in batches]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)

    def column(self, j: int, as_levels: bool) -> Column:
        return _read_arrow(self.X.column(j), as_levels)

    def rows(self) -> Sequence[Sequence[Any]] | None:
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
        codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        used, codes = values.drop_unused(codes, len(coded.dictionary))
        return values.from_codes(coded.dictionary.take(used).to_pylist(), codes, declared)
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
