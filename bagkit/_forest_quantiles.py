"""The quantiles that forest regressors can predict."""

from dataclasses import replace

from bagkit._checks import is_flag
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.growing import Job
from bagkit._ensemble.out_of_bag import Estimate, OutOfBag
from bagkit._ensemble.parameters import require
from bagkit._ensemble.quantiles import LeafTargets, check_quantiles
from bagkit._ensemble.tasks import EnsembleRegressor
from bagkit._members.trees import TreeMembers
from bagkit._typing import Container, Floats


class QuantileForest(EnsembleRegressor):
    """A regressor whose members are our trees. Subclasses store `keep_targets`."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require(self, "keep_targets", is_flag, "True or False")

    def _study(
        self, job: Job, oob: OutOfBag, fitted: Fitted, estimate: Estimate | None
    ) -> tuple[Fitted, Estimate | None]:
        if self.keep_targets:
            fitted = replace(fitted, leaf_targets=self._keep_targets(job, fitted))
        return super()._study(job, oob, fitted, estimate)

    def _keep_targets(self, job: Job, fitted: Fitted) -> LeafTargets:
        members, data, previous = fitted.members, job.data, self._previous()
        assert isinstance(members, TreeMembers)
        parts, first = [], 0
        if previous is not None and previous.leaf_targets is not None:
            parts, first = [previous.leaf_targets], len(previous.members)
        elif previous is not None and fitted.fingerprint is None:
            raise ValueError(
                "The earlier trees were fitted on other rows without keep_targets, so their "
                "targets are gone. Set warm_start=False to fit afresh."
            )
        if first < len(members):
            # Joining trees may have renumbered the categories.
            table = job.trainer.data if previous is None else members.read(data.X)
            new, y = members.take(first, len(members)), data.target.encoded
            parts.append(LeafTargets.learn(new, table, y, data.sample_weight, self.n_jobs))
        return parts[0] if len(parts) == 1 else LeafTargets.join(parts)

    def predict_quantiles(self, X: Container, quantiles: Container) -> Floats:
        """Predict quantiles of each row's target. This needs `keep_targets=True`.

        The method is Meinshausen's ("Quantile Regression Forests", 2006): each tree shares out
        its say among the training rows in the row's leaf, in proportion to their weights.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        quantiles : float or array-like of shape (n_quantiles,)
            Numbers from 0 to 1, in any order.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles) or (n_rows, n_quantiles, n_targets)
            The lowest training target at which the weight reaches each quantile.
        """
        fitted, levels = self._require_fitted(), check_quantiles(quantiles)
        members, kept = fitted.members, fitted.leaf_targets
        if kept is None:
            raise ValueError(
                "predict_quantiles needs the training targets. Fit with keep_targets=True."
            )
        assert isinstance(members, TreeMembers)
        table = members.read(self._align(fitted, X)[0])
        result = kept.predict(members, fitted.combiner.say, table, levels, self.n_jobs)
        return result[..., 0] if members.outputs.n_targets == 1 else result
