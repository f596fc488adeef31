import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from bagkit import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    merge,
)
from bagkit.inspection import (
    _shuffles,
    _swaps,
    bias_variance,
    member_report,
    oob_curve,
    oob_permutation_importance,
)
from bagkit.sampling import Blocks

TOOLS = [oob_curve, oob_permutation_importance, member_report]
MODELS = {
    "forest": RandomForestClassifier(),
    "hard": BaggingClassifier(GaussianNB(), voting="hard", max_features=3),
    "neighbours": BaggingClassifier(KNeighborsClassifier(3), bootstrap=False, max_samples=0.5),
    "linear": BaggingRegressor(Ridge(), max_features=4, estimator_weights="oob"),
    "median": RandomForestRegressor(aggregation="median"),
    "blocks": RandomForestRegressor(sampler=Blocks(4), max_samples=0.5),
}


@pytest.fixture(params=MODELS)
def case(request, classification, regression):
    model = clone(MODELS[request.param]).set_params(n_estimators=12, random_state=0)
    return model, *(classification if is_classifier(model) else regression)


@pytest.mark.parametrize("extras", [False, True])
def test_the_curve_is_the_oob_score_of_smaller_fits(case, extras, rng):
    model, X, y = case
    weights = {"sample_weight": rng.integers(4, size=len(y))} if extras else {}
    groups = {"groups": np.arange(len(y)) // 3} if extras else {}
    loaded = pickle.loads(pickle.dumps(model.fit(X, y, **weights, **groups)))
    curve = oob_curve(loaded, X, y, **weights)
    scores = dict(zip(curve.n_estimators, curve.scores, strict=True))
    for count in (1, 5, 12):
        model.set_params(n_estimators=count, oob_score=True).fit(X, y, **weights, **groups)
        assert scores[count] == pytest.approx(model.oob_score_)
    assert member_report(loaded, X, y, **weights).ensemble_score == pytest.approx(scores[12])
    assert oob_permutation_importance(loaded, X, y, **weights).importances_mean.max() > 0.02


def test_the_curve_has_the_standard_error_of_a_proportion(rng):
    X, y = rng.normal(size=(2000, 2)), rng.integers(2, size=2000)
    curve = oob_curve(RandomForestClassifier(20, random_state=0).fit(X, y), X, y)
    assert curve.standard_errors[20] == pytest.approx(0.5 / np.sqrt(2000), rel=0.4)


def test_the_curve_waits_for_a_rare_class(rng):
    X, y = rng.normal(size=(60, 2)), np.arange(60) < 2
    for seed in range(4):
        model = RandomForestClassifier(30, oob_score="roc_auc", random_state=seed).fit(X, y)
        curve = oob_curve(model, X, y, "roc_auc")
        assert np.isfinite(curve.scores).all()
        assert curve.scores[-1] == pytest.approx(model.oob_score_)


def left_out(model, n_rows):
    return np.array([~np.isin(np.arange(n_rows), rows) for rows in model.estimators_samples_])


@pytest.mark.parametrize("aggregation", ["mean", "median"])
@pytest.mark.parametrize("base", [DecisionTreeRegressor(), KNeighborsRegressor(), Ridge()])
def test_importances_equal_brute_force(regression, base, aggregation, rng):
    X, y = regression
    weights = rng.random(len(y))
    model = BaggingRegressor(base, 25, aggregation=aggregation, max_features=4, random_state=0)
    model.fit(X, y, weights)
    result = oob_permutation_importance(model, X, y, sample_weight=weights, n_repeats=1)

    out, donors = left_out(model, len(y)), np.arange(len(y))
    cycle = np.random.default_rng(0).permutation(np.flatnonzero(out.any(axis=0)))
    donors[cycle] = np.roll(cycle, 1)
    both = out & out[:, donors]
    rows = both.any(axis=0)

    def score(column):
        shuffled = np.where(np.arange(5) == column, X[donors], X)
        each = np.where(both, model.predict_members(shuffled), np.nan)[:, rows]
        combined = getattr(np, f"nan{aggregation}")(each, axis=0)
        return r2_score(y[rows], combined, sample_weight=weights[rows])

    expected = [score(-1) - score(column) for column in range(5)]
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_skipping_rows_on_wide_data_changes_nothing(container, rng, monkeypatch):
    dense = rng.normal(size=(150, 60)) * (rng.random((150, 60)) < 0.4)
    dense[::7, 1] = np.nan
    X, y = container(dense), np.sign(dense[:, 0])
    model = RandomForestClassifier(20, random_state=0).fit(X, y)
    with monkeypatch.context() as patch:
        patch.setattr(_swaps, "_WALKS_AT_ONCE", 1000)
        patch.setattr(_shuffles, "_CELLS_PER_BATCH", 2000)
        patch.setattr(_shuffles, "_MOST_DETOUR_COLUMNS", 0)
        quick = oob_permutation_importance(model, X, y, "neg_log_loss", n_repeats=1)
    monkeypatch.setattr(
        _shuffles, "rows_at_stake", lambda *args: lambda _: np.flatnonzero(args[3].any(axis=0))
    )
    monkeypatch.setattr(_shuffles, "_MOST_DETOUR_COLUMNS", 0)
    plain = oob_permutation_importance(model, X, y, "neg_log_loss", n_repeats=1)
    np.testing.assert_array_equal(quick.importances, plain.importances)
    assert quick.importances_mean.argmax() == 0


@pytest.mark.parametrize("n_columns", [2, 7, 62])
@pytest.mark.parametrize(
    "task", ["two classes", "four classes", "two votes", "four votes", "two targets", "constant"]
)
def test_detours_equal_walking_again(task, n_columns, rng, monkeypatch):
    values = rng.normal(size=(1500, n_columns))
    X = pd.DataFrame(np.where(rng.random(values.shape) < 0.1, np.nan, values))
    X[0] = pd.Categorical((X[0] * 3).round())
    if task.endswith(("classes", "votes")):
        y = np.digitize(values[:, [0, -1]].sum(axis=1), [0] if "two" in task else [-1, 0, 1])
        voting = "hard" if "votes" in task else "soft"
        model, scoring = RandomForestClassifier(min_samples_leaf=2, voting=voting), "neg_log_loss"
    else:
        y = values[:, [0, -1]] * (task != "constant")
        model, scoring = RandomForestRegressor(max_features=2), "neg_mean_squared_error"
    model.set_params(n_estimators=4, estimator_weights=[1, 0, 2, 3], n_jobs=2, random_state=0)
    monkeypatch.setattr(_shuffles, "_CELLS_PER_BATCH", 20_000)
    quick = oob_permutation_importance(model.fit(X, y), X, y, scoring, n_repeats=1)
    monkeypatch.setattr(_shuffles, "_MOST_DETOUR_COLUMNS", 0)
    plain = oob_permutation_importance(model, X, y, scoring, n_repeats=1)
    np.testing.assert_allclose(quick.importances, plain.importances, atol=1e-9)


def test_sparse_and_dense_rows_give_the_same_importances(regression):
    X, y = regression
    X = X * (X > 0)
    results = [
        oob_permutation_importance(RandomForestRegressor(9, random_state=0).fit(Z, y), Z, y)
        for Z in (X, sparse.csr_array(X))
    ]
    np.testing.assert_allclose(results[0].importances, results[1].importances)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_merged_members_of_two_kinds(container, rng):
    X = rng.normal(size=(200, 3))
    X, y = container(X), X[:, 1]
    parts = [BaggingRegressor(base, random_state=i) for i, base in enumerate([None, Ridge()])]
    model = merge([part.fit(X, y) for part in parts])
    assert oob_curve(model, X, y).n_estimators[-1] == 20
    assert (oob_permutation_importance(model, X, y).importances_mean > 0.1).tolist() == [0, 1, 0]


def test_noise_beside_a_weak_signal_gets_about_zero(rng):
    y = rng.integers(2, size=3000)
    X = np.column_stack([y ^ (rng.random(3000) < 0.2), rng.normal(size=3000)])
    model = RandomForestClassifier(50, random_state=0).fit(X, y)
    signal, noise = oob_permutation_importance(model, X, y).importances_mean
    assert model.feature_importances_[1] > 0.5
    assert signal > 0.15
    assert abs(noise) < 0.015


def test_a_loss_is_not_read_upside_down(regression, classification):
    for model, (X, y), metric, name in [
        (
            RandomForestRegressor(20),
            regression,
            metrics.mean_squared_error,
            "neg_mean_squared_error",
        ),
        (RandomForestRegressor(20), regression, metrics.r2_score, "r2"),
        (RandomForestClassifier(20), classification, metrics.accuracy_score, "accuracy"),
    ]:
        model.fit(X, y)
        given, named = (oob_permutation_importance(model, X, y, s) for s in (metric, name))
        np.testing.assert_allclose(given.importances, named.importances, atol=1e-9)
        given, named = (member_report(model, X, y, s) for s in (metric, name))
        np.testing.assert_array_equal(given.beats_dummy, named.beats_dummy)
        assert given.score_name.startswith(name)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_category_is_one_feature_and_an_identifier_is_none(frame, rng):
    codes = rng.integers(4, size=300)
    columns = {"kind": [f"k{code}" for code in codes], "id": [f"i{i}" for i in range(300)]}
    X, y = frame(columns), 2 * codes + rng.normal(size=300)
    models = [RandomForestRegressor(20, random_state=0)]
    if frame is not pa.table:
        encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind", "id"]))
        models.append(BaggingRegressor(make_pipeline(encode, Ridge(0.1)), 5, random_state=0))
    for model in models:
        result = oob_permutation_importance(model.fit(X, y), X, y, n_repeats=2)
        assert result.feature_names.tolist() == ["kind", "id"]
        assert result.importances_mean[0] > 1
        assert result.importances_mean[1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("classify", [False, True])
def test_several_targets(classify, rng):
    X = rng.normal(size=(300, 3))
    y = X[:, :2] > 0 if classify else X[:, :2]
    model = (RandomForestClassifier if classify else RandomForestRegressor)(20, random_state=0)
    model.set_params(oob_score=True).fit(X, y)
    assert oob_curve(model, X, y).scores[-1] == pytest.approx(model.oob_score_)
    assert (oob_permutation_importance(model, X, y).importances_mean > 0.1).tolist() == [1, 1, 0]
    assert member_report(model, X, y).beats_chance.all()
    assert 0 < bias_variance(model, X[50:], y[50:], X[:50], y[:50], n_rounds=3).variance < 0.1


def test_texts_and_kernels_have_no_columns_to_shuffle(classification):
    X, y = classification
    words = make_pipeline(CountVectorizer(), MultinomialNB())
    for base, data in (
        (words, [f"word{label}" for label in y]),
        (SVC(kernel="precomputed"), X @ X.T),
    ):
        model = BaggingClassifier(base, 4, random_state=0).fit(data, y)
        assert oob_curve(model, data, y).scores[-1] > 0.5
        assert member_report(model, data, y).beats_dummy.all()
        with pytest.raises(ValueError, match="a column for each feature"):
            oob_permutation_importance(model, data, y)


def test_the_report_equals_brute_force(classification):
    X, y = classification
    model = RandomForestClassifier(6, random_state=0).fit(X, y)
    report, each, out = member_report(model, X, y), model.predict_members(X), left_out(model, 240)
    for member, rows in enumerate(out):
        assert report.scores[member] == pytest.approx(accuracy_score(y[rows], each[member, rows]))
        dummy = DummyClassifier().fit(X, y).score(X[rows], y[rows])
        assert report.dummy_scores[member] == pytest.approx(dummy)
    expected = pd.DataFrame(np.where(out, each != y, np.nan).T).corr()
    np.testing.assert_allclose(report.error_correlations, expected, atol=1e-12)


def test_the_report_tells_three_cases_apart(regression, rng):
    X, y = regression

    def verdict(model, y, **groups):
        return repr(member_report(model.set_params(random_state=0).fit(X, y, **groups), X, y))

    assert "different mistakes" in verdict(RandomForestRegressor(20), y)
    assert "err alike" in verdict(BaggingRegressor(LinearRegression()), y)
    assert "not clearly better" in verdict(BaggingRegressor(DummyRegressor()), y)
    groups = np.arange(240) // 8
    X, noise = X[groups], rng.normal(size=30)[groups]
    assert "not clearly better" in verdict(RandomForestRegressor(20), noise, groups=groups)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_other_data_is_refused(tool, container, classification, rng):
    X, y = classification
    model = RandomForestClassifier(5, random_state=0).fit(container(X), y)
    order, pair, edited = rng.permutation(240), np.flatnonzero(y == 0)[:2], X.copy()
    exchanged = X.copy()
    exchanged[pair] = X[pair[::-1]]
    edited[17, 3] += 1
    for other_X, other_y in [
        (X[:-1], y[:-1]),
        (X[order], y[order]),
        (X, y[order]),
        (X, y + 1),
        (exchanged, y),
        (edited, y),
    ]:
        with pytest.raises(ValueError, match="needs the training data"):
            tool(model, container(other_X), other_y)
    assert repr(tool(model, np.asfortranarray(X), list(y))) != ""


@pytest.mark.parametrize("tool", TOOLS)
def test_weights_must_be_those_of_the_fit(tool, regression, rng):
    X, y = regression
    weights = rng.integers(3, size=240)
    y = np.where(weights > 0, y, np.nan)
    model = RandomForestRegressor(8, random_state=0).fit(X, y, weights)
    with pytest.raises(ValueError, match=r"sample_weight=\.\.\."):
        tool(model, X, y)
    with pytest.raises(ValueError, match="sample_weight differs"):
        tool(model, X, y, sample_weight=weights**2)
    results = [repr(tool(model, X, y, sample_weight=weights * scale)) for scale in (1, 0.1)]
    assert results[0] == results[1]


@pytest.mark.parametrize("tool", TOOLS)
def test_unsuitable_models_are_refused(tool, classification):
    X, y = classification
    with pytest.raises(NotFittedError):
        tool(RandomForestClassifier(), X, y)
    with pytest.raises(TypeError, match="best_estimator_"):
        tool(GaussianNB().fit(X, y), X, y)
    with pytest.raises(ValueError, match="bootstrap=True"):
        tool(ExtraTreesClassifier(3).fit(X, y), X, y)
    model = RandomForestClassifier(3, warm_start=True).fit(X[::-1], y[::-1])
    with pytest.raises(ValueError, match="different data"):
        tool(model.set_params(n_estimators=5).fit(X, y), X, y)


def test_bias_and_variance_of_a_mean_follow_theory(rng):
    X, y, y_test = np.zeros((40, 1)), rng.normal(size=40), rng.normal(size=40) + 1
    result = bias_variance(DummyRegressor(), X, y, X, y_test, n_rounds=400)
    assert result.variance == pytest.approx(y.var(ddof=1) / 40, rel=0.2)
    assert result.bias == pytest.approx(np.mean((y_test - y.mean()) ** 2), rel=0.03)
    assert result.bias + result.variance == pytest.approx(result.error)


def test_a_coin_has_equal_bias_and_variance():
    X, y = np.zeros((400, 1)), np.array(["a", "b"] * 200)
    result = bias_variance(DummyClassifier(strategy="uniform"), X, y, X, y)
    assert (result.bias, result.variance) == pytest.approx((0.25, 0.25), abs=0.02)


def test_bias_variance_follows_weights_and_groups():
    X, y = np.zeros((40, 1)), np.arange(40.0) % 2
    model = make_pipeline(StandardScaler(), DummyRegressor())
    assert bias_variance(model, X, y, X, y, groups=np.arange(40) // 2).variance == 0
    weighted = bias_variance(model, X, y, X, y, sample_weight=y + 1e-9, test_weight=y)
    assert weighted.error == pytest.approx(0, abs=1e-9)


def test_bias_variance_slices_a_kernel(classification):
    X, y = classification
    A, a, B, b = X[:160], y[:160], X[160:], y[160:]
    kernel = bias_variance(SVC(kernel="precomputed"), A @ A.T, a, B @ A.T, b, n_rounds=3)
    assert kernel.error == bias_variance(SVC(kernel="linear"), A, a, B, b, n_rounds=3).error


def test_bias_variance_refuses_bad_input(classification):
    X, y = classification
    with pytest.raises(TypeError, match="classifier or a regressor"):
        bias_variance(StandardScaler(), X, y, X, y)
    with pytest.raises(ValueError, match="n_rounds"):
        bias_variance(GaussianNB(), X, y, X, y, n_rounds=1)
    with pytest.raises(ValueError, match="none of the classes"):
        bias_variance(LogisticRegression(), X, y, X, y.astype(str))
