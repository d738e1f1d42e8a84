"""A short, seeded run of the fuzzer's programs on semantics, and proof that their oracles can fail."""

import ast
import builtins
import random
import textwrap

import numpy as np
import pytest

import tangent_diff

from .__main__ import replay
from .campaign import report
from .oracles import Fault, Undecided
from .programs import loaded
from .semantics.calls import Call, with_held_reads
from .semantics.campaign import SemanticsCampaign, shrink
from .semantics.inputs import SETTINGS
from .semantics.oracles import Plan, Refused, check
from .semantics.templates import FAMILIES
from .semantics.writer import complete, write

PROGRAMS_PER_SEED = 80
USUAL = {name: values[0] for name, values in SETTINGS.items()}


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2, 3))])
def test_random_programs(seed):
    reports = []
    campaign = SemanticsCampaign(seed, shrink_seconds=0.0, on_report=reports.append)
    campaign.run(PROGRAMS_PER_SEED)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports[:3]])
    assert campaign.tally["right to order 1"] >= 0.6 * PROGRAMS_PER_SEED, campaign.summary()


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_define_every_name_that_they_use(family):
    for seed in range(40):
        functions = write(random.Random(seed), [family])
        names = {node.id for node in ast.walk(ast.parse(functions)) if isinstance(node, ast.Name)}
        with loaded(complete(functions)) as program:
            Call(program, USUAL, ()).arguments()
            code = program.f.__code__
            assert names & set(code.co_names) <= {*vars(program), *vars(builtins), *code.co_varnames}


def function(body: str) -> str:
    return f"def f():\n{textwrap.indent(body, '    ')}"


def verdict(body: str, *calls: dict, mode: str = "value_and_grad", order: int = 1) -> str:
    plan = Plan(tuple(USUAL | each for each in calls or [{}]), (mode,), order)
    try:
        return f"right to order {check(complete(function(body)), plan)}"
    except Fault as fault:
        return fault.kind


@pytest.fixture
def sabotage(monkeypatch):
    """`sabotage(fake)` makes each derivative run `fake(real derivative, *args)`."""

    def install(fake, mode="value_and_grad"):
        real = getattr(tangent_diff, mode)

        def derive(*args, **options):
            derivative = real(*args, **options)
            return lambda *args: fake(derivative, *args)

        monkeypatch.setattr(tangent_diff, mode, derive)

    return install


@pytest.mark.parametrize("mode", ["value_and_grad", "grad", "jvp"])
def test_right_derivative_passes(mode):
    body = "seen = [n]\nLOG.append(n)\nprint(n)\nreturn np.sum(np.sin(x) * t) * record.b, seen"
    assert verdict(body, {}, {"length": "0"}, {"dtype": "np.float32"}, mode=mode, order=2) == "right to order 2"


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda value, aux, gradient: (value + 1e-6, aux, gradient), "wrong value"),
        (lambda value, aux, gradient: (np.array(value), aux, gradient), "wrong type of value"),
        (lambda value, aux, gradient: (float(value), aux, gradient), "wrong type of value"),
        (lambda value, aux, gradient: (value, [1], gradient), "wrong aux"),
        (lambda value, aux, gradient: (value, [0.0], gradient), "wrong type of aux"),
        (lambda value, aux, gradient: (value, aux, gradient + [1e-4, 0, 0]), "wrong slope"),
        (lambda value, aux, gradient: (value, aux, gradient * np.nan), "slope is not finite"),
        (lambda value, aux, gradient: (value, aux, gradient.astype(np.float32)), "wrong structure"),
    ],
)
def test_wrong_result_is_found(sabotage, spoil, kind):
    def fake(derivative, *args):
        (value, aux), (gradient,) = derivative(*args)
        value, aux, gradient = spoil(value, aux, gradient)
        return (value, aux), (gradient,)

    sabotage(fake)
    assert verdict("seen = [n]\nreturn np.sum(x**2), seen") == kind


