"""Seeded runs of `fuzzing`, which caps the memory and the time of each case."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = 400


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("target", ["files", "tables"])
def test_damage_ends_in_an_answer_or_a_clear_error(target):
    command = [sys.executable, Path(__file__).with_name("fuzzing.py"), target, "0", str(CASES)]
    *failures, summary = subprocess.check_output(command, text=True, timeout=300).splitlines()
    assert not failures
    assert 10 < int(summary.split()[0]) < CASES - 10  # both endings were met
