"""Finding a function's text, and proving that it is the text that was compiled."""

import ast
import contextlib
import fnmatch
import graphlib
import heapq
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tangent_diff import DifferentiationError, grad
from tangent_diff.frontend.parsing import bytecode, source

PROGRAM = "from tangent_diff import grad\ndef cube(x):\n    return x**3\nprint(grad(grad(cube))(2.0))"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def edit(module, old, new):
    path = Path(module.__file__)
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["-c", PROGRAM], id="def"),
        pytest.param(["-c", "from tangent_diff import grad; print(grad(lambda x: x**3)(2.0))"], id="lambda"),
        pytest.param(["-W", "error", "-c", PROGRAM, "-c", "extra"], id="among other arguments"),
        pytest.param([f"-Bc{PROGRAM}"], id="joined to its flag"),
    ],
)
def test_python_dash_c(arguments):
    done = python(*arguments)
    assert done.stdout == "12.0\n", done.stderr


def test_standard_input_has_no_source():
    done = python("-", input=PROGRAM)
    assert "DifferentiationError: the source of cube cannot be found" in done.stderr


def test_a_function_made_by_exec_has_no_source():
    scope = {}
    exec("def cube(x):\n    return x**3", scope)
    with pytest.raises(DifferentiationError, match=r"(?s)source of cube cannot be found.*Define it in a file"):
        grad(scope["cube"])(2.0)


def test_a_helper_without_source_matters_only_if_a_derivative_needs_it():
    cube = eval("lambda x: x**3")

    def f(x, y):
        return x * cube(y)

    assert grad(f, 0)(1.0, 2.0) == 8.0
    with pytest.raises(DifferentiationError, match=r"(?s)cannot be found.*return x \* cube\(y\)"):
        grad(f, 1)(1.0, 2.0)


@pytest.mark.parametrize("new", ["x**4", "x*3", "y**3", "x**3 + x", "x**"])
def test_a_function_that_changed_on_disk_is_refused(write_module, new):
    model = write_module("def cube(x, y=1.0):\n    return x**3\n")
    edit(model, "x**3", new)
    with pytest.raises(DifferentiationError, match=r"(?s)source of cube has changed on disk.*importlib.reload"):
        grad(model.cube)(2.0)


def test_reloading_as_the_error_says_works(write_module, monkeypatch, tmp_path):
    model = write_module("def f(x):\n    return x**3\n")
    edit(model, "x**3", "10 * x**4")
    with pytest.raises(DifferentiationError, match="changed on disk"):
        grad(model.f)(1.0)
    monkeypatch.syspath_prepend(tmp_path)
    assert grad(importlib.reload(model).f)(1.0) == 40.0


def test_an_edit_further_down_the_file_does_no_harm(write_module):
    model = write_module("def f(x):\n    return x**3\n\nRATE = 1\n")
    edit(model, "RATE = 1", "RATE = 0.25")
    assert grad(model.f)(2.0) == 12.0


def test_a_derivative_outlives_an_edit(write_module):
    model = write_module("def f(x):\n    return x**3\n")
    derivative = grad(model.f)
    assert derivative(2.0) == 12.0
    edit(model, "x**3", "10 * x**4")
    assert derivative(3.0) == 27.0


def test_a_deleted_file_is_refused(write_module):
    model = write_module("def f(x):\n    return x**7\n")
    Path(model.__file__).unlink()
    with pytest.raises(DifferentiationError, match="source of f cannot be found"):
        grad(model.f)(2.0)


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x * 2, lambda x: x * 3, lambda x: (lambda y: y * x)(x)]
    assert [grad(f)(5.0) for f in functions] == [2.0, 3.0, 10.0]


def test_functions_of_one_name_are_told_apart(write_module):
    model = write_module("def f(x):\n    return 2 * x\nfirst = f\ndef f(x):\n    return 3 * x\n")
    assert (grad(model.first)(1.0), grad(model.f)(1.0)) == (2.0, 3.0)


