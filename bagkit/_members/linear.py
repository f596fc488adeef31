"""`LinearRegression` and `Ridge` members, kept as coefficients and fitted on shared factors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import sklearn
from sklearn.linear_model import LinearRegression, Ridge

from bagkit._data.weights import count_rows
from bagkit._members import least_squares
from bagkit._members.base import Bag, Members, Outputs, Target, Trainer
from bagkit._members.dense import Recipe, are_indices, read_training, require
from bagkit._members.one_thread import one_blas_thread
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask, State, Table

# Before 1.9, `LinearRegression` chose its own cutoff for singular values.
_TOL_IS_CUTOFF = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)


class _Fit(NamedTuple):
    """One member."""

    coef: Floats  # (n_columns of its bag, n_targets)
    intercept: Floats  # (n_targets,)
    columns: Ints | None
    seed: int
    singular: Floats | None  # None for ridge
    rank: int | None


class LinearMembers(Members):
    """Linear models. Their weighted sum is one linear model, so it costs no more than one."""

    kind = "linear"

    def __init__(self, recipe: Recipe, fits: list[_Fit], outputs: Outputs) -> None:
        self.outputs = outputs
        self._recipe = recipe
        self._fits = fits
        self._intercepts = np.array([fit.intercept for fit in fits])
        self._coefs = np.zeros((len(fits), recipe.n_features, outputs.width))
        for coef, fit in zip(self._coefs, fits, strict=True):
            if fit.columns is None:
                coef[:] = fit.coef
            else:
                np.add.at(coef, fit.columns, fit.coef)

    def __len__(self) -> int:
        return len(self._fits)

    def read(self, X: Container) -> Table:
        return self._recipe.read(X).astype(np.float64, copy=False)

    def predict_each(
        self,
        data: Table,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        for i, member in enumerate(which):
            # Predicting every row is quicker than copying out the picked ones.
            with one_blas_thread():
                outputs = data @ self._coefs[member] + self._intercepts[member]
            yield outputs if mask is None else outputs[mask[i]]

    def accumulate(
        self,
        total: Floats,
        data: Table,
        which: range,
        say: Floats,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if mask is not None:
            for i, outputs in enumerate(self.predict_each(data, which)):
                total += np.where(mask[i, :, None], say[i] * outputs, 0.0)
            return
        run = slice(which.start, which.stop, which.step)
        with one_blas_thread():
            total += data @ np.einsum("m,mct->ct", say, self._coefs[run])
        total += np.einsum("m,mt->t", say, self._intercepts[run])

    def estimator(self, member: int) -> Estimator:
        fit, model = self._fits[member], self._recipe.new()
        single = self.outputs.width == 1
        model.coef_ = (fit.coef[:, 0] if single else fit.coef.T).copy()
        model.intercept_ = fit.intercept[0] if single else fit.intercept.copy()
        if not model.fit_intercept:
            model.intercept_ = 0.0
        model.n_features_in_ = len(fit.coef)
        if fit.singular is None:
            model.random_state, model.n_iter_, model.solver_ = fit.seed, None, "cholesky"
        else:
            model.singular_, model.rank_ = fit.singular.copy(), fit.rank
        return self._recipe.named(model, fit.columns)

    def can_join(self, other: Members) -> bool:
        is_linear = isinstance(other, LinearMembers)
        return is_linear and other.to_state()["recipe"] == self._recipe.to_state()

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        fits = [fit for part in parts for fit in part._fits]
        return cls(parts[0]._recipe, fits, parts[0].outputs)

    def to_state(self) -> State:
        return {"recipe": self._recipe.to_state(), "fits": [fit._asdict() for fit in self._fits]}

    @classmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        try:
            recipe = Recipe.from_state(state["recipe"])
            fits = [_Fit(**fit) for fit in state["fits"]]
            require(fits, "coefficients")
            for fit in fits:
                columns = np.arange(recipe.n_features) if fit.columns is None else fit.columns
                require(are_indices(columns, recipe.n_features), "columns")
                require(fit.coef.shape == (len(columns), outputs.width), "coefficients")
                require(fit.intercept.shape == (outputs.width,), "intercepts")
        except (AttributeError, KeyError, TypeError):
            require(False, "layout")
        return cls(recipe, fits, outputs)


class LinearTrainer(Trainer):
    """Solves each bag on the shared factors, or by itself where those can't match scikit-learn."""

    prefer = "threads"

    def __init__(
        self, recipe: Recipe, X: Array, target: Target, weights: Floats | None, share: bool
    ) -> None:
        self.data = X.astype(np.float64, copy=False)
        self.recipe, self.target, self.weights = recipe, target, weights
        # The precision in which scikit-learn would work.
        self.dtype = "float32" if X.dtype == np.float32 else "float64"
        self.basis = None
        if share:
            centre = bool(recipe.params["fit_intercept"])
            with one_blas_thread():
                self.basis = least_squares.shared_basis(self.data, target.encoded, centre=centre)

    def fit(self, bags: Sequence[Bag]) -> LinearMembers:
        with one_blas_thread():
            fits = [self._fit_shared(bag) or self._fit_alone(bag) for bag in bags]
        return LinearMembers(self.recipe, fits, self.target.outputs)

    def _fit_shared(self, bag: Bag) -> _Fit | None:
        if self.basis is None:
            return None
        n_rows, n_features = self.data.shape
        weights = np.bincount(bag.rows, minlength=n_rows).astype(np.float64)
        if self.weights is not None:
            weights *= self.weights
        problem = least_squares.shrink(self.basis, weights)
        if problem is None:
            return None
        columns = np.arange(n_features) if bag.columns is None else bag.columns
        A, b = problem.values[:, columns], problem.values[:, n_features:]
        means, eps = problem.means[columns], float(np.finfo(self.dtype).eps)
        # Centring leaves a rounding error of each mean in every row.
        blur = 100 * eps * np.abs(means) * np.sqrt(weights.sum())
        if self.dtype == "float32" and (10 * blur > np.linalg.norm(A, axis=0)).any():
            return None
        singular = rank = None
        if self.recipe.model == "Ridge":
            precision = max(1e-10, 100 * eps)
            coef = least_squares.solve_ridge(A, b, self.recipe.params["alpha"], precision)
            if coef is None:
                return None
        else:
            size = max(int(np.count_nonzero(weights)), len(columns))
            cutoff = self.recipe.params["tol"] if _TOL_IS_CUTOFF else size * eps
            precision = max(1e-12, 10 * eps)
            solved = least_squares.solve_minimum_norm(A, b, cutoff, precision, blur.max())
            if solved is None:
                return None
            coef, singular = solved
            singular = np.concatenate([singular, np.zeros(len(columns) - len(singular))])
            rank = int((singular > cutoff * singular[0]).sum())
        intercept = problem.means[n_features:] - means @ coef
        return _Fit(coef, intercept, bag.columns, bag.seed, singular, rank)

    def _fit_alone(self, bag: Bag) -> _Fit:
        (rows, counts), y = count_rows(bag.rows), self.target.encoded
        weights = counts * (1.0 if self.weights is None else self.weights[rows])
        X = self.data[rows] if bag.columns is None else self.data[np.ix_(rows, bag.columns)]
        model = self.recipe.new()
        model.copy_X = False
        model.fit(X.astype(self.dtype, copy=False), y[rows], sample_weight=weights)
        return _Fit(
            coef=np.array(model.coef_.reshape(y.shape[1], -1).T, np.float64),
            intercept=np.zeros(y.shape[1]) + model.intercept_,
            columns=bag.columns,
            seed=bag.seed,
            singular=getattr(model, "singular_", None),
            rank=int(model.rank_) if hasattr(model, "rank_") else None,
        )


def trainer_for(
    estimator: Estimator,
    X: Container,
    target: Target,
    weights: Floats | None,
    bag_size: int,
    n_jobs: int | None,
    n_columns: int | None = None,
) -> Trainer | None:
    """Prepare to fit bags of about `bag_size` rows and `n_columns` columns, or return None."""
    if type(estimator) not in (LinearRegression, Ridge) or target.outputs.classes is not None:
        return None
    if estimator.positive or getattr(estimator, "solver", "auto") not in ("auto", "cholesky"):
        return None
    training = read_training(estimator, X, bag_size)
    if training is None:
        return None
    values, recipe = training
    n_rows, n_features = values.shape
    # Factoring all the data pays only if each bag is a fair share of it, and tall.
    width = n_features + target.outputs.width + 1
    share = bag_size >= max(4 * width, n_rows / 8) and (n_columns or n_features) >= width / 4 - 8
    return LinearTrainer(recipe, values, target, weights, share)
