"""scikit-learn's estimator checks, over base models, schemes and ways of combining."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from bagkit import BaggingClassifier, BaggingRegressor, expected_failed_checks
from bagkit.sampling import Blocks

PASTING = {"bootstrap": False, "max_samples": 0.8}
SUBSPACES = {"bootstrap": False, "max_features": 0.9}
PATCHES = {"max_samples": 0.9, "max_features": 0.9, "bootstrap_features": True}
MIXED_CLASSIFIERS = [("tree", DecisionTreeClassifier()), ("bayes", GaussianNB())]
MIXED_REGRESSORS = [("tree", DecisionTreeRegressor()), ("ridge", Ridge())]

MODELS = [
    BaggingClassifier(None, 5),
    BaggingClassifier(None, 5, voting="hard", **SUBSPACES),
    BaggingClassifier(LogisticRegression(), 3, sampler="stratified", **PASTING),
    BaggingClassifier(KNeighborsClassifier(3), 3, **SUBSPACES),
    BaggingClassifier(SVC(), 3, voting="hard", sampler="balanced"),
    BaggingClassifier(SVC(kernel="precomputed"), 3),
    BaggingClassifier(MIXED_CLASSIFIERS, 4, estimator_weights="oob", oob_score=True, **PATCHES),
    BaggingRegressor(None, 5),
    BaggingRegressor(Ridge(tol=1e-12), 5, aggregation="median", **SUBSPACES),
    BaggingRegressor(KNeighborsRegressor(3), 3, aggregation="mode", **PASTING),
    BaggingRegressor(SVR(), 3, sampler=Blocks(2), estimator_weights=[1, 2, 3]),
    BaggingRegressor(MIXED_REGRESSORS, 4, estimator_weights="oob", **PATCHES),
]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(MODELS, expected_failed_checks=expected_failed_checks)
def test_estimator_check(estimator, check):
    check(estimator)


def test_checks_are_excused_only_where_rows_are_drawn():
    assert expected_failed_checks(BaggingClassifier(**SUBSPACES)) == {}
    assert expected_failed_checks(BaggingClassifier(bootstrap=False, max_samples=1.0)) == {}
    assert sorted(expected_failed_checks(BaggingRegressor(**PASTING))) == [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ]
