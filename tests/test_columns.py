import datetime as dt
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from bagkit._data.columns import Schema

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan


def as_rows(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


def nullable_frame(columns):
    with np.errstate(invalid="ignore"):  # pandas 2 tries each column as integers, infinities too
        return pd.DataFrame(columns).convert_dtypes()


CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas-object": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas-nullable": nullable_frame,
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-to-numpy": lambda columns: pd.DataFrame(columns).to_numpy(),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow-batch": pa.record_batch,
    "objects": lambda columns: np.array(as_rows(columns), dtype=object),
    "lists": as_rows,
}
each_container = pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
# Small requests and large ones are read by different code.
each_size = pytest.mark.parametrize("copies", [1, 30])

PARIS = ZoneInfo("Europe/Paris")
MESSY = {  # the cells, and the numbers they stand for
    "float": ([1.5, None, -np.inf], [1.5, nan, -np.inf]),
    "int": ([3, 2**40, -1], [3, 2**40, -1]),
    "gappy int": ([None, 2, 3], [nan, 2, 3]),
    "flag": ([True, False, True], [1, 0, 1]),
    "gappy flag": ([True, None, False], [1, nan, 0]),
    "decimal": ([Decimal("0.10"), None, Decimal("2.25")], [0.1, nan, 2.25]),
    "text": (["pear", None, "apple"], [1, nan, 0]),
    "day": ([dt.date(1970, 1, 3), dt.date(1969, 12, 31), None], [172800, -86400, nan]),
    "moment": ([dt.datetime(1970, 1, 1, 0, 1, 0, 250000), None, None], [60.25, nan, nan]),
    "zoned": ([None, dt.datetime(1970, 1, 1, 3, tzinfo=PARIS), None], [nan, 7200, nan]),
    "wait": ([dt.timedelta(minutes=2), None, dt.timedelta(seconds=-0.5)], [120, nan, -0.5]),
    "clock": ([dt.time(1, 30), dt.time(0, 0, 1), None], [5400, 1, nan]),
    "nothing": ([None, None, None], [nan, nan, nan]),
}
CELLS = {name: cells for name, (cells, _) in MESSY.items()}
NUMBERS = np.array([numbers for _, numbers in MESSY.values()]).T


def repeated(columns, copies):
    return {name: cells * copies for name, cells in columns.items()}


@each_container
def test_every_container_gives_the_same_schema_and_table(make):
    schema, table = Schema.learn(make(CELLS))
    assert_array_equal(table, NUMBERS)
    assert schema.kinds == (
        *["number"] * 6, "category", *["date"] * 3, "duration", "duration", "empty"
    )  # fmt: skip
    assert schema.n_levels.tolist() == [2 * (name == "text") for name in CELLS]


@each_container
@each_size
def test_reading_agrees_with_learning_row_by_row(make, copies):
    schema, _ = Schema.learn(pd.DataFrame(CELLS))
    for i, expected in enumerate(NUMBERS):
        row = {name: [cells[i]] * copies for name, cells in CELLS.items()}
        assert_array_equal(schema.read(make(row)), [expected] * copies)


@each_container
@each_size
def test_a_request_with_nothing_in_it_fits_any_kind(make, copies):
    schema, _ = Schema.learn(pd.DataFrame(CELLS))
    for gap in (None, nan):
        assert np.isnan(schema.read(make({name: [gap] * copies for name in CELLS}))).all()


def dictionary(codes, values):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), values)


XZ = ["z", None, "x", "z"]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"c": pd.Categorical(XZ, categories=["z", "unused", "x"], ordered=True)}),
        pl.DataFrame({"c": pl.Series(XZ, dtype=pl.Categorical)}),
        pl.DataFrame({"c": pl.Series(XZ, dtype=pl.Enum(["z", "unused", "x"]))}),
        pa.table({"c": dictionary([0, None, 2, 0], ["z", "unused", "x"])}),
        pa.table({"c": dictionary([0, 1, 2, 0], ["z", None, "x"])}),
        pa.table({"c": pa.array(XZ, pa.string_view())}),
        pa.table(
            {"c": pa.chunked_array([dictionary([0, None], ["z"]), dictionary([0, 1], ["x", "z"])])}
        ),
        np.ma.masked_equal([["z"], ["-"], ["x"], ["z"]], "-"),
    ],
)
def test_levels_depend_on_values_alone_and_nulls_stay_missing(X):
    schema, table = Schema.learn(X)
    assert schema.levels[0].values == ("x", "z")
    assert_array_equal(table[:, 0], [1, nan, 0, 1])
    assert_array_equal(schema.read(X), table)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["z", "y", "unused", "x"])])
