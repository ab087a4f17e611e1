"""Tags, schemas and drafts: what lets files outlive the code and the process that wrote them."""

import copy
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved.write import answers

import polyframe as pf
from polyframe.storage import Floats, Labels, Nested, Number, files, stored

SAVED = Path(__file__).with_name("saved")


def places(node, trail=()):
    """The trail of keys to each array and integer in a tree, with its value."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 4)):
            yield from places(node[key], (*trail, key))
    elif isinstance(node, np.ndarray) or type(node) is int:
        yield trail, node


def altered(tree, trail, value):
    if not trail:
        return value
    tree = copy.copy(tree)
    tree[trail[0]] = altered(tree[trail[0]], trail[1:], value)
    return tree


def spoilt(value):
    """Other values that a careless or hostile writer might have put there."""
    if not isinstance(value, np.ndarray):
        return [10**6, -(10**6), "1"]
    longer = [np.concatenate([value] * 3, axis=axis) for axis in range(value.ndim)]
    wild = [value + 10**9] if value.dtype.kind == "i" else [np.ones_like(value, np.int16)]
    return [*longer, value[..., None], *wild, 1.0]


@pytest.mark.parametrize("file", sorted(SAVED.glob("*/*.safetensors")), ids=lambda file: file.stem)
def test_an_inconsistent_file_with_a_valid_checksum_is_refused_at_load(file, tmp_path):
    pf.load(file).save(path := tmp_path / "model")
    tree, _ = files.read_tree(path, "operator")
    expected = answers(pf.load(path))
    refused = 0
    for trail, value in places(tree):
        for wrong in spoilt(value):
            files.write_tree(path, "operator", altered(tree, trail, wrong))
            try:
                opened = pf.load(path)
            except pf.FileError:
                refused += 1
            else:  # what only records the fit, such as a list of rows, may have any length
                assert_allclose(answers(opened), expected, rtol=1e-9, err_msg=str(trail))
    assert refused > 15


def test_a_file_of_the_release_with_a_huge_degree_is_refused(monkeypatch, tmp_path):
    tree, _ = files.read_tree(SAVED / "format-1" / "spline.safetensors", "operator")
    tree["operator"]["kernel"]["degree"] = 100_000
    monkeypatch.setattr(files, "FORMAT", 1)
    files.write_tree(tmp_path / "model", "operator", tree)
    with pytest.raises(pf.FileError, match="degree"):
        pf.load(tmp_path / "model")


def test_a_small_file_cannot_stand_for_a_huge_model(tmp_path):
    files.write_tree(tmp_path / "model", "operator", {"a": np.ones(9), "b": {"$array": "0"}})
    with pytest.raises(pf.FileError, match="damaged"):
        pf.load(tmp_path / "model")
    with pytest.raises(ValueError, match="far too long"):
        Labels("m").read({"$text": True, "items": [""] * 10**5 + ["a" * 10**6]}, {})


def test_a_users_subclass_takes_no_name_and_is_saved_as_its_parent(tmp_path):
    class Layer(pf.Package):
        pass

    file = SAVED / "format-1" / "regressor.safetensors"
    expected = np.load(file.with_name("answers.npz"))["regressor"]
    assert np.allclose(answers(pf.load(file)), expected, rtol=1e-6, atol=1e-7)
    own = Layer([0.0, 1.0], [1.0, 3.0])
    own.save(tmp_path / "model")
    assert type(pf.load(tmp_path / "model")) is pf.Package
    assert pf.load(tmp_path / "model")([0.5]) == own([0.5])


def test_a_file_outlives_a_new_field_and_new_names():
    @stored("test-record", noise=Floats("m"))
    @dataclass
    class Before:
        noise: np.ndarray

    tree = Nested(Before).write(Before(np.ones(2)))

    @stored("test-record", noise=Floats("m", attribute="sigma"), shift=Number(default=0.5))
    @dataclass
    class After:
        sigma: np.ndarray
        shift: float

    found = Nested(After).read(tree, {})
    assert (found.sigma.tolist(), found.shift) == ([1, 1], 0.5)


KILLED_WHILE_SAVING = """
import os, signal, polyframe as pf
package = pf.Package([0.0, 1.0], [5.0, 6.0])
for _ in range(20):
    if not (child := os.fork()):
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        package.save("model")
    print(os.waitpid(child, 0)[1])
"""


def test_killed_writers_leave_the_old_file_and_no_pile_of_drafts(tmp_path):
    package = pf.Package([0.0, 1.0], [1.0, 3.0])
    package.save(tmp_path / "model")
    ends = subprocess.check_output([sys.executable, "-c", KILLED_WHILE_SAVING], cwd=tmp_path)
    assert list(map(int, ends.split())) == [signal.SIGKILL] * 20
    assert pf.load(tmp_path / "model")([0.5]) == package([0.5])
    assert len(os.listdir(tmp_path)) == 2
    package.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
