"""Every public callable of NumPy and `math` is differentiable, has a zero derivative, or is refused for a reason."""

import functools
import inspect
import os
import re
from pathlib import Path

import catalogue
import numpy as np
import pytest
from differences import assert_gradient
from scipy import signal

from tangent_diff import DifferentiationError, grad
from tangent_diff.rules import exclusions
from tangent_diff.rules.signatures import library_signature
from tangent_diff.rules.table import RULES, Composite

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"
GENERATED = "<!-- The rest is generated from the rule table. -->\n\n"


@pytest.mark.parametrize("namespace", catalogue.COMPLETE)
def test_every_name_is_classified(namespace):
    verdicts = catalogue.classify(namespace)
    assert catalogue.DIFFERENTIABLE in verdicts.values()
    assert [name for name, verdict in verdicts.items() if verdict is None] == []


def test_the_page_is_current():
    """In other releases than the page is for, the names that both have are compared."""
    written, _, tables = PAGE.read_text(encoding="utf-8").partition(GENERATED)
    if os.environ.get("RENEW_SNAPSHOTS"):
        tables = catalogue.tables()
        PAGE.write_text(written + GENERATED + tables, encoding="utf-8")
    supported = set(re.findall(r"`(\w+)`", tables.partition("## Zero derivative")[0]))
    assert len(supported) > 450
    if catalogue.releases() in tables:
        assert tables == catalogue.tables(), "renew it with RENEW_SNAPSHOTS=1"
    for namespace, section in re.findall(r"### ([\w.]+)\n\n(.*?)\n\n", tables, re.DOTALL):
        verdicts = catalogue.classify(namespace)
        assert {verdicts[name] for name in re.findall(r"`(\w+)`", section) if name in verdicts} <= {
            catalogue.DIFFERENTIABLE
        }


def test_no_rule_takes_a_positional_argument_for_another():
    wrong = []
    for function, rule in RULES.items():
        if isinstance(rule, Composite) and rule.arrays > 0 and not isinstance(function, np.ufunc):
            ours, theirs = inspect.signature(rule.body).parameters.values(), library_signature(function)[0]
            pairs = zip((each for each in ours if each.kind <= each.POSITIONAL_OR_KEYWORD), theirs, strict=False)
            names = {each.name for each in ours} - {"newshape"}  # NumPy 2.0's name for `shape`
            wrong += [(function, name) for each, name in pairs if each.name != name and name in names]
    assert wrong == []


def calls_on_floats():
    """A call for each function of NumPy without a rule whose derivative is zero, if it takes floating-point arrays."""
    for name, reason in exclusions.ZERO.items():
        function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], np)
        if name.startswith("numpy.") and function and (reason is exclusions.STEPS or "gives integers" in reason):
            for args in ((), (1,), (np.array([0.5, 1.0]),)):
                try:
                    function(np.array([[0.3, 1.2], [-0.7, 2.1]]), *args)
                except (TypeError, ValueError):
                    continue
                yield pytest.param(function, args, id=name)
                break


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("function", "args"), list(calls_on_floats()))
def test_a_zero_derivative_is_no_obstacle(function, args):
    assert_gradient(lambda x: np.sum(x) * np.sum(function(x, *args)), np.array([[0.3, 1.2], [-0.7, 2.1]]), order=1)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("numpy.frombuffer", lambda x: np.sum(np.frombuffer(x))),
        ("numpy.asmatrix", lambda x: np.sum(np.asarray(np.asmatrix(x) * np.asmatrix(x).T))),
        ("numpy.power.reduce", lambda x: np.power.reduce(x)),
        ("ndarray.byteswap", lambda x: np.sum(x.byteswap())),
        ("scipy.signal.unique_roots", lambda x: np.sum(signal.unique_roots(x)[0])),
        ("Generator.beta", lambda x: np.sum(np.random.default_rng(0).beta(x, 2.0))),
    ],
)
def test_a_refusal_gives_its_reason(name, loss):
    with pytest.raises(DifferentiationError) as refusal:
        grad(loss)(np.array([1.5, 2.0]))
    assert exclusions.REFUSED[name] in str(refusal.value)