def test_long_polars_columns(dtype):
    X = pl.DataFrame({"c": pl.Series(["y", *XZ * 500], dtype=dtype)})[1:]
    schema, table = Schema.learn(X)
    assert schema.levels[0].values == ("x", "z")
    assert_array_equal(table[:, 0], [1, nan, 0, 1] * 500)
    assert np.isnan(schema.read(X.clear(2000))).all()


@pytest.mark.parametrize("dtype", ["float64", "Float64", "float32[pyarrow]", "Sparse[int]"])
def test_one_row_keeps_a_large_identifier_beside_other_numbers(dtype):
    X = pd.DataFrame({"id": [2**60 + 1, 2**60], "n": pd.Series([1, 2]).astype(dtype)})
    assert_array_equal(Schema.learn(X, ["id"])[0].read(X[:1]), [[1, 1]])


@pytest.mark.parametrize("n_plain", [2, 40])
@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "bool", "int8"])
def test_many_or_few_numbers_beside_text(n_plain, dtype):
    cells = [1, 0, 1 if dtype in ("bool", "int8") else nan] * 10
    X = pd.DataFrame({f"n{j}": cells for j in range(n_plain)}).astype(dtype)
    X.insert(1, "text", ["b", "a", "b"] * 10)
    schema, table = Schema.learn(X)
    assert_array_equal(table.T, [cells, [1, 0, 1] * 10, *[cells] * (n_plain - 1)])
    assert_array_equal(schema.read(X), table)


@each_container
@each_size
def test_numbers_as_categories_match_by_value(make, copies):
    schema, _ = Schema.learn(pd.DataFrame({"c": pd.Categorical([30, 10, 20], [30, 20, 10])}))
    table = schema.read(make({"c": [20.0, 30.0, 99.0, None] * copies}))
    assert_array_equal(table[:, 0], [1, 2, nan, nan] * copies)


@each_container
@each_size
def test_large_identifiers_stay_apart(make, copies):
    X = make({"id": [2**60 + 1, 2**60] * copies})
    schema, table = Schema.learn(X, [0])
    assert_array_equal(table[:, 0], [1, 0] * copies)
    assert_array_equal(schema.read(X), table)


@each_size
def test_bins_and_periods(copies):
    X = pd.DataFrame(
        {
            "bin": pd.cut([1, 7, nan] * copies, [0, 5, 10]),
            "month": pd.PeriodIndex(["1970-02", None, "1970-01"] * copies, freq="M"),
        }
    )
    schema, table = Schema.learn(X)
    assert_array_equal(table[:3], [[0, 31 * 86400], [1, nan], [nan, 0]])
    assert_array_equal(schema.read(X), table)
    assert_array_equal(schema.read(X.dropna()), table[::3])


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("kind", ["M", "m"])
def test_the_unit_of_time_changes_no_bit(kind, unit):
    ticks = np.random.default_rng(0).integers(-(2**41), 2**41, 200).astype(f"{kind}8[ms]")
    expected = Schema.learn([[tick] for tick in ticks.tolist()])[1]
    np.testing.assert_allclose(expected[:, 0], ticks.astype(np.int64) / 1000, rtol=1e-15)
    times = ticks.astype(f"{kind}8[{unit}]")
    for make in (pd.DataFrame, pl.DataFrame, pa.table, lambda _: times[:, None]):
        assert_array_equal(Schema.learn(make({"t": times}))[1], expected)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [(["f4", "i2", "u1", "?"], "f4"), (["f4", "i4"], "f8"), (["u8", "i1"], "f8"), (["?"], "f4")],
)
def test_frames_are_float32_only_where_that_is_exact(make, dtypes, expected):
    columns = {
        d: np.array([0, 1 if d == "?" else 0.1 if d == "f4" else np.iinfo(d).max], d)
        for d in dtypes
    }
    table = Schema.learn(make(columns))[1]
    assert table.dtype == expected
    assert_array_equal(table.T, [column.astype(float) for column in columns.values()])


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "u8", "?"])
def test_arrays_of_numbers_are_not_copied(dtype, tmp_path):
    np.save(tmp_path / "X.npy", np.ones((3, 2), dtype, order="F"))
    for X in (np.ones((3, 2), dtype), np.load(tmp_path / "X.npy", mmap_mode="r")):
        schema, table = Schema.learn(X)
        for result in (table, schema.read(X)):
            assert type(result) is np.ndarray
            assert np.shares_memory(result, X)


def test_masked_cells_are_missing():
    X = np.ma.masked_equal([[1, 2], [3, 9]], 9)
    schema, table = Schema.learn(X)
    assert_array_equal(table, [[1, 2], [3, nan]])
    assert_array_equal(schema.read(X), table)


