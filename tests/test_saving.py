"""Saving, loading, pickling and copying."""

import copy
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from saved.write import answers, operators

import polyframe as pf
from polyframe.storage import files

SAVED = sorted(Path(__file__).with_name("saved").glob("*/*.safetensors"))


@pytest.fixture(scope="module")
def made():
    return operators()


@pytest.fixture
def path(tmp_path):
    pf.Package(np.arange(20.0), np.arange(20.0) ** 2).save(tmp_path / "model")
    return tmp_path / "model"


def test_every_kind_comes_back_the_same(made, tmp_path):
    for op in made.values():
        op.save(tmp_path / "model")
        for other in (
            pf.load(tmp_path / "model"),
            pickle.loads(pickle.dumps(op)),
            copy.deepcopy(op),
        ):
            assert repr(other) == repr(op)
            assert_allclose(answers(other), answers(op), rtol=1e-12, atol=1e-12)
            if isinstance(op, pf.Model):
                assert other.feature_names == op.feature_names
                assert repr(other.report) == repr(op.report)
                assert_array_equal(other.classes, op.classes)


@pytest.mark.parametrize("file", SAVED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_files_of_each_format_open_on_each_backend(backend, file, tmp_path):
    expected, op = np.load(file.with_name("answers.npz"))[file.stem], pf.load(file)
    assert op.backend is backend
    assert_allclose(answers(op), expected, rtol=1e-6, atol=1e-7)
    op.save(tmp_path / "again")
    assert_allclose(
        answers(pf.load(tmp_path / "again", backend="numpy")), expected, rtol=1e-6, atol=1e-7
    )


def test_the_current_format_has_a_file_of_every_kind(made):
    assert {f.stem for f in SAVED if f.parent.name == f"format-{files.FORMAT}"} == set(made)


def test_a_torch_operator_opens_without_torch(tmp_path):
    values = torch.tensor([1.0, 3.0], requires_grad=True)
    pf.Package(torch.tensor([0.0, 1.0]), values).save(tmp_path / "model")
    code = "import sys, polyframe as pf\n"
    code += "print(pf.load('model')([1.0]).round(6), 'torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        == "[3.] False\n"
    )


def test_a_full_disk_leaves_the_old_file_whole(made, path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            made["patchwork"].save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(made, path):
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    made["domain"].save(link)
    assert isinstance(pf.load(path), pf.Domain)
    assert path.stat().st_mode & 0o777 == 0o640


def test_damage_is_always_noticed(path):
    whole, expected = path.read_bytes(), pf.load(path)([2.5])
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(pf.FileError, match="damaged"):
            pf.load(path)
    for place in range(0, len(whole), 3):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            assert pf.load(path)([2.5]) == expected
        except pf.FileError as error:
            assert str(path) in str(error)  # noqa: PT017


def test_foreign_huge_and_newer_files_are_refused(monkeypatch, path):
    monkeypatch.setattr(files, "FORMAT", 99)
    pf.load(path).save(path)
    monkeypatch.undo()
    with pytest.raises(pf.FileError, match=r"format 99.*upgrade"):
        pf.load(path)
    save_file({"weights": np.ones(3)}, path)
    with pytest.raises(pf.FileError, match="not a polyframe"):
        pf.load(path)
    header = b'{"0":{"dtype":"F64","shape":[1000000000000],"data_offsets":[0,8000000000000]}}'
    for content in (pickle.dumps([1]), len(header).to_bytes(8, "little") + header):
        path.write_bytes(content)
        with pytest.raises(pf.FileError, match="damaged"):
            pf.load(path)
    with pytest.raises(FileNotFoundError):
        pf.load(path.with_name("missing"))
