import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_speed_suite_compares_like_with_like(tmp_path):
    saved = tmp_path / "results.json"
    options = "speed --peers sklearn,onnxruntime --only tiny-regression,missing,entropy"
    options += " --scale 0.02 --trees 12 --repeats 1 --json"
    command = [sys.executable, "-m", "benchmarks", *options.split(), saved]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
    assert b"On the same arrays, geometric mean" in printed

    fit, predict, scores = (table["rows"] for table in json.loads(saved.read_text())["tables"])
    assert len(scores) == 3
    for row in fit + predict:
        fastest = min(row[peer] for peer in ("sklearn", "onnxruntime") if peer in row)
        assert row["speed-up"] == pytest.approx(fastest / row["bagkit"])
        assert row["like for like"] == pytest.approx(fastest / (row["on arrays"] or row["bagkit"]))
    for row in scores:
        assert row["onnxruntime"] == pytest.approx(row["sklearn"], abs=0.01)  # the same trees
        assert row["bagkit"] == pytest.approx(row["sklearn"], abs=0.12)
