"""A bar chart of each table that has speed-ups."""

from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.harness import TIMES, Ratio, Table


def save(tables: list[Table], path: Path) -> None:
    tables = [table for table in tables if table.column("speed-up")]
    if not tables:
        raise SystemExit("These suites measure no speed-ups to chart.")
    heights = [len(table.column("speed-up")) + 4 for table in tables]
    figure = Figure(figsize=(8, 0.24 * sum(heights) + 0.4), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, table in zip(panels, tables, strict=True):
        rows = sorted((r for r in table.rows if r.get("speed-up")), key=lambda r: r["speed-up"])
        ratios = [row["speed-up"] for row in rows]
        # A row is named by the text cells that it starts with.
        labels = [", ".join(c for c in list(r.values())[:2] if isinstance(c, str)) for r in rows]
        colours = ["#2a78b5" if ratio >= 1 else "#d1602b" for ratio in ratios]
        lengths = [ratio - 1 for ratio in ratios]
        bars = axes.barh(range(len(rows)), lengths, left=1, color=colours, tick_label=labels)
        axes.bar_label(bars, [str(Ratio(ratio)) for ratio in ratios], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        low, high = min(1, *ratios), max(1, *ratios)
        margin = 1.1 * (high / low) ** 0.12  # room for the labels
        axes.set(xscale="log", xlim=(low / margin, high * margin))
        axes.set(ylim=(-0.7, len(rows) - 0.3), xlabel="Time of the fastest peer / time of bagkit")
        axes.set_title(fill(table.title.replace("`", ""), 75), loc="left", fontsize=11)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
        axes.xaxis.set_major_formatter("{x:g}" + TIMES)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
