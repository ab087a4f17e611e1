"""Every Python block in the README and the docs runs, and prints and draws what is shown."""

import re
import textwrap
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"```python\n(.*?) *```(?:\s*```text\n(.*?) *```)?", re.DOTALL)
"""A block of code, and the block of what it prints, if one follows at once."""
PAGES = {
    page: examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (examples := EXAMPLE.findall(page.read_text("utf-8")))
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    pyplot.close("all")
    names = {}
    for code, printed in PAGES[page]:
        exec(textwrap.dedent(code), names)
        assert capsys.readouterr().out.split() == printed.split()
    shown = re.findall(r"pictures/(\w+\.png)", page.read_text("utf-8"))
    measured = re.findall(r"pictures/measured/(\w+\.png)", page.read_text("utf-8"))
    assert sorted(picture.name for picture in tmp_path.glob("*.png")) == sorted(shown)
    assert all((ROOT / "docs/pictures/measured" / name).exists() for name in measured)
