"""Every Python block in the README and the docs runs, and draws the picture that is shown."""

import re
import textwrap
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = {
    page: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?) *```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    pyplot.close("all")
    names = {}
    for block in PAGES[page]:
        exec(textwrap.dedent(block), names)
    shown = re.findall(r"pictures/(\w+\.png)", page.read_text("utf-8"))
    assert [picture.name for picture in tmp_path.glob("*.png")] == shown
