"""The forests' parameters, attributes and methods, against scikit-learn's own trees."""

import inspect

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.datasets import load_breast_cancer, load_digits, make_friedman1
from sklearn.model_selection import train_test_split
from sklearn.utils import estimator_html_repr, get_tags

import bagkit

NAMES = [
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
]
CRITERIA = ["gini", "entropy", "log_loss", "squared_error", "poisson", "absolute_error"]


def classifies(criterion):
    return criterion in CRITERIA[:3]


def fit_both(criterion, n_targets=1, n_classes=3, **params):
    """Fit our tree and scikit-learn's. Random weights and large leaves leave no ties."""
    if criterion == "absolute_error" and Version(sklearn.__version__) < Version("1.8"):
        pytest.skip("older scikit-learn misses the best split by weighted absolute error")
    rng = np.random.default_rng(3)
    X = rng.normal(size=(600, 4)).astype(np.float32)
    y = np.exp(X @ rng.normal(size=(4, n_targets)) / 3 + rng.normal(size=(600, n_targets)) / 2)
    if classifies(criterion):
        y = np.digitize(y, [1.0, 2.0][: n_classes - 1])
    y, weights = y.squeeze(), rng.uniform(0.5, 2, 600)
    task = "Classifier" if classifies(criterion) else "Regressor"
    params = {"criterion": criterion, "min_samples_leaf": 12, "max_features": None, **params}
    ours = getattr(bagkit, f"RandomForest{task}")(1, bootstrap=False, **params).fit(X, y, weights)
    theirs = getattr(sklearn.tree, f"DecisionTree{task}")(**params).fit(X, y, weights)
    return ours, theirs, rng.normal(size=(300, 4))


def outputs(model, X):
    return np.hstack(model.predict_proba(X)) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("name", NAMES)
