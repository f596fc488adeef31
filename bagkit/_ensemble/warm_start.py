"""The conditions under which a warm start may add members to a fitted ensemble."""

import warnings

import numpy as np

from bagkit._data.names import align_columns
from bagkit._data.training import Training
from bagkit._ensemble.fitted import Fitted
from bagkit._typing import Estimator

_REMEDY = "Set warm_start=False to fit afresh."


def check_can_continue(
    model: Estimator, previous: Fitted, data: Training, needs_out_of_bag: str | None
) -> None:
    """Raise unless the fitted members can stand beside new ones fitted on `data`."""
    n_fitted = len(previous.members)
    if model.n_estimators < n_fitted:
        raise ValueError(
            f"warm_start only adds members, but n_estimators={model.n_estimators} is below the "
            f"{n_fitted} already fitted. {_REMEDY}"
        )
    align_columns(data.X, previous.labels, previous.n_columns, type(model).__name__)
    old, new = previous.members.outputs, data.target.outputs
    if old.n_targets != new.n_targets:
        raise ValueError(
            f"warm_start needs {old.n_targets} targets again, but y has {new.n_targets}. {_REMEDY}"
        )
    for before, now in zip(old.classes or (), new.classes or (), strict=True):
        if before.tolist() != now.tolist():
            raise ValueError(
                f"warm_start needs the same classes in y: they were {before.tolist()} and are now "
                f"{now.tolist()}. {_REMEDY}"
            )
    if needs_out_of_bag and not _has_same_rows(previous, data):
        raise ValueError(
            f"warm_start with {needs_out_of_bag} needs the same rows in the same order, with the "
            f"same groups, to know which of them the earlier members left out. {_REMEDY}"
        )
    if model.n_estimators == n_fitted and not needs_out_of_bag:
        warnings.warn(
            f"warm_start fits no new member unless n_estimators is raised above {n_fitted}.",
            UserWarning,
            stacklevel=4,
        )


def _has_same_rows(previous: Fitted, data: Training) -> bool:
    if previous.fingerprint is None or not data.matches(previous.fingerprint):
        return False
    for draw, _ in previous.bags.runs:
        if draw.groups is None or data.groups is None:
            if draw.groups is not data.groups:
                return False
            continue
        groups = data.groups if draw.kept is None else data.groups[draw.kept]
        if not np.array_equal(np.unique(groups, return_inverse=True)[1], draw.groups):
            return False
    return True
