import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bagkit import RandomForestRegressor
from bagkit.inspection import bias_variance, member_report, oob_curve, oob_permutation_importance

NAMES = ["$x_1$", "a$b$", r"$\nonsense{$", "two\nlines", "long " * 40]


@pytest.fixture
def fitted(regression):
    X, y = pd.DataFrame(regression[0], columns=NAMES), regression[1]
    return RandomForestRegressor(12, random_state=0).fit(X, y), X, y


def test_column_names_stay_text_beside_their_bars(fitted):
    result = oob_permutation_importance(*fitted)
    ax = result.plot()
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    widths = [bar.get_width() for bar in ax.patches]
    shown = dict(zip((tick.get_text() for tick in ax.get_yticklabels()), widths, strict=True))
    assert shown[r"\$x_1\$"] == result.importances_mean[0]
    assert shown["two lines"] == result.importances_mean[3]
    assert widths == sorted(widths, reverse=True)
    assert "$x_1$" in repr(result)
    assert max(map(len, repr(result).splitlines())) < 80


def test_wide_data_shows_its_top_columns(rng):
    X = rng.normal(size=(100, 200))
    model = RandomForestRegressor(10, random_state=0).fit(X, X[:, 7])
    result = oob_permutation_importance(model, X, X[:, 7])
    ax = result.plot(Figure().subplots())
    assert (len(ax.patches), ax.get_yticklabels()[0].get_text()) == (20, "x7")
    assert repr(result).endswith("185 more")


@pytest.mark.parametrize("n_members", [1, 12])
@pytest.mark.parametrize("tool", [oob_curve, member_report, oob_permutation_importance])
def test_plots_label_the_given_axes(fitted, tool, n_members):
    model, X, y = fitted
    ax = Figure().subplots()
    assert tool(model.set_params(n_estimators=n_members).fit(X, y), X, y).plot(ax) is ax
    ax.figure.draw_without_rendering()
    assert all([ax.get_xlabel(), ax.get_ylabel()])
    assert "R²" in ax.get_xlabel() + ax.get_ylabel()


def test_errors_are_drawn_one_below_the_other(fitted):
    model, X, y = fitted
    result = bias_variance(model, X[40:], y[40:], X[:40], y[:40], n_rounds=2)
    ax = result.plot(result.plot(Figure().subplots(), label="$a$"))
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [r"\$a\$", type(model).__name__]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(
        [result.bias, result.variance] * 2
    )


def test_without_matplotlib_the_error_says_how_to_get_it(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        oob_curve(*fitted).plot()
