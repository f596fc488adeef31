"""Time and score bagkit beside other libraries, and print the results as Markdown."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.harness import Options
from benchmarks.peers import PEERS

# A suite is a function that takes the Options and yields Tables.
SUITES = {
    "speed": "benchmarks.speed:run",
    "one-row": "benchmarks.latency:one_row",
    "grid": "benchmarks.latency:grid",
    "start": "benchmarks.latency:start",
    "threads": "benchmarks.growth:threads",
    "rows": "benchmarks.growth:rows",
    "calls": "benchmarks.calls:calls",
    "size": "benchmarks.calls:size",
    "contributions": "benchmarks.export:contributions",
    "export": "benchmarks.export:fidelity",
    "accuracy": "benchmarks.accuracy:numeric",
    "encodings": "benchmarks.accuracy:encodings",
    "published": "benchmarks.published:run",
    "coverage": "benchmarks.uncertainty:coverage",
    "intervals": "benchmarks.uncertainty:intervals",
    "calibration": "benchmarks.uncertainty:calibration",
    "quantiles": "benchmarks.uncertainty:quantiles",
    "auto": "benchmarks.uncertainty:auto",
    "bagging": "benchmarks.bagging:speed",
    "bagging-memory": "benchmarks.bagging:memory",
    "backends": "benchmarks.scaling:backends",
    "partitions": "benchmarks.scaling:partitions",
    "mapped": "benchmarks.scaling:mapped",
    "search-grid": "benchmarks.search:grid",
    "search-default": "benchmarks.search:default",
    "inspection": "benchmarks.inspection:run",
}
LIBRARIES = "bagkit numba numpy scikit-learn scikit-learn-intelex ydf biosphere onnxruntime"


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.set_defaults(**asdict(Options()))
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--data", type=Path, metavar="FOLDER", help="NAME.parquet files with a column `target`")
    add("--only", type=comma_separated, metavar="WORKLOAD,...", help="names, small, large or huge")
    add("--peers", type=comma_separated, metavar="PEER,...", help=", ".join(PEERS))
    add("--trees", type=int, help="members per ensemble (default: %(default)s)")
    add("--threads", type=int, help="threads for every library (default: %(default)s)")
    add("--repeats", type=int, help="most timings of one call (default: %(default)s)")
    add("--scale", type=float, help="multiplies generated rows, row limits and numbers of splits")
    add(
        "--patience",
        type=float,
        metavar="SECONDS",
        help="a call that has used this much is not repeated, and a peer that is slower than this "
        "and far from the fastest grows fewer trees; inf measures all (default: %(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="save the tables")
    add("--chart", type=Path, metavar="FILE", help="save a chart of the speed-ups")
    arguments = parser.parse_args()
    for given, known in ((arguments.suites, SUITES), (arguments.peers, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    return arguments


def describe_machine() -> str:
    versions = {
        package.name.lower().replace("_", "-"): package.version for package in distributions()
    }
    libraries = ", ".join(f"{n} {versions[n]}" for n in LIBRARIES.split() if n in versions)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}; Python {platform.python_version()}; {libraries}"


def main() -> None:
    arguments = vars(parse_arguments())
    suites, json_path, chart_path = (arguments.pop(key) for key in ("suites", "json", "chart"))
    options = Options(**arguments)
    machine = describe_machine()
    print(f"`python -m benchmarks {' '.join(sys.argv[1:])}`\n\n{machine}\n", flush=True)
    tables = []
    for suite in suites or SUITES:
        for table in resolve_name(SUITES[suite])(options):
            print(table.markdown(), flush=True)
            tables.append(table)
            if json_path:  # after every table, so that an interrupted run keeps its results
                saved = {
                    "machine": machine,
                    "options": arguments,
                    "tables": list(map(asdict, tables)),
                }
                json_path.write_text(json.dumps(saved, indent=1, default=str))
    if chart_path:
        resolve_name("benchmarks.chart:save")(tables, chart_path)


if __name__ == "__main__":
    main()
