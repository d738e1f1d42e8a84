"""A short, seeded run of the fuzzer, and proof that its oracles can fail."""

import pytest

import tangent_diff
from tangent_diff.driver import lean_calls
from tangent_diff.rules.core import rows
from tangent_diff.rules.core.indexing import view
from tangent_diff.runtime.sparsity.graph import Graph
from tangent_diff.transforms import pipeline
from tangent_diff.transforms.batching.stacks import Stacks

from . import models, numerical
from .campaign import Campaign
from .oracles import Fault, Plan, Undecided, check
from .planting import PlantingCampaign
from .programs import complete
from .shrinker import shrink

PROGRAMS_PER_SEED = 25
SMOOTH = "def f():\n    x[0] = x[1] * x[2]\n    return np.sin(x) @ WEIGHTS"
# A derivative that differences cannot confirm stands in for a faulty compiler.
HOLD = "from tangent_diff import stop_gradient as hold\n"


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2, 3))])
def test_random_programs(seed):
    reports = []
    campaign = Campaign(seed, shrink_seconds=3.0, reports_per_kind=1, on_report=reports.append)
    campaign.run(PROGRAMS_PER_SEED)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert campaign.tally["right to order 2"] >= 0.9 * PROGRAMS_PER_SEED, campaign.summary()


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2, 3))])
def test_programs_with_planted_data(seed):
    reports = []
    campaign = PlantingCampaign(seed, shrink_seconds=3.0, reports_per_kind=1, on_report=reports.append)
    campaign.run(PROGRAMS_PER_SEED)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert sum(campaign.tally[f"right to order {k}"] for k in (1, 2)) >= 0.9 * PROGRAMS_PER_SEED, campaign.summary()


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2, 3))])
def test_random_models(seed):
    reports = []
    tally = models.run(seed, 5, reports.append)
    assert not reports, "\n\n".join(reports)
    assert tally["kept"]


def test_gradients_of_layers_in_the_wrong_order_are_found(monkeypatch):
    monkeypatch.setattr(rows.listed, "spell", lambda py, tape, is_reversed: tape if is_reversed else tape[::-1])
    assert models.run(0, 3, [].append)["faulty"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2))])
def test_programs_with_statements_left_to_run_time(seed):
    reports = []
    campaign = Campaign(seed, order=1 + (seed == 2), max_statements=2, outlining_share=1.0, on_report=reports.append)
    campaign.run(10)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert campaign.tally[f"right to order {campaign.order}"] >= 8, campaign.summary()


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2, 3))])
def test_sparse_matrices_equal_dense_ones(seed):
    reports = []
    campaign = Campaign(seed, max_statements=2, sparse_share=1.0, shrink_seconds=3.0, on_report=reports.append)
    campaign.run(10)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert campaign.tally["right to order 2"] >= 8, campaign.summary()


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.thorough) for k in (1, 2))])
def test_batches_equal_loops(seed):
    reports, families = [], ("bindings", "aliases", "writes", "control", "returns", "exits")
    options = {"batched_share": 1.0, "shrink_seconds": 3.0, "on_report": reports.append}
    campaign = Campaign(seed, order=1, families=families, max_statements=2, **options)
    campaign.run(10)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert campaign.tally["right to order 1"] >= 8, campaign.summary()


def test_a_batch_that_mixes_its_examples_is_found(monkeypatch):
    whole = Stacks.whole
    monkeypatch.setattr(Stacks, "whole", lambda at, *args: at.emit(view, whole(at, *args), (slice(None, None, -1),)))
    assert fault_of("def f():\n    return np.sin(x) @ WEIGHTS", Plan(order=1, batched=True)).kind == "wrong vmap"


def test_a_pattern_that_lacks_an_entry_is_found(monkeypatch):
    monkeypatch.setattr(Graph, "either", lambda graph, first, second: first)
    assert fault_of(SMOOTH, Plan(order=1, sparse=True)).kind == "wrong sparse matrix"


