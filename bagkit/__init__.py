"""Bagging ensembles and fast random forests for scikit-learn."""

from bagkit._bagging import BaggingClassifier, BaggingRegressor
from bagkit._ensemble.checks import expected_failed_checks
from bagkit._export import to_onnx, to_sklearn
from bagkit._forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from bagkit._merge import merge
from bagkit._search.estimator import OOBSearch

__version__ = "0.1.0"

__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "OOBSearch",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "expected_failed_checks",
    "merge",
    "to_onnx",
    "to_sklearn",
]

# A pickle names a class by its module, and only this one is sure to stay.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