@pytest.mark.parametrize(
    ("extra", "kind"),
    [
        (lambda state: print(), "wrong side effect"),
        (lambda state: np.save("stray.npy", 0), "wrong side effect"),
        (lambda state: state.update(calls=1), "wrong side effect"),
        (lambda state: state.update(calls=False), "wrong type of side effect"),
        (lambda state: state.update(w=state["w"].copy()), "wrong identity of side effect"),
    ],
)
def test_wrong_side_effect_is_found(sabotage, extra, kind):
    sabotage(lambda derivative, x, state: (derivative(x, state), extra(state))[0], "grad")
    assert verdict("return np.sum(x * state['w'])", mode="grad") == kind


def test_side_effect_that_an_exception_undoes_is_found(sabotage):
    sabotage(lambda derivative, x, work: derivative(x, work.copy()))
    assert verdict("work[0] = 1.0\nreturn x[5]") == "wrong side effect before an exception"


def test_lost_exception_is_found(sabotage):
    sabotage(lambda derivative, x, n: derivative(x, 1))
    assert verdict("return x[n]", {"n": "3"}) == "lost IndexError"


def test_exception_of_another_class_is_found(sabotage):
    sabotage(lambda derivative, x: {}[0])
    assert verdict("return x[5]") == "raises KeyError for IndexError"


def test_ignored_errstate_is_found(sabotage):
    sabotage(lambda derivative, *args: np.errstate(all="ignore")(derivative)(*args))
    assert verdict("return np.sum(np.log(x - 5))", {"errors": "'raise'"}) == "lost FloatingPointError"


def test_derivative_that_remembers_its_first_call_is_found(sabotage):
    first = {}
    sabotage(lambda derivative, x, n: derivative(x, first.setdefault(derivative, n)))
    assert verdict("return x[n]", {"n": "0"}, {"n": "1"}) == "depends on earlier calls"


def test_only_a_documented_refusal_is_excused(sabotage):
    def refuse(derivative, x):
        raise tangent_diff.DifferentiationError("a negative float to a fractional power")

    sabotage(refuse)
    assert verdict("return np.sum(x)").startswith("refused")
    with pytest.raises(Refused):
        verdict("return np.sum(x**2)")


def test_invalid_program_is_not_blamed_on_the_compiler():
    with pytest.raises(Undecided):
        verdict("return missing")


@pytest.mark.parametrize(
    ("body", "leaf", "factor"),
    [
        ("return np.sum(model.forward(2.0))", "model.w", 2.0),
        ("return np.sum(monitor.model.w + CURRENT.w + twin.w)", "model.w", 2.0),
        ("return np.sum(state['w'] + SHARED['w'] + same_state['w'])", "state['w']", 1.0),
        ("state['w'] = 3.0 * state['w']\nreturn np.sum(SHARED['w'])", "state['w']", 3.0),
        ("return np.sum(x + same_x)", "x", 1.0),
    ],
)
def test_differences_follow_the_references_that_carry_a_derivative(body, leaf, factor):
    with loaded(with_held_reads(complete(function(body)))) as program:
        call = Call(program, USUAL | {"binding": "'partial of a leaf'"}, ("x", "model", "state"))
        slope, _ = call.slope(program.f, program)
    assert slope == pytest.approx(factor * call.direction[leaf.replace("'", '"')].sum())


def test_failure_is_shrunk_and_replayed(sabotage, tmp_path, monkeypatch):
    sabotage(lambda derivative, *args: (derivative(*args), print())[0])
    functions, plan = function("LOG.append(n)\nreturn np.sum(x)"), Plan((USUAL,), ("value_and_grad",))
    with pytest.raises(Fault) as caught:
        check(complete(functions), plan)
    smaller, plan, fault = shrink(functions, plan, caught.value, 60.0)
    assert smaller == function("return np.sum(x)")
    (path := tmp_path / "failure.py").write_text(report(smaller, plan, fault, complete))
    assert replay([path]) == 1
    monkeypatch.undo()
    assert replay([path]) == 0