def test_careful_tier_on_ordinary_programs(monkeypatch):
    """Each lean run is taken to have failed, so its changes must be undone too."""
    monkeypatch.setattr(lean_calls, "_result_test", lambda *operands: "False")
    reports = []
    campaign = Campaign(5, max_statements=2, shrink_seconds=3.0, reports_per_kind=1, on_report=reports.append)
    campaign.run(10)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])


@pytest.mark.thorough
def test_random_programs_at_third_order():
    reports = []
    campaign = Campaign(4, order=3, max_statements=2, shrink_seconds=3.0, on_report=reports.append)
    campaign.run(10)
    assert not campaign.faults, "\n\n".join([campaign.summary(), *reports])
    assert campaign.tally["right to order 3"] >= 8, campaign.summary()


def fault_of(functions: str, plan: Plan | None = None) -> Fault:
    with pytest.raises(Fault) as caught:
        check(complete(functions), plan or Plan())
    return caught.value


def test_third_order_can_be_checked():
    assert check(complete(SMOOTH), Plan(order=3, plain_order=3)) == 3


# The second is x ** 2 to first order only.
@pytest.mark.parametrize(("result", "order"), [("x[0] + 1e-4 * hold(x[1])", 1), ("hold(x) @ (2 * x - hold(x))", 2)])
def test_wrong_slope_is_found_at_its_order(result, order):
    fault = fault_of(f"{HOLD}def f():\n    return {result}")
    assert (fault.kind, fault.order) == ("wrong slope", order)


def test_side_effect_that_happens_twice_is_found(monkeypatch):
    real = tangent_diff.value_and_grad

    def calls_again(f, argnums, jit):
        return lambda *args: (real(f, argnums)(*args), f(*args))[0]

    monkeypatch.setattr(tangent_diff, "value_and_grad", calls_again)
    assert fault_of("def f():\n    work[0] += 1.0\n    return x[0]").kind == "wrong side effect"


def test_difference_between_the_paths_is_found(monkeypatch):
    real = tangent_diff.value_and_grad

    def drifts_unless_optimised(f, argnums, jit):
        def derivative(*args):
            value, (gradient,) = real(f, argnums)(*args)
            return value, (gradient + 1e-8 * bool(pipeline.settings.disabled),)

        return derivative

    monkeypatch.setattr(tangent_diff, "value_and_grad", drifts_unless_optimised)
    assert fault_of(SMOOTH, Plan(order=1)).kind == "wrong between paths"


def test_plain_path_is_compiled_afresh_without_the_passes(monkeypatch):
    verified = []
    monkeypatch.setattr(pipeline, "verify", lambda *_: verified.append(frozenset(pipeline.settings.disabled)))
    check(complete(SMOOTH), Plan(order=1))
    assert set(verified) == {frozenset(), frozenset(pipeline.PASSES)}


def test_refusal_is_a_fault():
    assert fault_of("def f():\n    return eval('x[0]') * x[1]").kind.startswith("refused")


@pytest.mark.parametrize("result", ["x[4]", "np.exp(30 + x[0])", "np.sin(1e5 * x[0])"])
def test_invalid_or_wild_program_is_not_blamed_on_the_compiler(result):
    with pytest.raises(Undecided):
        check(complete(f"def f():\n    return {result}"), Plan())


def test_shrinking_keeps_only_the_cause():
    functions = f"{HOLD}def f():\n    for k in range(2):\n        work[k] = t\n        v = hold(x)\n    return v[0] + t"
    smaller, _, _ = shrink(functions, Plan(), fault_of(functions), seconds=60.0)
    assert smaller.endswith("def f():\n    v = hold(x)\n    return v[0]")


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(k, marks=pytest.mark.thorough) for k in range(4, 60))])
def test_tuning_and_kernels_change_no_result(seed, jit):
    numerical.check(seed, jit)
