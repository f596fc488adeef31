import doctest
import importlib
import pkgutil
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest
from sklearn import config_context

import bagkit

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?ms)^ *```python\n(.*?)^ *```")


def code_blocks(page):
    """Return each block, padded so that a traceback gives its lines on the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in BLOCK.finditer(text)
    ]


@pytest.fixture(autouse=True)
def _sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with config_context():
        yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, monkeypatch):
    script = ModuleType("__page__")  # a real module, so that a page can pickle its own classes
    monkeypatch.setitem(sys.modules, script.__name__, script)
    for block in code_blocks(page):
        exec(compile(block, page, "exec"), vars(script))
    for picture in Path().glob("*.png"):
        assert (ROOT / "docs" / "images" / picture.name).exists(), "Run docs/make_images.py."


def docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(bagkit.__path__, "bagkit.")]
    modules = map(importlib.import_module, ["bagkit", *names])
    return [t for module in modules for t in doctest.DocTestFinder().find(module) if t.examples]


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_docstring_examples(example):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example).failed


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    modules = ["bagkit", "bagkit.sampling", "bagkit.inspection", "bagkit.distributed"]
    public = {f"{m}.{name}" for m in modules for name in importlib.import_module(m).__all__}
    assert listed == public
