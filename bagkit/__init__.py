"""Bagging ensembles and fast random forests for scikit-learn."""

from bagkit._bagging import BaggingClassifier, BaggingRegressor
from bagkit._ensemble.checks import expected_failed_checks
from bagkit._forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__version__ = "0.1.0"

__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "expected_failed_checks",
]
