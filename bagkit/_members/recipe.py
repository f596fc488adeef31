"""What must be known about a base model in order to fit it on a bag correctly."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from bagkit._data.names import frame_labels
from bagkit._members.column_settings import follow_columns
from bagkit._typing import Array, Container, Estimator, Floats, Ints

# scikit-learn's models for which a weight of k is the same as k copies of a row, and the settings
# under which that holds. Counts make a bag 37% smaller. Trees are here under any settings, so
# that `min_samples_leaf` counts distinct rows, as it does in a forest.
_PLAIN_BOOSTING = {
    "subsample": (1.0,),
    "min_samples_split": (2,),
    "min_samples_leaf": (1,),
    "init": (None,),
    "loss": ("log_loss", "exponential", "squared_error"),
}
_TREES = (
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
)
_COUNTS_AGREE: dict[str, dict[str, tuple[Any, ...]]] = {
    **{name: {} for name in (*_TREES, "SVC", "SVR", "LinearRegression", "Lasso", "ElasticNet")},
    **{name: {} for name in ("MultinomialNB", "BernoulliNB", "ComplementNB")},
    "Ridge": {"solver": ("auto", "cholesky", "svd")},
    "LogisticRegression": {
        "solver": ("auto", "lbfgs", "newton-cg", "newton-cholesky", "liblinear")
    },
    "GradientBoostingClassifier": _PLAIN_BOOSTING,
    "GradientBoostingRegressor": _PLAIN_BOOSTING,
}

# Models that have a `random_state`, and the settings under which it changes nothing that matters.
_SEED_IS_IDLE: dict[str, dict[str, tuple[Any, ...]]] = {
    **{name: {"splitter": ("best",), "max_features": (None,)} for name in _TREES},
    **{name: _COUNTS_AGREE[name] for name in ("Ridge", "LogisticRegression")},
    **{name: {"selection": ("cyclic",)} for name in ("Lasso", "ElasticNet")},
    "SVC": {"probability": (False, "deprecated")},
}

# Their sums or ties depend on the number of OpenMP threads. Boosting keeps all of its threads.
_VARY_WITH_THREADS = ("sklearn.cluster", "sklearn.mixture", "sklearn.neighbors")


def tags_of(model: Estimator) -> Tags | None:
    """Return a model's tags, or None if it only looks like a scikit-learn estimator."""
    try:
        return get_tags(model)
    except (AttributeError, TypeError):
        return None


class Recipe:
    """A base model, examined once for all of its members."""

    def __init__(self, model: Estimator, fit_params: Mapping[str, Any]) -> None:
        self.model, self.fit_params = model, dict(fit_params)
        params = model.get_params()
        self.seeds = [key for key in params if _leaf(key) == "random_state"]
        self.splitters = [key for key, value in params.items() if _is_unseeded_splitter(value)]
        self.by_class = [
            key
            for key, value in params.items()
            if (_leaf(key) == "class_weight" and isinstance(value, Mapping))
            or (_leaf(key) in ("priors", "class_prior") and value is not None)
        ]
        self.holds_rows_out = any(_holds_rows_out(key, params) for key in params)
        modules = [type(part).__module__ for part in (model, *params.values())]
        self.varies_with_threads = any(name.startswith(_VARY_WITH_THREADS) for name in modules)
        tags = tags_of(model)
        self.pairwise = tags is not None and tags.input_tags.pairwise
        # Tags are trusted only on scikit-learn's own models with no other model inside.
        is_simple = _package(model) == "sklearn" and not any("__" in key for key in params)
        takes_any = tags is None or tags.no_validation or tags.input_tags.string
        lists_categories = not isinstance(params.get("categorical_features"), str | None)
        self.needs_numbers = is_simple and not takes_any and not lists_categories

        prefix, last = "", model
        while type(last) is Pipeline:
            name, last = last.steps[-1]
            prefix += f"{name}__"
        takes_weights = has_fit_parameter(last, "sample_weight")
        self.weight_key = f"{prefix}sample_weight" if takes_weights else None
        self.needs_codes = _package(last) == "xgboost"  # it refuses labels other than 0, 1, ...
        self.fits_one_class = _sklearn_name(model) in (*_TREES, "KNeighborsClassifier")
        # "balanced" counts rows and not their weights.
        balances = params.get("class_weight") == "balanced" and not self.fits_one_class
        self.takes_counts = _matches(model, _COUNTS_AGREE) and not balances

    def member(self, seed: int, columns: Ints | None, X: Container) -> Estimator:
        """Return an unfitted member for the given columns of X."""
        member = clone(self.model)
        settings: dict[str, Any] = {
            key: (seed + i) % (2**31 - 1) for i, key in enumerate(self.seeds)
        }
        for key in self.splitters:
            settings[key] = copy(member.get_params()[key])
            settings[key].random_state = seed
        if columns is not None:
            settings |= follow_columns(self.model, columns, X.shape[1], frame_labels(X))
        member.set_params(**settings)
        return member

    def drop_classes(self, member: Estimator, classes: Array, present: Ints) -> None:
        """Remove the classes that a bag lacks from a member's settings."""
        absent = set(np.delete(classes, present).tolist())
        for key in self.by_class:
            value = member.get_params()[key]
            if isinstance(value, Mapping):
                value = {label: weight for label, weight in value.items() if label not in absent}
            elif len(value) == len(classes):
                value = np.asarray(value)[present] / np.asarray(value)[present].sum()
            member.set_params(**{key: value})


