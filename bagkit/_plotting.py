"""What every `plot` method needs. matplotlib is imported only when a picture is asked for."""

from typing import Any, TypeAlias

#: A matplotlib `Axes`.
Axes: TypeAlias = Any


def get_axes(ax: Axes | None, size: tuple[float, float] = (6.0, 3.8)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches that makes room for its labels."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib. Install it with `pip install matplotlib`."
        ) from error
    _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shorten(text: object, limit: int = 40) -> str:
    """Return one printable line. A long one loses its middle, since names often share an end."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    if len(line) <= limit:
        return line
    return line[: limit // 2] + "…" + line[len(line) - (limit - 1) // 2 :]


def as_label(text: object, limit: int = 40) -> str:
    """Return a user's text, shortened, in a form that matplotlib does not read as mathematics.

    Pass such labels to `legend` beside their handles: it skips an artist's own label if that
    begins with an underscore.
    """
    return shorten(text, limit).replace("$", r"\$")
