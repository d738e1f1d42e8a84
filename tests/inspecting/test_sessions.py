"""Functions that are defined, and defined again, in a kernel, a doctest, a command or the interactive prompt."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tangent_diff

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(tangent_diff.__file__).parents[1])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@pytest.fixture(scope="module")
def run(folder):
    """`run(*cells)` gives what the last cell printed, and its result. All tests share one real kernel."""
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(
        startup_timeout=200, cwd=str(folder), env=ENVIRONMENT | {"IPYTHONDIR": str(folder)}
    )

    def execute(*cells):
        for cell in cells:
            messages = []
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=200)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
        shown = {kind: data for each in messages for kind, data in each["content"].get("data", {}).items()}
        return shown or "".join(each["content"].get("text", "") for each in messages).strip()

    execute("import numpy as np\nfrom tangent_diff import *")
    yield execute
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


SHOWN = """
import re
def shown(call):
    try:
        call()
    except BaseException as error:
        parts = get_ipython().InteractiveTB.structured_traceback(type(error), error, error.__traceback__)
        print("context:", error.__context__, error.__cause__)
        print(re.sub(r"\\x1b\\[[\\d;]*m", "", "\\n".join(parts)))
"""


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        ("df = lambda x: grad(np.sum, wrt=0)", "argnums"),
        ("df = grad(eval('lambda x: x[0]'))", "DifferentiationError"),
        ("import pickle\ndef f(x):\n    return pickle.loads(pickle.dumps(x))[0]\ndf = grad(f)", "pickle.dumps"),
        ("def f(x):\n    z = np.ones((2, 4)) @ x\n    return np.sum(z * z)\ndf = grad(f)", "z = np.ones((2, 4)) @ x"),
    ],
    ids=["argument", "no source", "no rule", "shapes"],
)
def test_an_error_is_shown_alone(run, cell, wanted):
    run(SHOWN, cell)
    for _ in range(2):
        text = run("shown(lambda: df(np.ones(3)))")
        assert text.startswith("context: None None") and wanted in text
        assert "another exception" not in text and "direct cause" not in text


CALL = "print(*[float(df(2.0)) for _ in range(3)][-1:])"  # later calls take a shorter way in
CLASS = "class Spring:\n    def energy(self, x):\n        return {}"


@pytest.mark.parametrize(
    ("first", "function", "second"),
    [
        ("def helper(x):\n    return x**2", "lambda x: helper(x)", "def helper(x):\n    return x**3"),
        ("SCALE = 4.0", "lambda x: SCALE * x", "SCALE = 12.0"),
        ("SCALE = 4", "lambda x: np.sum(SCALE * x)", "SCALE = np.full(3, 4.0)"),
        (CLASS.format("x**2"), "lambda x: Spring().energy(x)", CLASS.format("x**3")),
        (CLASS.format("x**2") + "\ns = Spring()", "lambda x: s.energy(x)", "Spring.energy = lambda self, x: x**3"),
        ("%%time\ndef timed(x):\n    return x**2", "lambda x: timed(x)", "%%time\ndef timed(x):\n    return x**3"),
        ("%%capture\ndef quiet(x):\n    return x**2", "lambda x: quiet(x)", "!echo\ndef quiet(x):\n    return x**3"),
    ],
    ids=["helper", "constant", "type of constant", "class", "method", "%%time", "other magics"],
)
def test_a_redefinition_takes_effect_at_the_next_call(run, first, function, second):
    assert run(first, f"df = grad({function})", CALL) == "4.0"
    assert run(second, CALL) == "12.0"


DEFINED = "import math\npower = {}\ndef raised(x):\n    return math.pow(x, power)\nslopes.append(grad(raised)(2.0))"


@pytest.mark.parametrize(
    "cell",
    [
        DEFINED.format(3),
        "%%time\n" + DEFINED.format(3),
        "%%timeit -n 1 -r 1\n" + DEFINED.format(3),
        "%%timeit -n 1 -r 1 base = 3\n" + DEFINED.format("base"),
        "%%timeit -n1 -r1 cube = lambda x: x**3\nslopes.append(grad(cube)(2.0))",
        "%%prun -q\n" + DEFINED.format(3),
        "%%prun -q -l 3 base = 3\n" + DEFINED.format("base"),
        "%%capture\n%%timeit -n 1 -r 1\n" + DEFINED.format("1 + 2"),
        "%timeit -n 1 -r 1 slopes.append(grad(lambda x: x * x**2)(2.0))",
        "%prun -q slopes.append(grad(lambda x:  x**2 * x)(2.0))",
        "for k in [3]:\n    %time slopes.append(grad(lambda x: x**k)(2.0))",
    ],
)
def test_a_function_that_is_defined_under_a_magic(run, cell):
    assert run("slopes = []", cell, "print(*slopes)") == "12.0"


def test_a_magic_that_is_not_in_the_history_is_named(run):
    cell = "get_ipython().run_cell_magic('time', '', 'def unseen(x): return x' + '**3')"
    asked = "try:\n    grad(unseen)(2.0)\nexcept DifferentiationError as error:\n    print(error)"
    assert "defined under %time or %timeit" in run(cell, asked)


def test_a_cell_shows_the_view(run):
    shown = run("%%time\ndef viewed(x):\n    return np.sin(x)", "source(grad(viewed), 1.0)")
    assert "viewed</span>(x):" in shown["text/html"].partition("<b>derivative")[0]
    assert shown["text/plain"].startswith("# d_viewed(x: float)\nimport numpy as np\n")


MODULE = """\
from tangent_diff import grad
{top}
def helper(x):
    return x**{power}

