"""OOBSearch, held to fitting each candidate alone."""

import pickle
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from sklearn import clone, config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, mean_squared_error, roc_auc_score
from sklearn.model_selection import GroupKFold, ParameterGrid, cross_val_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import bagkit
from bagkit import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    OOBSearch,
    RandomForestClassifier,
    RandomForestRegressor,
)
from bagkit._members.tree_trainer import TreeTrainer
from bagkit._search import fitter

few_members = pytest.mark.filterwarnings("ignore:Too few members")
SIZES, DEPTHS = {"n_estimators": [12, 3, 30]}, {"max_depth": [2, None, 5]}
SIX = [
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
]


def data_for(model):
    if type(model).__name__.endswith("Classifier"):
        return make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
    return make_friedman1(200, 6, noise=1, random_state=0)


def assert_as_if_alone(search, X, y, scoring=True, **kwargs):
    seed = search.best_estimator_.random_state
    table = search.cv_results_
    for place, params in enumerate(table["params"]):
        alone = clone(search.estimator).set_params(oob_score=scoring, random_state=seed)
        alone.set_params(**clone(params, safe=False)).fit(X, y, **kwargs)
        assert table["mean_test_score"][place] == pytest.approx(alone.oob_score_, abs=1e-12)
        if place == search.best_index_:
            assert_array_equal(search.predict_members(X), alone.predict_members(X))
            assert_array_equal(search.predict(X), alone.predict(X))
            assert search.best_score_ == table["mean_test_score"][place]


@few_members
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (RandomForestClassifier(), SIZES | DEPTHS | {"min_samples_leaf": [1, 5]}),
        (
            RandomForestClassifier(15),
            {"criterion": ["gini", "entropy"], "voting": ["soft", "hard"]},
        ),
        (RandomForestClassifier(15), {"class_weight": [None, {0: 9}], "max_samples": [0.3, None]}),
        (RandomForestClassifier(30), DEPTHS | {"calibration": [None, "sigmoid"]}),
        (RandomForestRegressor(), [SIZES, DEPTHS | {"n_estimators": [9], "max_features": [2, 4]}]),
        (RandomForestRegressor(9), DEPTHS | {"max_leaf_nodes": [9, None], "ccp_alpha": [0, 0.3]}),
        (RandomForestRegressor(aggregation="median"), SIZES | DEPTHS),
        (RandomForestRegressor(estimator_weights="oob"), SIZES | DEPTHS),
        (RandomForestRegressor(3, estimator_weights=[1, 5, 0]), DEPTHS),
        (RandomForestRegressor(), {"n_estimators": [5, "auto"], "max_depth": [1, 2]}),
        (ExtraTreesRegressor(max_samples=0.5), SIZES | {"max_depth": list(range(1, 9))}),
        (ExtraTreesClassifier(20, bootstrap=True), {"random_state": [1, 2]}),
        (
            BaggingRegressor(DecisionTreeRegressor()),
            {"estimator__max_depth": [2, None], "max_features": [3, 1.0], **SIZES},
        ),
        (BaggingRegressor(Ridge()), SIZES | {"estimator__alpha": [0.1, 10]}),
        (BaggingClassifier(), SIZES | {"estimator": [KNeighborsClassifier(), GaussianNB(), None]}),
    ],
)
def test_each_candidate_scores_as_if_alone(model, grid):
    X, y = data_for(model)
    search = OOBSearch(clone(model).set_params(random_state=3), grid).fit(X, y)
    assert search.cv_results_["params"] == list(ParameterGrid(grid))
    assert_as_if_alone(search, X, y)


