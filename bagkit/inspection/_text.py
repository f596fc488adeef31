"""Printed tables, and the docstring text that the functions share."""

from collections.abc import Iterable, Sequence

MODEL_AND_DATA = """
    model : fitted bagkit ensemble
        Its members must leave rows out. It need not have been fitted with `oob_score`.
    X : array, sparse matrix, frame or list of shape (n_rows, n_features)
        The training rows, in the order given to `fit`. Other data is refused.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Their labels or values.
    scoring : str or callable, default=None
        Anything that `oob_score` accepts. None is accuracy or R².
    sample_weight : array-like of shape (n_rows,), default=None
        The weights given to `fit`, if any: the model does not keep them. It does keep `groups`.
"""


def table(rows: Iterable[Sequence[str]]) -> str:
    """Align the first column to the left and the others to the right."""
    rows = list(rows)
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def number(value: float, scale: float = 1.0) -> str:
    """Format a value with the decimals that suit numbers of about `scale`."""
    if value != value:
        return "n/a"
    scale = abs(scale) if scale and scale == scale else 1.0
    if not 1e-3 <= scale < 1e9:
        return f"{value:.3g}"
    return f"{value:z,.{4 if scale <= 1 else max(0, 4 - len(str(int(scale))))}f}"