def plain(x):
    return x**{power}

@grad
def decorated(x):
    return x**{power}

class Spring:
    def energy(self, x):
        return x**{power}
"""


@pytest.mark.parametrize("top", ["", "\nimport math\nLATER = 1\n"], ids=["bodies change", "lines move"])
def test_autoreload(run, folder, top):
    name = f"edited_{len(top)}"
    (path := folder / f"{name}.py").write_text(MODULE.format(top="", power=2))
    derivatives = "grad(plain), grad(lambda x: m.helper(x)), grad(Spring().energy), lambda x: m.decorated(x), decorated"
    run("%load_ext autoreload\n%autoreload 2", f"import {name} as m\nfrom {name} import plain, decorated, Spring")
    call = "print(*[[df(2.0) for _ in range(3)][-1] for df in derivatives])"
    assert run(f"derivatives = {derivatives}", call).split() == ["4.0"] * 5
    path.write_text(MODULE.format(top=top, power=3))
    os.utime(path, (path.stat().st_atime, path.stat().st_mtime + 5))
    assert run(call).split() == ["12.0"] * 5


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=ENVIRONMENT, **options)
    return done.stdout + done.stderr


PROGRAM = "from tangent_diff import grad\ndef cube(x):\n    return x**3\n\nprint('slope', grad(cube)(2.0))\n"


def test_a_command():
    assert python("-c", PROGRAM) == "slope 12.0\n"


def test_a_doctest():
    import doctest

    text = ">>> def cube(x):\n...     return x**3\n>>> grad(cube)(2.0)\n12.0\n>>> grad(lambda x: cube(x) * x)(1.0)\n4.0"
    test = doctest.DocTestParser().get_doctest(text, {"grad": tangent_diff.grad}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 3)


def test_standard_input_is_refused_with_a_remedy():
    assert "Define it in a file or a notebook cell" in python("-", input=PROGRAM)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="earlier prompts keep no source")
@pytest.mark.parametrize("basic", ["", "1"], ids=["new", "basic"])
def test_the_interactive_prompt(tmp_path, basic):
    pexpect = pytest.importorskip("pexpect")
    settings = {"TERM": "xterm", "PYTHON_BASIC_REPL": basic, "PYTHON_HISTORY": str(tmp_path / "history")}
    prompt = pexpect.spawn(sys.executable, env=ENVIRONMENT | settings, encoding="utf-8", timeout=100)
    try:
        prompt.expect(">>> ")
        prompt.send("from tangent_diff import grad\rdef cube(x): return x**3\r\rprint('slope', grad(cube)(2.0))\r")
        assert prompt.expect(["slope 12.0", "Error"]) == 0
    finally:
        prompt.close(force=True)


DECORATED = "from tangent_diff import grad\n\n@grad\ndef slope(x):\n    return x**3\n"


def test_a_decorated_derivative_goes_to_a_new_process(write_module, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(write_module(DECORATED).slope, [1.0, 2.0]) == [3.0, 12.0]


def test_derivatives_from_cells_go_to_joblib(run):
    pytest.importorskip("joblib")
    cells = "def helper(x):\n    return np.square(x)", "@grad\ndef slope(x):\n    return x * helper(x)"
    mapped = "Parallel(2)(delayed(df)(2.0) for df in (slope, grad(helper), grad(slope)))"
    assert run(*cells, f"from joblib import Parallel, delayed\nprint(*{mapped})") == "12.0 4.0 12.0"
