"""Fitting and batch prediction, against the fastest peer on each workload."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchmarks.data import Workload, workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, mean_ratio, progress, time_calls
from benchmarks.peers import PEERS, Contender, OnArrays, Unsupported

TRIAL_TREES = 4
OURS = {"bagkit": Contender, "on arrays": OnArrays}


class Estimate(Seconds):
    """A time extrapolated from fewer trees."""

    def __str__(self) -> str:
        return "~" + super().__str__()


@dataclass
class Entry:
    """A contender, how many trees it gets to grow, and its times in a trial with only a few."""

    contender: Contender
    n_trees: int
    trial: dict[str, float] = field(default_factory=dict)

    def in_full(self, step: str, seconds: float, n_wanted: int) -> Seconds:
        if self.n_trees == n_wanted:
            return Seconds(seconds)
        # A line through both timings, so that fixed costs are not multiplied.
        per_tree = max(0, seconds - self.trial[step]) / (self.n_trees - TRIAL_TREES)
        return Estimate(seconds + per_tree * (n_wanted - self.n_trees))


def run(options: Options) -> Iterator[Table]:
    setting = f"{options.trees} trees, {options.threads} threads"
    fit, predict = Table(f"Fit ({setting})"), Table(f"Batch prediction ({setting})")
    scores = Table("Test scores of those forests (accuracy or R²)")
    warm: set[str] = set()
    for work in workloads(options):
        progress(f"{work.name}: {work.shape}")
        entries, absent = _enter(work, options, warm)
        fits = {name: partial(e.contender.fit, e.n_trees) for name, e in entries.items()}
        timed = {name: call for name, call in fits.items() if entries[name].contender.grows_trees}
        for name in fits.keys() - timed.keys():
            fits[name]()
        seconds = time_calls(timed, options)
        fit.add(_row("fit", seconds, entries, absent, work, options) | {"data": work.shape})

        predictions = {name: entry.contender.predict for name, entry in entries.items()}
        found = {name: work.score(call()) for name, call in predictions.items()}  # also warms up
        seconds = time_calls(predictions, options)
        row = _row("predict", seconds, entries, absent, work, options)
        predict.add(row | {"rows": len(work.test[1])})
        scores.add(
            {"workload": work.name}
            | {n: _score(found, entries, n, options) for n in row if n in ("bagkit", *PEERS)}
        )

    for table, least in ((fit, 1.5), (predict, 1.3)):
        for column, given in (
            ("speed-up", "data as it comes"),
            ("like for like", "the same arrays"),
        ):
            if ratios := table.column(column):
                table.target(f"On {given}, geometric mean", mean_ratio(ratios), least=3)
                table.target(f"On {given}, lowest", min(ratios), least=least)
                under = [r["workload"] for r in table.rows if (r[column] or least) < least]
                table.notes += [f"Under {Ratio(least)}: {', '.join(under)}."] if under else []
        if any(isinstance(cell, Estimate) for row in table.rows for cell in row.values()):
            table.notes.append("~ is extrapolated from fewer trees; `--patience inf` measures it.")
    yield from (fit, predict, scores)


def _enter(
    work: Workload, options: Options, warm: set[str]
) -> tuple[dict[str, Entry], dict[str, str]]:
    """Try each library on a few trees. Return those that take part, and why the others don't."""
    entries, absent = {}, {}
    once = replace(options, repeats=1)
    for name in (*OURS, *options.peers):
        try:
            contender = (OURS | PEERS)[name](work, options)
            fit = partial(contender.fit, TRIAL_TREES)
            if name not in warm:  # imports
                fit()
                warm.add(name)
            trial = time_calls({"fit": fit}, once)
            contender.predict()
            trial |= time_calls({"predict": contender.predict}, once)
            entries[name] = Entry(contender, options.trees, trial)
        except Unsupported as reason:
            absent[name] = str(reason)

    peers = {name: entry for name, entry in entries.items() if name not in OURS}
    best = min((e.trial["fit"] for e in peers.values() if e.contender.grows_trees), default=0)
    for entry in peers.values():
        affordable = TRIAL_TREES * options.patience / entry.trial["fit"]
        if entry.trial["fit"] > 1.5 * best or not entry.contender.grows_trees:
            entry.n_trees = int(min(options.trees, max(2 * TRIAL_TREES, affordable)))
    return entries, absent


def _row(
    step: str,
    seconds: dict[str, float],
    entries: dict[str, Entry],
    absent: dict[str, str],
    work: Workload,
    options: Options,
) -> dict[str, Any]:
    times = {name: entries[name].in_full(step, t, options.trees) for name, t in seconds.items()}
    cells = times | absent
    row = {"workload": work.name} | {n: cells[n] for n in (*OURS, *options.peers) if n in cells}
    ours = times.pop("bagkit")
    leads = {"speed-up": ours, "like for like": times.pop("on arrays", ours)}
    return row | {n: Ratio(min(times.values()) / t) if times else None for n, t in leads.items()}


def _score(found: dict[str, float], entries: dict[str, Entry], name: str, options: Options) -> Any:
    if name not in found:
        return None
    n_trees = entries[name].n_trees
    return found[name] if n_trees == options.trees else f"{found[name]:.4g} ({n_trees} trees)"
