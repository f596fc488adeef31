"""scikit-learn's estimator checks on the four forests."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import bagkit

FORESTS = [
    bagkit.RandomForestClassifier(10),
    bagkit.RandomForestRegressor(10),
    bagkit.ExtraTreesClassifier(10),
    bagkit.ExtraTreesRegressor(10),
    bagkit.RandomForestClassifier(10, bootstrap=False, voting="hard", criterion="entropy"),
    bagkit.RandomForestRegressor(10, bootstrap=False, aggregation="median"),
    bagkit.ExtraTreesRegressor(10, max_samples=0.8, criterion="absolute_error"),
]


@parametrize_with_checks(FORESTS, expected_failed_checks=bagkit.expected_failed_checks)
def test_estimator_checks(estimator, check):
    check(estimator)
