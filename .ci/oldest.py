"""Print pip constraints that hold each dependency at the oldest release that we support."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirements in (project["dependencies"], *map(extras.get, ("plot", "dask", "onnx", "test"))):
    for requirement in requirements:
        if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            print(f"{found[1]}=={found[2]}")
