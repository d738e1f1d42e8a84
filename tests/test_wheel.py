"""A built wheel installs, and runs outside the checkout."""

import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys

sys.path[:0] = sys.argv[1:]
import numpy as np
import tangent_diff

@tangent_diff.grad
def d_loss(x):
    return np.sum(tangent_diff.nn.relu(x) ** 3)

print(tangent_diff.__file__, d_loss(np.array([-1.0, 2.0])).tolist(), sep="\\n")
"""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that the checkout neither gains a build folder nor lends a stale one."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "tangent_diff", folder / "tangent_diff", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    python("-m", "build", "--wheel", "--no-isolation", cwd=folder)
    (built,) = (folder / "dist").glob("*.whl")
    return built


def test_it_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {path.relative_to(wheel.parents[1]).as_posix() for path in wheel.parents[1].glob("tangent_diff/**/*.py")}
    assert names == sources | {"tangent_diff/py.typed"}


def test_it_runs_with_only_numpy_and_gast(wheel, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", site, wheel, cwd=tmp_path)
    for name in ("numpy", "gast"):
        (site / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    (tmp_path / "program.py").write_text(PROGRAM)
    # -I and -S leave out every installed package, the checkout among them.
    home, gradient = python("-I", "-S", "program.py", site, cwd=tmp_path).splitlines()
    assert Path(home) == site / "tangent_diff" / "__init__.py"
    assert gradient == "[0.0, 12.0]"
