"""Runs many programs, and keeps going after a fault."""

import collections
import random
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import hypothesis
from hypothesis import strategies as st

from tangent_diff.transforms.pipeline import PASSES

from .generator import CHOICES, programs
from .grammar import FAMILIES
from .oracles import Fault, Plan, Undecided, check
from .programs import complete
from .shrinker import shrink

_BATCH = 200  # Hypothesis remembers every choice of a run


def plans(
    order: int,
    jit_share: float = 0.0,
    outlining_share: float = 0.0,
    sparse_share: float = 0.0,
    batched_share: float = 0.0,
) -> st.SearchStrategy[Plan]:
    """The plain path lacks every pass, or just one. It and forward mode are dear, so some plans skip them."""

    def make(choices: random.Random) -> Plan:
        with_value, plain_order = choices.choice([True, False]), choices.choice([0, 1, 1, order])
        disabled = choices.choice([(*PASSES,), (choices.choice([*PASSES]),)])
        forward_order, magnify = choices.choice([0, 0, 0, 0, 1, 1, 1, order]), choices.choice([1, 32, 1 << 13])
        jit, outlined = (
            choices.random() < jit_share,
            choices.choice([0.15, 0.3, 0.6]) * (choices.random() < outlining_share),
        )
        options = {"outlined": outlined, "sparse": choices.random() < sparse_share}
        options["batched"] = choices.random() < batched_share
        return Plan(order, with_value, disabled, forward_order, plain_order, magnify, jit, **options)

    return CHOICES.map(make)


def draw_cases(count: int, seed: str, cases: st.SearchStrategy) -> list:
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def collect(case: object) -> None:
        drawn.append(case)

    collect()
    return drawn


def report(functions: str, plan: object, fault: Fault, complete: Callable[[str], str] = complete) -> str:
    """A module that `--replay` accepts."""
    return f"{textwrap.indent(str(fault).strip(), '# ', lambda _: True)}\n{complete(functions)}PLAN = {vars(plan)}\n"


@dataclass
class Campaign:
    seed: int = 0
    families: Sequence[str] = tuple(FAMILIES)
    order: int = 2
    max_statements: int = 4
    shrink_seconds: float = 15.0
    jit_share: float = 0.0
    outlining_share: float = 0.0
    sparse_share: float = 0.0
    batched_share: float = 0.0
    reports_per_kind: int = 3
    on_report: Callable[[str], None] = print
    on_progress: Callable[[], None] = lambda: None
    tally: collections.Counter[str] = field(default_factory=collections.Counter)
    faults: collections.Counter[str] = field(default_factory=collections.Counter)

    def cases(self) -> st.SearchStrategy:
        return st.tuples(
            plans(self.order, self.jit_share, self.outlining_share, self.sparse_share, self.batched_share),
            programs(self.families, self.max_statements),
        )

    def run(self, count: int) -> None:
        """Checks `count` different programs."""
        cases = self.cases()
        seen: set[int] = set()
        while len(seen) < count:
            before = len(seen)
            for plan, functions in draw_cases(min(count + 20, _BATCH), f"{self.seed}.{before}", cases):
                if hash(functions) not in seen and len(seen) < count:
                    seen.add(hash(functions))
                    self.judge(functions, plan)
                    self.on_progress()
            if len(seen) == before:
                return  # the chosen families have no more programs of this size

    def judge(self, functions: str, plan: Plan) -> None:
        try:
            self.tally[f"right to order {check(complete(functions), plan)}"] += 1
        except Undecided as reason:
            self.tally[f"undecided ({reason})"] += 1
        except Fault as fault:
            self.tally["faulty"] += 1
            self.faults[fault.kind] += 1
            # Wrong numbers all look alike, whatever their cause, so each is reported.
            if self.faults[fault.kind] <= self.reports_per_kind or fault.kind.startswith("wrong"):
                self.on_report(report(*shrink(functions, plan, fault, self.shrink_seconds)))

    def describe(self, kind: str) -> str:
        return kind

    def summary(self) -> str:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in self.tally.most_common())
        faults = [f"{count:6}  {self.describe(kind)}" for kind, count in self.faults.most_common()]
        return "\n".join([f"{self.tally.total()} programs, seed {self.seed}: {outcomes}", *faults])
