"""Redraw docs/images by running the pages that save pictures: `python docs/make_images.py`."""

import contextlib
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

DOCS = Path(__file__).resolve().parent

for page in sorted(DOCS.glob("*.md")):
    code = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8")))
    if "savefig(" in code:
        with TemporaryDirectory() as folder, contextlib.chdir(folder):
            exec(code, {"__name__": "__main__"})
            for path in Path().glob("*.png"):
                with Image.open(path) as picture:
                    few_colours = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
                few_colours.save(DOCS / "images" / path.name, optimize=True)
