"""Values and two orders of derivative, against those that PyTorch and NNabla computed.

In each case of `golden.json`, `call` on `inputs` gives `outputs`. The gradient of sum(outputs * cotangents) is
`vjp`, and that of sum(vjp * weights) is `second`. `reference` is the expression that `source` evaluated.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad

CASES = json.loads((Path(__file__).parent / "golden.json").read_text())

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cases_with(field):
    return pytest.mark.parametrize("case", [case for case in CASES if field in case], ids=lambda case: case["name"])


def arrays(case, *fields, dtype=np.float64):
    return {name: np.array(value, dtype) for field in fields for name, value in case[field].items()}


@pytest.fixture
def call(case, write_module):
    text = f"from tangent_diff import nn\n\ndef call({', '.join(case['inputs'])}):\n    return {case['call']}\n"
    return write_module(text).call


def pullback(call, case):
    def weighted(d_y, **inputs):
        return np.sum(call(**inputs) * d_y)

    return grad(weighted, argnames=tuple(case["vjp"]))


def assert_golden(found, case, field):
    for got, wanted in zip(found, arrays(case, field).values(), strict=True):
        assert_allclose(got, wanted, rtol=case["tol"], atol=case["tol"], strict=True)


@cases_with("outputs")
def test_value(case, call):
    assert_golden([call(**arrays(case, "inputs"))], case, "outputs")


@cases_with("vjp")
def test_first_order(case, call):
    given = arrays(case, "inputs", "cotangents")
    assert_golden(pullback(call, case)(**given), case, "vjp")
    assert_golden([given[name] for name in case["inputs"]], case, "inputs")


@cases_with("second")
def test_second_order(case, call):
    first, weights = pullback(call, case), [arrays(case, "weights")[f"v_{name}"] for name in case["vjp"]]

    def weighted(**given):
        return sum(np.sum(gradient * weight) for gradient, weight in zip(first(**given), weights, strict=True))

    second = grad(weighted, argnames=tuple(case["second"]))
    assert_golden(second(**arrays(case, "inputs", "cotangents")), case, "second")


@cases_with("vjp")
def test_float32_stays_float32(case, call):
    value = call(**arrays(case, "inputs", dtype=np.float32))
    gradients = pullback(call, case)(**arrays(case, "inputs", "cotangents", dtype=np.float32))
    assert {each.dtype for each in (value, *gradients)} == {np.dtype(np.float32)}
