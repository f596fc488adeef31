"""Knowing the training data again."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bagkit._data.training import read_training

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.arange(4)
GAPPY = {"a": [0.5, None, 2.25, -1.0]}
MIXED = GAPPY | {"t": ["x", "y", "x", "z"]}


def training(X):
    return read_training(X, [0, 1, 0, 1], None, None, classify=True)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("columns", [GAPPY, MIXED, GAPPY | {"b": [True, False, True, True]}])
def test_a_change_to_any_column_is_noticed(make, columns):
    fingerprint = training(make(columns)).fingerprint(ROWS)
    assert training(make(columns)).matches(fingerprint)
    for name, cells in columns.items():
        assert not training(make(columns | {name: cells[::-1]})).matches(fingerprint)


@pytest.mark.parametrize("columns", [GAPPY, MIXED])
def test_the_container_does_not_matter(columns):
    frame = pd.DataFrame(columns)
    fingerprint = training(frame).fingerprint(ROWS)
    assert training(frame.to_numpy()).matches(fingerprint)
    assert training(pl.DataFrame(columns)).matches(fingerprint)


@pytest.mark.parametrize(
    ("X", "checksum"), [(pd.DataFrame(MIXED), 1036834480), (pa.table(GAPPY), 3150976951)]
)
def test_the_checksums_in_early_saved_models_still_match(X, checksum):
    saved = {"n_rows": 4, "rows": ROWS, "checksum": checksum, "numbers": {}}
    assert training(X).matches(saved)
    assert not training(X[::-1]).matches(saved)


def test_gaps_among_integer_categories_cause_no_warning():
    X = pd.DataFrame({"c": pd.Categorical([1, None, 2, 1]), "n": [1, 2, 3, 4]})
    assert training(X).matches(training(X).fingerprint(ROWS))
