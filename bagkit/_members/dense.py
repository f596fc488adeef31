"""What the neighbour and linear members share: a table of numbers, and a stock base model."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from bagkit._data.containers import is_mapped
from bagkit._typing import Array, Container, Estimator, Ints, State, Table

_MODELS = {
    model.__name__: model
    for model in (KNeighborsClassifier, KNeighborsRegressor, LinearRegression, Ridge)
}


@dataclass(frozen=True)
class Recipe:
    """Enough to make a member as a scikit-learn estimator."""

    model: str
    params: dict[str, Any]
    n_features: int
    feature_names: Array | None

    def new(self) -> Estimator:
        model = _MODELS[self.model]()
        # Another release of scikit-learn may have had other parameters.
        vars(model).update({name: self.params[name] for name in vars(model) & self.params.keys()})
        return model

    def named(self, fitted: Estimator, columns: Ints | None) -> Estimator:
        """Give a member fitted on an array the names of its columns."""
        if self.feature_names is not None:
            names = self.feature_names
            fitted.feature_names_in_ = names.copy() if columns is None else names[columns]
        return fitted

    def read(self, X: Container) -> Table:
        """Check X as a member would."""
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size
        if not (plain and np.isfinite(X).all()):
            X = check_array(X, accept_sparse="csr", estimator=self.model, input_name="X")
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but {self.model} is expecting "
                f"{self.n_features} features as input."
            )
        return X

    def to_state(self) -> State:
        names = None if self.feature_names is None else self.feature_names.tolist()
        return {**vars(self), "feature_names": names}

    @classmethod
    def from_state(cls, state: State) -> Self:
        names = state["feature_names"]
        require(state["model"] in _MODELS, "base model")
        require(names is None or len(names) == state["n_features"], "feature names")
        names = None if names is None else np.array(names, dtype=object)
        return cls(state["model"], state["params"], state["n_features"], names)


def require(sound: object, part: str) -> None:
    if not sound:
        raise ValueError(f"The saved model is damaged (in its members' {part}). Fit it again.")


def are_indices(values: Array, limit: int) -> bool:
    """Say whether `values` is a list, not empty, of places below `limit`."""
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iu":
        return False
    return bool(values.min() >= 0 and values.max() < limit)


def distinct(table: Array) -> tuple[Ints, Ints]:
    """Return where each distinct row first stands, and which of them each row is."""
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


def read_training(estimator: Estimator, X: Container, bag_size: int) -> tuple[Array, Recipe] | None:
    """Return X as an array, or None where the plain path should run, if only to raise."""
    params = estimator.get_params()
    if "random_state" in params:
        params["random_state"] = None  # each member gets its own
    if not all(value is None or isinstance(value, str | Real) for value in params.values()):
        return None
    if issparse(X) or (is_mapped(X) and bag_size < len(X)):
        return None
    probe = clone(estimator)
    try:
        values = validate_data(probe, X)
        if values.dtype.kind not in "biuf" or values.dtype.char in "eg":
            return None
        # A fit is the only public way to have the parameters checked.
        clone(estimator).fit(np.eye(2), [0, 1])
    except (TypeError, ValueError):
        return None
    names = getattr(probe, "feature_names_in_", None)
    return values, Recipe(type(estimator).__name__, params, values.shape[1], names)
