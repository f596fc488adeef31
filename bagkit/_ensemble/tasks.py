"""What sets classifiers and regressors apart."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.out_of_bag import Estimate
from bagkit._ensemble.parameters import require_option
from bagkit._ensemble.scoring import as_predictions, as_probabilities
from bagkit._typing import Container


class EnsembleClassifier(ClassifierMixin, Ensemble):
    """An ensemble that votes. Subclasses store `voting`."""

    _classifies = True

    def _rule(self) -> str:
        return str(self.voting)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_option(self, "voting", "soft", "hard")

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

    def predict_proba(self, X: Container) -> Any:
        """Return the members' mean probabilities, or under hard voting their shares of the votes.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of one for each target
            The columns follow `classes_`.
        """
        fitted = self._require_fitted()
        return as_probabilities(fitted.members.outputs, self._outputs(fitted, X))

    def predict_log_proba(self, X: Container) -> Any:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of one for each target
            Minus infinity where no member gives a class any chance.
        """
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return list(map(np.log, shares)) if isinstance(shares, list) else np.log(shares)


class EnsembleRegressor(RegressorMixin, Ensemble):
    """An ensemble that averages. Subclasses store `aggregation`."""

    _classifies = False

    def _rule(self) -> str:
        return str(self.aggregation)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_option(self, "aggregation", "mean", "median", "mode")

    def _describe(self, fitted: Fitted, estimate: Estimate | None) -> dict[str, Any]:
        attributes = super()._describe(fitted, estimate)
        if estimate is not None:
            attributes["oob_prediction_"] = as_predictions(fitted.members.outputs, estimate.outputs)
        return attributes
