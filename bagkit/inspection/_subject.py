"""Set a fitted ensemble beside its training data again."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bagkit._bags import Draw
from bagkit._checks import is_one_of
from bagkit._data.containers import shape_of
from bagkit._data.training import Training, read_training
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.out_of_bag import OutOfBag
from bagkit._ensemble.scoring import perfect_outputs, score_outputs
from bagkit._typing import Container, Estimator, Floats, Ints
from bagkit.sampling import Blocks


@dataclass(frozen=True)
class Subject:
    """The ensemble under inspection."""

    fitted: Fitted
    data: Training
    oob: OutOfBag
    scoring: Any
    weighs_by_merit: bool
    is_negated: bool = False

    @classmethod
    def of(
        cls,
        model: Estimator,
        X: Container,
        y: Container,
        sample_weight: Container,
        scoring: Any,
        caller: str,
    ) -> Self:
        """Check the arguments of the function named `caller`."""
        if not isinstance(model, Ensemble):
            raise TypeError(
                f"{caller} needs a bagkit ensemble as model, not a {type(model).__name__}. Of a "
                "search, pass best_estimator_; of a pipeline, the last step and the transformed X."
            )
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise TypeError(f"scoring must be None, a scorer's name or a callable: {scoring!r}.")
        fitted = model._require_fitted()
        data = _recognise(fitted, model._align(fitted, X)[0], y, sample_weight, caller)
        members, rule = fitted.members, fitted.combiner.rule
        rows = members.read(data.X)
        oob = OutOfBag(
            members, fitted.bags, rows, data.target, data.sample_weight, rule, model.n_jobs
        )
        return cls(fitted, data, oob, scoring, is_one_of(model.estimator_weights, "oob"))

    def with_greater_better(self) -> Self:
        """Negate a function that is a loss: one that gives a dummy more than a perfect model."""
        if not callable(self.scoring):
            return self
        perfect = np.where(self.row_weights[:, None] > 0, perfect_outputs(self.data.target), np.nan)
        dummy = np.where(np.isnan(perfect), np.nan, self.dummy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as precision's, for a class never predicted
            return replace(self, is_negated=self.score(dummy) > self.score(perfect))

    @property
    def dummy(self) -> Floats:
        """The outputs of a model that always predicts the mean, or the classes' shares."""
        return np.average(perfect_outputs(self.data.target), axis=0, weights=self.row_weights)

    def score(self, outputs: Floats) -> float:
        """Score the rows whose outputs are not NaN."""
        score = score_outputs(self.scoring, outputs, self.data)
        return -score if self.is_negated else score

    def outputs(self, n_members: int) -> Floats:
        """Return the out-of-bag outputs of the first members, combined as in `oob_score_`."""
        if self.weighs_by_merit:
            return self.oob.weigh(n_members)[1].outputs
        return self.oob.estimate(self.fitted.combiner.weights[:n_members]).outputs

    @property
    def score_name(self) -> str:
        if self.scoring is None:
            return "R²" if self.data.target.outputs.classes is None else "accuracy"
        if isinstance(self.scoring, str):
            return self.scoring
        return "neg_" * self.is_negated + str(getattr(self.scoring, "__name__", "score"))

    @cached_property
    def row_weights(self) -> Floats:
        weights = self.data.sample_weight
        return np.ones(self.data.n_rows) if weights is None else weights / weights.max()

    @cached_property
    def units(self) -> Ints:
        """Number the rows so that those which are not independent share a number."""
        draw, kept = _last_draw(self.fitted), np.flatnonzero(self.row_weights)
        units = np.zeros(self.data.n_rows, np.intp)
        units[kept] = draw.units_of(kept)
        return units // draw.sampler.length if isinstance(draw.sampler, Blocks) else units


def _last_draw(fitted: Fitted) -> Draw:
    return fitted.bags.runs[-1][0]


def _recognise(
    fitted: Fitted, X: Container, y: Container, sample_weight: Container, caller: str
) -> Training:
    """Return the training data, and raise for any other."""
    fingerprint, classes = fitted.fingerprint, fitted.members.outputs.classes
    if fingerprint is None:
        raise ValueError(
            f"{caller} needs members that were all fitted on the same rows, but these were merged "
            "or warm-started from different data. Fit one ensemble on all of it."
        )
    if not any(draw.draws_rows for draw, _ in fitted.bags.runs):
        _last_draw(fitted).check_leaves_rows_out(caller)
    need = f"{caller} needs the training data, with its rows in the order given to fit"
    if (n_rows := shape_of(X)[0]) != fingerprint["n_rows"]:
        raise ValueError(f"{need}. X has {n_rows} rows, but had {fingerprint['n_rows']}.")
    if sample_weight is None and fingerprint["weights"] is not None:
        raise ValueError(
            "This model was fitted with sample_weight, which it does not keep. Pass the same "
            f"weights: {caller}(model, X, y, sample_weight=...)."
        )

    data = read_training(X, y, sample_weight, None, classify=classes is not None)
    if not data.has_weights_of(fingerprint):
        raise ValueError(f"{need}. sample_weight differs from what fit was given.")
    labels = [[each.tolist() for each in c or ()] for c in (classes, data.target.outputs.classes)]
    if labels[0] != labels[1] or not data.matches(fingerprint):
        raise ValueError(
            f"{need}, to know which rows each member left out. This X or y has other values, or "
            "another order. For held-out data, use sklearn.metrics and sklearn.inspection."
        )
    return data