def test_code_that_has_lost_the_name_of_its_file(write_module):
    model = write_module("def f(x):\n    return x**5\n")
    model.f.__code__ = model.f.__code__.replace(co_filename="<dynamic-code>")  # as cloudpickle leaves it
    assert grad(model.f)(1.0) == 5.0


def test_a_definition_is_read_to_its_very_end(write_module):
    model = write_module('''
        def empty():
            return
        # It is a generator, because of a line that never runs.
            yield 1.0

        if True:
            def indented(x):
                return x * len("""
        ab""")

        def f(x):
            return indented(x) + sum(empty())
    ''')
    assert grad(model.f)(1.0) == 3.0


def test_text_that_is_not_ascii(write_module):
    model = write_module('def énergie(θ):\n    ω = len("çà"); return ω * θ**2  # ½\n')
    assert grad(model.énergie)(3.0) == 12.0


def test_numpy_under_any_name(write_module):
    model = write_module("import numpy as xp\nfrom numpy import exp as np\n\ndef f(x):\n    return xp.sin(x) + np(x)\n")
    assert grad(model.f)(0.0) == 2.0


RICH = '''
import numpy as np
SCALE = 2.0

class Spring:
    __stiffness = 3.0

    def energy(self, x, *, power=2):
        """The energy."""
        total = np.sum(np.clip(x, a_min=0.5, a_max=None)) * self.__stiffness + 0.0
        for value in x:
            if value < 0 and power is not None:
                break
            total += value**power
            total *= SCALE
        try:
            total += (lambda y: y * x[1:][0])(1)
        except KeyError:
            total -= 1
        total /= 4
        pair = [total, float(f"{power!s}")]
        return pair[0] if power in (1, 2) else -total
'''


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("break", "continue"),
        ("break", "pass "),
        ("a_min=0.5, a_max", "a_max=0.5, a_min"),
        ("0 and power", "0 or  power"),
        ("is not None", "is     None"),
        ("if value < 0", "if value > 0"),
        ("+ 0.0", "+ 0  "),
        ("            total *= SCALE", "        total     *= SCALE"),
        ("        total /= 4", "            total/=4"),
        ("y * x[1:]", "y * x[:1]"),
        ('[total, float(f"{power!s}")]', '(total, float(f"{power!s}"))'),
        ("!s", "!r"),
        ("(1, 2)", "(1, 3)"),
        ("x, *, power", "x,    power"),
        ("class Spring", "class String"),
    ],
)
def test_an_edit_that_moves_nothing_is_noticed(write_module, old, new):
    model = write_module(RICH)
    edit(model, old, new)
    with pytest.raises(DifferentiationError, match="changed on disk"):
        grad(model.Spring().energy)(np.array([1.0, -2.0, 3.0]))


@pytest.mark.parametrize(("old", "new"), [("The energy.", "Its energy, in joules."), ("/= 4", "/= 4  # a quarter")])
def test_an_edit_of_prose_does_no_harm(write_module, old, new):
    model = write_module(RICH)
    edit(model, old, new)
    assert grad(model.Spring().energy)(np.array([1.0, -2.0, 3.0])).tolist() == [2.5, 0.25, 1.5]


def test_lambdas_that_changed_places_are_noticed(write_module):
    model = write_module("f, g = lambda x: x * 2, lambda x: x * 3\n")
    edit(model, "x * 2, lambda x: x * 3", "x * 3, lambda x: x * 2")
    with pytest.raises(DifferentiationError, match="changed on disk"):
        grad(model.f)(1.0)


def test_a_constant_that_is_not_equal_to_itself(write_module):
    assert grad(write_module("def f(x):\n    return x * len((1e999 - 1e999, 1))\n").f)(1.0) == 2.0


