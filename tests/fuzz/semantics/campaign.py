"""Runs many small programs. Each has a seed of its own, so a run can be split or repeated."""

import collections
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..campaign import Campaign, report
from ..oracles import Fault, Undecided
from ..shrinker import minimise
from .inputs import draw_calls
from .oracles import Plan, Refused, check
from .templates import FAMILIES
from .writer import complete, write

_UNSHRUNK_PER_KIND = 10
_MODES = [("value_and_grad",)] * 5 + [("grad",)] * 4 + [("value_and_grad", "grad")]


def shrink(functions: str, plan: Plan, fault: Fault, seconds: float) -> tuple[str, Plan, Fault]:
    """A smaller program with the same kind of fault, and that fault."""

    def still_fails(candidate: str) -> bool:
        nonlocal fault
        try:
            check(complete(candidate), plan)
        except Fault as found:
            if found.kind == fault.kind:
                fault = found
                return True
        except Exception:  # an edit can break the program in any way, its `arguments` included
            pass
        return False

    return minimise(functions, still_fails, seconds, complete), plan, fault


@dataclass
class SemanticsCampaign(Campaign):
    families: Sequence[str] = tuple(FAMILIES)
    shrink_seconds: float = 1.0
    reports_per_kind: int = 1  # that are shrunk
    history_share: float = 0.15
    higher_share: float = 0.03  # at second order, and as many in forward mode
    seen: set[int] = field(default_factory=set)
    by_family: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)

    def draw(self, number: int) -> tuple[str, Plan, str]:
        """A program, its plan, and its family if it has only one."""
        choices = random.Random(f"{self.seed}.{number}")
        size = min(choices.choice([1, 1, 1, 1, 2, 2, 3, 4]), self.max_statements)
        weights = [3 if name in ("reflection", "numbers", "objects", "errors") else 1 for name in self.families]
        families = choices.choices(self.families, weights, k=size)
        functions = write(choices, families)
        has_history = choices.random() < self.history_share * (5 if "history" in families else 1)
        calls = draw_calls(choices, complete(functions), choices.choice([2, 2, 3, 4]) if has_history else 1)
        modes = ("jvp",) if choices.random() < self.higher_share else choices.choice(_MODES)
        order = 2 if self.order > 1 and choices.random() < self.higher_share else 1
        plan = Plan(calls, modes, order, choices.random() < self.jit_share)
        return functions, plan, families[0] if len(set(families)) == 1 else "mixed"

    def run(self, count: int) -> None:
        for number in range(100 * count):
            functions, plan, family = self.draw(number)
            if (key := hash((functions, repr(plan)))) not in self.seen:
                self.seen.add(key)
                self.judge(functions, plan, family)
                self.on_progress()
            if len(self.seen) == count:
                return

    def judge(self, functions: str, plan: Plan, family: str = "mixed") -> None:
        try:
            order = check(complete(functions), plan)
            self.tally[f"right to order {order}" if order else "right, with no slope to check"] += 1
        except Refused as reason:
            self.tally[f"refused as documented ({reason})"] += 1
        except Undecided as reason:
            self.tally[f"undecided ({reason})"] += 1
        except Fault as fault:
            self.tally["faulty"] += 1
            self.faults[fault.kind] += 1
            self.by_family[fault.kind, family] += 1
            if self.shrink_seconds and self.faults[fault.kind] <= self.reports_per_kind:
                self.on_report(report(*shrink(functions, plan, fault, self.shrink_seconds), complete))
            elif self.by_family[fault.kind, family] <= _UNSHRUNK_PER_KIND:
                self.on_report(report(functions, plan, fault, complete))

    def describe(self, kind: str) -> str:
        counts = [f"{family} {count}" for (each, family), count in self.by_family.most_common() if each == kind]
        return f"{kind}  [{', '.join(counts)}]"
