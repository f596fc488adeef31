"""Docstring text that several estimators share."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Documented = TypeVar("Documented")

SHARED = {
    "n_estimators": """
        The number of members. "auto" adds members until the out-of-bag estimate says that
        infinitely many would lower the squared error (for classes, the Brier score) by less than
        0.2%. It fits between 50 and 1,000.""",
    "max_samples": """
    max_samples : int, float or None, default=None
        The rows drawn for each member: a count, a fraction, or None for as many as there are.
        With `groups`, it counts groups. With `bootstrap`, it may exceed their number.""",
    "oob_score": """
    oob_score : bool, str or callable, default=False
        Score each training row with the members that left it out. True gives accuracy or R².
        Also takes a scorer's name, a `scorer(estimator, X, y)` or a `metric(y_true, y_pred)`.
        It also prepares `predict_interval` or `predict_set`.""",
    "warm_start": """
    warm_start : bool, default=False
        Keep the fitted members, and add only as many as `n_estimators` now asks for.""",
    "n_jobs": """
    n_jobs : int, default=None
        The number of workers; -1 is one per core. None is 1, or what `joblib.parallel_config`
        sets.""",
    "random_state": """
    random_state : int, RandomState, Generator or None, default=None
        Seeds the bags and the members.""",
    "verbose": """
    verbose : int, default=0
        Above 0, show a progress bar while fitting.""",
    "voting": """
    voting : {"soft", "hard"}, default="soft"
        Average the members' probabilities, or count their labels. A member with no
        `predict_proba` always casts a hard vote.""",
    "calibration": """
    calibration : {"sigmoid", "isotonic"} or None, default=None
        Fit a curve to the out-of-bag shares, so that probabilities match how often each class
        occurs under `sample_weight`, whatever `class_weight` or `sampler` did. `predict` follows
        them. "isotonic" may take any rising shape, and needs more rows.""",
    "aggregation": """
    aggregation : {"mean", "median", "mode"}, default="mean"
        How the members' predictions are combined. "mode" is the half-sample mode, the middle of
        their densest cluster.""",
    "estimator_weights": """
    estimator_weights : array-like of shape (n_estimators,), "oob" or None, default=None
        Each member's say. "oob" is in proportion to its out-of-bag accuracy, or to the inverse of
        its out-of-bag squared error.""",
    "classifier_sampler": """
    sampler : {"stratified", "balanced"}, Blocks, Sampler or None, default=None
        How rows are drawn: uniformly, with the classes' shares kept, with as many of each class
        as the rarest has, in runs, or by your own `bagkit.sampling.Sampler`.""",
    "regressor_sampler": """
    sampler : Blocks, Sampler or None, default=None
        How rows are drawn: uniformly, in runs, or by your own `bagkit.sampling.Sampler`.""",
    "attributes": """
    estimator_ : estimator
        The unfitted model that the members follow.
    estimators_ : sequence of estimators
        The fitted members.
    estimators_samples_ : list of ndarray
        The rows drawn for each member, with repeats.
    estimator_weights_ : ndarray of shape (n_estimators_,)
        Each member's say. They add up to 1.
    n_estimators_ : int
        The number of members.
    n_features_in_ : int
        The number of columns in X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame whose names are all strings.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The members' mean importances, where they have any.
    n_outputs_ : int
        The number of targets.
    oob_score_ : float
        With `oob_score`: the score of the rows that some member left out.
    oob_counts_ : ndarray of shape (n_rows,)
        With `oob_score`: how many members left each row out. It is 0 for a row of zero weight.""",
    "classifier_attributes": """
    classes_ : ndarray of shape (n_classes,), or a list of one for each target
        The sorted labels.
    n_classes_ : int or list of int
        Their number.
    oob_decision_function_ : ndarray of shape (n_rows, n_classes) or (n_rows, n_classes, n_targets)
        With `oob_score`: out-of-bag probabilities, NaN where `oob_counts_` is 0. With
        `calibration`, each row's come from curves fitted without it.""",
    "regressor_attributes": """
    oob_prediction_ : ndarray of shape (n_rows,) or (n_rows, n_targets)
        With `oob_score`: out-of-bag predictions, NaN where `oob_counts_` is 0.""",
}


def documented(**own: str) -> Callable[[Documented], Documented]:
    """Replace each docstring line that holds only `{name}` by text from `own` or `SHARED`."""

    def expand(match: re.Match[str]) -> str:
        text = inspect.cleandoc((SHARED | own)[match[2]])
        return "\n".join(match[1] + line if line else "" for line in text.splitlines())

    def fill(target: Documented) -> Documented:
        while target.__doc__ and (line := re.search(r"(?m)^( *)\{(\w+)\}$", target.__doc__)):
            target.__doc__ = target.__doc__.replace(line[0], expand(line), 1)
        return target

    return fill