def uses_its_seed(model: Estimator) -> bool:
    """Tell whether two seeds may give different models on the same data."""
    params = model.get_params()
    owners = [
        params[key.rpartition("__")[0]] if "__" in key else model
        for key in params
        if _leaf(key) == "random_state"
    ]
    return any(map(_is_unseeded_splitter, params.values())) or not all(
        _matches(owner, _SEED_IS_IDLE) for owner in owners
    )


def scale_kernel(member: Estimator, X: Container, weights: Floats) -> None:
    """Give an SVM the `gamma="scale"` of repeated rows, since it takes the variance unweighted."""
    if _sklearn_name(member) not in ("SVC", "SVR") or member.gamma != "scale":
        return
    if member.kernel not in ("rbf", "poly", "sigmoid") or len(getattr(X, "shape", ())) != 2:
        return
    shares = weights / weights.sum() / X.shape[1]
    if sparse.issparse(X):
        X = X.astype(np.float64)
        variance = (shares @ X.multiply(X)).sum() - (shares @ X).sum() ** 2
    else:
        X = np.asarray(X, dtype=np.float64)
        with np.errstate(invalid="ignore"):  # the SVM itself explains NaN and infinity
            variance = shares @ np.square(X - shares @ X.sum(axis=1)).sum(axis=1)
    if variance > 0 and X.max() > X.min():
        member.gamma = float(1 / (X.shape[1] * variance))


def _leaf(key: str) -> str:
    return key.rpartition("__")[2]


def _package(model: Estimator) -> str:
    return str(type(model).__module__.partition(".")[0])


def _sklearn_name(model: Estimator) -> str | None:
    return type(model).__name__ if _package(model) == "sklearn" else None


def _matches(model: Estimator, table: dict[str, dict[str, tuple[Any, ...]]]) -> bool:
    settings = table.get(_sklearn_name(model) or "")
    return settings is not None and all(
        getattr(model, name, allowed[0]) in allowed for name, allowed in settings.items()
    )


def _is_unseeded_splitter(value: Any) -> bool:
    is_splitter = hasattr(value, "get_n_splits") and getattr(value, "shuffle", True)
    return bool(is_splitter) and getattr(value, "random_state", 0) is None


def _holds_rows_out(key: str, params: dict[str, Any]) -> bool:
    """Tell whether a parameter makes a model test itself on some of its own training rows."""
    name, value = _leaf(key), params[key]
    if name in ("cv", "param_grid"):
        return True
    if name == "n_iter_no_change":  # the switch itself, where there is no other
        return value is not None and key.removesuffix(name) + "early_stopping" not in params
    if name == "probability":
        return value is True
    return name in ("early_stopping", "oob_score", "calibration") and bool(value)