def test_signature_extends_scikit_learns(name):
    ours = inspect.signature(getattr(bagkit, name)).parameters.values()
    theirs = inspect.signature(getattr(sklearn.ensemble, name)).parameters.values()
    described = [[(p.name, p.kind, p.default) for p in each] for each in (ours, theirs)]
    if described[1][-1][0] == "categorical_features":  # from 1.10; its place is immaterial
        assert described[1].pop()[:2] in [each[:2] for each in described[0]]
    assert described[0][: len(described[1])] == described[1]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 3},
        {"min_samples_split": 0.2},
        {"min_samples_leaf": 0.06},
        {"min_weight_fraction_leaf": 0.05},
        {"max_leaf_nodes": 11},
        {"max_leaf_nodes": 9, "max_depth": 4},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.004},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_same_tree_as_scikit_learn(criterion, n_targets, params):
    ours, theirs, X = fit_both(criterion, n_targets, **params)
    tree = ours.estimators_[0]
    assert (tree.get_n_leaves(), tree.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(outputs(ours, X), outputs(theirs, X), rtol=1e-10, atol=1e-12)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)
    for field in ("impurity", "n_node_samples", "weighted_n_node_samples"):
        found, expected = (np.sort(getattr(each.tree_, field)) for each in (tree, theirs))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_monotonic_tree_matches_scikit_learn(criterion):
    ours, theirs, X = fit_both(criterion, n_classes=2, monotonic_cst=[1, 0, -1, 1], max_depth=4)
    assert_allclose(outputs(ours, X), outputs(theirs, X), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("max_leaf_nodes", [None, 30])
@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_monotonic_with_missing_values(name, max_leaf_nodes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = (np.sin(3 * X[:, 0]) + X[:, 0] - X[:, 1] + X[:, 2] ** 2 > 1) * 1
    X[rng.random(X.shape) < 0.1] = np.nan
    model = getattr(bagkit, name)(10, monotonic_cst=[1, -1, 0], max_leaf_nodes=max_leaf_nodes)
    model.set_params(random_state=0).fit(X, y)
    predict = model.predict if "Regressor" in name else lambda X: model.predict_proba(X)[:, 1]
    for step in ([0.3, 0, 0], [0, -0.3, 0]):
        rise = predict(X + step) - predict(X)
        assert rise.min() > -1e-12
        assert rise.max() > 0.05


@pytest.mark.parametrize("name", NAMES)
def test_members_explain_the_forest(name):
    X, y = load_digits(n_class=4, return_X_y=True)
    model = getattr(bagkit, name)(6, random_state=0, min_samples_leaf=3).fit(X[::2], y[::2])
    trees, X = list(model), X[1::2]
    assert len(model) == len(trees) == 6
    assert type(model[-1]) is type(model.estimator_)
    assert_allclose(np.mean([outputs(tree, X) for tree in trees], axis=0), outputs(model, X))
    assert_array_equal(model.apply(X), np.column_stack([tree.apply(X) for tree in trees]))
    assert_allclose(
        model.feature_importances_, np.mean([t.feature_importances_ for t in trees], 0), atol=1e-7
    )
    passed, starts = model.decision_path(X)
    for i, tree in enumerate(trees):
        assert (passed[:, starts[i] : starts[i + 1]] != tree.decision_path(X)).nnz == 0
    for tree, rows in zip(trees, model.estimators_samples_, strict=True):
        assert tree.tree_.n_node_samples[0] == len(set(rows))
        assert tree.tree_.weighted_n_node_samples[0] == len(rows)


@pytest.mark.parametrize("name", NAMES)
def test_scores_are_level_with_scikit_learns(name):
    data = (
        load_digits(return_X_y=True)
        if "Classifier" in name
        else make_friedman1(1500, random_state=0)
    )
    X, X_test, y, y_test = train_test_split(*data, random_state=0)
    ours, theirs = (
        getattr(library, name)(60, random_state=0).fit(X, y)
        for library in (bagkit, sklearn.ensemble)
    )
    assert ours.score(X_test, y_test) == pytest.approx(theirs.score(X_test, y_test), abs=0.02)
    sizes = [np.mean([tree.get_n_leaves() for tree in model]) for model in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_a_shallow_tree_is_the_top_of_a_deep_one(name):
    X, y = load_breast_cancer(return_X_y=True)
    shallow, deep = (
        getattr(bagkit, name)(1, max_depth=depth, max_features=3, random_state=1).fit(X, y)[0].tree_
        for depth in (3, None)
    )
    top = deep.compute_node_depths() <= 3
    assert_array_equal(shallow.threshold[shallow.compute_node_depths() <= 3], deep.threshold[top])


def test_a_split_draws_max_features_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 10))
    model = bagkit.RandomForestClassifier(600, max_features=3, max_depth=1, random_state=0)
    assert model.fit(X, X[:, 4] > 0).feature_importances_[4] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("criterion", "squared_error"),
        ("max_depth", 0),
        ("max_depth", 2.5),
        ("min_samples_split", 1),
        ("min_samples_leaf", 1.0),
        ("min_samples_leaf", True),
        ("min_weight_fraction_leaf", 0.6),
        ("max_features", "auto"),
        ("max_features", 1.5),
        ("max_leaf_nodes", 1),
        ("min_impurity_decrease", -1),
        ("ccp_alpha", np.nan),
        ("monotonic_cst", [2, 0]),
        ("monotonic_cst", [1]),
        ("monotonic_cst", [1, 0]),
        ("class_weight", "even"),
        ("categorical_features", [5]),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        bagkit.RandomForestClassifier(**{name: value}).fit(np.eye(3)[:, :2], [0, 1, 2])


@pytest.mark.parametrize("y", [[1, -1, 2], [0, 0, 0]])
def test_poisson_needs_counts(y):
    with pytest.raises(ValueError, match="poisson"):
        bagkit.RandomForestRegressor(criterion="poisson").fit(np.eye(3), y)


def test_unknown_fit_parameters_are_refused():
    with pytest.raises(TypeError, match="sample_weights"):
        bagkit.RandomForestRegressor().fit(np.eye(3), [1, 2, 3], sample_weights=[1, 1, 1])


@pytest.mark.parametrize("name", NAMES)
def test_code_written_for_scikit_learn_finds_what_it_looks_for(name, classification):
    X, y = classification
    ours, theirs = (getattr(library, name)(3).fit(X, y) for library in (bagkit, sklearn.ensemble))
    assert [a for a in dir(theirs) if a[0] != "_" and hasattr(theirs, a) > hasattr(ours, a)] == []
    assert set(ours.estimator_params) == set(theirs.estimator_params)
    assert repr(ours) == repr(theirs)
    assert repr(ours.estimator) == repr(theirs.estimator)
    assert name in estimator_html_repr(ours)
    for part in ("target_tags", "classifier_tags", "regressor_tags"):
        assert getattr(get_tags(ours), part) == getattr(get_tags(theirs), part)

    trees = ours.estimators_
    seeds = [tree.random_state for tree in trees]
    for joined in (trees + trees, trees[:] + trees, trees + trees.copy()):
        assert [tree.random_state for tree in joined] == seeds * 2
    with pytest.raises(IndexError, match="no member 3 among 3"):
        trees[3]


def test_a_warm_start_names_a_column_that_changed_kind():
    forest = bagkit.RandomForestRegressor(2, warm_start=True).fit([["a"], ["b"]], [0, 1])
    with pytest.raises(ValueError, match=r"column 0 holds \(numbers; text as categories\)"):
        forest.set_params(n_estimators=3).fit([[1], [2]], [0, 1])
    assert len(forest) == 2


def test_assigning_members_points_to_merge():
    model = bagkit.RandomForestRegressor(2).fit(np.eye(3), [1, 2, 3])
    with pytest.raises(AttributeError, match=r"bagkit\.merge"):
        model.estimators_ += model.estimators_
