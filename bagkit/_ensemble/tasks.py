"""What sets classifiers and regressors apart."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from bagkit._bags import Bags
from bagkit._checks import is_one_of
from bagkit._data.weights import check_weights
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.calibration import METHODS, calibrate, cross_calibrate
from bagkit._ensemble.conformal import check_coverage
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.growing import Job
from bagkit._ensemble.intervals import Errors, Watched, half_widths_from
from bagkit._ensemble.out_of_bag import Estimate, OutOfBag
from bagkit._ensemble.parameters import require_option
from bagkit._ensemble.scoring import as_predictions, as_probabilities
from bagkit._ensemble.sets import Thresholds
from bagkit._typing import Container, Floats
from bagkit.sampling import Blocks


class EnsembleClassifier(ClassifierMixin, Ensemble):
    """An ensemble that votes. Subclasses store `voting` and `calibration`."""

    _classifies = True

    def _rule(self) -> str:
        return str(self.voting)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_option(self, "voting", "soft", "hard")
        require_option(self, "calibration", None, *METHODS)

    def _needs_out_of_bag(self) -> str | None:
        return super()._needs_out_of_bag() or ("calibration" if self.calibration else None)

    def _study(
        self, job: Job, oob: OutOfBag, fitted: Fitted, estimate: Estimate | None
    ) -> tuple[Fitted, Estimate | None]:
        data, method = job.data, self.calibration
        if method:
            estimate = estimate or oob.estimate(fitted.combiner.weights)
            fitted = replace(fitted, calibration=calibrate(method, estimate.outputs, data))
        if self.oob_score and estimate is not None:
            fitted = replace(fitted, thresholds=Thresholds.learn(estimate, data, fitted.combiner))
            if method:
                honest = cross_calibrate(method, estimate.outputs, data)
                estimate = estimate._replace(outputs=honest)
        return fitted, estimate

    def _outputs(self, fitted: Fitted, X: Container) -> Floats:
        shares = super()._outputs(fitted, X)
        return shares if fitted.calibration is None else fitted.calibration.apply(shares)

    def _describe(self, fitted: Fitted, estimate: Estimate | None) -> dict[str, Any]:
        layout = fitted.members.outputs
        classes = list(layout.classes or ())
        sizes = list(map(len, classes))
        attributes = super()._describe(fitted, estimate)
        attributes["classes_"] = classes[0] if len(classes) == 1 else classes
        attributes["n_classes_"] = sizes[0] if len(classes) == 1 else sizes
        if estimate is not None:
            shares = as_probabilities(layout, estimate.outputs)
            if isinstance(shares, list):  # (n_rows, n_classes, n_targets), as in scikit-learn
                padded = [np.pad(s, [(0, 0), (0, max(sizes) - s.shape[1])]) for s in shares]
                shares = np.stack(padded, axis=-1)
                shares[np.isnan(estimate.outputs[:, 0])] = np.nan
            attributes["oob_decision_function_"] = shares
        return attributes

    def predict_proba(self, X: Container, **params: Any) -> Any:
        """Return the members' mean probabilities, or under hard voting their shares of the votes.

        With `calibration`, they are calibrated.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        **params : dict
            Metadata that a bagged base model requests for predicting. This needs routing on.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of one for each target
            The columns follow `classes_`.
        """
        fitted = self._fitted_given(params)
        return as_probabilities(fitted.members.outputs, self._outputs(fitted, X))

    def predict_log_proba(self, X: Container, **params: Any) -> Any:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        **params : dict
            Metadata that a bagged base model requests for predicting. This needs routing on.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of one for each target
            Minus infinity where no member gives a class any chance.
        """
        shares = self.predict_proba(X, **params)
        with np.errstate(divide="ignore"):
            return list(map(np.log, shares)) if isinstance(shares, list) else np.log(shares)

    def predict_set(self, X: Container, coverage: float = 0.9) -> Any:
        """Predict the classes that each row may well have. This needs `oob_score`.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        coverage : float, default=0.9
            The share of each class's rows whose set should hold that class.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes), or a list of one for each target
            The columns follow `classes_`. A set is empty if the row is unusual for every class.
            A class with too few training rows for the coverage is in every set.
        """
        fitted, coverage = self._require_fitted(), check_coverage(coverage)
        if fitted.thresholds is None:
            raise ValueError("predict_set needs out-of-bag results. Fit with oob_score=True.")
        members, combiner = fitted.members, fitted.combiner
        X, n_rows = self._align(fitted, X)
        data = members.read(X)
        shares = combiner.combine(members, data, n_rows, self.n_jobs)
        sets = fitted.thresholds.sets(members, combiner, data, shares, coverage, self.n_jobs)
        spans = members.outputs.spans()
        return sets if len(spans) == 1 else [sets[:, span] for span in spans]