@few_members
@pytest.mark.parametrize("scoring", [None, "accuracy", "neg_log_loss"])
def test_frames_weights_and_groups(classification, rng, scoring):
    X, y = classification
    X = pd.DataFrame(X).add_prefix("x").assign(kind=rng.choice(list("abc"), len(y)))
    y = np.array(["p", "q", "r"])[y]
    extra = {"sample_weight": rng.integers(0, 4, len(y)), "groups": np.arange(len(y)) // 3}
    search = OOBSearch(RandomForestClassifier(), SIZES | DEPTHS, scoring=scoring)
    assert_as_if_alone(search.fit(X, y, **extra), X, y, scoring or True, **extra)
    assert list(search.feature_names_in_) == list(X)
    assert search.estimator.random_state is None


@few_members
def test_several_targets(classification):
    X, y = classification
    y = np.column_stack([y, X[:, 0] > 0])
    grid = SIZES | {"estimator_weights": [None, "oob"]}
    assert_as_if_alone(OOBSearch(RandomForestClassifier(), grid).fit(X, y), X, y)


@few_members
def test_columns_are_ranked_once_and_trees_grown_once(monkeypatch, regression):
    ranked, grown = [], []
    prepare, fit_depths = TreeTrainer._prepare, TreeTrainer.fit_depths
    monkeypatch.setattr(TreeTrainer, "_prepare", lambda *a: ranked.append(1) or prepare(*a))
    monkeypatch.setattr(TreeTrainer, "fit_depths", lambda *a: grown.extend(a[1]) or fit_depths(*a))
    grid = SIZES | DEPTHS | {"max_features": [1, 3], "max_samples": [0.5, None]}
    OOBSearch(RandomForestRegressor(random_state=0), grid).fit(*regression)
    assert (len(ranked), len(grown)) == (1, 4 * 30)


@few_members
@pytest.mark.parametrize("aggregation", ["mean", "median"])
def test_tight_memory_changes_nothing(monkeypatch, regression, aggregation):
    monkeypatch.setattr(fitter, "_ROWS_HELD", 3000)
    monkeypatch.setattr(fitter, "_CELLS_HELD", 500)
    search = OOBSearch(RandomForestRegressor(aggregation=aggregation), SIZES | DEPTHS)
    assert_as_if_alone(search.fit(*regression), *regression)


@few_members
@pytest.mark.parametrize("name", ["max_depth", "min_samples_split"])
def test_memory_does_not_grow_with_candidates(name):
    X, y = make_friedman1(1000, random_state=0)

    def peak(count):
        search = OOBSearch(RandomForestRegressor(40), {name: list(range(12, 12 + count))})
        tracemalloc.start()
        search.fit(X, y)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)
    assert peak(30) < 1.5 * peak(5)


def test_candidates_are_compared_on_the_same_rows(regression):
    X, y = regression
    model = RandomForestRegressor(random_state=0, oob_score=True)
    scoring = "neg_mean_squared_error"
    table = OOBSearch(model, {"n_estimators": [1, 60]}, scoring=scoring).fit(X, y).cv_results_
    one, many = (model.set_params(n_estimators=n).fit(X, y).oob_prediction_ for n in (1, 60))
    rows = ~np.isnan(one)
    assert list(table["n_scored_rows"]) == [rows.sum(), len(y)]
    gap = mean_squared_error(y[rows], one[rows]) - mean_squared_error(y[rows], many[rows])
    assert np.diff(table["paired_test_score"]) == pytest.approx(gap)


def test_warns_only_where_too_few_members_decide():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    grid = {"min_samples_leaf": [1, 5]}
    with pytest.warns(UserWarning, match="Too few members.*Raise n_estimators"):
        few = OOBSearch(RandomForestRegressor(6, random_state=0), grid).fit(X, y)
    with warnings.catch_warnings(action="error"):
        grid["n_estimators"] = [6, 80]
        many = OOBSearch(RandomForestRegressor(random_state=0), grid).fit(X, y)
    assert (few.best_params_["min_samples_leaf"], many.best_params_["min_samples_leaf"]) == (5, 1)


@pytest.mark.parametrize("kind", SIX)
def test_default_search(kind):
    X, y = data_for(kind())
    search = OOBSearch(kind()).fit(X, y)
    assert_as_if_alone(search, X, y)
    assert search.best_params_["n_estimators"] == len(search.best_estimator_) >= 100
    assert search.cv_results_["rank_test_score"][search.best_index_] == 1


def test_default_search_beats_the_default_forest():
    X, y = make_classification(4000, 60, n_informative=3, n_redundant=0, random_state=0)
    forest = RandomForestClassifier(random_state=0)
    tuned, plain = (
        brier_score_loss(y[1500:], model.fit(X[:1500], y[:1500]).predict_proba(X[1500:])[:, 1])
        for model in (OOBSearch(forest), forest)
    )
    assert tuned < 0.9 * plain


def test_columns_per_split_are_counted_among_those_of_the_bag():
    X, y = make_friedman1(200, n_features=20, random_state=0)
    search = OOBSearch(BaggingRegressor(max_features=6, random_state=0)).fit(X, y)
    assert search.cv_results_["param_estimator__max_features"].max() < 6


