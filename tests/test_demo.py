"""`make demo`, as a newcomer sees it."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"


@pytest.fixture(scope="module")
def output():
    done = subprocess.run([sys.executable, DEMO], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "RuntimeWarning" not in done.stderr
    return done.stdout


def test_the_network_learns(output):
    first, *_, last = [tuple(map(float, row)) for row in re.findall(r"^ +\d+ +([\d.]+) +([\d.]+)$", output, re.M)]
    assert last[0] < first[0] / 3
    assert last[1] < first[1] / 2
    assert float(re.search(r"R\^2 on the test set: (\S+)", output)[1]) > 0.3


def test_it_prints_a_derivative_in_plain_numpy(output):
    text = output.partition("The derivative that ran:")[2]
    assert ast.parse(text).body[-1].name == "d_loss"
    assert "runtime" not in text
