"""One ensemble from several fitted ones."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import clone
from sklearn.utils import get_tags

from bagkit._bags import Bags
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.base_models import as_named
from bagkit._ensemble.combine import Combiner
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.quantiles import LeafTargets
from bagkit._forest import Forest
from bagkit._members.base import Members, Outputs
from bagkit._members.chain import ChainMembers
from bagkit._members.trees import TreeMembers
from bagkit._typing import Array, Estimator, Floats, State


def merge(models: Iterable[Estimator]) -> Estimator:
    """Return one ensemble that has the members of several fitted ones.

    Each part counts in proportion to its number of members, and shares that among them by its
    `estimator_weights_`. The parts may have been fitted on different rows, with different classes,
    category levels and base models. They are left as they are.

    Parameters
    ----------
    models : iterable of fitted bagkit ensembles
        All classifiers or all regressors, with the same columns, number of targets, and `voting`
        or `aggregation`.

    Returns
    -------
    ensemble
        A forest if all parts are forests, and otherwise a Bagging estimator, with the parameters
        of the first such part. Out-of-bag scores, intervals, sets and calibration are dropped.
        Quantiles remain if all parts kept their targets. Each entry of `estimators_samples_`
        refers to the rows of that member's own part.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bagkit import RandomForestClassifier, merge
    >>> X, y = load_iris(return_X_y=True)
    >>> a = RandomForestClassifier(30).fit(X[::2], y[::2])
    >>> b = RandomForestClassifier(20).fit(X[1::2], y[1::2])
    >>> len(merge([a, b]))
    50
    """
    parts = _check_parts(models)
    fits = [part._require_fitted() for part in parts]
    _check_alike(fits)
    outputs = unite_outputs([fit.members.outputs for fit in fits])
    members = unite([fit.members for fit in fits], outputs)
    _warn_of_losses(parts, fits)
    weights = np.concatenate([_mean_one(fit.combiner.weights) for fit in fits])
    first, bags = fits[0], Bags(tuple(run for fit in fits for run in fit.bags.runs))
    combiner, fingerprint = Combiner(first.combiner.rule, weights), _fingerprint(fits, members)
    fitted = Fitted(members, combiner, bags, first.n_columns, first.labels, fingerprint)
    fitted = replace(fitted, leaf_targets=unite_targets(fits))
    return adopt(_unfitted(parts, fitted), fitted)


def adopt(model: Ensemble, fitted: Fitted) -> Ensemble:
    """Make `model` the fitted ensemble of members that were grown elsewhere."""
    model._commit(model._describe(fitted, None) | {"_fitted": fitted})
    return model


def unite(parts: Sequence[Members], outputs: Outputs) -> Members:
    """Put together members fitted on different rows, in a layout that has all their classes."""
    trees = [part for part in parts if isinstance(part, TreeMembers)]
    forms = {(t.in_forest, None if t.columns is None else t.columns.shape[1]) for t in trees}
    if len(trees) == len(parts) and len(forms) == 1:
        return TreeMembers.join([part.widen(outputs) for part in trees])
    if len(parts) == 1 and parts[0].outputs.width == outputs.width:
        return parts[0]
    return ChainMembers(list(parts), outputs)


def unite_targets(fits: Sequence[Fitted]) -> LeafTargets | None:
    """Return what `predict_quantiles` needs, if all of the forests kept it."""
    kept = [fit.leaf_targets for fit in fits if fit.leaf_targets is not None]
    return LeafTargets.join(kept) if len(kept) == len(fits) else None


def _unite_classes(each: Sequence[Array]) -> Array:
    """Return the sorted labels that occur in any of several sets."""
    kinds = {
        "text"
        if labels.dtype.kind in "OSU"
        else "dates"
        if labels.dtype.kind in "mM"
        else "numbers"
        for labels in each
    }
    if len(kinds) > 1:
        raise ValueError(
            f"The parts' classes mix {' and '.join(sorted(kinds))}. Give y one type in all of them."
        )
    return np.unique(np.concatenate(each))


def unite_outputs(each: list[Outputs]) -> Outputs:
    """Return the layout that has the classes of all the given ones."""
    if each[0].classes is None:
        return each[0]
    by_target = zip(*(outputs.classes or () for outputs in each), strict=True)
    return Outputs(each[0].n_targets, tuple(map(_unite_classes, by_target)))


def _check_parts(models: Iterable[Estimator]) -> list[Ensemble]:
    # An ensemble is iterable too, over its members.
    if isinstance(models, Ensemble) or not isinstance(models, Iterable):
        raise TypeError(
            f"models must be a list of ensembles, as in merge([a, b]). Got {type(models).__name__}."
        )
    parts = list(models)
    if not parts:
        raise ValueError("models is empty. Pass at least one fitted ensemble.")
    for i, part in enumerate(parts):
        if not isinstance(part, Ensemble):
            raise TypeError(
                f"merge takes bagkit's ensembles, but models[{i}] is a "
                f"{type(part).__module__}.{type(part).__name__}. Of a search, pass best_estimator_."
            )
        if part._classifies != parts[0]._classifies:
            raise TypeError("merge takes either classifiers or regressors, but models has both.")
        if get_tags(part).input_tags.pairwise:
            raise ValueError(
                f"models[{i}] takes a precomputed X, whose columns stand for its own training "
                "rows, so it cannot be merged. Add members to it with warm_start instead."
            )
    return parts


def _check_alike(fits: list[Fitted]) -> None:
    def traits(fit: Fitted) -> dict[str, Any]:
        layout = fit.members.outputs
        labels = [] if fit.labels is None else fit.labels.tolist()
        if labels == list(range(len(labels))):  # a frame made from an array
            labels = []
        return {
            "number of columns": fit.n_columns,
            "number of targets": layout.n_targets,
            "aggregation" if layout.classes is None else "voting": fit.combiner.rule,
            **{
                f"name of column {j}": labels[j] if labels else None
                for j in range(fit.n_columns or 0)
            },
        }

    first = traits(fits[0])
    for i, fit in enumerate(fits[1:], 1):
        for what, value in traits(fit).items():
            if value != first[what]:
                raise ValueError(
                    f"The {what} is {first[what]!r} in models[0], but {value!r} in models[{i}]. "
                    "Fit the parts on the same columns and targets, and combine them by one rule."
                )


def _warn_of_losses(parts: list[Ensemble], fits: list[Fitted]) -> None:
    if any(fit.calibration is not None for fit in fits):
        warnings.warn(
            "The parts' calibration does not hold for the merged ensemble, so its probabilities "
            "are uncalibrated. Calibrate it on new rows, with CalibratedClassifierCV and "
            "FrozenEstimator.",
            UserWarning,
            stacklevel=3,
        )
    origins = [
        (fit.bags.seed, fit.fingerprint["checksum"], repr(part.estimator_))
        for part, fit in zip(parts, fits, strict=True)
        if fit.fingerprint is not None
    ]
    if len(set(origins)) < len(origins):
        warnings.warn(
            "Some parts were fitted on the same data with the same random_state, so they repeat "
            "each other's members. Give each part its own random_state.",
            UserWarning,
            stacklevel=3,
        )


def _mean_one(weights: Floats) -> Floats:
    scaled: Floats = weights / weights.max()
    return scaled / float(scaled.mean())


def _fingerprint(fits: list[Fitted], members: Members) -> State | None:
    """Return what only the training data of every part matches, if there can be such data."""
    prints = [fit.fingerprint for fit in fits if fit.fingerprint is not None]
    same_classes = all(fit.members.outputs.width == members.outputs.width for fit in fits)
    if (
        len(prints) < len(fits)
        or len({(p["n_rows"], p["weights"]) for p in prints}) > 1
        or not same_classes
    ):
        return None
    first, *others = ({**one, "others": []} for p in prints for one in (p, *p.get("others", ())))
    return {**first, "others": others}


def _unfitted(parts: list[Ensemble], fitted: Fitted) -> Ensemble:
    """Return an estimator whose parameters describe the merged members as well as they can."""
    bagged = [part for part in parts if not isinstance(part, Forest)]
    model: Ensemble = clone((bagged or parts)[0])
    weights = fitted.combiner.weights
    settings: dict[str, Any] = {
        "n_estimators": len(weights),
        "estimator_weights": None if (weights == 1).all() else weights.tolist(),
        "oob_score": False,
        "calibration": None,
        "keep_targets": fitted.leaf_targets is not None,
    }
    settings = {name: value for name, value in settings.items() if hasattr(model, name)}
    if bagged and len({repr(part.estimator_) for part in parts}) > 1:
        each = (as_named(part.estimator_) or [("", part.estimator_)] for part in parts)
        bases = {repr(base): base for named in each for _, base in named}
        settings["estimator"] = [
            (f"{type(base).__name__.lower()}-{i}", clone(base))
            for i, base in enumerate(bases.values())
        ]
    return model.set_params(**settings)  # type: ignore[no-any-return]