def test_the_plot_tells_namesakes_apart(regression):
    grid = {"max_features": [2, 3], "estimator__max_features": [1, 2], "n_estimators": [20, 30, 40]}
    search = OOBSearch(BaggingRegressor(DecisionTreeRegressor(), random_state=0), grid)
    ax = search.fit(*regression).plot(Figure().subplots())
    assert ax.get_legend().get_texts()[0].get_text() == "estimator__max_features=1, max_features=2"


def test_few_members_foretell_the_loss_of_many():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    model = RandomForestRegressor(random_state=0)
    fit = fitter.Fitter(model, (X, y, None, None, {}), None).fit_one
    trials = [fit({"n_estimators": count}) for count in (16, 270)]
    many = trials[1].squared_errors.mean()  # about 100 members predict each row
    assert np.nanmean(trials[0].losses(100)) == pytest.approx(many, rel=0.05)
    assert np.nanmean(trials[0].squared_errors) > 1.15 * many


def test_default_search_keeps_what_was_set(classification):
    model = RandomForestClassifier(max_features=2, min_samples_leaf=3, max_samples=0.6)
    search = OOBSearch(model, scoring="neg_log_loss").fit(*classification)
    assert {name for p in search.cv_results_["params"] for name in p} <= {
        "criterion",
        "n_estimators",
    }
    assert_as_if_alone(search, *classification, "neg_log_loss")


def test_default_search_around_other_models(regression):
    X, y = regression
    search = OOBSearch(BaggingRegressor(KNeighborsRegressor(), random_state=0)).fit(X, y)
    assert "param_max_features" in search.cv_results_
    assert_as_if_alone(search, X, y)

    by_name = make_pipeline(make_column_transformer(("passthrough", ["x0", "x1"])), Ridge())
    frame = pd.DataFrame(X[:60]).add_prefix("x")
    search = OOBSearch(BaggingRegressor(by_name, random_state=0)).fit(frame, y[:60])
    assert "param_max_features" not in search.cv_results_

    texts = ["good fine", "bad poor", "fine", "poor"] * 10
    words = BaggingClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), random_state=0)
    assert list(OOBSearch(words).fit(texts, [1, 0] * 20).predict(["good", "bad"])) == [1, 0]


def test_grid_search_interface(classification):
    X, y = classification
    forest = RandomForestClassifier(60, random_state=0)
    grids = [{"max_depth": [1, None, None]}, {"max_features": [2]}]
    search = OOBSearch(forest, grids, scoring="f1_macro", refit=False).fit(X, y)
    table = pd.DataFrame(search.cv_results_)
    assert table["param_max_features"].isna().tolist() == [True, True, True, False]
    assert table["rank_test_score"].tolist() == [4, 1, 1, 1]
    assert (search.best_index_, search.best_score_) == (1, table["mean_test_score"].max())
    assert not any(hasattr(search, name) for name in ("predict", "score", "best_estimator_"))

    search.set_params(refit=lambda results: results["mean_test_score"].argmin()).fit(X, y)
    assert search.best_estimator_.max_depth == 1
    assert search.score(X, y) == search.scorer_(search.best_estimator_, X, y)

    scoring = {"acc": "accuracy", "shallow": lambda est, X, y: -est.predict_proba(X).max()}
    search.set_params(scoring=scoring, refit="shallow").fit(X, y)
    assert search.best_params_ == {"max_depth": 1}
    assert search.cv_results_["rank_test_acc"][0] == 4
    assert set(search.scorer_) == set(scoring)


