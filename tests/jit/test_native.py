"""Machine code does what the kernel's text does in Python, and what NumPy does."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import tangent_diff as td
from tangent_diff.ir.primitive import Operands
from tangent_diff.jit.layout import RELAXED
from tangent_diff.jit.native import disk, entry
from tangent_diff.jit.native.entry import compile_kernel
from tangent_diff.rules.optional import load_optional_rules
from tangent_diff.rules.table import RULES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-310, 1e-40, 709.7, 88.7, -745.0, -103.0, 1.0, -1.0, 0.75, 2.5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_vectorised_functions_are_within_three_units_in_the_last_place(name, dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(size=100_000) * np.exp(3 * rng.normal(size=100_000)), SPECIAL]).astype(dtype)
    kernel = f"""def f(x: '{dtype}[:]') -> 'tuple[{dtype}[:]]':
    z = np.empty(len(x), np.{dtype})
    for i in prange(len(x)):
        z[i] = np.{name}(x[i])
    return z"""
    (found,), exact = compile_kernel(kernel)(x), getattr(np, name)(x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    assert np.all(abs(found - exact)[finite] <= 3 * np.spacing(abs(rounded[finite])))
    assert np.array_equal(found[~finite], rounded[~finite], equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.thorough)])
def test_every_formula_is_numpys(dtype, write_module, fallbacks):
    load_optional_rules()
    kinds = Operands.FLOATS, Operands.NUMBERS, Operands.COMPARED, Operands.TESTED
    found = {ufunc.__name__: getattr(rule, "formula", None) for ufunc, rule in RULES.items() if type(ufunc) is np.ufunc}
    names = [name for name, formula in found.items() if formula and formula.on_cpu and formula.operands in kinds]
    assert len(names) > 45
    calls = [
        f"np.{name}({'x[i], y[i]' if getattr(np, name).nin == 2 else 'x[i]'})" for name in names if hasattr(np, name)
    ]
    body = "".join(f"        out[{k}, i] = {call}\n" for k, call in enumerate(calls))
    f = write_module(f"import numpy as np\ndef f(w, x, y, out):\n    for i in range(len(x)):\n{body}    return w").f
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    found, wanted = np.zeros((2, len(calls), len(x)), dtype)
    td.grad(f, jit=True)(1.0, x, y, found), f(1.0, x, y, wanted)
    assert "Compiled to machine code" in td.source(td.grad(f, jit=True), 1.0, x, y, found) and not fallbacks
    for call, got, want in zip(calls, found, wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, err_msg=call)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    kernel = compile_kernel(
        f"def f(x: 'int64[:]', a: 'int64', b: 'int64') -> 'tuple[int64[:]]':\n    return x[a:b:{step}]"
    )
    x = np.arange(5)
    for a, b in np.ndindex(15, 15):
        assert np.array_equal(kernel(x, a - 7, b - 7)[0], x[a - 7 : b - 7 : step])


def test_a_tape_that_is_read_backward_is_checked_at_both_ends():
    kernel = compile_kernel("""def f(n: 'int64', start: 'int64', steps: 'int64') -> 'tuple[int64]':
    tape = []
    for i in range(n):
        tape.append((i, i + 1))
    total = 0
    left = 0
    left = start
    for k in range(steps):
        left -= 1
        a, b = tape[left]
        total = 10 * total + b
    return total""")
    assert [kernel(3, 3, 3), kernel(3, 2, 1), kernel(0, 0, 0)] == [(321,), (2,), (0,)]
    assert [kernel(3, 3, 4), kernel(3, 4, 1), kernel(0, 0, 1)] == [None] * 3


@pytest.mark.parametrize(
    "setup, step",
    [
        ("pass", "d[j] += d_x"),
        ("pass", "d[j] += d[1]"),
        ("pass", "d[1] = d_x"),
        ("view = d[1:]", "e[0] += view[0]"),
        ("moving = e; moving = d", "e[0] += moving[1]"),
        ("pass", "kept, _ = tape[0]; e[0] += kept[1]"),
    ],
)
def test_a_sum_into_one_element_is_whole_wherever_the_loop_can_see_it(setup, step):
    text = f"""def f(x: 'float64[:]', n: 'int64') -> 'tuple[float64[:], float64[:]]':
    d = np.zeros(3)
    e = np.zeros(3)
    tape = []
    for k in range(1):
        tape.append((d, k))
    {setup}
    {RELAXED}
    for i in range(2):
        for j in range(n):
            d_x = x[j]
            d[i] -= 2.0 * d_x
            {step}
    return d, e"""
    plain = {"np": np}
    exec(text, plain)
    kernel, x = compile_kernel(text), np.array([1.0, 2.0, 4.0])
    for n in (0, 3):
        assert np.array_equal(kernel(x, n), plain["f"](x, n))


KERNEL = "def f(x: 'float64[:]', k: 'int64') -> 'tuple[float64]':\n    return x[k] + {}"


def run(number):
    kernel = compile_kernel(KERNEL.format(number))
    assert kernel(np.ones(2), -1) == (1 + number,) and kernel(np.ones(2), 2) is None
    return sum(kernel.stats.cache_hits.values())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TANGENT_DIFF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_keyed_by_content_and_versions(folder, monkeypatch):
    assert [run(1.0), run(1.0), run(2.0)] == [0, 1, 0]
    monkeypatch.setattr(disk, "_versions", lambda: "others")
    assert run(1.0) == 0


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + b"\xff" * 99])
def test_a_damaged_entry_is_replaced(folder, damage):
    run(1.0)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(1.0), run(1.0)] == [0, 1]


def test_an_entry_that_others_can_write_is_not_loaded(folder):
    run(1.0)
    next(folder.iterdir()).chmod(0o666)
    assert run(1.0) == 0


def test_the_entry_that_is_read_is_the_one_that_is_checked(folder, monkeypatch):
    run(1.0)
    (path,) = folder.iterdir()
    path.chmod(0o666)
    digest = disk._digest

    def replace_after_reading(data):
        if data.startswith(path.name.encode()):
            (folder / "other").touch(0o600)
            (folder / "other").replace(path)
        return digest(data)

    monkeypatch.setattr(disk, "_digest", replace_after_reading)
    assert run(1.0) == 0


def test_where_files_have_no_owner_only_the_home_is_trusted(folder, monkeypatch):
    run(1.0)
    monkeypatch.delattr(os, "getuid")
    for home, hits in [(folder.parent, 1), (folder.parent / "other", 0)]:
        monkeypatch.setenv("HOME", str(home))
        assert run(1.0) == hits


@pytest.mark.parametrize("name", ["_rebuild", "_reduce"])
def test_a_change_in_numbas_own_caching_is_a_miss(folder, monkeypatch, name):
    monkeypatch.delattr(disk.CompileResult, name)
    assert [run(1.0), run(1.0)] == [0, 0]


def test_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("")  # nothing can be made under a file, whoever runs the test
    for name in ("TANGENT_DIFF_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert [run(1.0), run(1.0)] == [0, 0]


def test_processes_share_the_cache(folder):
    program = f"import numpy as np; from {compile_kernel.__module__} import *\n"
    program += f"assert compile_kernel({KERNEL.format(3.0)!r})(np.ones(2), 0) == (4.0,)"
    processes = [subprocess.Popen([sys.executable, "-c", program], env=os.environ) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert len(list(folder.iterdir())) == 1 and run(3.0) == 1


def test_a_loop_that_reads_many_tapes_is_not_copied_for_each(write_module, monkeypatch, tmp_path):
    steps = "; ".join(["z = np.array([z[0] * z[1] * rate, z[0] - z[1] * rate])"] * 6)
    f = write_module(f"""
        import numpy as np
        def f(rate, y):
            t = 0.0
            while t < 1.0:
                z = y
                {steps}
                if z[0] < 1:
                    y = z
                t += 0.25 + np.sin(z[0]) ** 2
            return y.prod() * t
        """).f
    kernels = []
    monkeypatch.setenv("TANGENT_DIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(entry, "compile_kernel", lambda text: kernels.append(compile_kernel(text)) or kernels[-1])
    y = np.array([1.1, -0.6])
    assert td.grad(f, jit=True)(0.7, y) == pytest.approx(td.grad(f)(0.7, y), rel=1e-12)
    (code,) = kernels[-1].inspect_llvm().values()
    assert len(re.findall(r"call [a-z ]*double @[a-z.]*cos", code)) == 1