def test_an_edited_helper_still_rebinds_its_global(write_module):
    model = write_module("""
        RATE = 1.0
        def f(x):
            first = RATE * x
            warm_up()
            return first + RATE * x

        def warm_up():
            global RATE
            RATE = 5.0
    """)
    edit(model, "global RATE", "pass")
    assert grad(model.f)(1.0) == 6.0


ASSERTING = """
import pathlib
import numpy as np
import pytest
from tangent_diff import DifferentiationError, grad

def kept(x):
    assert (y := np.abs(x)) > 0 and all(k < 2 for k in range(2)), "a message"
    return x * y

def edited(x):
    assert (y := x * 2) > 0
    return y

def test_it():
    path = pathlib.Path(__file__)
    path.write_text(path.read_text().replace("x * 2", "x * 3"))
    assert grad(kept)(3.0) == 6.0
    with pytest.raises(DifferentiationError, match="changed on disk"):
        grad(edited)(1.0)
"""


@pytest.mark.parametrize("hook", ["false", pytest.param("true", marks=pytest.mark.thorough)])
def test_asserts_that_pytest_has_rewritten(tmp_path, hook):
    (path := tmp_path / "test_asserting.py").write_text(ASSERTING)
    done = python("-m", "pytest", "-o", f"enable_assertion_pass_hook={hook}", "--rootdir", tmp_path, path)
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("flag", ["-O", "-OO", "-Xno_debug_ranges"])
def test_options_that_change_the_bytecode(flag):
    body = "def f(x):\n    'Cubes.'\n    assert x > 0\n    return x**3\n"
    done = python(flag, "-c", f"from tangent_diff import grad\n{body}print(grad(f)(2.0))")
    assert done.stdout == "12.0\n", done.stderr


def test_a_function_that_line_profiler_watches(write_module):
    profiler = pytest.importorskip("line_profiler").LineProfiler()
    functions = [write_module("def f(x):\n    return x**3\n").f for _ in range(3)]
    for each in functions:
        profiler.add_function(each)
    assert [grad(each)(2.0) for each in functions] == [12.0] * 3


SWAPS = [
    *[("break", "continue"), ("continue", "break"), (" and ", " or  "), (" or ", " and "), ("not ", "    ")],
    *[(" + ", " - "), (" < ", " > "), (" == ", " != "), ("True", "1   "), ("0", "1"), ("1", "1.")],
    *[("elif ", "if   "), ("return ", "raise  "), ("key=", "kex="), ("if ", "while "), ("[1:]", "[:1]")],
    *[("    return", "return    "), ("else:", "if 1:"), ("(*", "( "), ("finally:", "except: ")],
]


@pytest.mark.thorough
@pytest.mark.parametrize("module", [fnmatch, graphlib, heapq, textwrap], ids=lambda module: module.__name__)
def test_no_mutant_of_a_real_function_passes_for_it(module):
    def functions(tree):
        return [node for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]

    def without_prose(text):
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and ast.get_docstring(node):
                node.body = node.body[1:] or [ast.Pass()]
        return ast.unparse(tree)

    mutants = 0
    for node in functions(ast.parse(Path(module.__file__).read_text())):
        text = without_prose(ast.unparse(node))
        code = next(bytecode.descendants(bytecode.compiled(text, 0)))
        start = text.index(":\n")  # defaults and decorators are not part of the code
        for old, new in SWAPS:
            for found in list(re.finditer(re.escape(old), text[start:]))[:5]:
                mutant = text[: start + found.start()] + new + text[start + found.end() :]
                with contextlib.suppress(SyntaxError):
                    whole = bytecode.compiled(mutant, 0)
                    if code not in bytecode.descendants(whole):  # `while 1` is `while True`
                        mutants += 1
                        assert not source.Unit(mutant, whole).compiled(code, {}), (old, mutant)
        marked = code.replace(co_flags=code.co_flags | inspect.CO_NESTED)  # unequal, but the same program
        assert source.Unit(text, bytecode.compiled(text, 0)).compiled(marked, {})
    assert mutants > 20
