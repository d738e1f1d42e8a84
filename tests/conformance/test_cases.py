"""The conformance cases, crossed with the modes."""

import importlib.util
from pathlib import Path

import pytest

import tangent_diff

HERE = Path(__file__).parent
ON_DEVICE = {"basics"}

_spec = importlib.util.spec_from_file_location("conformance_run", HERE / "run.py")
run = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(run)
run.SECONDS_PER_CHECK = 300  # catches a hang, but not a slow or busy machine


def modes(path, case):
    if case.expect is not None or case.refuse:
        return ["grad"]
    return ["grad", "second", "forward", "jit", *["cupy"] * (path.stem in ON_DEVICE)]


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        pytest.param(
            case, mode, id=f"{run.label(path, case)}-{mode}", marks=() if mode == "grad" else pytest.mark.thorough
        )
        for path in sorted((HERE / "cases").glob("*.py"))
        for case in run.load(path)
        for mode in modes(path, case)
    ],
)
def test_case(case, mode):
    verdict, detail = run.judge(tangent_diff, case, run.CHECKS[mode])
    assert verdict == "ok", detail
