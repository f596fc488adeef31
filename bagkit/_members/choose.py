"""Choose the kind of member for a base model, and find a kind again in saved state."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from bagkit._members.base import Members, Outputs, Target, Trainer
from bagkit._typing import Container, Estimator, Floats, State

# Modules are imported on need, so that bagging an SVM never waits for Numba.
_KINDS = {
    "any": ("any_estimator", "AnyMembers"),
    "chain": ("chain", "ChainMembers"),
    "linear": ("linear", "LinearMembers"),
    "neighbors": ("neighbors", "NeighborMembers"),
    "trees": ("trees", "TreeMembers"),
}
# The module whose `trainer_for` may speed up a scikit-learn class.
_FAST_PATHS = {
    "DecisionTreeClassifier": "tree_trainer",
    "DecisionTreeRegressor": "tree_trainer",
    "ExtraTreeClassifier": "tree_trainer",
    "ExtraTreeRegressor": "tree_trainer",
    "KNeighborsClassifier": "neighbors",
    "KNeighborsRegressor": "neighbors",
    "LinearRegression": "linear",
    "Ridge": "linear",
}

_plain_only = ContextVar("plain_only", default=False)


@contextmanager
def plain_path() -> Iterator[None]:
    """Fit without fast paths in this thread, so that tests can compare the two."""
    token = _plain_only.set(True)
    try:
        yield
    finally:
        _plain_only.reset(token)


def fast_trainer(
    model: Estimator,
    X: Container,
    target: Target,
    weights: Floats | None,
    bag_size: int,
    n_jobs: int | None,
    n_columns: int | None,
) -> Trainer | None:
    """Return a trainer that matches the plain path on this model and data, if there is one.

    `n_columns` is the number in a bag, or None if every bag has all of them.
    """
    module = _FAST_PATHS.get(type(model).__name__)
    if module is None or _plain_only.get() or not type(model).__module__.startswith("sklearn."):
        return None
    trainer_for = import_module(f"bagkit._members.{module}").trainer_for
    trainer: Trainer | None = trainer_for(model, X, target, weights, bag_size, n_jobs, n_columns)
    return trainer


def save_members(members: Members) -> State:
    return {"kind": members.kind, "state": members.to_state()}


def load_members(saved: State, outputs: Outputs) -> Members:
    if saved["kind"] not in _KINDS:
        raise ValueError(f"its members are of the unknown kind {saved['kind']!r}")
    module, name = _KINDS[saved["kind"]]
    kind: type[Members] = getattr(import_module(f"bagkit._members.{module}"), name)
    return kind.from_state(saved["state"], outputs)
