import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import shap
import sklearn.ensemble
import treelite
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.tree import plot_tree

from bagkit import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    to_onnx,
    to_sklearn,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WEIGHTS = [1, 0, 2.5, 7, 0.1]
TARGETS = {
    "value": lambda s: s,
    "values": lambda s: np.column_stack([s, np.maximum(s, 0)]),
    "booleans": lambda s: s > 0,
    "words": lambda s: np.array(["low", "médium", "high"])[np.digitize(s, [-1, 1])],
    "objects": lambda s: pd.Series(np.where(s > 0, "yes", "no"), dtype=object),
    "labels": lambda s: np.column_stack([s > 0, 10 * np.digitize(s, [-1, 1]) - 3]),
    "one class": lambda s: np.full(len(s), 7),
}
CASES = [
    (RandomForestRegressor(), "value"),
    (RandomForestRegressor(monotonic_cst=[1, 0, 0, 0], max_samples=0.5, bootstrap=False), "value"),
    (ExtraTreesRegressor(estimator_weights=WEIGHTS), "values"),
    (RandomForestClassifier(oob_score="accuracy"), "booleans"),
    (RandomForestClassifier(estimator_weights=WEIGHTS), "objects"),
    (RandomForestClassifier(voting="hard", max_depth=3), "objects"),
    (RandomForestClassifier(class_weight="balanced", min_samples_leaf=5), "words"),
    (ExtraTreesClassifier(voting="hard", estimator_weights=WEIGHTS, max_depth=4), "words"),
    (ExtraTreesClassifier(estimator_weights=WEIGHTS, max_depth=6), "labels"),
    (ExtraTreesClassifier(), "one class"),
]


def incomplete(rng, n_rows):
    """Rows in which being missing matters, so that some splits have an infinite threshold."""
    X = rng.normal(size=(n_rows, 4))
    gaps = rng.random(X.shape) < [0.2, 0.2, 0.2, 0]
    return np.where(gaps, np.nan, X), X[:, 0] + X[:, 3] + 3 * gaps[:, 1] - 0.6


@pytest.fixture(params=CASES, ids=lambda case: case[1])
def case(request, rng):
    """A fitted forest, and its training rows followed by new ones."""
    forest, target = request.param
    X, signal = incomplete(rng, 600)
    X[-20:, 3] = np.nan
    forest = clone(forest).set_params(n_estimators=5, random_state=0)
    return forest.fit(X[:300], TARGETS[target](signal[:300])), X


def shares_or_values(model, X):
    predicted = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return np.hstack(predicted) if isinstance(predicted, list) else predicted


def run_onnx(forest, X):
    model = to_onnx(forest)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"X": np.asarray(X, np.float64)})


def test_sklearn_predicts_the_same(case):
    forest, X = case
    stock = to_sklearn(forest)
    assert type(stock) is getattr(sklearn.ensemble, type(forest).__name__)
    assert b"bagkit" not in pickle.dumps(stock)
    assert_array_equal(stock.apply(X), forest.apply(X))
    assert_allclose(shares_or_values(stock, X), shares_or_values(forest, X), atol=1e-12)
    if is_classifier(forest):
        assert_array_equal(stock.predict(X), forest.predict(X), strict=True)
        assert 0 <= shares_or_values(stock, X).min() <= shares_or_values(stock, X).max() <= 1


def test_treelite_predicts_the_same(case):
    forest, X = case
    if getattr(forest, "n_classes_", None) == 1:
        pytest.skip("treelite needs two classes")
    found = treelite.gtil.predict(treelite.sklearn.import_model(to_sklearn(forest)), X, nthread=1)
    if isinstance(getattr(forest, "n_classes_", None), list):
        found = np.hstack([found[:, i, :n] for i, n in enumerate(forest.n_classes_)])
    expected = shares_or_values(forest, X)
    assert_allclose(found.reshape(expected.shape), expected, atol=1e-9)


def test_onnx_predicts_the_same(case):
    forest, X = case
    X[::9, 0], X[::13, 1] = np.inf, -np.inf
    first, *shares = run_onnx(forest, X)
    if is_classifier(forest):
        assert_array_equal(first, forest.predict(X))
    assert_allclose(np.hstack(shares) if shares else first, shares_or_values(forest, X), atol=1e-6)


def test_exported_trees_predict_places_in_classes(classification):
    X, y = classification
    forest = RandomForestClassifier(3, random_state=0).fit(X, 1 - y)
    stock = to_sklearn(forest)
    found = [stock.classes_[tree.predict(X).astype(int)] for tree in stock]
    assert_array_equal(found, forest.predict_members(X))


@pytest.mark.parametrize("extremes", [[np.inf], [-np.inf], [np.inf, -np.inf, np.nan]], ids=str)
@pytest.mark.parametrize("digits", [0, 1, 15])
@pytest.mark.parametrize("forest", [RandomForestRegressor, ExtraTreesRegressor])
def test_a_column_fitted_with_infinities(forest, digits, extremes, rng):
    finite = rng.normal(size=(600, 2)).round(digits)
    X = finite.copy()
    X[:100, 0] = rng.choice(extremes, 100)
    forest = forest(5, random_state=0).fit(X[:400], rng.normal(size=400))
    stock = to_sklearn(forest)
    assert_array_equal(stock.apply(finite), forest.apply(finite))
    found = treelite.gtil.predict(treelite.sklearn.import_model(stock), X, nthread=1)
    assert_allclose(found.ravel(), forest.predict(X), atol=1e-9)
    assert_allclose(run_onnx(forest, X)[0], forest.predict(X), atol=1e-6)


