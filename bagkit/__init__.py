"""Bagging ensembles and fast random forests for scikit-learn."""

from bagkit._bagging import BaggingClassifier, BaggingRegressor
from bagkit._ensemble.checks import expected_failed_checks

__version__ = "0.1.0"

__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "expected_failed_checks",
]
