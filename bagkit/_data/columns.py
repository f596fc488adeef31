"""Turning the caller's X into the table of numbers that trees are grown on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from scipy import sparse

from bagkit._data.choice import named_columns
from bagkit._data.levels import FEWEST_TO_JUDGE, Levels, check_really_text
from bagkit._data.matrices import replace_columns
from bagkit._data.names import column_names
from bagkit._data.sources import Source, open_source
from bagkit._data.values import Coded, Column, ValueKind, as_coded, as_numbers, kinds_in, read_value
from bagkit._typing import Array, Container, Ints, Mask, State, Table

#: An "empty" column had no values in training. No tree splits on it, so it may later hold anything.
Kind: TypeAlias = Literal["number", "date", "duration", "category", "empty"]

_PLURALS = {"number": "numbers", "date": "dates", "duration": "durations", "text": "text"}
_MOST_CELLS_ONE_BY_ONE = 500


@dataclass(frozen=True, eq=False)
class Schema:
    """What each column held in training, and so how to read it from then on.

    In a table, dates and durations are seconds, and a category is its place in `levels[column]`,
    or NaN if it is missing or unseen.
    """

    kinds: tuple[Kind, ...]
    levels: dict[int, Levels]  # of the categorical columns
    names: tuple[str, ...] | None

    @cached_property
    def n_columns(self) -> int:
        return len(self.kinds)

    @cached_property
    def n_levels(self) -> Ints:
        """The number of levels of each column; 0 unless it is categorical."""
        counts = np.zeros(self.n_columns, dtype=np.int64)
        counts[list(self.levels)] = [len(levels.values) for levels in self.levels.values()]
        counts.flags.writeable = False
        return counts

    @cached_property
    def is_numeric(self) -> bool:
        """Whether an array of numbers is a table as it stands."""
        return set(self.kinds) <= {"number", "empty"}

    @cached_property
    def _takes_numbers(self) -> Mask:
        return np.array([kind in ("number", "empty") for kind in self.kinds])

    def label(self, column: int) -> str:
        """Return how messages refer to a column."""
        return _label(self.names, column)

    @classmethod
    def learn(cls, X: Container, categorical_features: Any = "from_dtype") -> tuple[Self, Table]:
        """Return the schema of training data, and its table."""
        found = column_names(X)
        names = None if found is None else tuple(found.tolist())
        source = open_source(X)
        n_rows, n_columns = source.shape
        named = named_columns(categorical_features, names, n_columns)
        kinds: list[Kind] = ["number"] * n_columns
        if source.table is not None and not named:
            return cls(tuple(kinds), {}, names), source.table

        widths = source.widths.copy()
        widths[list(named)] = 0
        levels, columns = {}, {}
        for j in np.flatnonzero(widths == 0).tolist():
            label = _label(names, j)
            column = _open_column(source, j, j in named, label)
            kinds[j] = _choose_kind(column, j in named, categorical_features, label)
            if kinds[j] != "category":
                columns[j] = source.keep(as_numbers(column))
                continue
            coded = as_coded(column)
            levels[j] = Levels.learn(coded)
            if j not in named and not coded.declared:
                check_really_text(levels[j], n_rows, label)
            columns[j] = source.keep(levels[j].encode(coded))

        table = _assemble(source, widths, columns)
        if not sparse.issparse(table):  # read_csv types an empty text column as numbers
            for j in np.flatnonzero(np.isnan(table[0]) & np.isnan(table[-1])).tolist():
                if np.isnan(table[:, j]).all():
                    kinds[j] = "empty"
        return cls(tuple(kinds), levels, names), table

    def read(self, X: Container) -> Table:
        """Return the table of new data, whose columns are taken by position."""
        if type(X) is np.ndarray and self.is_numeric and X.dtype.kind in "fiub":
            shape = X.shape
            if len(shape) == 2 and shape[0] and shape[1] == self.n_columns:
                return X
        source = open_source(X)
        n_rows, n_columns = source.shape
        if n_columns != self.n_columns:
            raise ValueError(f"X has {n_columns} columns, but had {self.n_columns} in fit.")
        if self.is_numeric and source.table is not None:
            return source.table
        if n_rows < FEWEST_TO_JUDGE and n_rows * n_columns <= _MOST_CELLS_ONE_BY_ONE:
            table = self._read_few(source)
            if table is not None:
                return table

        widths = source.widths * self._takes_numbers
        others = np.flatnonzero(widths == 0).tolist()
        columns = {j: source.keep(self._read_column(source, j)) for j in others}
        return _assemble(source, widths, columns)

    def _read_column(self, source: Source, j: int) -> Array:
        kind, levels, label = self.kinds[j], self.levels.get(j), self.label(j)
        if kind == "empty":
            return np.full(source.shape[0], np.nan, dtype=np.float32)
        column = _open_column(source, j, levels is not None, label)
        expected, found = levels.kinds if levels else {kind}, kinds_in(column)
        if not found <= expected:
            raise ValueError(
                f"In fit, {label} held {_in_words(expected)}, but now it holds "
                f"{_in_words(found)}{_example(column, 'text' not in expected)}. Convert it to "
                "what it was, with None or NaN for missing values."
            )
        return levels.encode(as_coded(column), label) if levels else as_numbers(column)

    def _read_few(self, source: Source) -> Table | None:
        """Read a small request cell by cell, or return None to leave it to the general path."""
        rows = source.rows(bool(self.levels))
        if rows is None:
            return None
        cells: list[Any] = []
        for row in rows:
            for j, value in enumerate(row):
                try:
                    kind, key = read_value(value)
                except (TypeError, ValueError):
                    return None
                if kind is None or kind == self.kinds[j]:
                    cells.append(key)
                elif j in self.levels and kind in self.levels[j].kinds:
                    cells.append(self.levels[j].code_of.get(key))
                else:
                    return None
        return np.array(cells, dtype=np.float64).reshape(source.shape)

    def take(self, columns: Sequence[int] | Ints) -> Self:
        """Return the schema of some columns, which may repeat."""
        picked = np.asarray(columns).tolist()
        return type(self)(
            tuple(self.kinds[j] for j in picked),
            {i: self.levels[j] for i, j in enumerate(picked) if j in self.levels},
            None if self.names is None else tuple(self.names[j] for j in picked),
        )

    def matches(self, other: Self) -> bool:
        """Return whether both have the same kinds and levels, and so give the same tables."""
        return self.kinds == other.kinds and all(
            (levels.values, levels.kinds) == (other.levels[j].values, other.levels[j].kinds)
            for j, levels in self.levels.items()
        )

    @classmethod
    def union(cls, schemas: Sequence[Self]) -> tuple[Self, list[dict[int, Ints]]]:
        """Return a schema with the levels of all, and for each, its columns' new code by old."""
        first = schemas[0]
        if any(schema.n_columns != first.n_columns for schema in schemas):
            counts = sorted({schema.n_columns for schema in schemas})
            raise ValueError(f"The parts differ in their number of columns: {counts}.")
        kinds: list[Kind] = []
        levels = {}
        for j, each in enumerate(zip(*(schema.kinds for schema in schemas), strict=True)):
            found = set(each) - {"empty"}
            parts = [schema.levels[j] for schema in schemas if j in schema.levels]
            held = frozenset[ValueKind]().union(*(part.kinds for part in parts))
            if len(found) > 1 or (parts and all(part.kinds != held for part in parts)):
                ways = {_PLURALS[kind] for kind in found - {"category"}}
                ways |= {f"{_in_words(part.kinds)} as categories" for part in parts}
                raise ValueError(
                    f"The data sets differ in what {first.label(j)} holds "
                    f"({'; '.join(sorted(ways))}). Give it one type in all of them."
                )
            kinds.append(found.pop() if found else "empty")
            if parts:
                keys = (key for part in parts for key in part.values)
                levels[j] = Levels.of(keys, held, max(part.unseen_rate for part in parts))
        recodings: list[dict[int, Ints]] = [
            {
                j: np.array([levels[j].code_of[key] for key in old.values], dtype=np.int64)
                for j, old in schema.levels.items()
            }
            for schema in schemas
        ]
        return cls(tuple(kinds), levels, first.names), recodings

    def to_state(self) -> State:
        # JSON keeps integers of any size exact, and pads no text to the length of the longest.
        levels = [[j, v.values, sorted(v.kinds), v.unseen_rate] for j, v in self.levels.items()]
        return {
            "kinds": np.array([get_args(Kind).index(kind) for kind in self.kinds], dtype=np.uint8),
            "levels": json.dumps(levels, ensure_ascii=False, separators=(",", ":")),
            "names": json.dumps(self.names, ensure_ascii=False, separators=(",", ":")),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a saved schema, or raise ValueError if the state is damaged."""
        try:
            kind_of = dict(enumerate(get_args(Kind)))
            kinds = tuple(kind_of[code] for code in state["kinds"].tolist())
            names = json.loads(state["names"])
            levels = {
                int(j): Levels(tuple(keys), frozenset(held), float(rate))
                for j, keys, held, rate in json.loads(state["levels"])
            }
            is_sound = (
                len(kinds) > 0
                and sorted(levels) == [j for j, kind in enumerate(kinds) if kind == "category"]
                and all(each.is_sound() for each in levels.values())
                and (names is None or list(map(type, names)) == [str] * len(kinds))
            )
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise ValueError("The saved model is damaged: its description of the columns is wrong.")
        return cls(kinds, levels, None if names is None else tuple(names))


def _label(names: tuple[str, ...] | None, column: int) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def _in_words(kinds: Any) -> str:
    return " and ".join(sorted(_PLURALS[kind] for kind in kinds))


def _example(column: Column, of_text: bool) -> str:
    keys = column.keys if isinstance(column, Coded) and of_text else []
    return next((f", such as {key!r:.60}" for key in keys if isinstance(key, str)), "")


def _open_column(source: Source, j: int, as_levels: bool, label: str) -> Column:
    try:
        return source.column(j, as_levels)
    except (OverflowError, TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Cannot read {label}. {error}") from error


def _choose_kind(column: Column, is_named: bool, categorical_features: Any, label: str) -> Kind:
    found = kinds_in(column)
    if not found:
        return "empty"
    if len(found - {"text"}) > 1:
        raise ValueError(f"In X, {label} mixes {_in_words(found)}. Convert it to one type.")
    if "text" in found and categorical_features is None:
        raise ValueError(
            f"In X, {label} holds text{_example(column, True)}, but categorical_features is None. "
            'Convert it to numbers, or use categorical_features="from_dtype".'
        )
    by_dtype = (
        isinstance(column, Coded) and column.declared and isinstance(categorical_features, str)
    )
    if is_named or by_dtype or "text" in found:
        return "category"
    return "number" if "number" in found else "date" if "date" in found else "duration"


def _assemble(source: Source, widths: Ints, columns: dict[int, Array]) -> Table:
    """Put the columns read one by one beside the plain numbers, which have a width."""
    if sparse.issparse(source.table):
        return replace_columns(source.table, columns)
    is_narrow = widths.max() <= 4 and all(np.can_cast(c.dtype, "f4") for c in columns.values())
    dtype = np.float32 if is_narrow else np.float64
    if not columns:
        return source.block(None).astype(dtype, copy=False)
    table = np.empty(source.shape, dtype, order="F")
    for j, column in columns.items():
        table[:, j] = column
    # Copying a limited number of cells at a time keeps the peak near the size of the table.
    plain, step = np.flatnonzero(widths), max(1, 2**20 // len(table))
    for start in range(0, len(plain), step):
        table[:, plain[start : start + step]] = source.block(plain[start : start + step])
    return table
