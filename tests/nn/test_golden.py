"""Values and two orders of derivative, against those that PyTorch and NNabla computed.

In each case of `golden.json`, `call` on `inputs` gives `outputs`. The gradient of sum(outputs * cotangents) is `vjp`,
and that of sum(vjp * weights), in the inputs and the cotangents, is `second`. `reference` is the expression that
`source` evaluated, and `composed` marks one that was put together from its tensor operations.
"""

import json
import re
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import grad, nn, source, value_and_grad

CASES = json.loads((Path(__file__).parent / "golden.json").read_text())
PROGRAM = """
import numpy as np

from tangent_diff import grad, jvp, nn


def call({inputs}):
    {returns} = {call}
    return [{outputs}]


def first({both}):
    {returns} = {call}
    return {weighted_outputs}


def second({all}):
    g = grad(first, {argnums})({both})
    return {weighted_gradients}


def forward({all}, jit=False):
    def of_varied({varied}):
        return call({inputs})

    return jvp(of_varied, [{varied}], [{directions}], jit=jit)[1]
"""

pytestmark = pytest.mark.usefixtures("no_runtime_warnings")


def cases_with(field, marks=()):
    chosen = [pytest.param(case, id=case["name"], marks=marks) for case in CASES if field in case]
    return pytest.mark.parametrize("case", chosen)


def given(case, *fields, dtype=np.float64, xp=np):
    """Fresh arguments, by name."""
    arrays = {name: np.array(value) for field in fields for name, value in case.get(field, {}).items()}
    arrays = {name: xp.asarray(x.astype(dtype) if x.dtype.kind == "f" else x) for name, x in arrays.items()}
    return arrays | ({"rng": np.random.default_rng(case["seed"])} if "seed" in case else {})


def with_directions(case, **options):
    found = given(case, "inputs", "cotangents", "weights", **options)
    return found | {f"v_{name}": np.cos(found[name]) for name in case["vjp"] if "weights" not in case}


@pytest.fixture
def program(case, write_module):
    varied, both = list(case.get("vjp", ())), list(given(case, "inputs", "cotangents"))
    text = PROGRAM.format(
        call=case["call"],
        returns=case["returns"],
        inputs=", ".join(given(case, "inputs")),
        outputs=", ".join(case["outputs"]),
        both=", ".join(both),
        all=", ".join([*both, *(f"v_{name}" for name in varied)]),
        varied=", ".join(varied),
        directions=", ".join(f"v_{name}" for name in varied),
        argnums=tuple(map(both.index, varied)),
        weighted_outputs=" + ".join(f"np.sum({name} * d_{name})" for name in case["outputs"]),
        weighted_gradients=" + ".join(f"np.sum(g[{k}] * v_{name})" for k, name in enumerate(varied)),
    )
    return write_module(text)


def assert_golden(found, case, field, dtype=np.float64):
    for got, (name, wanted) in zip(found, case[field].items(), strict=True):
        got, wanted, tolerance = cupy.asnumpy(got), np.array(wanted), case["tol"]
        if dtype == np.float32 and wanted.dtype.kind == "f":
            wanted, tolerance = wanted.astype(dtype), 2e-4
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)


def assert_derivative(case, function, field, arguments, **options):
    before = {name: cupy.asnumpy(x).copy() for name, x in arguments.items() if name != "rng"}
    found = grad(function, argnames=tuple(case[field]), **options)(**arguments)
    assert_golden(found, case, field)
    for name, x in before.items():
        assert_array_equal(cupy.asnumpy(arguments[name]), x, err_msg=f"{name} was changed")
    return found


def assert_forward(case, program, **options):
    """Forward mode is the transpose of the golden pullback. Where `second` is known, it holds the very tangents."""
    arguments = with_directions(case)
    tangents = dict(zip(case["outputs"], program.forward(**arguments, **options), strict=True))
    slope = sum(np.sum(tangent * arguments[f"d_{name}"]) for name, tangent in tangents.items())
    terms = [np.array(gradient) * arguments[f"v_{name}"] for name, gradient in case["vjp"].items()]
    assert_allclose(slope, sum(map(np.sum, terms)), rtol=0, atol=case["tol"] * (1 + sum(abs(t).sum() for t in terms)))
    for name, tangent in tangents.items():
        if f"d_{name}" in case.get("second", ()):
            assert_allclose(tangent, case["second"][f"d_{name}"], rtol=case["tol"], atol=case["tol"], err_msg=name)


def test_every_operation_has_a_case():
    assert {name for case in CASES for name in re.findall(r"nn\.(\w+)", case["call"])} == set(nn.__all__)


@cases_with("outputs")
def test_value(case, program):
    for xp in (np, cupy):
        for dtype in (np.float64, np.float32):
            arguments = given(case, "inputs", dtype=dtype, xp=xp)
            found = program.call(**arguments)
            assert_golden(found, case, "outputs", dtype)
            assert xp is np or all(isinstance(each, cupy.ndarray) for each in found)
            assert_golden([arguments[name] for name in case["inputs"]], case | {"tol": 0}, "inputs", dtype)


@cases_with("outputs", pytest.mark.thorough)
def test_value_under_a_derivative(case, program):
    def with_outputs(scale, **arguments):
        return scale * scale, program.call(**arguments)

    for xp in (np, cupy):
        assert_golden(grad(with_outputs, has_aux=True)(1.0, **given(case, "inputs", xp=xp))[1], case, "outputs")


@cases_with("vjp")
def test_first_order(case, program):
    assert_derivative(case, program.first, "vjp", given(case, "inputs", "cotangents"))


@cases_with("second", pytest.mark.thorough)
def test_second_order(case, program):
    assert_derivative(case, program.second, "second", with_directions(case))


@cases_with("vjp", pytest.mark.thorough)
def test_forward_mode(case, program):
    assert_forward(case, program)


@cases_with("vjp", pytest.mark.thorough)
def test_float32_is_never_widened(case, program):
    derivative = value_and_grad(program.first, argnames=tuple(case["vjp"]))
    value, found = derivative(**given(case, "inputs", "cotangents", dtype=np.float32))
    assert value.dtype == np.float32
    assert_golden(found, case, "vjp", np.float32)
    assert ".astype(np.float32)" not in source(derivative) or "random_erase" in case["call"]  # whose draws are wide


@cases_with("vjp", pytest.mark.thorough)
def test_on_the_device(case, program):
    found = assert_derivative(case, program.first, "vjp", given(case, "inputs", "cotangents", xp=cupy))
    assert all(isinstance(each, cupy.ndarray) for each in found)


@cases_with("second", pytest.mark.thorough)
def test_second_order_on_the_device(case, program):
    assert_derivative(case, program.second, "second", with_directions(case, xp=cupy))


@cases_with("vjp", pytest.mark.thorough)
def test_jit(case, program):
    assert_derivative(case, program.first, "vjp", given(case, "inputs", "cotangents"), jit=True)
    assert_forward(case, program, jit=True)
    if "second" in case:
        assert_derivative(case, program.second, "second", with_directions(case), jit=True)


@cases_with("vjp", pytest.mark.thorough)
def test_jit_on_the_device(case, program):
    assert_derivative(case, program.first, "vjp", given(case, "inputs", "cotangents", xp=cupy), jit=True)
    if "second" in case:
        assert_derivative(case, program.second, "second", with_directions(case, xp=cupy), jit=True)
