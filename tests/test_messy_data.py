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