def test_delegation(classification, regression):
    X, y = regression
    search = OOBSearch(RandomForestRegressor(60, keep_targets=True), DEPTHS).fit(X, y)
    best = search.best_estimator_
    assert_array_equal(search.predict_interval(X, coverage=0.8), best.predict_interval(X, 0.8))
    assert_array_equal(search.predict_quantiles(X, [0.5]), best.predict_quantiles(X, [0.5]))
    assert_array_equal(search.predict_contributions(X[:3]), best.predict_contributions(X[:3]))
    assert not hasattr(search, "predict_set")
    search = OOBSearch(BaggingClassifier(GaussianNB(), 30), {}).fit(*classification)
    assert search.predict_set(classification[0]).shape == (240, 3)
    assert not hasattr(search, "predict_contributions")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"param_grid": {"bootstrap": [True, False]}}, "'bootstrap': False.*lower max_samples"),
        ({"estimator": ExtraTreesClassifier()}, "Set bootstrap=True"),
        ({"estimator": GaussianNB()}, "BaggingClassifier"),
        ({"param_grid": {"max_depth": [3, 0]}}, "max_depth"),
        ({"param_grid": {"depth": [3]}}, "depth"),
        ({"param_grid": []}, "no candidate"),
        ({"scoring": mean_squared_error}, "make_scorer"),
        ({"scoring": roc_auc_score}, "make_scorer"),
        ({"scoring": ["accuracy", "f1_macro"]}, "refit"),
        ({"refit": lambda results: 9}, "refit must return"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_refused_fit_changes_nothing(classification, changes, message):
    search = OOBSearch(RandomForestClassifier(40, random_state=0), DEPTHS).fit(*classification)
    best, table = search.best_estimator_, search.cv_results_
    with pytest.raises((ValueError, TypeError), match=message):
        search.set_params(**changes).fit(*classification)
    assert search.best_estimator_ is best
    assert search.cv_results_ is table


def test_groups_are_routed_through_a_pipeline(rng):
    groups = np.repeat(np.arange(80), 5)
    X = rng.normal(size=(80, 4))[groups] + rng.normal(scale=0.01, size=(400, 4))
    y = rng.integers(2, size=80)[groups]
    search = OOBSearch(RandomForestClassifier(60, random_state=0), {"max_features": [1, 2]})
    assert search.fit(X, y).best_score_ > 0.95
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), search).fit(X, y, groups=groups)
        assert pipeline[-1].best_score_ < 0.7
        scores = cross_val_score(pipeline, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert scores.mean() < 0.7


@pytest.mark.parametrize("routing", [False, True])
def test_fit_parameters_reach_the_members(classification, routing):
    class Tagged(LogisticRegression):
        def fit(self, X, y, sample_weight=None, tag=None):
            self.tag_ = tag
            return super().fit(X, y, sample_weight)

    with config_context(enable_metadata_routing=routing):
        base = Tagged().set_fit_request(tag=True) if routing else Tagged()
        search = OOBSearch(BaggingClassifier(base, 3), {}).fit(*classification, tag="seen")
    assert search.best_estimator_[0].tag_ == "seen"


@pytest.mark.parametrize("backend", ["threading", "loky", "dask"])
def test_workers_change_nothing(regression, backend, request):
    X, y = regression
    if backend == "dask":
        distributed = pytest.importorskip("distributed")
        client = distributed.Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        request.addfinalizer(client.close)
    for grid in (SIZES | DEPTHS, None):
        search = OOBSearch(RandomForestRegressor(random_state=0), grid)
        local = clone(search).fit(X, y)
        with joblib.parallel_config(backend=backend):
            search.set_params(n_jobs=2).fit(X, y)
        assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (search, local)))
        assert_array_equal(search.predict(X), local.predict(X))
        assert search.best_estimator_.n_jobs is None


def test_saving(classification):
    X, y = classification
    search = OOBSearch(RandomForestClassifier(60), DEPTHS, scoring="f1_macro").fit(X, y)
    saved = pickle.dumps(search)
    assert b"bagkit._" not in saved
    assert b"sklearn.metrics" not in saved
    loaded = pickle.loads(saved)
    assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))
    assert loaded.score(X, y) == search.score(X, y)


def test_progress_bar(classification, capsys):
    OOBSearch(RandomForestClassifier(random_state=0), SIZES | DEPTHS, verbose=1).fit(
        *classification
    )
    assert "90/90" in capsys.readouterr().err


@few_members
@pytest.mark.parametrize(
    ("grid", "label"),
    [
        (SIZES | DEPTHS, "n_estimators"),
        ([SIZES, DEPTHS], "accuracy"),
        ({}, "accuracy"),
        (None, "loss"),
    ],
)
def test_plot(classification, grid, label):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    search = OOBSearch(RandomForestClassifier(random_state=0), grid).fit(*classification)
    assert search.plot(ax) is ax
    assert label in ax.get_xlabel()
    [star] = [line for line in ax.lines if line.get_marker() == "*"]
    assert grid is None or search.best_score_ in star.get_xydata()


@few_members
@parametrize_with_checks(
    [
        OOBSearch(RandomForestClassifier(12, random_state=0), {"max_depth": [3, None]}),
        OOBSearch(BaggingRegressor(Ridge(), random_state=0), {"n_estimators": [5, 12]}),
        OOBSearch(ExtraTreesRegressor(random_state=0)),
        OOBSearch(BaggingClassifier(random_state=0)),
    ],
    expected_failed_checks=bagkit.expected_failed_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)