class EnsembleRegressor(RegressorMixin, Ensemble):
    """An ensemble that averages. Subclasses store `aggregation`."""

    _classifies = False

    def _rule(self) -> str:
        return str(self.aggregation)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_option(self, "aggregation", "mean", "median", "mode")

    def _conclude(self, job: Job, oob: OutOfBag) -> dict[str, Any]:
        if self.oob_score and not _draws_blocks(oob.bags):
            has_say = np.ones(len(oob.members), dtype=bool)
            if not is_one_of(self.estimator_weights, None, "oob"):
                has_say = check_weights(self.estimator_weights, "estimator_weights") > 0
            oob = Watched.around(oob, has_say)
        return super()._conclude(job, oob)

    def _study(
        self, job: Job, oob: OutOfBag, fitted: Fitted, estimate: Estimate | None
    ) -> tuple[Fitted, Estimate | None]:
        if isinstance(oob, Watched) and estimate is not None:
            fitted = replace(fitted, errors=Errors.learn(oob, estimate, job.data))
        return fitted, estimate

    def _describe(self, fitted: Fitted, estimate: Estimate | None) -> dict[str, Any]:
        attributes = super()._describe(fitted, estimate)
        if estimate is not None:
            attributes["oob_prediction_"] = as_predictions(fitted.members.outputs, estimate.outputs)
        return attributes

    def predict_interval(
        self, X: Container, coverage: float = 0.9, *, residuals: Container = None
    ) -> Floats:
        """Predict a range for each row's target. This needs `oob_score` or `residuals`.

        The range is centred on `predict`. It is learnt from the out-of-bag errors, and is wider
        where the members disagree, if that foretold larger errors.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        coverage : float, default=0.9
            The share of rows whose target should lie in its range.
        residuals : array-like of shape (n_errors,) or (n_errors, n_targets), default=None
            Recent forecast errors, `y - predict(X)` on rows that `fit` did not see, to learn one
            width from instead. A model with `sampler=Blocks(...)` needs them.

        Returns
        -------
        ndarray of shape (n_rows, 2) or (n_rows, 2, n_targets)
            The lower and upper ends. They are infinite if there were too few errors, or groups,
            for the coverage.
        """
        fitted, coverage = self._require_fitted(), check_coverage(coverage)
        members, n_targets = fitted.members, fitted.members.outputs.n_targets
        if residuals is not None:
            widths = half_widths_from(residuals, n_targets, coverage)
            centre = self._outputs(fitted, X)
        elif fitted.errors is not None:
            centre, data = self._outputs(fitted, X), members.read(self._align(fitted, X)[0])
            widths = fitted.errors.half_widths(
                members, fitted.combiner, data, centre, coverage, self.n_jobs
            )
        elif _draws_blocks(fitted.bags):
            raise ValueError(
                "With Blocks, out-of-bag errors come from filling gaps between training rows, "
                "which is easier than forecasting, so their intervals would be too narrow. Pass "
                "recent forecast errors: residuals=y_recent - model.predict(X_recent)."
            )
        else:
            raise ValueError(
                "predict_interval needs errors to learn from. Fit with oob_score=True (merge drops "
                "what that learns), or pass residuals from rows that fit did not see."
            )
        ends = np.stack([centre - widths, centre + widths], axis=1)
        return ends[..., 0] if n_targets == 1 else ends


def _draws_blocks(bags: Bags) -> bool:
    return any(isinstance(draw.sampler, Blocks) for draw, _ in bags.runs)
