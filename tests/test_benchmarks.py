"""The benchmarks run and report. No figure is judged here."""

import json
import re
import subprocess
import sys
from pathlib import Path

import overhead
import pytest
import run
import scaling
from kernels.fresh import programs

from tangent_diff import grad


def report(script, *args):
    command = [sys.executable, Path(scaling.__file__).with_name(script), *args]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_overhead_reports_each_call_and_the_import():
    text = report("overhead.py", "--rounds", "1")
    assert re.findall(r"^(\S.*?)(?: +-?[\d.]+ us){3}$", text, re.M) == list(overhead.CALLS)
    assert re.search(r"import beyond NumPy: \d+ ms", text)


def test_scaling_reports_a_ratio_for_each_program():
    text = report("scaling.py", "--scale", "0.01")
    assert len(re.findall(r"^ +ratio(?: +\S+){4}$", text, re.M)) == len(scaling.PROGRAMS)


@pytest.mark.parametrize("tool", ["tangent_diff", pytest.param("tangent_diff_jit", marks=pytest.mark.thorough)])
def test_every_workload_is_checked_and_timed(tool, tmp_path):
    report("run.py", "--tools", tool, "--seconds", "0", "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [records[tool]["status"] for records in results.values()] == ["ok"] * 12


@pytest.mark.thorough
def test_every_respelling_has_the_gradient_that_differences_give(tmp_path):
    report("run.py", "--respellings", "--tools", "tangent_diff", "--seconds", "0", "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [records["tangent_diff"]["status"] for name, records in results.items() if "/" in name] == ["ok"] * 24


@pytest.mark.thorough
@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("name", programs())
def test_a_kernel_has_the_gradient_that_differences_give(name, jit):
    kernel = programs()[name]
    args = kernel.make_args(0.001 if kernel.kind == "threaded" else 0.05)
    found = grad(kernel.fn, kernel.argnums, jit=jit)(*args)
    assert run.fault(found, run.reference(kernel, args), exact_dtype=True) is None


@pytest.mark.thorough
def test_the_kernels_report():
    text = report("kernels", "--only", "equaliser", "--tools", "primal,tangent_diff_jit", "--seconds", "0")
    assert re.search(r"^equaliser +[\d.]+ ms +- +[\d.]+ +- +- +[\d.]+ +- +[\d.]+$", text, re.M)
    text = report("kernels", "--threads", "--only", "all_pairs", "--scale", "0.01", "--seconds", "0")
    assert re.search(r"^all_pairs(?: +[\d.]+ \w+){2} +[\d.]+ +yes$", text, re.M)


@pytest.mark.thorough
def test_the_programs_and_the_first_call_report():
    assert re.search(r"\d+ programs: geometric mean [\d.]+", report("programs.py", "basics"))
    assert re.search(r"garch( +[\d.]+ s){3}", report("startup.py", "garch"))


@pytest.mark.thorough
def test_programs_of_run_time_types_are_checked_and_timed():
    assert len(re.findall(r" us +[\d.]+ +[\d.]+ s$", report("real_code.py", "--rounds", "1"), re.M)) == 11


def test_each_optimiser_is_timed():
    text = report("optimisers.py", "--scale", "0.01", "--rounds", "1")
    assert re.findall(r"^(\w+) +[\d.]+ s", text, re.M) == ["adamw", "adam", "sgd"]


def test_gpt2_is_measured():
    text = report("gpt2.py", "--depth", "2", "--width", "24", "--vocabulary", "50")
    assert re.match(r"\d+ lines; the first call takes [\d.]+ s more\ngradient [\d.]+ s", text)


@pytest.mark.thorough
def test_the_solvers_are_checked_and_timed():
    text = report("solvers.py", "--tools", "tangent_diff,tangent_diff_jit", "--rounds", "1")
    assert len(re.findall(r"^  tangent_diff\w* +[\d.]+ ms +[\d.]+ +[\d.]+ s +\de-\d+$", text, re.M)) == 6


@pytest.mark.thorough
@pytest.mark.parametrize(("kind", "count"), [("batched", 5), ("sparse", 3)])
def test_the_matrices_are_checked_and_timed(kind, count, tmp_path):
    tools = ["tangent_diff", "tangent_diff_jit", *["scipy"] * (kind == "sparse")]
    report("matrices", "--only", kind, "--tools", ",".join(tools), "--seconds", "0", "--json", tmp_path / "out.json")
    results = json.loads((tmp_path / "out.json").read_text())
    assert [records[tool]["status"] for records in results.values() for tool in tools] == ["ok"] * count * len(tools)


@pytest.mark.thorough
def test_the_growth_of_sparse_matrices_is_reported():
    assert len(re.findall(r"[\d.]+ s +\d+ MB$", report("matrices", "--growth", "100"), re.M)) == 8
