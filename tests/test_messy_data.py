"""The column reader, seen through the forests."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from bagkit import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Lyon", "Oslo", "Porto", None], 400),
            "placed": pd.to_datetime(1_700_000_000 + rng.integers(100, size=400), unit="s"),
            "weight": rng.choice([0.5, 2, np.nan, np.inf], 400),
        }
    )
    y = (X["city"] == "Oslo") + 2 * (X["placed"] > X["placed"].median()) + 4 * np.isinf(X["weight"])
    return X, y.to_numpy()


@pytest.mark.parametrize("forest", [RandomForestClassifier, ExtraTreesRegressor])
def test_any_library_gives_the_same_forest_and_predictions(orders, forest):
    X, y = orders
    model = forest(20, max_features=None, random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.97
    expected, loaded = model.predict(X), pickle.loads(pickle.dumps(model))
    recoded = X.astype({"city": pd.CategoricalDtype(["Porto", "Oslo", "Lyon"]), "placed": "M8[ms]"})
    for other in (recoded, pl.from_pandas(X), pa.table(recoded)):
        assert_array_equal(loaded.predict(other), expected)
        assert_array_equal(loaded.predict(other[:1]), expected[:1])
    on_objects = forest(20, max_features=None, random_state=0).fit(X.to_numpy()[:300], y[:300])
    assert_array_equal(on_objects.predict(X.to_numpy().tolist()), expected)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("unit", ["M8[ns]", "M8[us]", "m8[ns]"])
def test_times_beside_numbers_and_no_text(make, unit):
    y = np.arange(40) // 20
    X = make({"when": (y * 10**9).astype(unit), "noise": np.linspace(0, 1, 40) % 0.1})
    model = RandomForestClassifier(9, max_features=None, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)
    with pytest.raises(ValueError, match=r"column 'when'.*numeric"):
        RandomForestRegressor(2).fit(y[:, None], X)


def test_changes_to_a_frame_between_predictions_are_noticed(orders):
    X, y = orders[0].copy(), orders[1]
    model = RandomForestRegressor(5).fit(X, y)
    model.predict(X)
    X["weight"] = "heavy"
    with pytest.raises(ValueError, match="held numbers"):
        model.predict(X)
    X.columns = ["city", "placed", "mass"]
    with pytest.raises(ValueError, match="unseen at fit time:\n- mass"):
        model.predict(X)
    with pytest.raises(ValueError, match="same order"):
        model.predict(orders[0].iloc[:, ::-1])


def test_an_unseen_level_is_missing(orders):
    model = RandomForestRegressor(10, random_state=0).fit(*orders)
    rows = orders[0][:10]
    unseen, missing = rows.assign(city="Rome"), rows.assign(city=None)
    assert_array_equal(model.predict(unseen), model.predict(missing))


def test_sparse_with_gaps_infinities_and_wide_indices():
    dense = np.random.default_rng(0).choice([0, 0, 0, 1, np.nan, np.inf], (200, 3))
    y = np.isnan(dense[:, 0]) + 2 * np.isinf(dense[:, 1])
    X = sparse.csr_array(dense)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    model = RandomForestClassifier(10, max_features=None, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.predict_proba(X), model.predict_proba(dense))
