"""The command line."""

import json
import re

from typer.testing import CliRunner

from polyframe.cli import app
from polyframe_numpy.backend import NumpyBackend


def invoke(*arguments):
    return CliRunner().invoke(app, arguments)


def test_the_demo_reports_small_errors_and_saves_its_picture(tmp_path):
    result = invoke("demo", "--backend", "torch:cpu", "--picture", str(tmp_path / "demo.png"))
    assert "Backend: torch:cpu" in result.output
    pattern = r"RMSE ([\d.]+) m.*error ([\d.]+)%.*accepts ([\d.]+)%.*and ([\d.]+)%"
    terrain, digits, on, off = map(float, re.search(pattern, result.output, re.DOTALL).groups())
    assert (terrain < 20, digits < 5, on > 98, off < 2) == (True,) * 4
    pattern = r"on a DataFrame.*later days ([\d.]+), against the median's ([\d.]+)"
    error, baseline = map(float, re.search(pattern, result.output).groups())
    assert error < 0.8 * baseline
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_backends_are_listed():
    assert re.search(r"^torch +torch:cpu", invoke("backends").output, re.MULTILINE)


def test_check_exits_with_the_verdict(monkeypatch, tmp_path):
    command = "check", "numpy", "--area", "linear algebra", "--area", "Cascade"
    assert invoke(*command).exit_code == 0
    monkeypatch.setattr(NumpyBackend, "cholesky", NumpyBackend.pivoted)
    result = invoke(*command, "--json", str(tmp_path / "report"))
    rows = json.loads((tmp_path / "report").read_text())
    assert "failed factorisation" in [row["name"] for row in rows if row["failure"]]
    assert {row["area"] for row in rows} == {"linear algebra", "Cascade"}
    assert result.exit_code == 1
    assert "should raise FactorisationError" in result.output


def test_a_missing_backend_is_a_short_error():
    for command in (("check", "cupy:cuda:99"), ("demo", "--backend", "cupy:cuda:99")):
        result = invoke(*command)
        assert result.exit_code == 1
        assert "pip install cupy" in result.output
