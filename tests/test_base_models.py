"""Bagging gives any base model the rows, columns, labels and parameters that it should get."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import get_tags
from xgboost import XGBClassifier

from bagkit import BaggingClassifier, BaggingRegressor
from bagkit._members.choose import plain_path


class Spy(RegressorMixin, BaseEstimator):
    def fit(self, X, y, extra=None, note=None):
        self.X_, self.y_, self.extra_, self.note_ = X, y, extra, note
        return self

    def predict(self, X):
        return np.zeros(X.shape[0])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("repeats", [False, True])
def test_members_get_the_callers_frame(make, repeats):
    X = make({"id": list(range(20)), "text": list("ab" * 10), "x": np.arange(20.0)})
    model = BaggingRegressor(Spy(), 6, max_features=2, bootstrap_features=repeats, random_state=0)
    model.fit(X, np.arange(20)).predict(X)
    drawn = zip(model, model.estimators_samples_, model.estimators_features_, strict=True)
    for member, rows, columns in drawn:
        name = model.feature_names_in_[columns[0]]
        assert type(member.X_) is type(X)
        assert member.X_.shape == (20, 2)
        assert_array_equal(np.asarray(member.X_[name]), np.asarray(X[name])[rows])
        assert_array_equal(member.y_, rows)


def test_pipeline_that_picks_columns_by_name(rng):
    X = pd.DataFrame({"kind": pd.Categorical(rng.integers(3, size=90)), "x": rng.random(90)})
    y = X["kind"] == 1
    base = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression())
    assert BaggingClassifier(base, 4, oob_score=True, random_state=0).fit(X, y).oob_score_ == 1
    with pytest.raises(ValueError, match="refers to particular columns"):
        BaggingClassifier(base, max_features=1).fit(X, y)


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series, pa.array])
def test_texts(make):
    texts, y = ["win cash now", "lunch at noon"] * 15, ["spam", "ham"] * 15
    base = make_pipeline(CountVectorizer(), MultinomialNB())
    model = BaggingClassifier(base, 4, oob_score=True, random_state=0).fit(make(texts), y)
    assert model.oob_score_ == 1
    assert model.predict(make(["cash", "noon"])).tolist() == ["spam", "ham"]
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("labels", [[-1, 0, 1], ["c", "a", "b"]])
def test_class_weight_of_the_base_model_lands_on_its_label(rng, labels):
    X, y = rng.random((150, 2)), rng.choice(labels, 150)
    base = LogisticRegression(class_weight={labels[2]: 100})
    assert set(BaggingClassifier(base, 3).fit(X, y).predict(X)) == {labels[2]}


@pytest.mark.parametrize(
    "base",
    [
        LogisticRegression(class_weight={"a": 5}),
        SVC(),
        GaussianNB(priors=[0.2, 0.4, 0.4]),
        XGBClassifier(n_estimators=5, n_jobs=1),
    ],
)
def test_bags_that_lack_a_class(rng, base):
    y = np.array(["a"] + ["b"] * 30 + ["c"] * 29)
    X = rng.normal(size=(60, 2)) + 8 * (y == "c")[:, None]
    model = BaggingClassifier(base, 8, oob_score=True, random_state=0).fit(X, y)
    assert any(0 not in rows for rows in model.estimators_samples_)
    assert model.oob_decision_function_[0, 0] == 0
    assert (model.predict(X[y == "c"]) == "c").all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-6)
    if hasattr(base, "decision_function"):
        assert_array_equal(model.classes_[model.decision_function(X).argmax(1)], model.predict(X))


def test_one_class_bag_predicts_its_class(rng):
    X, y = rng.random((60, 2)), np.arange(60) >= 2
    model = BaggingClassifier(LogisticRegression(), 6, max_samples=10, random_state=0).fit(X, y)
    pure = [y[rows].all() for rows in model.estimators_samples_]
    assert any(pure)
    assert model.predict_members(X)[pure].all()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(
    "base",
    [SVR(tol=1e-9), Ridge(tol=1e-12), SGDRegressor(), GradientBoostingRegressor(max_depth=1)],
)
def test_member_equals_the_model_fitted_on_its_drawn_rows(regression, base, layout):
    X, y = regression
    with plain_path():
        model = BaggingRegressor(base, 2, max_features=3, random_state=0).fit(layout(X), y)
    for i, rows in enumerate(model.estimators_samples_):
        columns = model.estimators_features_[i]
        alone = clone(base)
        if "random_state" in base.get_params():
            alone.random_state = model[i].random_state
        part = X[rows][:, columns]
        part = part if layout is np.asarray else sparse.csr_array(part)
        assert_allclose(model[i].predict(part), alone.fit(part, y[rows]).predict(part), atol=1e-5)


def test_undrawn_rows_do_not_matter(classification):
    X, y = classification
    model = BaggingClassifier(SVC(), 1, max_samples=30, random_state=0).fit(X, y)
    changed = X * 100
    changed[model.estimators_samples_[0]] = X[model.estimators_samples_[0]]
    other = clone(model).fit(changed, y)
    assert_array_equal(model[0].decision_function(X), other[0].decision_function(X))


@pytest.mark.parametrize("base", [SVR(), make_pipeline(StandardScaler(), SGDRegressor())])
def test_routing_does_not_change_the_model(regression, rng, base):
    X, y = regression
    weights = rng.random(len(y))
    model = BaggingRegressor(base, 3, random_state=0)
    expected = model.fit(X, y, weights).predict(X)
    with config_context(enable_metadata_routing=True):
        assert_array_equal(model.fit(X, y, weights).predict(X), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_fit_parameters_follow_the_bag(regression, routing):
    X, y = regression
    with config_context(enable_metadata_routing=routing):
        base = Spy().set_fit_request(extra=True, note=True) if routing else Spy()
        model = BaggingRegressor(base, 2).fit(X, y, extra=list(y), note="hello")
    for member in model:
        assert_array_equal(member.extra_, member.y_)
        assert member.note_ == "hello"


def test_search_routes_groups_by_default(regression):
    X, y = regression
    groups = np.arange(len(y)) // 8
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(BaggingRegressor(SVR()), {"n_estimators": [2]}, cv=GroupKFold(2))
        model = search.fit(X, y, groups=groups).best_estimator_
    assert (np.bincount(groups[model.estimators_samples_[0]]) % 8 == 0).all()


def test_inner_search_finds_no_copies_and_gets_groups(rng):
    X, y = rng.random((300, 3)), rng.integers(2, size=300)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 15]}, cv=3)
    model = BaggingClassifier(search, 4, random_state=0).fit(X, y)
    assert np.mean([member.best_score_ for member in model]) < 0.6
    model.set_params(estimator__cv=GroupKFold(3)).fit(X, y, groups=np.arange(300) // 5)
    assert model[0].n_splits_ == 3


def test_nested_randomness_is_seeded(regression):
    X, y = regression
    base = make_pipeline(GridSearchCV(SGDRegressor(), {"alpha": [0.1]}, cv=KFold(2, shuffle=True)))
    fits = [BaggingRegressor(base, 2, random_state=0).fit(X, y) for _ in range(2)]
    assert fits[0][0][0].best_score_ == fits[1][0][0].best_score_
    assert len({member[0].estimator.random_state for member in fits[0]}) == 2
    assert base[0].cv.random_state is None


def test_precomputed_kernel(classification):
    X, y = classification
    given = BaggingClassifier(SVC(kernel="precomputed"), 3, oob_score=True, random_state=0)
    linear = clone(given).set_params(estimator__kernel="linear")
    assert get_tags(given).input_tags.pairwise
    assert_allclose(cross_val_score(given, X @ X.T, y), cross_val_score(linear, X, y))
    assert given.fit(X @ X.T, y).oob_score_ == linear.fit(X, y).oob_score_
    with pytest.raises(ValueError, match="cannot be sampled"):
        given.set_params(max_features=0.5).fit(X @ X.T, y)


@pytest.mark.parametrize(
    "base", [DecisionTreeClassifier(), OneVsRestClassifier(LogisticRegression())]
)
def test_several_labels(regression, base):
    X, _ = regression
    Y = (X[:, :3] > 0).astype(int)
    model = BaggingClassifier(base, 8, oob_score=True, random_state=0).fit(X, Y)
    assert model.oob_score_ > 0.85
    assert model.oob_decision_function_.shape == (240, 2, 3)
    assert_array_equal(np.argmax(model.predict_proba(X), axis=2).T, model.predict(X))


def test_several_values(regression):
    X, y = regression
    model = BaggingRegressor(Ridge(), oob_score=True, random_state=0).fit(X, np.c_[y, -y])
    assert model.oob_score_ > 0.9
    assert_allclose(model.oob_prediction_[:, 0], -model.oob_prediction_[:, 1])


def test_settings_follow_their_columns(rng):
    X = pd.DataFrame(rng.integers(5, size=(80, 4)), columns=list("abcd"))
    base = HistGradientBoostingRegressor(
        max_iter=2, categorical_features=[3], monotonic_cst={"b": -1}
    )
    model = BaggingRegressor(base, 6, max_features=2, random_state=0).fit(X, rng.random(80))
    for member, columns in zip(model, model.estimators_features_, strict=True):
        assert member.categorical_features == list(columns == 3)
        assert member.monotonic_cst == [-1 if column == 1 else 0 for column in columns]
    with pytest.raises(ValueError, match="categorical_features of Pipeline"):
        BaggingRegressor(make_pipeline(base), max_features=2).fit(X, rng.random(80))


@pytest.mark.parametrize(
    "base",
    [
        LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1),
    ],
)
def test_boosting_libraries_on_categories(rng, base):
    X = pd.DataFrame({"x": rng.random(300), "kind": pd.Categorical(rng.choice(list("abc"), 300))})
    y = np.where(X["kind"] == "b", "yes", "no")
    model = BaggingClassifier(base, 4, oob_score=True, random_state=0).fit(X, y)
    assert model.oob_score_ == 1
    assert_array_equal(model.predict_members(X)[0], y)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_importances_map_back_to_all_columns(regression):
    X, _ = regression
    base = DecisionTreeRegressor(max_depth=2)
    with plain_path():
        model = BaggingRegressor(base, 20, max_features=3, random_state=0).fit(X, X[:, 4])
    assert model.feature_importances_.argmax() == 4
    assert not hasattr(BaggingRegressor(SVR(), 2).fit(X, X[:, 4]), "feature_importances_")


def test_mixed_members(classification):
    models = [("svm", SVC()), ("bayes", GaussianNB())]
    model = BaggingClassifier(models, 3).set_params(estimator__svm__C=3)
    assert clone(model).get_params()["estimator__svm__C"] == 3
    model.set_params(estimator__bayes=KNeighborsClassifier(), estimator__bayes__n_neighbors=2)
    assert [type(m) for m in model.fit(*classification)] == [SVC, KNeighborsClassifier, SVC]
    assert model[1].n_neighbors == 2
    assert isinstance(models[1][1], GaussianNB)
    with pytest.raises(ValueError, match="names no model"):
        model.set_params(estimator__tree__max_depth=2)


@pytest.mark.parametrize("base", [[], [("a", 1)], [SVC()], SVC, "svc", Ridge()])
def test_unusable_base_model(classification, base):
    model = BaggingClassifier().set_params(estimator=base)
    with pytest.raises(TypeError, match="estimator"):
        model.fit(*classification)


def test_the_default_logistic_solver_is_known_to_be_exact(classification):
    X, y = classification
    base = LogisticRegression(tol=1e-10, max_iter=1000)
    model = BaggingClassifier(base, 1, random_state=0).fit(X, y)
    rows = model.estimators_samples_[0]
    assert np.allclose(model.estimators_[0].coef_, base.fit(X[rows], y[rows]).coef_, atol=1e-5)
    with pytest.warns(UserWarning, match="identical"):
        BaggingClassifier(base, 2, bootstrap=False).fit(X, y)
