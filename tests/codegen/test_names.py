"""`d_x` belongs to `x`. The emitted code is traced as it runs, so this trusts nothing that the compiler has noted."""

import contextlib
import copy
import importlib.util
import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import layered
import numpy as np
import pytest
import textbook

from tangent_diff import DifferentiationError, grad, source

CONFORMANCE = Path(__file__).parent.parent / "conformance"
_spec = importlib.util.spec_from_file_location("conformance_run", CONFORMANCE / "run.py")
run = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(run)


def shapes_by_name(call):
    """{(function, name): the shapes that it has had}. A helper's two functions count as one."""
    seen = defaultdict(set)

    def watch(frame, event, argument):
        if not frame.f_code.co_filename.startswith("<generated"):
            return None
        function = frame.f_code.co_filename, re.sub("_(forward|backward)$", "", frame.f_code.co_name)
        for name, value in frame.f_locals.items():
            if type(value) is np.ndarray or isinstance(value, (float, np.floating)):
                seen[function, name].add(np.shape(value))
        return watch

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        call()
    finally:
        sys.settrace(before)
    return seen


def fits(shape, whole):
    """A cotangent is not stretched along the axes on which it is constant."""
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


def false_names(derivative, arguments):
    with warnings.catch_warnings(action="ignore"):
        derivative(*copy.deepcopy(arguments))
        seen = shapes_by_name(lambda: derivative(*copy.deepcopy(arguments)))
    pairs = [(name, shapes, seen.get((function, name[2:]))) for (function, name), shapes in seen.items()]
    return [
        name
        for name, shapes, own in pairs
        if name.startswith("d_") and own and not all(any(fits(shape, whole) for whole in own) for shape in shapes)
    ]


@pytest.mark.parametrize("name", textbook.FUNCTIONS)
def test_textbook_functions(name):
    assert false_names(*textbook.FUNCTIONS[name][:2]) == []


@pytest.mark.thorough
@pytest.mark.parametrize("name", layered.CASES)
def test_layered_models(name):
    function, make = layered.CASES[name]
    assert false_names(grad(function), make()) == []


@pytest.mark.thorough
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=run.label(path, case))
        for path in sorted((CONFORMANCE / "cases").glob("*.py"))
        for case in run.load(path)
        if case.expect is None and not case.refuse
    ],
)
def test_conformance_programs(case):
    with contextlib.suppress(*[DifferentiationError] * case.may_refuse):
        assert false_names(grad(case.fn, case.argnums), case.args(np.random.default_rng(0))) == []


def spelled_out(params, x):
    for W, b, f in zip([params[k] for k in "ac"], [params[k] for k in "bd"], (np.tanh, np.sin), strict=True):
        x = f(x @ W + b)
    return np.sum(x**2)


def test_the_gradient_of_a_leaf_is_named_after_it():
    params = {"a": np.ones((3, 4)), "b": np.ones(4), "c": np.ones((4, 2)), "d": np.ones(2)}
    text = source(grad(spelled_out), params, np.ones((5, 3)))
    assert "'c': d_c, 'd': d_d}" in text and "c = params['c']" in text


def test_the_check_finds_a_false_name():
    scope = {}
    exec(compile("def d_f(W, W_2):\n    d_W = W_2.copy()\n    return d_W", "<generated d_f 0>", "exec"), scope)
    assert false_names(scope["d_f"], (np.ones((2, 3)), np.ones((3, 4)))) == ["d_W"]