@pytest.mark.parametrize(
    ("choice", "n_levels"),
    [
        ("from_dtype", [0, 2, 2]),
        (["n"], [2, 0, 2]),
        ([0, 1], [2, 2, 2]),
        (np.array([True, False, True]), [2, 0, 2]),
        (pd.Index(["c"]), [0, 2, 2]),
    ],
)
def test_categorical_features(choice, n_levels):
    X = pd.DataFrame({"n": [5, 7], "c": pd.Categorical([8, 9]), "t": ["a", "b"]})
    schema, table = Schema.learn(X, choice)
    assert schema.n_levels.tolist() == n_levels
    assert table[1].tolist() == [1 if n else v for n, v in zip(n_levels, [7, 9, 1], strict=True)]


@pytest.mark.parametrize("choice", [None, "t", 1, ["other"], [2], [-1], [True], [0.0], [0, "t"]])
def test_bad_categorical_features(choice):
    with pytest.raises(ValueError, match="categorical_features"):
        Schema.learn(pd.DataFrame({"n": [5, 7], "t": ["a", "b"]}), choice)


@each_container
@each_size
@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (1.5, "?", r"held numbers, but now it holds text, such as '\?'"),
        ("a", 1, "held text, but now it holds numbers"),
        (dt.datetime(2020, 1, 1), 5.0, "held dates, but now it holds numbers"),
        (dt.timedelta(1), dt.datetime(2020, 1, 1), "held durations, but now it holds dates"),
    ],
)
def test_a_change_of_kind_is_refused(make, copies, before, after, message):
    schema, _ = Schema.learn(pd.DataFrame({"c": [before]}))
    with pytest.raises(ValueError, match=f"column 'c' {message}"):
        schema.read(make({"c": [after] * copies}))


def test_a_column_that_was_empty_may_hold_anything():
    schema, _ = Schema.learn(pd.DataFrame({"n": [1, 2], "note": [nan, nan]}))
    assert_array_equal(schema.read(pd.DataFrame({"n": [1], "note": ["late"]})), [[1, nan]])


@each_container
def test_mostly_unseen_levels_warn(make):
    schema, _ = Schema.learn(pd.DataFrame({"sex": ["male", "female"] * 50}))
    with pytest.warns(UserWarning, match="column 'sex', 75% .* 'Male'"):
        schema.read(make({"sex": ["Male", "Male", "Female", "male", None] * 10}))
    assert np.isnan(schema.read(make({"sex": ["other"] * 3}))).all()


@pytest.mark.parametrize("n_levels", [300, 1000, 3000, 10**9])
def test_levels_that_are_unseen_by_chance_do_not_warn(n_levels):
    rng = np.random.default_rng(0)
    X = np.array([[f"id{i}"] for i in rng.integers(n_levels, size=6000)], dtype=object)
    schema, _ = Schema.learn(X[:700])
    for batch in np.split(X[700:], 53):
        assert_array_equal(np.isnan(schema.read(batch)), ~np.isin(batch, X[:700]))


@pytest.mark.parametrize(
    "pattern",
    ["{},5", "{}.25", "$1,0{}.00", "{}%", "19{}-01-31", "31/01/19{}", "Jan 5, 19{}", "12:{}"],
)
def test_numbers_and_dates_kept_as_text_are_refused_until_named(pattern):
    X = pd.DataFrame({"c": [pattern.format(i) for i in range(10, 60)] + ["?"]})
    with pytest.raises(ValueError, match=r"column 'c'.*as text.*'\?'.*convert.*categorical_feat"):
        Schema.learn(X)
    assert Schema.learn(X, ["c"])[0].n_levels[0] == 51
    assert Schema.learn(X.astype("category"))[0].n_levels[0] == 51


@pytest.mark.parametrize("culprit", ["#DIV/0!", "about 22", "\uff12\uff12"])
def test_the_cell_that_made_numbers_text_is_shown(culprit):
    with pytest.raises(ValueError, match=f"beside '{culprit}'"):
        Schema.learn(pd.DataFrame({"c": [f"{i}.5" for i in range(900)] + [culprit]}))