def test_shap_plots_and_partial_dependence(regression):
    X, y = pd.DataFrame(regression[0], columns=list("abcde")), regression[1]
    forest = RandomForestRegressor(5, max_depth=2, random_state=0).fit(X, y)
    stock = to_sklearn(forest.set_params(n_estimators=50, max_depth=9))
    assert (stock.n_estimators, stock.max_depth) == (5, 2)
    assert_allclose(stock.feature_importances_, forest.feature_importances_, atol=1e-6)

    explained = shap.TreeExplainer(stock)(X)
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, forest.predict(X))
    boxes = plot_tree(stock[0], filled=True, ax=FigureCanvasAgg(Figure()).figure.subplots())
    assert f"<= {round(stock[0].tree_.threshold[0], 3)}" in boxes[0].get_text()
    column = X.columns[forest.feature_importances_.argmax()]
    ours = partial_dependence(forest, X, [column], grid_resolution=9).average
    for method, tolerance in [("brute", 1e-9), ("recursion", np.ptp(ours) / 5)]:
        theirs = partial_dependence(stock, X, [column], grid_resolution=9, method=method)
        assert_allclose(theirs.average, ours, atol=tolerance)
    assert clone(stock).fit(X, y).score(X, y) > 0.5


@pytest.mark.parametrize(
    "column",
    [
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: rng.normal(100, 5, n),
        lambda rng, n: rng.lognormal(18, 2, n),
        lambda rng, n: rng.normal(size=n) * 1e-9,
        lambda rng, n: rng.normal(-74, 0.01, n).astype(np.float32),
    ],
    ids=["normal", "offset", "large", "small", "float32"],
)
def test_continuous_columns_export_despite_rare_close_values(column, rng):
    X = np.column_stack([column(rng, 40_000), rng.normal(size=40_000)])
    forest = RandomForestRegressor(3, random_state=0).fit(X[:20_000], rng.normal(size=20_000))
    assert (to_sklearn(forest).apply(X) != forest.apply(X)).mean() < 1e-3


@pytest.mark.parametrize("forest", [RandomForestClassifier(5), ExtraTreesClassifier(5)])
@pytest.mark.parametrize(
    "column",
    [
        lambda rng, n: 1.7e9 + rng.normal(size=n),
        lambda rng, n: 1.7e9 + rng.integers(86_400 * 90, size=n),
        lambda rng, n: (1.7e9 + rng.integers(86_400, size=n)) * (rng.random(n) < 0.6),
        lambda rng, n: 10.0**12 + rng.integers(2, size=n),
        lambda rng, n: 20240101.0 + rng.integers(28, size=n),
        lambda rng, n: 1 + 1e-9 * rng.normal(size=n),
        lambda rng, n: 1e300 * rng.normal(size=n),
        lambda rng, n: 1e-60 * rng.normal(size=n),
        lambda rng, n: rng.integers(40, size=n) / 10 + rng.integers(40, size=n) / 10,
    ],
    ids=["shift", "epoch", "epoch or 0", "ids", "yyyymmdd", "narrow", "huge", "tiny", "near ties"],
)
def test_what_float32_cannot_resolve_goes_only_to_onnx(forest, column, rng):
    X = pd.DataFrame({"fine": rng.normal(size=2000), "stamp": column(rng, 2000)})
    forest.set_params(random_state=0).fit(X, rng.integers(2, size=2000))
    with pytest.raises(ValueError, match=r"float32.*column 'stamp'.*to_onnx"):
        to_sklearn(forest)
    assert_allclose(run_onnx(forest, X)[1], forest.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e-60), (-1e300, 1e299), (5, 0)])
def test_onnx_keeps_targets_that_float32_cannot_hold(offset, scale, regression):
    X, y = regression
    forest = RandomForestRegressor(3, random_state=0).fit(X, offset + scale * y / y.std())
    assert_allclose(run_onnx(forest, X)[0], forest.predict(X), rtol=0, atol=1e-6 * scale)


def test_a_tree_thousands_of_levels_deep():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    forest = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    assert forest[0].get_depth() > 1000
    assert_array_equal(to_sklearn(forest).predict(X), y)
    assert_array_equal(run_onnx(forest, X)[0], y)


@pytest.mark.parametrize("export", [to_sklearn, to_onnx])
@pytest.mark.parametrize(
    ("forest", "column", "cause"),
    [
        (RandomForestClassifier(), ["x", "y"] * 30, "'odd' holds categories"),
        (RandomForestClassifier(), pd.date_range("2020", periods=60), "'odd' holds dates"),
        (ExtraTreesRegressor(), pd.to_timedelta(range(60), "s"), "'odd' holds durations"),
        (RandomForestRegressor(aggregation="median"), 0, "aggregation='median'"),
        (RandomForestRegressor(aggregation="mode"), 0, "aggregation='mode'"),
        (RandomForestClassifier(calibration="sigmoid"), 0, "calibration"),
    ],
)
def test_refusals_name_the_cause(export, forest, column, cause):
    forest.fit(pd.DataFrame({"plain": range(60), "odd": column}), np.arange(60) // 30)
    with pytest.raises(ValueError, match=cause):
        export(forest)


@pytest.mark.parametrize("export", [to_sklearn, to_onnx])
def test_only_our_fitted_forests_are_taken(export):
    with pytest.raises(NotFittedError):
        export(RandomForestClassifier())
    with pytest.raises(TypeError, match="RandomForestClassifier from sklearn"):
        export(sklearn.ensemble.RandomForestClassifier())
