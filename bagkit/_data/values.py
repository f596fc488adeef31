"""What a cell or a column holds, whichever library it came from."""

import datetime as dt
from decimal import Decimal
from enum import Enum
from numbers import Complex, Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
from narwhals.dependencies import get_pandas

from bagkit._typing import Array, Floats, Ints

ValueKind: TypeAlias = Literal["number", "date", "duration", "text"]
#: A value in a form that compares equal across libraries. Dates and durations are seconds.
Key: TypeAlias = str | int | float

#: Types that `astype(float)` converts rightly in an object array; None becomes NaN.
NUMBER_TYPES = frozenset({float, int, bool, type(None), np.float64, np.float32, np.int64, np.bool_})

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15}
_EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=dt.UTC)
_MISSING = (None, None)


class Measured(NamedTuple):
    """A column of numbers, or of dates or durations in seconds."""

    kind: ValueKind
    values: Array  # any real dtype; NaN where missing


class Coded(NamedTuple):
    """A column as its distinct values, and each row's place among them."""

    kinds: frozenset[ValueKind]  # empty if every row is missing
    keys: list[Any]  # each a Key or None (missing); all occur, and two may be equal
    codes: Ints  # -1 also stands for missing
    declared: bool = False  # whether its dtype says that it is categorical


Column: TypeAlias = Measured | Coded


def read_value(value: Any) -> tuple[ValueKind, Key] | tuple[None, None]:
    """Return one cell's kind and key, or two Nones if it is missing."""
    exact_type = type(value)
    if exact_type is str:
        return "text", value
    if exact_type is int:
        return "number", value
    if exact_type is float:
        return ("number", value) if value == value else _MISSING
    pandas = get_pandas()
    if value is None or value is np.ma.masked:
        return _MISSING
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return _MISSING
    if isinstance(value, (np.datetime64, np.timedelta64)):  # timedelta64 passes for an integer
        kind, seconds = read_times(np.array([value]))
        return _MISSING if np.isnat(value) else (kind, float(seconds[0]))
    if isinstance(value, (dt.date, dt.time, dt.timedelta)):
        return _read_time(value)
    if isinstance(value, (Integral, np.bool_)):
        return "number", int(value)
    if isinstance(value, (Real, Decimal)):
        return read_value(float(value))
    if isinstance(value, str):
        return "text", str.__str__(value)  # a string enum prints its name but equals its value
    if isinstance(value, bytes):
        return "text", value.decode(errors="backslashreplace")
    if pandas and isinstance(value, pandas.Period):
        return _read_time(value.start_time)
    if pandas and isinstance(value, pandas.Interval):
        # Bins of integers get float bounds once a value is missing; both must read alike.
        bounds = [read_value(bound)[1] for bound in (value.left, value.right)]
        return "text", f"{value.closed}-closed {[tidy(bound) for bound in bounds]}"
    if isinstance(value, (Enum, UUID)):
        return "text", str(value)
    if isinstance(value, Complex):
        raise complex_data()
    raise unusable(exact_type.__name__)


def tidy(key: Any) -> Any:
    """Return a whole float as the int that it equals, and any other key as it is."""
    return int(key) if type(key) is float and key.is_integer() else key


def complex_data() -> ValueError:
    return ValueError("Complex data not supported. Give real and imaginary parts a column each.")


def unusable(type_name: object) -> TypeError:
    return TypeError(
        f"Each cell of the X argument must be a string, a number, a date or missing, not "
        f"{type_name}. Expand such values into columns of their own, or drop them."
    )


def _read_time(value: dt.date | dt.time | dt.timedelta) -> tuple[ValueKind, float]:
    kind: ValueKind = "duration"
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
    elif isinstance(value, dt.datetime):
        kind, value = "date", value - (_EPOCH if value.utcoffset() is None else _EPOCH_UTC)
    elif isinstance(value, dt.date):
        kind, value = "date", value - _EPOCH.date()
    nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    return kind, value.days * 86_400 + value.seconds + nanoseconds / 10**9


def read_times(values: Array) -> Measured:
    """Return NumPy dates or durations as seconds."""
    unit = np.datetime_data(values.dtype)[0]
    if unit not in _TICKS_PER_SECOND:
        unit = "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    # Whole seconds and the rest are converted apart, so that the unit cannot affect rounding.
    whole, rest = np.divmod(ticks, _TICKS_PER_SECOND[unit])
    seconds: Floats = whole + rest / _TICKS_PER_SECOND[unit]
    seconds[np.isnat(values)] = np.nan
    return Measured("date" if values.dtype.kind == "M" else "duration", seconds)


def read_array(values: Array, as_levels: bool) -> Column:
    """Read a one-dimensional array. With `as_levels`, large integers are kept exact."""
    if values.dtype.kind in "fiub":
        return Measured("number", values)
    if values.dtype.kind in "Mm":
        return read_times(values)
    if values.dtype.kind == "c":
        raise complex_data()
    cells = values.tolist()
    if not as_levels and NUMBER_TYPES.issuperset(map(type, cells)):
        return Measured("number", values.astype(np.float64))
    return from_cells(cells)


def from_cells(cells: list[Any], declared: bool = False) -> Coded:
    """Read a column of Python objects."""
    try:
        distinct = list(dict.fromkeys(cells))
    except TypeError:  # reading each unhashable cell names its type
        return from_codes(cells, np.arange(len(cells)))
    place = dict(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(place.__getitem__, cells), np.intp, len(cells))
    return from_codes(distinct, codes, declared)


def from_codes(distinct: list[Any], codes: Ints, declared: bool = False) -> Coded:
    """Read a column that its library has split into distinct values and codes."""
    if set(map(type, distinct)) - {type(None)} == {str}:
        return Coded(frozenset({"text"}), distinct, codes, declared)
    cells = list(map(read_value, distinct))
    kinds = frozenset(kind for kind, _ in cells if kind is not None)
    return Coded(kinds, [key for _, key in cells], codes, declared)


def drop_unused(codes: Ints, n_values: int) -> tuple[Ints, Ints]:
    """Return which of a dictionary's values occur, and the codes renumbered to match."""
    occurs = np.zeros(n_values + 1, dtype=bool)  # the last place takes the -1s
    occurs[codes] = True
    used = np.flatnonzero(occurs[:-1])
    if len(used) == n_values:
        return used, codes
    renumbered = np.full(n_values + 1, -1)
    renumbered[used] = np.arange(len(used))
    return used, renumbered.take(codes)


def as_coded(column: Column) -> Coded:
    if isinstance(column, Coded):
        return column
    distinct, codes = np.unique(column.values, return_inverse=True)
    coded = from_codes(distinct.tolist(), codes)
    return coded._replace(kinds=frozenset({column.kind}) if coded.kinds else frozenset())


def as_numbers(column: Column) -> Array:
    """Return the values of a column that holds no text."""
    if isinstance(column, Measured):
        return column.values
    return np.array([*column.keys, None], dtype=np.float64).take(column.codes)


def kinds_in(column: Column) -> frozenset[ValueKind]:
    """Return the kinds of value that occur: none in a column that is all missing."""
    if isinstance(column, Coded):
        return column.kinds
    values = column.values
    is_empty = values[0] != values[0] and np.isnan(values).all()
    return frozenset() if is_empty else frozenset({column.kind})
