"""An exported module gives the derivative's numbers without this package, and refuses what it cannot do."""

import ast
import collections
import dataclasses
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import showcase
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from tangent_diff import DifferentiationError, export, grad, hessian, hvp, jacobian, nn, on_grad, value_and_grad
from tangent_diff.codegen.namespace import Namespace
from tangent_diff.inspecting.helpers import Helpers

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def exported(tmp_path):
    def load(df, *args, **kwargs):
        export(df, path := tmp_path / "exported.py", *args, **kwargs)
        text, scope = path.read_text(), {}
        assert "tangent_diff" not in text
        exec(compile(text, path, "exec"), scope)
        return scope[df.__name__]

    return load


@pytest.mark.parametrize("function", showcase.FUNCTIONS)
def test_it_gives_the_same_numbers(exported, function):
    df = value_and_grad(function, (0, 1))
    assert_equal(
        exported(df, *showcase.arguments(function))(*showcase.arguments(function)), df(*showcase.arguments(function))
    )


@pytest.mark.parametrize(("kind", "args"), [(jacobian, (X,)), (hessian, (X,)), (hvp, (X, X[::-1]))])
def test_other_kinds_of_derivative(exported, kind, args):
    df = kind(lambda x: np.sum(np.sin(x) * x[::-1]))
    assert_array_equal(exported(df, *args)(*args), df(*args))


def classifier(kernel, images, labels):
    blocks = nn.max_pool2d(nn.relu(nn.conv2d(images, kernel)), 2)  # the helpers have a function of this name
    return np.mean(nn.softmax(blocks.reshape(len(images), -1))[:, labels])


