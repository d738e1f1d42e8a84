"""Each refusal gives a line of the user's and a remedy, and nothing of the compiler's."""

import ast
import gc
import os
import pickle
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

import tangent_diff
from tangent_diff import DifferentiationError, adjoint, check_grads, grad, jacobian, jvp, source, vjp
from tangent_diff.driver import locking
from tangent_diff.frontend.calls.operators import INTRINSICS
from tangent_diff.frontend.signals import Declined, NeedsRuntime

PACKAGE = Path(tangent_diff.__file__).parent
X = np.array([0.9, 1.3, 0.7])


def test_every_error_in_the_source_is_given_a_remedy():
    nodes = [(path, node) for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    classes = {"DifferentiationError"}
    for _ in range(2):
        classes |= {n.name for _, n in nodes if isinstance(n, ast.ClassDef) and classes & {*map(ast.unparse, n.bases)}}
    classes.remove("NotAScalar")  # it has one of its own
    made = [(path, n) for path, n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") in classes]
    lacking = [(p.name, n.lineno) for p, n in made if len(n.args) < 4 and "remedy" not in [k.arg for k in n.keywords]]
    assert len(made) > 40 and lacking == []


def square(x):
    return np.sum(x * x)


def pickled(x):
    return pickle.loads(pickle.dumps(x))[0]


def without_source(x):
    return eval("lambda x: x[0]")(x)


def clipped(x):
    return x


@adjoint(clipped)
def _(d_out, out, x):
    return d_out if np.max(d_out) < 1 else d_out / np.max(d_out)


def pulled_twice():
    pullback = vjp(pickled, X)[1]
    try:
        raise KeyError("unrelated")
    except KeyError:
        with pytest.raises(DifferentiationError):
            pullback(1.0)
    pullback(1.0)


REFUSED = [
    lambda: grad(square, "x"),
    lambda: grad(square, X),
    lambda: grad(square, wrt=0),
    lambda: grad(square, 1, argnames="x"),
    lambda: grad(square, argnames=0),
    lambda: grad(square, (0, 0)),
    lambda: grad(square, has_aux="yes"),
    lambda: grad(3.0),
    lambda: jacobian(square, mode="sideways"),
    lambda: check_grads(square, (X,), order=0),
    lambda: check_grads(square, X),
    lambda: source(square),
    lambda: vjp(square),
    lambda: grad(square, 2)(X),
    lambda: grad(square)("text"),
    lambda: grad(np.tanh)(X),
    lambda: grad(lambda x: x * x)(X),
    lambda: grad(pickle.dumps)(1.0),
    lambda: grad(eval("lambda x: x[0]"))(X),
    lambda: source(grad(eval("lambda x: x[0]")), X),
    lambda: grad(pickled)(X),
    lambda: grad(without_source)(X),
    lambda: jvp(square, (X,), (np.ones(4),)),
    lambda: jvp(lambda x: square(clipped(x)), (X,), (X,)),
    lambda: jacobian(lambda x: clipped(x) * 1j * x, mode="forward")(X),
    lambda: vjp(np.sin, X)[1](np.ones(4)),
    pulled_twice,
]


@pytest.mark.parametrize("call", REFUSED, ids=lambda call: f"line {call.__code__.co_firstlineno}")
def test_a_refusal_is_complete_and_stands_alone(call):
    for _ in range(3):  # later calls meet what the first has kept
        with pytest.raises(DifferentiationError) as caught:
            call()
        error = caught.value
        assert f'File "{__file__}", line' in str(error)
        assert not error._problem.endswith(": ") and error._remedy
        assert error.__context__ is None and error.__cause__ is None
        assert len(traceback.extract_tb(caught.tb)) < 8
        assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.fixture
def compiled_by(monkeypatch):
    """`compiled_by(action)` gives a function whose compilation does `action()` in its second line."""

    def make(action):
        def f(x):
            y = x * x
            z = step(y)
            return np.sum(z)

        step = type("Step", (), {"__module__": "numpy"})
        monkeypatch.setitem(INTRINSICS, step, lambda cx, x: action())
        return f

    return make


@pytest.mark.parametrize(
    ("signal", "reason"), [(NeedsRuntime(), "known only at run time"), (Declined("it is odd"), "it is odd")]
)
def test_a_rule_that_gives_up_is_reported_with_a_reason_at_its_line(compiled_by, signal, reason):
    def give_up():
        raise signal

    with pytest.raises(DifferentiationError, match=rf"(?s){reason}.*z = step\(y\)"):
        grad(compiled_by(give_up))(X)


def test_an_error_does_not_show_the_signal_that_the_compiler_was_handling():
    scope = {"__name__": "tangent_diff.frontend"}
    exec("def compile_():\n    try:\n        {}[0]\n    except KeyError:\n        int('no')", scope)
    try:
        raise IndexError("the user's")
    except IndexError as own:
        with pytest.raises(ValueError) as caught, locking.compiling():
            scope["compile_"]()
        assert caught.value.__context__ is own


# Interrupts

PROGRAM = """
    import numpy as np

    def descend(x, depth):
        return descend(x, depth + 1) * x[0] if depth < x[0] else x[1]

    def looping(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i]
        return total

    def recursive(x):
        return descend(x, 0)
"""


def interrupted(call, count):
    """Interrupt the `count`-th call of a Python function that is made within the compiler. Gives the exception."""
    left = count

    def tick(frame, event, arg):
        nonlocal left
        if event == "call" and frame.f_globals.get("__name__", "").startswith(_COMPILERS):
            if not frame.f_code.co_flags & 0x20:  # Python ignores what a generator raises as it is closed
                left -= 1
                if not left:
                    raise KeyboardInterrupt

    sys.setprofile(tick)
    try:
        call()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


_COMPILERS = tuple(f"tangent_diff.{part}." for part in ("frontend", "transforms", "codegen", "jit.native"))


def lock_is_free():
    found = []

    def take():
        found.append(locking._LOCK.acquire(blocking=False))
        if found[0]:
            locking._LOCK.release()

    thread = threading.Thread(target=take)
    thread.start()
    thread.join()
    return found[0]


@pytest.mark.parametrize(
    ("name", "jit", "wanted"),
    [
        ("looping", False, 2 * X),
        pytest.param("recursive", False, [1.3, 0.9, 0], marks=pytest.mark.thorough),
        pytest.param("looping", True, 2 * X, marks=pytest.mark.thorough),
    ],
)
def test_an_interrupted_compilation_leaves_nothing_behind(write_module, name, jit, wanted):
    if jit:
        pytest.importorskip("tangent_diff.jit.native.entry")
    derivative = grad(getattr(write_module(PROGRAM), name), jit=jit)
    before, count = (gc.isenabled(), sys.getrecursionlimit()), 20
    while (interrupt := interrupted(lambda: derivative(X), count)) is not None:
        assert len(traceback.extract_tb(interrupt.__traceback__)) < 16 and interrupt.__context__ is None
        assert (gc.isenabled(), sys.getrecursionlimit()) == before and lock_is_free()
        count += count // 4
    assert count > 1000
    np.testing.assert_allclose(derivative(X), wanted)


FIRST_KERNEL = """
import signal, sys, traceback
import numpy as np
from tangent_diff import grad

def f(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total

class Interrupting:
    waiting = ["llvmlite.binding.targets", "tangent_diff.jit.native.linking"]  # halfway through each import

    def find_spec(self, name, *rest):
        if name in self.waiting:
            self.waiting.remove(name)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
for _ in range(3):
    try:
        print(grad(f, jit=True)(np.ones(2)))
    except KeyboardInterrupt as interrupt:
        print("short" if len(traceback.extract_tb(interrupt.__traceback__)) < 8 else "long")
"""


@pytest.mark.thorough
def test_an_interrupt_while_the_back_end_loads(tmp_path):
    pytest.importorskip("llvmlite")
    (script := tmp_path / "script.py").write_text(FIRST_KERNEL)
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent), "TANGENT_DIFF_CACHE": str(tmp_path / "kernels")}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["short", "short", "[2. 2.]"], done.stderr
