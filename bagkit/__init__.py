"""Bagging ensembles and fast random forests for scikit-learn."""

__version__ = "0.1.0"