def test_it_runs_where_the_package_cannot_be_imported(tmp_path):
    rng = np.random.default_rng(0)
    args = rng.normal(size=(3, 2, 3, 3)), rng.normal(size=(4, 2, 6, 6)), np.array([0, 5])
    export(grad(classifier), tmp_path / "d_classifier.py", *args)
    other = args[0], rng.normal(size=(7, 2, 8, 8)), args[2]
    np.savez(tmp_path / "args.npz", *other)
    program = """if True:
        import sys
        sys.modules.update(tangent_diff=None, gast=None, scipy=None)
        import numpy as np
        from d_classifier import d_classifier
        np.save("out.npy", d_classifier(*np.load("args.npz").values()))
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), grad(classifier)(*other))


def test_every_helper_can_be_copied():
    from tangent_diff import runtime

    helpers = Helpers(namespace := Namespace())
    wanted = [
        name
        for name, each in vars(runtime).items()
        if callable(each) and name not in ("forward", "backward", "if_pure", "Role", "_ROLE")
    ]
    names = [helpers.member(runtime.__name__, name) for name in wanted]
    parts = ["from __future__ import annotations", *namespace.import_lines([*helpers.imports]), *helpers.definitions]
    exec(text := "\n".join(parts), scope := {})
    assert [type(scope[name]) for name in names] == [type(getattr(runtime, name)) for name in wanted]
    checked = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821,F811", "-"]
    if importlib.util.find_spec("ruff"):
        assert subprocess.run(checked, input=text, text=True).returncode == 0


Pair = collections.namedtuple("Pair", "weights shift")


class Settings:
    def __init__(self):
        self.scale, self.log = np.float32(1.5), sys.stderr

    def apply(self, x):
        return self.scale * x


CONSTANTS = {
    "float": 0.1,
    "not finite": np.array([np.inf, -0.0, np.nan]),
    "long double": np.longdouble(1) / 3,
    "float32": np.array([0.1, 0.2, 0.3], np.float32),
    "complex": np.array([1 + 2j, -0.5j, 3]),
    "large": np.asfortranarray(np.random.default_rng(0).normal(size=(40, 3))),
    "empty": np.zeros((0, 3)),
}


@pytest.mark.parametrize("constant", CONSTANTS.values(), ids=CONSTANTS)
def test_constants_are_exact(exported, constant):
    df = grad(lambda x: np.sum(np.real(constant * x**2)))
    assert_array_equal(exported(df, X)(X), df(X), strict=True)


def test_containers_objects_and_names_of_builtins(exported):
    len, sum = {"pair": Pair(X, 0.5), "more": [X + 1, (2.0, 3)]}, Settings()
    matrix = scipy.sparse.csr_array(np.tri(3))

    def f(x):
        y = sum.apply(x) * len["pair"].weights + len["pair"].shift + len["more"][0] * len["more"][1][0]
        return np.sum(scipy.special.erf(matrix @ y) * nn.softmax(y))

    assert_array_equal(exported(grad(f), X)(X), grad(f)(X))


def test_constants_are_as_they_were_at_export(exported):
    weights, rng = np.ones(3), np.random.default_rng(3)
    df = grad(lambda x: np.sum(weights * x * rng.normal(size=3)))
    d_f = exported(df, X)
    wanted = [df(X), df(X)]
    weights[:] = 7
    assert_array_equal([d_f(X), d_f(X)], wanted)


def test_a_write_into_constants_that_shared_memory_does_not_pass(exported):
    state = np.ones(4)
    head = state[:3]

    def f(x):
        state[0] += 1.0
        return np.sum(head * x)

    with pytest.raises(ValueError, match="read-only"):
        exported(grad(f), X)(X)


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    layers: dict


def test_the_users_classes_come_from_the_arguments(exported):
    df = grad(lambda model, steps: np.sum(model.weights * model.layers["pair"].weights) * len(steps))
    model = Model(X, {"pair": Pair(2 * X, 0.5)})
    d_f = exported(df, model, range(3))
    found = d_f(model, range(2, 7))
    assert (type(found), type(found.layers["pair"])) == (Model, Pair)
    assert_array_equal(found.weights, 10 * X)
    for other in (Model(X, {}), Model(X, {"pair": (X, 0.5)}), {"weights": X}):
        with pytest.raises(TypeError, match="exported for"):
            d_f(other, range(3))


@pytest.mark.parametrize(
    "args",
    [(X.astype(np.float32), X), (X[None], X), (X[:1], X), (list(X), X), (X, 2.0), (X, np.ma.array(X))],
    ids=["dtype", "rank", "length 1", "list", "scalar", "subclass"],
)
def test_it_rejects_other_arguments(exported, args):
    d_f = exported(grad(lambda x, y: np.sum(x * y)), X, X)
    assert_array_equal(d_f(np.ones(5), np.arange(5.0)), np.arange(5.0))
    with pytest.raises(TypeError, match=r"exported for d_lambda\(x: float64\[:\], y: float64\[:\]\)"):
        d_f(*args)


def test_it_rejects_a_value_that_was_compiled_in(exported):
    d_f = exported(grad(lambda x, *, axis: np.sum(np.sum(x, axis) ** 2)), x := np.tri(2), axis=0)
    assert_array_equal(d_f(x, axis=0), [[4, 2], [4, 2]])
    with pytest.raises(TypeError, match="exported for"):
        d_f(x, axis=1)


def test_jit_exports_the_numpy_form(exported, tmp_path):
    args = showcase.arguments(showcase.walk)
    assert_allclose(exported(grad(showcase.walk, jit=True), *args)(*args), grad(showcase.walk)(*args))
    text = (tmp_path / "exported.py").read_text()
    assert "NumPy form" in text and "tangent_diff.jit" not in text


def test_arguments_are_guessed(exported):
    assert_array_equal(exported(grad(lambda x: np.sum(x * x)))(np.tri(2)), 2 * np.tri(2))


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def hooked(x):
    return on_grad(x, Path("log").write_text) ** 2


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (power, (2.0, 3), r"(?s)compiled only at run time.*test_export.py.*power\(x, n - 1\)"),
        (lambda x: x.lenght, (X,), "raises AttributeError.*lenght"),
        (hooked, (2.0,), r"(?s)cannot be exported.*on_grad\(x"),
        (lambda x, g: g(x), (2.0, lambda x: x * x), "takes a function as an argument"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, function, args, message):
    (path := tmp_path / "old.py").write_text("old")
    with pytest.raises(DifferentiationError, match=message):
        export(grad(function), path, *args)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["old.py"])


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "old.py").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="old.py"):
        export(grad(np.sin), path, 1.0)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["old.py"])


def test_mistakes(tmp_path):
    with pytest.raises(TypeError, match=r"Write export\(grad\(f\)"):
        export(power, tmp_path / "d.py", 1.0)
    with pytest.raises(TypeError, match="takes a path"):
        export(grad(np.sin), 1.0)


def test_only_numpy_is_imported(exported, tmp_path):
    exported(grad(showcase.loss), *showcase.arguments(showcase.loss))
    tree = ast.parse((tmp_path / "exported.py").read_text())
    assert [ast.unparse(node) for node in tree.body if not isinstance(node, ast.FunctionDef)] == ["import numpy as np"]
