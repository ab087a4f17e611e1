"""Finding, choosing and comparing backends."""

import json
import os
import subprocess
import sys
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
import torch
from conftest import GPUS
from numpy.testing import assert_allclose

import polyframe as pf
from polyframe.backend.choice import load, move

PLUGIN = """
import numpy, polyframe as pf
def owns(array): raise KeyError
@pf.hookimpl
def polyframe_backends():
    backend = pf.Backend({name!r}, numpy, "cpu")
    yield pf.BackendSpec({name!r}, {version}, lambda _: backend, owns, "")
"""


def python(code, path=""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(path), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def plugins(tmp_path):
    """A folder with an installed distribution of good and bad plugins."""
    sources = {
        "good": PLUGIN.format(name="good", version=1),
        "twin": PLUGIN.format(name="numpy", version=1),
        "future": PLUGIN.format(name="future", version=2),
        "raising": "raise RuntimeError('no licence')",
        "hookless": "",
        "slow": "import time; time.sleep(2)" + PLUGIN.format(name="slow", version=1),
    }
    for name, source in sources.items():
        (tmp_path / f"plugin_{name}.py").write_text(source)
    (info := tmp_path / "others-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: others\nVersion: 1\n")
    lines = [f"{name} = plugin_{name}" for name in sources]
    (info / "entry_points.txt").write_text("\n".join(["[polyframe]", *lines]))
    return tmp_path


def test_import_is_light():
    loaded = python("import json, sys, polyframe; print(json.dumps(list(sys.modules)))")
    heavy = {"torch", "cupy", "numba", "llvmlite", "sklearn", "scipy", "matplotlib", "rich"}
    assert not heavy.intersection(loaded)
    assert not [name for name in loaded if name.startswith("polyframe.fitting")]


def test_a_new_process_opens_a_file_and_has_every_public_name(field, tmp_path):
    pf.fit_domain(field[0]).save(path := tmp_path / "domain")
    code = f"import json, polyframe as pf; inputs = pf.load({str(path)!r}).inputs\n"
    code += "print(json.dumps([inputs, all(hasattr(pf, name) for name in pf.__all__)]))"
    assert python(code) == [2, True]


def test_using_one_backend_imports_no_other_plugin(plugins):
    code = "import json, sys, polyframe as pf; pf.Package([0, 1], [1, 2])([1])\n"
    code += "print(json.dumps(list(sys.modules)))"
    assert not [name for name in python(code, plugins) if name.startswith(("plugin_", "torch"))]


def test_broken_plugins_are_listed_and_the_rest_work(plugins):
    code = """
import json, array_api_strict, polyframe as pf
value = pf.Package([0, 1], [1, 2], backend="good")(array_api_strict.asarray([1.0]))
try:
    pf.Package([0, 1], [1, 2], backend="raising")
except pf.BackendError as error:
    print(json.dumps([float(value[0]), str(error), [(s.name, s.problem) for s in pf.backends()]]))
"""
    value, error, listed = python(code, plugins)
    assert value == pytest.approx(2)
    assert "no licence" in error
    assert {"good", "numpy", "slow", "torch"} <= {name for name, problem in listed if not problem}
    problems = {name: problem for name, problem in listed if problem}
    assert "another plugin has this name" in problems["numpy"]
    assert "backend API 2" in problems["future"]
    assert "no licence" in problems["raising"]
    assert "no polyframe_backends hook" in problems["hookless"]


def test_without_llvmlite_numpy_runs_the_generic_code():
    code = """
import json, sys
sys.modules["llvmlite"] = None
import polyframe as pf, polyframe_conformance as conformance
passed = conformance.check("numpy", areas=["Cascade", "Domain", "fit_domain"])
print(json.dumps([len(passed), pf.Package([0, 1], [1, 2]).backend.remark()]))
"""
    passed, remark = python(code)
    assert passed > 5
    assert "llvmlite" in remark


def test_the_order_of_choice(field, monkeypatch):
    centres, values, _ = field
    tensor = torch.tensor(values)
    assert pf.Package(centres, values).backend.name == "numpy"
    monkeypatch.setenv("POLYFRAME_BACKEND", "torch")
    assert pf.Package(centres, values).backend.name == "torch"
    monkeypatch.setenv("POLYFRAME_BACKEND", "numpy")
    assert pf.Package(centres, tensor).backend.name == "torch"
    with pf.use_backend("numpy"):
        assert pf.Package(centres, tensor).backend.name == "numpy"
        assert pf.Package(centres, values, backend="torch").backend.name == "torch"
    assert pf.Package(centres, tensor).backend.name == "torch"


def test_a_typo_or_a_missing_device_is_refused(field):
    with pytest.raises(pf.InputError, match=r"'nupmy'.*cupy, numpy, torch"):
        pf.Package(*field[:2], backend="nupmy")
    for name in ("torch:cuda:99", "numpy:cuda"):
        with pytest.raises(pf.BackendError, match=name):
            pf.Package(*field[:2], backend=name)


def test_results_return_to_the_library_of_the_query(backend, field):
    centres, values, X = field
    package = pf.Package(centres, values)
    queries = [torch.tensor(X), array_api_strict.asarray(X)]
    for name in GPUS:
        with pf.use_backend(name) as gpu:
            queries.append(gpu.asarray(X))
    for query in queries:
        if backend.name != "strict" or not hasattr(query, "__array_namespace__"):
            found = package(query)
            assert (type(found), found.device) == (type(query), query.device)
            assert float(found[3]) == pytest.approx(package(X)[3])


def test_compare_reports_agreement_and_disagreement(field, monkeypatch):
    centres, values, X = field
    X[0] = np.nan
    package = pf.Package(centres, values)
    for op in (package, pf.Domain(centres, dim=2, radius=0.4)):
        rows = pf.compare(op, X)
        assert {"numpy", "torch:cpu"} <= {row.backend for row in rows}
        assert all(row.error < 1e-10 and row.seconds > 0 for row in rows)
    zero = staticmethod(lambda _: lambda X: 0 * X[:, :1])
    monkeypatch.setattr(type(package.to("torch:cpu").backend), "kernel_sum", zero)
    assert {row.backend: row.error for row in pf.compare(package, X)}["torch:cpu"] == 1
    table = [line.split() for line in str(pf.compare(package, X)).splitlines()]
    assert {(line[0], line[-1]) for line in table} >= {("numpy", "passed"), ("torch:cpu", "FAILED")}


def test_compare_catches_a_kernel_that_backends_share(field, monkeypatch):
    centres, values, X = field
    package = pf.Package(centres, values).to(pf.Backend("plain", np, "cpu")).to("numpy")
    right = package.backend.kernel_sum
    monkeypatch.setattr(package.backend, "kernel_sum", lambda e: lambda X: 1.01 * right(e)(X))
    verdicts = {row.backend: row.passed for row in pf.compare(package, X)}
    assert (verdicts["torch:cpu"], verdicts["generic"]) == (True, False)


def test_a_reversed_array_crosses_between_libraries_on_one_device():
    code = """
import numpy as np, torch, polyframe as pf
from polyframe.backend.choice import load, move
target = load("torch:cpu")
target.place = "cuda:0"  # so that the array goes by DLPack, as CuPy's do
print(move(np.arange(3.0)[::-1], pf.Backend("other", np, "cpu", "cuda:0"), target).tolist())
"""
    assert python(code) == [2, 1, 0]


@pytest.mark.parametrize("name", GPUS)
def test_gpu_work_follows_the_current_stream(field, name):
    """The query is written late on a side stream, so work on any other would read zeros."""
    import cupy

    centres, values, X = field
    package, stream = pf.Package(centres, values, backend=name), torch.cuda.Stream()
    expected, late = package(X), torch.tensor(X, device="cuda")
    query = torch.zeros_like(late)
    shared = package.backend.xp.from_dlpack(query)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        torch.cuda._sleep(10**8)
        query.copy_(late)
        found = package(shared)
    stream.synchronize()
    assert_allclose(package.backend.to_numpy(found), expected, atol=1e-12)


@pytest.mark.parametrize(("source", "target"), [GPUS, GPUS[::-1]] if GPUS else [])
def test_gpu_libraries_share_memory(source, target):
    array = load(source).asarray(np.zeros(4))
    move(array, load(source), load(target))[0] = 1
    assert float(array[0]) == 1


def test_a_device_without_float64_is_served_from_the_host():
    assert python(Path(__file__).with_name("single_device.py").read_text())
