"""Machine code does what NumPy does, and is kept between processes."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
from paths import assert_same_calls

import tangent_diff as td
from tangent_diff.driver.cache import forget_all
from tangent_diff.ir.primitive import Operands
from tangent_diff.jit.native import disk, linking
from tangent_diff.rules.optional import load_optional_rules
from tangent_diff.rules.table import RULES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-310, 1e-40, 709.7, 88.7, -745.0, -103.0, 1.0, -1.0, 0.75, 2.5]


def filled_by(function, x, *rest):
    """What a kernel computes for `function(x, ...)`."""

    def f(w, out):
        for _ in range(2):
            out[...] = function(x, *rest)
        return w

    derivative, out = td.grad(f, jit=True), np.empty_like(function(x, *rest))
    derivative(1.0, out)
    assert "Compiled to machine code" in td.source(derivative) and "NumPy" not in td.source(derivative)
    return out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh, np.sin, np.cos, lambda x: np.hypot(x, 0.7 * x)])
def test_vectorised_functions_are_within_three_units_in_the_last_place(function, dtype, fallbacks):
    rng = np.random.default_rng(0)
    turns = np.arange(60_000) * (np.pi / 2)
    x = np.concatenate([rng.normal(size=100_000) * np.exp(3 * rng.normal(size=100_000)), turns, SPECIAL]).astype(dtype)
    found, exact = filled_by(function, x), function(x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    assert np.all(abs(found - exact)[finite] <= 3 * np.spacing(abs(rounded[finite])))
    assert np.array_equal(found[~finite], rounded[~finite], equal_nan=True) and not fallbacks


@pytest.mark.parametrize("exponent", [1.5, -1.5, 2.5, -3.5])
def test_half_powers_are_numpys(exponent, write_module, fallbacks):
    power, x = write_module(f"def power(x):\n    return x ** {exponent}").power, np.array(SPECIAL)
    np.testing.assert_allclose(filled_by(power, x[x != -np.inf]), power(x[x != -np.inf]), rtol=1e-15)
    assert not fallbacks
    np.testing.assert_allclose(filled_by(power, x), power(x), rtol=1e-15)


def test_integers_are_numpys(processor, fallbacks):
    def mixed(a, b):
        return (a // b) * 7 + a % b - abs(a) * np.sign(b) + (a << 3 >> 1) + np.maximum(a, b) ** 2 + (a ^ b) + a % 4

    a, b = (grid.ravel() for grid in np.meshgrid(np.arange(-9, 10), [-7, -2, -1, 1, 3, 8]))
    assert np.array_equal(filled_by(mixed, a, b), mixed(a, b)) and not fallbacks


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_complex_functions_are_numpys(dtype, processor, fallbacks):
    def every(z, w):
        parts = [np.exp(z), np.log(z), np.sqrt(z), np.sin(z), np.cos(z), np.sinh(z), np.cosh(z), z / w, z**3, z**-2]
        return np.stack([*parts, np.conj(z) * w, abs(z) + 0 * z, np.angle(z) + 0 * z, np.where(z == w, z, -w)])

    x, y = (grid.ravel() for grid in np.meshgrid([-2.5, -1.0, 1e-9, 0.7, 1.0, 30.0], [-3.0, -0.0, 0.0, 1e-4, 0.7]))
    z = np.stack([x, y], 1).view(complex)[:, 0].astype(dtype)
    np.testing.assert_allclose(filled_by(every, z, z[::-1]), every(z, z[::-1]), rtol=8 * np.finfo(dtype).eps)
    assert not fallbacks


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("stop", ["", "; stop = x[i] == 0.3\n        if stop: break"], ids=["in vectors", "in turn"])
def test_every_formula_is_numpys(dtype, stop, write_module, fallbacks):
    load_optional_rules()
    kinds = Operands.FLOATS, Operands.NUMBERS, Operands.COMPARED, Operands.TESTED
    found = {ufunc.__name__: getattr(rule, "formula", None) for ufunc, rule in RULES.items() if type(ufunc) is np.ufunc}
    names = [name for name, formula in found.items() if formula and formula.on_cpu and formula.operands in kinds]
    assert len(names) > 45
    calls = [
        f"np.{name}({'x[i], y[i]' if getattr(np, name).nin == 2 else 'x[i]'})" for name in names if hasattr(np, name)
    ]
    body = "".join(f"        out[{k}, i] = {call}\n" for k, call in enumerate(calls)) + f"        pass{stop}\n"
    f = write_module(f"import numpy as np\ndef f(w, x, y, out):\n    for i in range(len(x)):\n{body}    return w").f
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    found, wanted = np.zeros((2, len(calls), len(x)), dtype)
    td.grad(f, jit=True)(1.0, x, y, found), f(1.0, x, y, wanted)
    assert "Compiled to machine code" in td.source(td.grad(f, jit=True), 1.0, x, y, found) and not fallbacks
    for call, got, want in zip(calls, found, wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, err_msg=call)


def test_slices_are_pythons(fallbacks):
    def f(x, a, b):
        total = 0.0
        for _ in range(1):
            total += np.sum(x[a:b] ** 2) + np.sum(x[a:b:2] ** 3) + np.sum(x[a:b:-1] ** 4) + np.sum(x[a:b:-3] ** 5)
        return total

    compiled, plain, x = td.value_and_grad(f, jit=True), td.value_and_grad(f), np.arange(1.0, 6)
    compiled(x, 0, 5)
    for a, b in np.ndindex(15, 15):
        assert_same_calls(compiled, plain, x, a - 7, b - 7)
    assert not fallbacks


@pytest.mark.parametrize(
    "step",
    [
        "a[i] = a[i - 1] * w",
        "a[i] = b[i + 1] * w",
        "a[i] = b[i - 1] * w + 1",
        "a[i - 5] += w * a[i]",
        "a[i // 2] = w * i",
        "a[(7 * i) % 5] += w * b[i]",
        "a[3] += w * b[i]",
        "a[i] = a[4] + w",
        "a[-i] = w * a[i]",
        "m[k, i] = m[k - 1, i - 1] * w + a[i]",
        "m[1, i] = m[-1, i - 1] * w + 1",
        "m[i % 2, i] = m[0, i - 1] + w",
        "total = total * 0.5 + a[i] * w",
        "total += a[i] * w; a[i] = total",
        "total -= a[i] * w if a[i] > 0 else -w",
        "total = a[i] * w - total",
        "total = np.maximum(total, a[i] * w)",
        "a[i] = b[i - 30] * w if i > 29 else w",
    ],
)
def test_a_loop_runs_in_vectors_only_where_that_cannot_show(step, write_module, processor, fallbacks):
    f = write_module(f"""
        import numpy as np
        def f(w, a, b, m):
            total = 0.0
            for k in range(2):
                for i in range(len(a) - 1):
                    {step}
            return total + np.sum(np.sin(a)) + np.sum(m)
        """).f
    compiled, plain = td.value_and_grad(f, jit=True), td.value_and_grad(f)
    for shift in (40, 0, 1):  # `b` lies apart from `a`, or on it
        memories = np.tile(np.random.default_rng(0).normal(size=180), (3, 1))
        arguments = [(0.7, each[:39], each[shift : shift + 39], each[100:].reshape(2, 40)) for each in memories]
        value = f(*arguments[0])
        if shift == 40:
            np.testing.assert_allclose(compiled(*arguments[1]), plain(*arguments[2]), rtol=1e-11)
        else:  # the gradient of such a call is refused, so the kernel has only the values to find
            values = td.value_and_grad(lambda v, *rest: v * f(*rest), jit=True)(1.0, *arguments[1])
            assert values[0] == pytest.approx(value, rel=1e-12)
        np.testing.assert_allclose(memories[1], memories[0], rtol=1e-12)
    assert not fallbacks


def scaled(w, x):
    total = 0.0
    for i in range(len(x)):
        total += w * x[i]
    return total


@pytest.fixture
def run(monkeypatch):
    """`run(dtype)` compiles a kernel, and tells whether it came from the cache."""
    td.grad(scaled, jit=True)(1.0, np.ones(9, np.int8))
    compiled, machine = [], linking._machine
    monkeypatch.setattr(linking, "_machine", lambda target: compiled.append(target) or machine(target))

    def hits(dtype=float):
        compiled.clear()
        forget_all()
        assert td.grad(scaled, jit=True)(2.0, np.ones(9, dtype)) == 9
        return int(not compiled)

    return hits


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TANGENT_DIFF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_keyed_by_content_and_versions(run, folder, monkeypatch):
    assert [run(), run(), run(np.float32)] == [0, 1, 0]
    monkeypatch.setattr(linking.llvm, "llvm_version_info", (1, 0, 0))
    assert run() == 0


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + b"\xff" * 99])
def test_a_damaged_entry_is_replaced(run, folder, damage):
    run()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(), run()] == [0, 1]


def test_an_entry_that_others_can_write_is_not_loaded(run, folder):
    run()
    next(folder.iterdir()).chmod(0o666)
    assert run() == 0


def test_the_entry_that_is_read_is_the_one_that_is_checked(run, folder, monkeypatch):
    run()
    (path,) = folder.iterdir()
    path.chmod(0o666)
    digest = disk._digest

    def replace_after_reading(data):
        if data.startswith(path.name.encode()):
            (folder / "other").touch(0o600)
            (folder / "other").replace(path)
        return digest(data)

    monkeypatch.setattr(disk, "_digest", replace_after_reading)
    assert run() == 0


def test_where_files_have_no_owner_only_the_home_is_trusted(run, folder, monkeypatch):
    run()
    monkeypatch.delattr(os, "getuid")
    for home, hits in [(folder.parent, 1), (folder.parent / "other", 0)]:
        monkeypatch.setenv("HOME", str(home))
        assert run() == hits


def test_a_home_that_cannot_be_written(run, tmp_path, monkeypatch):
    (tmp_path / "home").write_text("")  # nothing can be made under a file, whoever runs the test
    for name in ("TANGENT_DIFF_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert [run(), run()] == [0, 0]


def test_processes_share_the_cache(run, folder):
    program = f"import numpy as np, tangent_diff as td\n{inspect.getsource(scaled)}"
    (path := folder.parent / "program.py").write_text(
        program + "assert td.grad(scaled, jit=True)(2.0, np.ones(9)) == 9"
    )
    processes = [subprocess.Popen([sys.executable, path], env=os.environ) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert len(list(folder.iterdir())) == 2 and run() == 1  # the kernel, and the routines that all kernels share
