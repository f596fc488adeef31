import numpy as np
import pytest
from sklearn.datasets import make_classification, make_regression


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def classification():
    return make_classification(240, 6, n_informative=4, n_classes=3, random_state=0)


@pytest.fixture
def regression():
    return make_regression(240, 5, noise=10, random_state=0)


@pytest.fixture
def rare_positives(rng):
    """Training and test rows, of which 4% are positives that overlap the rest."""
    y = (rng.random(4500) < 0.04).astype(int)
    X = rng.normal(size=(4500, 3)) + y[:, None]
    return X[:1500], y[:1500], X[1500:], y[1500:]
