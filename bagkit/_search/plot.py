"""Draw a search's table of candidates."""

from typing import Any

import numpy as np

from bagkit._plotting import Axes, as_label, get_axes
from bagkit._search.scorers import N_FOLDS

_MOST_LINES, _MOST_BARS, _MOST_TICKS = 10, 20, 12
_WINNER = {"marker": "*", "markersize": 15, "color": "black", "linestyle": "none", "zorder": 3}


def plot_results(
    table: dict[str, Any], name: str, score_label: str, best: int, is_grid: bool, ax: Axes | None
) -> Axes:
    """Draw lines where the candidates form a small grid, and else list the best."""
    texts = [{key: str(value) for key, value in each.items()} for each in table["params"]]
    values = {key: list(dict.fromkeys(t.get(key) for t in texts)) for t in texts for key in t}
    varied = sorted((key for key in values if len(values[key]) > 1), key=lambda k: -len(values[k]))
    scores, errors = table[f"mean_test_{name}"], table[f"std_test_{name}"] / np.sqrt(N_FOLDS - 1)
    label = f"Out-of-bag {as_label(score_label)}\n± standard error"

    if is_grid and varied and all(None not in values[key] for key in varied):
        across = "n_estimators" if len(values.get("n_estimators", ())) > 2 else varied[0]
        lines: dict[str, list[int]] = {}
        for place, text in enumerate(texts):
            lines.setdefault(_name(text, [k for k in varied if k != across]), []).append(place)
        if len(lines) <= _MOST_LINES:
            ax = get_axes(ax, (7.5, 4.0))
            x = np.array([values[across].index(text[across]) for text in texts], dtype=float)
            _draw_lines(ax, x, scores, errors, lines, best)
            ticks = range(0, len(values[across]), -(-len(values[across]) // _MOST_TICKS))
            ax.set_xticks(ticks, [as_label(values[across][tick], 16) for tick in ticks])
            ax.set(xlabel=as_label(across), ylabel=label)
            return ax

    if "relative_loss" in table:
        scores, errors = table["relative_loss"], table["relative_loss_error"]
        label = "Squared loss relative to the start\n± standard error of the step"
        varied = [key for key in varied if key != "n_estimators"]
    shown = table[f"rank_test_{name}"].argsort(kind="stable")[:_MOST_BARS]
    if "relative_loss" in table:  # the last row repeats the winner, with more members
        best = next(i for i in range(best) if _name(texts[i], varied) == _name(texts[best], varied))
        shown = shown[1:]
    ax = get_axes(ax, (8.0, 1.2 + 0.32 * len(shown)))
    heights = -np.arange(len(shown))
    ax.errorbar(scores[shown], heights, xerr=errors[shown], fmt="o", capsize=2)
    ax.plot(scores[shown[shown == best]], heights[shown == best], **_WINNER)
    ax.set_yticks(heights, [_name(texts[i], varied) or "as given" for i in shown], fontsize="small")
    ax.set_xlabel(label)
    ax.grid(axis="y", alpha=0.25)
    return ax


def _draw_lines(
    ax: Axes, x: Any, scores: Any, errors: Any, lines: dict[str, list[int]], best: int
) -> None:
    handles = []
    for i, places in enumerate(lines.values()):
        x[places] += 0.3 * (i - (len(lines) - 1) / 2) / len(lines)  # or the bars hide each other
        style = {"fmt": "o-", "markersize": 4, "elinewidth": 0.8}
        handles.append(ax.errorbar(x[places], scores[places], errors[places], **style))
    handles += ax.plot(x[best], scores[best], **_WINNER)
    entries = [(h, text) for h, text in zip(handles, [*lines, "best"], strict=True) if text]
    where = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    ax.legend(*zip(*entries, strict=True), frameon=False, fontsize="small", **where)


def _name(text: dict[str, str], keys: list[str]) -> str:
    short = {key: key.removeprefix("estimator__") for key in keys if key in text}
    pairs = [f"{key if name in keys else name}={text[key]}" for key, name in short.items()]
    return as_label(", ".join(pairs), 80)
