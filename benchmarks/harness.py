"""What all suites share: options, timing and tables."""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

TIMES = "\N{MULTIPLICATION SIGN}"
_SHORTEST_TIMING = 0.03  # quicker calls are timed in a loop


@dataclass(frozen=True)
class Options:
    """The command line. `python -m benchmarks --help` explains each field."""

    data: Path | None = None
    only: tuple[str, ...] = ()
    peers: tuple[str, ...] = ("sklearn", "intelex", "ydf", "biosphere", "onnxruntime")
    trees: int = 100
    threads: int = 2
    repeats: int = 3
    scale: float = 1.0
    patience: float = 2.5

    def scaled(self, count: int, least: int = 100) -> int:
        return max(min(count, least), round(count * self.scale))


def time_calls(calls: Mapping[str, Callable[[], Any]], options: Options) -> dict[str, float]:
    """Return each call's median seconds. They take turns, so that drift affects all alike.

    Warm up first whatever compiles or imports on first use.
    """
    timings: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(options.repeats):
        for name, call in calls.items():
            if sum(timings[name]) < options.patience / 2:
                timings[name].append(_time_once(call))
    return {name: median(each) for name, each in timings.items()}


def _time_once(call: Callable[[], Any]) -> float:
    gc.collect(1)
    n_calls, elapsed, start = 0, 0.0, perf_counter()
    while elapsed < _SHORTEST_TIMING:
        call()
        n_calls, elapsed = n_calls + 1, perf_counter() - start
    return elapsed / n_calls


def run_fresh(code: str, **environment: str) -> Any:
    """Run code in a new interpreter, and return the JSON that it prints last."""
    command, root = [sys.executable, "-c", code], Path(__file__).parent.parent
    output = subprocess.check_output(command, env=os.environ | environment, cwd=root, text=True)
    return json.loads(output.splitlines()[-1])


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Seconds(float):
    """A cell that prints as a time."""

    def __str__(self) -> str:
        if self >= 1:
            return f"{self:,.{2 if self < 100 else 0}f} s"
        return f"{self * 1e3:.3g} ms" if self >= 1e-3 else f"{self * 1e6:.3g} µs"


class Ratio(float):
    """A cell that prints as a factor."""

    def __str__(self) -> str:
        return f"{self:,.{2 if self < 10 else 1 if self < 100 else 0}f}{TIMES}"


class Bytes(float):
    """A cell that prints as a size."""

    def __str__(self) -> str:
        return f"{self / 1e6:,.{2 if self < 1e7 else 0}f} MB"


def mean_ratio(ratios: Iterable[float]) -> Ratio:
    return Ratio(geometric_mean(ratios))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


@dataclass
class Table:
    """Rows of cells by column name. A column called "speed-up" is drawn in the chart."""

    title: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        progress("  " + ", ".join(f"{name} {_show(cell)}" for name, cell in row.items()))

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows if row.get(name) is not None]

    def target(self, what: str, value: Any, *, least: Any = None, most: Any = None) -> None:
        """Note a figure, and whether it keeps to its bound."""
        is_met = value >= least if most is None else value <= most
        word, bound = ("least", least) if most is None else ("most", most)
        goal = f"target at {word} {_show(type(value)(bound))}"
        self.notes.append(f"{what}: {_show(value)} ({goal}): {verdict(is_met)}.")

    def markdown(self) -> str:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [names, *([_show(row.get(name)) for name in names] for row in self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        grid = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells]
        notes = [f"- {note}" for note in self.notes]
        parts = [f"### {self.title}", "\n".join(grid) if names else "", "\n".join(notes)]
        return "\n\n".join(filter(None, parts)) + "\n"


def _show(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float) and not isinstance(cell, (Seconds, Ratio, Bytes)):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    return f"{cell:,}" if type(cell) is int else str(cell)
