"""Score outputs that are already known, with anything that `oob_score` accepts."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, r2_score

from bagkit._data.containers import shape_of, take_rows
from bagkit._data.targets import decode
from bagkit._data.training import Training
from bagkit._members.base import Outputs, Target
from bagkit._typing import Array, Container, Floats, Ints

_WANTS_PROBABILITIES = ("y_score", "y_prob", "y_proba")


def as_predictions(layout: Outputs, outputs: Floats) -> Array:
    """Return what `predict` gives for these outputs."""
    if layout.classes is None:
        return outputs[:, 0] if layout.n_targets == 1 else outputs
    if layout.n_targets == 1:
        labels: Array = layout.classes[0].take(outputs.argmax(1))
        return labels
    return decode(layout.classes, layout.likeliest(outputs))


def as_probabilities(layout: Outputs, outputs: Floats) -> Any:
    """Return what `predict_proba` gives for these outputs: a list for several targets."""
    return outputs if layout.n_targets == 1 else [outputs[:, span] for span in layout.spans()]


def as_margins(layout: Outputs, outputs: Floats) -> Any:
    """Return what `decision_function` gives for these outputs."""
    parts = [outputs[:, span] for span in layout.spans()]
    margins = [part[:, 1] - part[:, 0] if part.shape[1] == 2 else part for part in parts]
    if len(margins) == 1:
        return margins[0]
    return np.column_stack(margins) if all(m.ndim == 1 for m in margins) else margins


def perfect_outputs(target: Target) -> Floats:
    """Return the outputs of a model that is always right."""
    layout = target.outputs
    if layout.classes is None:
        return target.encoded
    truth = np.zeros((len(target.y), layout.width))
    np.put_along_axis(truth, target.encoded + [span.start for span in layout.spans()], 1, axis=1)
    return truth


class _Replay(BaseEstimator):
    """Stands in for the ensemble before a scorer, and answers with the known outputs."""

    def __init__(self, layout: Outputs, outputs: Floats) -> None:
        self.layout, self.outputs = layout, outputs

    def _outputs_for(self, X: Container) -> Floats:
        if shape_of(X)[0] != len(self.outputs):
            raise ValueError("An out-of-bag scorer must predict the very X that it is given.")
        return self.outputs

    def predict(self, X: Container) -> Array:
        return as_predictions(self.layout, self._outputs_for(X))


class _ReplayRegressor(RegressorMixin, _Replay):
    def predict_proba(self, X: Container) -> NoReturn:
        raise ValueError("This scorer is for classifiers. A regressor needs one such as 'r2'.")


class _ReplayClassifier(ClassifierMixin, _Replay):
    @property
    def classes_(self) -> Any:
        classes = self.layout.classes or ()
        return classes[0] if len(classes) == 1 else list(classes)

    def predict_proba(self, X: Container) -> Any:
        return as_probabilities(self.layout, self._outputs_for(X))


def score_outputs(scoring: Any, outputs: Floats, data: Training) -> float:
    """Score the training rows whose outputs are not NaN.

    `scoring` is True or None for accuracy or R², a scorer or its name, or a metric.
    """
    rows = np.flatnonzero(~np.isnan(outputs[:, 0]))
    if not len(rows):
        raise ValueError(
            f"No row was ever out of bag (n_samples={data.n_rows}). Raise n_estimators, or lower "
            "max_samples."
        )
    layout, outputs, y = data.target.outputs, outputs[rows], data.target.y[rows]
    weights = None if data.sample_weight is None else data.sample_weight[rows]
    if weights is not None:
        weights = None if (weights == weights[0]).all() else weights

    # The commonest scores are summed here: a scorer's checks of its input cost far more than that.
    truth, usual = data.target.encoded[rows], "r2" if layout.classes is None else "accuracy"
    is_binary = layout.classes is not None and layout.n_targets == 1 and layout.width == 2
    if scoring == "roc_auc" and is_binary and truth.any() and not truth.all():
        return _roc_auc(truth[:, 0], outputs[:, 1], weights)
    if isinstance(scoring, str) and scoring != usual:  # the named scorers do not look at X
        return _call(get_scorer(scoring), (_replay(layout, outputs), rows, y), weights)
    if not callable(scoring):
        if layout.classes is None:
            unit = 2.0 ** (int(np.frexp(np.abs(truth).max())[1]) - 1)  # keeps squares in range
            return _r2(truth / unit, outputs / unit, weights)
        return float(np.average((layout.likeliest(outputs) == truth).all(axis=1), weights=weights))

    names = [*inspect.signature(scoring).parameters, "", ""]
    if names[0] == "estimator":
        return _call(scoring, (_replay(layout, outputs), take_rows(data.X, rows), y), weights)
    if layout.classes is None or names[1] not in _WANTS_PROBABILITIES:
        return _call(scoring, (y, as_predictions(layout, outputs)), weights)
    if layout.n_targets > 1:
        outputs = outputs[:, [span.stop - 1 for span in layout.spans()]]
    elif layout.width == 2:
        outputs = outputs[:, 1]
    return _call(scoring, (y, outputs), weights)


def _r2(truth: Floats, outputs: Floats, weights: Floats | None) -> float:
    weights = np.ones(len(truth)) if weights is None else weights / weights.max()
    centred = truth - np.einsum("r,rt->t", weights, truth) / weights.sum()
    missed, total = (np.einsum("r,rt->t", weights, gap**2) for gap in (truth - outputs, centred))
    if len(truth) < 2 or not total.all():  # R² is then a matter of convention
        return float(r2_score(truth, outputs, sample_weight=weights))
    return float(np.mean(1 - missed / total))


def _roc_auc(truth: Ints, shares: Floats, weights: Floats | None) -> float:
    """Return the chance that a positive row has a higher share than a negative one."""
    distinct, places = np.unique(shares, return_inverse=True)
    weights = None if weights is None else weights / weights.max()
    table = np.bincount(2 * places + truth, weights, 2 * len(distinct)).reshape(-1, 2)
    negatives, positives = (table / table.sum(axis=0)).T
    return float((positives * (negatives.cumsum() - negatives / 2)).sum())


def _replay(layout: Outputs, outputs: Floats) -> _Replay:
    return (_ReplayRegressor if layout.classes is None else _ReplayClassifier)(layout, outputs)


def _call(function: Callable[..., Any], args: tuple[Any, ...], weights: Floats | None) -> float:
    if weights is not None:
        # A scorer's signature does not tell whether the metric inside it takes weights.
        try:
            return float(function(*args, sample_weight=weights))
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
        warnings.warn(
            f"{function!r} takes no sample_weight, so the out-of-bag score is not weighted.",
            UserWarning,
            stacklevel=2,
        )
    return float(function(*args))
