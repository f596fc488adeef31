"""Split any estimator's test error into the part that averaging can remove and the rest."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar, get_tags
from sklearn.utils.validation import has_fit_parameter

from bagkit._bags import Draw, plan_rows
from bagkit._data.containers import take_columns, take_rows
from bagkit._data.training import Training, read_training
from bagkit._parallel import run_tasks
from bagkit._plotting import Axes, as_label, get_axes
from bagkit._random import read_seed
from bagkit._typing import Array, Container, Estimator, Floats
from bagkit.inspection._text import number, table

_BAR = "bagkit-bias"  # marks the bars already on some axes


@dataclass(frozen=True, repr=False, eq=False)
class BiasVariance:
    """The result of `bias_variance`.

    Attributes
    ----------
    bias : float
        The error that all fits share: squared bias, and the noise in y.
    variance : float
        The error that comes from fits differing.
    error : float
        Their sum, the mean test error of a fit.
    errors : ndarray of shape (n_rounds,)
        The test error of each fit.
    loss_name : str
        "squared error" or "error rate".
    estimator_name : str
        The estimator's class.
    """

    bias: float
    variance: float
    error: float
    errors: Floats
    loss_name: str
    estimator_name: str

    def __repr__(self) -> str:
        parts = {"bias and noise": self.bias, "variance": self.variance, "total": self.error}
        rows = [
            (name, number(value, self.error), f"{value / (self.error or 1):.0%}")
            for name, value in parts.items()
        ]
        return table([(self.estimator_name, self.loss_name, "share"), *rows])

    def plot(self, ax: Axes | None = None, *, label: str | None = None) -> Axes:
        """Draw the error as one bar in two parts, with its standard deviation over fits.

        Results that are drawn on the same axes go one below the other.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        label : str, default=None
            The bar's name. None is the estimator's class.

        Returns
        -------
        matplotlib Axes
            The axes drawn on.
        """
        ax = get_axes(ax, (6.5, 2.6))
        place = sum(patch.get_gid() == _BAR for patch in ax.patches)
        names = [tick.get_text() for tick in ax.get_yticklabels()[:place]]
        bars = [
            ax.barh(place, self.bias, 0.6, color="C0", gid=_BAR),
            ax.barh(place, self.variance, 0.6, left=self.bias, color="C1"),
        ]
        ax.errorbar(self.error, place, xerr=self.errors.std(), color="black", lw=1, capsize=2)
        ax.set_yticks(range(place + 1), [*names, as_label(label or self.estimator_name)])
        ax.set(xlabel=f"Test {self.loss_name}", ylim=(place + 0.7, -0.7), axisbelow=True)
        ax.grid(axis="x", alpha=0.3)
        above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "frameon": False}
        ax.legend(bars, ["bias and noise", "variance"], **above)
        return ax


def bias_variance(
    estimator: Estimator,
    X_train: Container,
    y_train: Container,
    X_test: Container,
    y_test: Container,
    *,
    sample_weight: Container = None,
    test_weight: Container = None,
    groups: Container = None,
    n_rounds: int = 30,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> BiasVariance:
    """Split an estimator's test error into bias and variance, which add up to it.

    Clones are fitted on random halves of the training rows, each with a seed of its own. Halves,
    unlike bootstrap samples, hold no copies of a row to mislead a model that tests itself. The
    loss is the squared error of a regressor, or the error rate of a classifier, split as by
    Kohavi and Wolpert (1996). Several targets are averaged.

    Parameters
    ----------
    estimator : classifier or regressor
        Any scikit-learn estimator. It is left as it is.
    X_train, y_train : array-like
        The rows to draw from. A classifier's halves keep the classes' shares.
    X_test, y_test : array-like
        The rows on which errors are measured.
    sample_weight : array-like of shape (n_train,), default=None
        For the estimator's `fit`; in a pipeline, for the last step.
    test_weight : array-like of shape (n_test,), default=None
        How much each test row counts.
    groups : array-like of shape (n_train,), default=None
        Rows with the same label are drawn together. An estimator whose `fit` has a parameter
        `groups` gets them too.
    n_rounds : int, default=30
        The number of fits.
    random_state : int, RandomState, Generator or None, default=0
        Decides the halves and the seeds. With the default, all estimators get the same halves.
    n_jobs : int, default=None
        The number of fits to run at once.

    Returns
    -------
    BiasVariance
        With `bias`, `variance` and `error`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from bagkit import BaggingRegressor
    >>> X, y = make_friedman1(400, random_state=0)
    >>> split = X[:300], y[:300], X[300:], y[300:]
    >>> one = bias_variance(DecisionTreeRegressor(), *split)
    >>> bagged = bias_variance(BaggingRegressor(DecisionTreeRegressor(), 30), *split)
    >>> bagged.variance < one.variance / 3
    True
    """
    check_scalar(n_rounds, "n_rounds", Integral, min_val=2)
    is_model = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    if not is_model or not (is_classifier(estimator) or is_regressor(estimator)):
        raise TypeError(f"estimator must be a classifier or a regressor. Got {estimator!r}.")
    classify = is_classifier(estimator)
    train = read_training(X_train, y_train, sample_weight, groups, classify=classify)
    test = read_training(X_test, y_test, test_weight, None, classify=classify)
    _check_targets_agree(train, test)
    draw = plan_rows(
        read_seed(random_state),
        train.target,
        None if train.sample_weight is None else train.sample_weight > 0,
        train.groups,
        sampler="stratified" if classify and train.target.outputs.n_targets == 1 else None,
        max_samples=0.5,
        bootstrap=False,
    )
    tasks = [(estimator, train, test.X, draw, turn) for turn in range(n_rounds)]
    predictions = np.stack(list(run_tasks(_fit_and_predict, tasks, n_jobs, "processes")))
    predictions = predictions.reshape(n_rounds, test.n_rows, -1)
    truth = test.target.y.reshape(test.n_rows, -1)

    # Both variances are half of the expected loss between two different fits.
    if classify:
        losses = predictions != truth
        differing = sum((predictions != one).sum(axis=0) for one in predictions)
        variances = differing / (2 * n_rounds * (n_rounds - 1))
    else:
        losses, variances = np.square(predictions - truth), predictions.var(axis=0, ddof=1)
    errors = np.average(losses.mean(axis=2), axis=1, weights=test.sample_weight)
    error = float(errors.mean())
    variance = min(error, float(np.average(np.mean(variances, axis=1), weights=test.sample_weight)))
    loss_name = "error rate" if classify else "squared error"
    return BiasVariance(
        error - variance, variance, error, errors, loss_name, type(estimator).__name__
    )


def _check_targets_agree(train: Training, test: Training) -> None:
    old, new = train.target.outputs, test.target.outputs
    if old.n_targets != new.n_targets:
        raise ValueError(f"y_train has {old.n_targets} targets, but y_test has {new.n_targets}.")
    for known, asked in zip(old.classes or (), new.classes or (), strict=True):
        if set(known.tolist()).isdisjoint(asked.tolist()):
            raise ValueError(
                f"y_test has none of the classes in y_train: {asked[:5].tolist()} against "
                f"{known[:5].tolist()}. Give both the same kind of label."
            )


def _fit_and_predict(
    estimator: Estimator, train: Training, X_test: Container, draw: Draw, turn: int
) -> Array:
    bag, model = draw.bag(turn), clone(estimator)
    rows = np.sort(bag.rows)
    seeds = [name for name in model.get_params() if name.rpartition("__")[2] == "random_state"]
    model.set_params(**{name: (bag.seed + i) % 2**31 for i, name in enumerate(seeds)})
    last, prefix = model, ""
    while isinstance(last, Pipeline):
        last, prefix = last[-1], f"{prefix}{last.steps[-1][0]}__"
    prefix = "" if get_config()["enable_metadata_routing"] else prefix
    params: dict[str, Array] = {}
    if train.sample_weight is not None:
        params[f"{prefix}sample_weight"] = train.sample_weight[rows]
    if train.groups is not None and has_fit_parameter(last, "groups"):
        params[f"{prefix}groups"] = train.groups[rows]
    columns = rows if get_tags(model).input_tags.pairwise else None
    model.fit(take_columns(take_rows(train.X, rows), columns), train.target.y[rows], **params)
    return np.asarray(model.predict(take_columns(X_test, columns)))