@pytest.mark.parametrize("convert", [str, int])
def test_whole_numbers_beside_text_warn(convert):
    with pytest.warns(UserWarning, match=r"column 0.*numbers kept as text.*'\?'"):
        Schema.learn([[convert(i)] for i in range(500)] + [["?"]])


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"] * 50,
        [f"{i:05}" for i in range(0, 99999, 100)],
        [f"A/{i}" if i % 4 == 0 else str(i) for i in range(1000)],
    ],
)
def test_codes_are_not_taken_for_numbers(cells):
    assert Schema.learn(pd.DataFrame({"c": cells}))[0].n_levels[0] == len(set(cells))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "got 3D"),
        (sparse.coo_array(np.ones(3)), ValueError, "Reshape your data"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (pd.DataFrame(index=[1]), ValueError, r"0 feature\(s\) \(shape=\(1, 0\)\) while a min"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        ([{"a": 1}], TypeError, "Make a frame"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"z": [1j]}), ValueError, "column 'z'. Complex data not supported"),
        ([[1, {}]], TypeError, "column 1.*argument must be .* string.* number.*dict"),
        (pl.DataFrame({"c": [[1]]}), TypeError, "column 'c'.*List"),
        (pa.table({"c": [{"a": 1}]}), TypeError, "column 'c'.*struct"),
        ([[1], [dt.date(2020, 1, 1)]], ValueError, "column 0 mixes dates and numbers"),
    ],
)
def test_unusable_input(X, error, message):
    with pytest.raises(error, match=message):
        Schema.learn(X)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("categorical", [None, [0, 2]])
def test_sparse_agrees_with_dense(form, categorical):
    X = np.array([[0, 1.5, -1], [4, 0, 0], [nan, 0, 3], [0, np.inf, 0]])
    dense_schema, expected = Schema.learn(X, categorical)
    schema, table = Schema.learn(sparse.coo_array(X).asformat(form), categorical)
    assert schema.matches(dense_schema)
    for result in (table, schema.read(sparse.csr_matrix(X))):
        assert result.format in ("csr", "csc")
        assert result.has_canonical_format
        assert_array_equal(result.toarray(), expected)


def test_a_sparse_frame_stays_sparse():
    X = pd.DataFrame(np.eye(3)).astype(pd.SparseDtype(float, 0))
    assert_array_equal(Schema.learn(X)[1].toarray(), np.eye(3))


def test_duplicates_are_summed_in_a_copy():
    X = sparse.csr_array(([1.0, 2.0, 4.0], np.array([2, 0, 2]), np.array([0, 3])), shape=(1, 3))
    table = Schema.learn(X)[1]
    assert (table.indices.tolist(), table.data.tolist()) == ([0, 2], [2, 5])
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 0, 2], [1, 2, 4])


@pytest.mark.parametrize(
    ("form", "part", "value"),
    [
        ("csr", "indices", 3),
        ("csc", "indices", -1),
        ("csr", "indptr", 9),
        ("bsr", "indices", 3),
        ("coo", "row", 3),
    ],
)
def test_a_damaged_sparse_matrix_is_refused(form, part, value):
    X = sparse.eye(3, format=form)
    getattr(X, part)[1] = value
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        Schema.learn(X)


def test_take():
    schema, _ = Schema.learn(pd.DataFrame(CELLS))
    columns = [6, 0, 6, 7]
    part = schema.take(np.array(columns))
    assert part.names == ("text", "float", "text", "day")
    assert_array_equal(part.read(pd.DataFrame(CELLS).to_numpy()[:, columns]), NUMBERS[:, columns])


def test_union_equals_learning_from_all_rows():
    parts = [[["b", 1], ["d", 2]], [["d", 3], ["a", 4]], [[None, 5]]]
    schemas, tables = zip(*map(Schema.learn, parts), strict=True)
    union, recodings = Schema.union(schemas)
    assert union.matches(Schema.learn([row for part in parts for row in part])[0])
    assert not union.matches(schemas[0])
    assert recodings[2] == {}
    for part, table, recoding in zip(parts[:2], tables, recodings, strict=False):
        assert_array_equal(recoding[0][table[:, 0].astype(int)], union.read(part)[:, 0])
    with pytest.raises(ValueError, match="differ in what column 0 holds"):
        Schema.union([schemas[0], Schema.learn([[1, 2]])[0]])


def test_state_is_plain_compact_and_exact():
    texts = ["x" * 100_000, "nul\0", "nul", "é\ud800", *(f"v{i}" for i in range(1000))]
    X = [[text, [2**70, 0.1, np.inf, True][i % 4]] for i, text in enumerate(texts)]
    schema, table = Schema.learn(X, [1])
    saved = pickle.dumps(schema.to_state())
    assert len(saved) < 120_000
    assert b"bagkit" not in saved
    loaded = Schema.from_state(pickle.loads(saved))
    assert loaded.matches(schema)
    assert_array_equal(loaded.read(X), table)


@pytest.mark.parametrize(
    "damage",
    [
        {"kinds": np.array([9])},
        {"kinds": np.array([0])},
        {"kinds": None},
        {"levels": "[]"},
        {"levels": "[[0,"},
        {"levels": '[[0,["b","a"],["text"],0]]'},
        {"levels": '[[0,[["a"]],["text"],0]]'},
        {"names": '["a","b"]'},
    ],
)
def test_damaged_state_is_refused(damage):
    state = Schema.learn([["a"], ["b"]])[0].to_state()
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_state(state | damage)
