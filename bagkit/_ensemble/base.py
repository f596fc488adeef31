"""What all six estimators share: the steps of a fit, and the way to a prediction."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.exceptions import NotFittedError

from bagkit._bags import Bags, Draw, plan_rows
from bagkit._checks import is_one_of
from bagkit._data.containers import as_container, shape_of, take_rows
from bagkit._data.names import align_columns, not_a_table
from bagkit._data.training import Training, read_training
from bagkit._data.weights import Weights, check_weights
from bagkit._ensemble.combine import CELLS_AT_ONCE, ORDER_STATISTICS, Combiner
from bagkit._ensemble.fitted import Estimators, Fitted, load_attributes, save_attributes
from bagkit._ensemble.growing import Job, progress_bar
from bagkit._ensemble.out_of_bag import Estimate, OutOfBag
from bagkit._ensemble.parameters import check_shared_parameters
from bagkit._ensemble.scoring import as_predictions, score_outputs
from bagkit._ensemble.warm_start import check_can_continue
from bagkit._members.base import Members, Trainer, join
from bagkit._random import read_seed
from bagkit._typing import Array, Container, Estimator, Floats, Ints, State


class Ensemble(MetaEstimatorMixin, BaseEstimator, ABC):
    """The base of the six estimators.

    A fit runs `_prepare` (input, bags, trainer), `_grow` (members), `_conclude` (out of bag) and
    `_commit`. Only the last changes the estimator, so until then `_fitted` is the previous fit.

    Subclasses store the parameters that `check_shared_parameters` names, and fill in the hooks.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _classifies: ClassVar[bool]
    _takes_sequences: ClassVar[bool] = False  # whether X may lack columns, as a list of texts does
    _fitted: Fitted

    # Hooks

    @abstractmethod
    def _make_trainer(
        self, data: Training, weights: Floats | None, draw: Draw, fit_params: dict[str, Any]
    ) -> Trainer:
        """Prepare the data for this kind of member. `weights` multiply the counts of rows."""

    @abstractmethod
    def _template(self) -> Estimator:
        """Return the unfitted model that the members follow, for `estimator_`."""

    @abstractmethod
    def _rule(self) -> str:
        """Return the value of `voting` or `aggregation`."""

    def _check_parameters(self) -> None:
        """Raise for a bad parameter. Extend it with `parameters.require`."""
        check_shared_parameters(self, classify=self._classifies)

    def _plan_columns(self, draw: Draw) -> Draw:
        """Add the sampling of each member's columns to a draw of rows."""
        return draw

    def _class_weight(self) -> Any:
        """Return the value of `class_weight`, where that is a parameter."""
        return None

    def _members_vary(self) -> bool:
        """Tell whether members that get the same rows and columns may still differ."""
        return True

    def _extend(self, old: Members, new: Members) -> Members:
        """Append a warm start's members. X has the same columns, but may have other rows."""
        return join([old, new])

    def _check_metadata(self, params: dict[str, Any]) -> None:
        """Raise unless the members request these further arguments of a prediction."""
        raise TypeError(f"{type(self).__name__} predicts from X alone, but got {min(params)!r}.")

    @abstractmethod
    def _study(
        self, job: Job, oob: OutOfBag, fitted: Fitted, estimate: Estimate | None
    ) -> tuple[Fitted, Estimate | None]:
        """Fill in the optional fields of a fit, and return it with the estimate to score."""

    def _describe(self, fitted: Fitted, estimate: Estimate | None) -> dict[str, Any]:
        """Return the public fitted attributes. `estimate` is given if `oob_score` is set."""
        weights = fitted.combiner.say / fitted.combiner.total_say
        attributes = {
            "estimator_": self._template(),
            "estimator_weights_": weights,
            "n_estimators_": len(weights),
            "n_outputs_": fitted.members.outputs.n_targets,
        }
        if fitted.n_columns is not None:
            attributes["n_features_in_"] = fitted.n_columns
        if fitted.labels is not None and fitted.labels.dtype == object:
            attributes["feature_names_in_"] = fitted.labels.copy()
        if estimate is not None:
            attributes["oob_counts_"] = estimate.counts
        return attributes

    # Fitting

    def fit(
        self,
        X: Container,
        y: Container,
        sample_weight: Container = None,
        *,
        groups: Container = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their labels or values.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row matters beside the others. Rows are drawn without regard to it and
            weighed afterwards. A weight of zero removes the row.
        groups : array-like of shape (n_rows,), default=None
            Rows with the same label are drawn together and left out together.
        **fit_params : dict
            For the `fit` of a bagged base model. Those with an entry per row follow the bag.

        Returns
        -------
        self
            The fitted estimator.
        """
        job = self._prepare(X, y, sample_weight, groups, fit_params)
        self._commit(self._conclude(job, self._grow(job)))
        return self

    def _previous(self) -> Fitted | None:
        return vars(self).get("_fitted") if self.warm_start else None

    def _needs_out_of_bag(self) -> str | None:
        """Name a setting that needs rows left out, if there is one."""
        if self.oob_score:
            return "oob_score"
        if is_one_of(self.estimator_weights, "oob"):
            return "estimator_weights='oob'"
        return "n_estimators='auto'" if self.n_estimators == "auto" else None

    def _prepare(
        self,
        X: Container,
        y: Container,
        sample_weight: Container,
        groups: Container,
        fit_params: dict[str, Any],
    ) -> Job:
        self._check_parameters()
        data = read_training(X, y, sample_weight, groups, classify=self._classifies)
        if data.n_columns is None and not self._takes_sequences:
            raise not_a_table(1)
        previous, need = self._previous(), self._needs_out_of_bag()
        if previous is not None:
            check_can_continue(self, previous, data, need)

        # A generator has moved on since the first fit, and would give other members than one fit.
        keeps_seed = previous is not None and not isinstance(self.random_state, int | np.integer)
        seed = previous.bags.seed if previous and keeps_seed else read_seed(self.random_state)
        weights = Weights(data.sample_weight, self._class_weight(), data.target)
        draw = plan_rows(
            seed,
            data.target,
            weights.kept,
            data.groups,
            sampler=self.sampler,
            max_samples=self.max_samples,
            bootstrap=self.bootstrap,
        )
        draw = self._plan_columns(replace(draw, n_columns=data.n_columns))
        class_step, rest = weights.split(draws_rows=draw.draws_rows)
        if need is not None:
            draw.check_leaves_rows_out(need)
        bags_vary = draw.draws_rows or draw.columns_per_bag or class_step
        if not bags_vary and self.n_estimators != 1 and not self._members_vary():
            warnings.warn(
                "All members will be identical, since each gets every row and column and has no "
                "randomness of its own. Set bootstrap=True, or lower max_samples or max_features.",
                UserWarning,
                stacklevel=3,
            )
        trainer = self._make_trainer(data, rest, draw, fit_params)
        return Job(data, draw, class_step, trainer, self.n_jobs)

    def _grow(self, job: Job) -> OutOfBag:
        """Return all members, those of a warm start included, beside the training data."""
        previous, rule, name = self._previous(), self._rule(), type(self).__name__
        if self.n_estimators == "auto":
            with progress_bar(self.verbose, None, name) as progress:
                members = job.grow_until_settled(rule, progress)
            return job.out_of_bag(members, range(len(members)), rule)

        which = range(len(previous.members) if previous else 0, self.n_estimators)
        with progress_bar(self.verbose, len(which), name) as progress:
            if previous is None:
                return job.out_of_bag(job.grow(which, progress), which, rule)
            members, bags = previous.members, previous.bags
            if which:
                members = self._extend(members, job.grow(which, progress))
                bags = Bags((*bags.runs, (job.draw, which)))
        rows = members.read(job.data.X) if self._needs_out_of_bag() else None
        return replace(job.out_of_bag(members, which, rule), bags=bags, data=rows)

    def _conclude(self, job: Job, oob: OutOfBag) -> dict[str, Any]:
        """Weigh and score the members, and return all fitted attributes."""
        data, previous, estimate = job.data, self._previous(), None
        if self.estimator_weights is None:
            weights = np.ones(len(oob.members))
        elif isinstance(self.estimator_weights, str):
            weights, estimate = oob.weigh(len(oob.members))
        else:
            weights = check_weights(self.estimator_weights, "estimator_weights")

        fingerprint: State | None
        if previous is None:
            fingerprint = data.fingerprint(job.draw.rows(0))
        else:
            is_same = previous.fingerprint is not None and data.matches(previous.fingerprint)
            fingerprint = previous.fingerprint if is_same else None
        combiner = Combiner(oob.rule, weights)
        fitted = Fitted(oob.members, combiner, oob.bags, data.n_columns, data.labels, fingerprint)
        if self.oob_score:
            estimate = estimate or oob.estimate(weights)
        fitted, estimate = self._study(job, oob, fitted, estimate)
        if not self.oob_score or estimate is None:
            return self._describe(fitted, None) | {"_fitted": fitted}
        score = score_outputs(self.oob_score, estimate.outputs, data)
        return self._describe(fitted, estimate) | {"_fitted": fitted, "oob_score_": score}

    def _commit(self, attributes: dict[str, Any]) -> None:
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | attributes  # a single step, which Ctrl-C cannot split

    # Predicting

    def _require_fitted(self) -> Fitted:
        try:
            return self._fitted
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            ) from None

    def _fitted_given(self, params: dict[str, Any]) -> Fitted:
        """Return the fit, with members that pass on a prediction's metadata."""
        fitted = self._require_fitted()
        if not params:
            return fitted
        self._check_metadata(params)
        return replace(fitted, members=fitted.members.given(params))

    def _align(self, fitted: Fitted, X: Container) -> tuple[Container, int]:
        """Check X's columns, and return it with its number of rows."""
        if type(X) is not np.ndarray or not X.ndim:
            if fitted.has_pandas_names(X):
                return X, len(X)
            X = as_container(X, as_table=fitted.n_columns is not None)
        X = align_columns(X, fitted.labels, fitted.n_columns, type(self).__name__)
        return X, len(X) if type(X) is np.ndarray else shape_of(X)[0]

    def _outputs(self, fitted: Fitted, X: Container) -> Floats:
        """Return the members' combined outputs, (n_rows, width)."""
        X, n_rows = self._align(fitted, X)
        members, combiner = fitted.members, fitted.combiner
        # Metadata may have an entry per row, so X then stays in one piece.
        if combiner.rule in ORDER_STATISTICS and not members.metadata:
            step = max(1, CELLS_AT_ONCE // (len(members) * members.outputs.width))
            if n_rows > step:
                blocks = np.split(np.arange(n_rows), range(step, n_rows, step))
                return np.vstack(
                    [
                        combiner.combine(
                            members, members.read(take_rows(X, b)), len(b), self.n_jobs
                        )
                        for b in blocks
                    ]
                )
        return combiner.combine(members, members.read(X), n_rows, self.n_jobs)

    def predict(self, X: Container, **params: Any) -> Array:
        """Predict the likeliest class of each row, or its value.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        **params : dict
            Metadata that a bagged base model requests for predicting. This needs routing on.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The members' combined prediction. A tie goes to the first of the classes.
        """
        fitted = self._fitted_given(params)
        return as_predictions(fitted.members.outputs, self._outputs(fitted, X))

    def predict_members(self, X: Container) -> Array:
        """Return every member's prediction.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_members, n_rows) or (n_members, n_rows, n_targets)
            Labels for a classifier, values for a regressor.
        """
        fitted = self._require_fitted()
        members = fitted.members
        data = members.read(self._align(fitted, X)[0])
        each = members.predict_each(
            data, range(len(members)), hard=self._classifies, n_jobs=self.n_jobs
        )
        return np.stack([as_predictions(members.outputs, outputs) for outputs in each])

    # The fitted members

    @property
    def estimators_(self) -> Estimators:
        """The members as fitted estimators, each of which takes the columns of its bag."""
        return Estimators(self._require_fitted().members)

    @estimators_.setter
    def estimators_(self, _: Any) -> None:
        raise AttributeError(
            "estimators_ is read-only. To join ensembles, use bagkit.merge; to leave members out, "
            "fit with zeros in estimator_weights."
        )

    @property
    def estimators_samples_(self) -> list[Ints]:
        """The rows drawn for each member, with repeats. They are drawn again on each access."""
        return [draw.rows(member) for draw, member in self._require_fitted().bags]

    @property
    def feature_importances_(self) -> Floats:
        """The members' mean importances, over all columns of X."""
        return self._require_fitted().members.importances(self.estimator_weights_)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Estimator]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True  # or `if model:` would ask an unfitted ensemble for its length

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __getstate__(self) -> State:
        return save_attributes(vars(self))

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(load_attributes(state, type(self).__name__))
