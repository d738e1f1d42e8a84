"""Refuses a derivative that a branch on exact equality leaves undefined, and finds why a gradient is zero."""

from __future__ import annotations

from typing import Any

from ... import runtime
from ...analysis.dependence import decided_by
from ...frontend.context import Context
from ...ir.builder import Builder
from ...ir.nodes import Function, Merge, Op, Var, operations, variables
from ...ir.primitive import RuleKind
from ...ir.types import FLOAT, FLOAT64, UNKNOWN
from ...rules.core import arithmetic, logic, objects
from ...runtime.errors import Location
from ...transforms.autodiff.activity import Activity, is_inexact
from ...transforms.autodiff.careful import Care
from ...transforms.autodiff.reverse import Backward
from ...transforms.ties.finding import Tie, find_ties
from ...transforms.ties.probing import Tally


class Ties:
    def __init__(self, cx: Context, function: Function, seeds: list[Var], settings: set[Var]) -> None:
        """`settings` are the seeds of Python float attributes, whose gradient may be None instead of a refusal."""
        self._cx, self._seeds, self._settings = cx, seeds, settings
        self.undetermined: set[Var] = set()
        self._slopes: dict[Var, Any] = {}
        found = [
            tie for tie, roots in find_ties(function, seeds) if not (roots <= settings and self._settle(tie, roots))
        ]
        self._tally = Tally(function, found, cx.builder.device) if found else None

    @property
    def are_possible(self) -> bool:
        return self._tally is not None

    def _settle(self, tie: Tie, roots: set[Var]) -> bool:
        """Move an equality test of settings into the guard. False if its sides are not known on entry."""
        left, right = (self._cx.python_number_on_entry(side) for side in tie.sides)
        if left is None or right is None:
            return False
        is_equal = left[1] == right[1]
        self._cx.inputs.guard.require(f"{left[0]} {'==' if is_equal else '!='} {right[0]}")
        self.undetermined.update(roots if is_equal else ())
        return True

    def check(
        self, function: Function, main: Backward, care: Care | None, directions: dict[Var, Any], spares_settings: bool
    ) -> None:
        """Append the tie check to the forward pass. In forward mode, only a slope along `directions` matters."""
        if self._tally is None:
            return
        probe = self._tally.probe(self._seeds, main, care)
        builder, checked = Builder(probe.node.then, self._cx.builder.device), []
        for seed, slope in zip(self._seeds, probe.slopes, strict=True):
            if seed in self.undetermined or (slope is not None and not isinstance(slope, Var) and slope == 0):
                continue
            if spares_settings and seed in self._settings and slope is not None:
                probe.node.merges.append(Merge(slope, 0.0, self._slopes.setdefault(seed, Var(FLOAT64, "slope"))))
                continue
            if seed in directions and slope is not None:
                slope = builder.emit(arithmetic.multiply, slope, builder.emit(logic.not_equal, directions[seed], 0))
            checked.append((seed.name, seed, slope))
        builder.emit(
            objects.observe, runtime.check_ties, (probe.tied, probe.places, probe.shadow, *checked), {}, type_=()
        )
        if isinstance(probe.node.condition, Var) or probe.node.condition:
            function.body.append(probe.node)

    def spared(self, seed: Var, gradient: Any, main: Backward) -> Any:
        """The gradient of a setting, which becomes None at run time if it is undefined."""
        if seed not in self._slopes and not main.may_refuse:
            return gradient
        operands = gradient, self._slopes.get(seed, 0.0), main.shadow if main.may_refuse else None
        return self._cx.builder.emit(objects.observe, runtime.unless_tied, operands, {}, type_=UNKNOWN)


def is_setting(cx: Context, leaf: Any) -> bool:
    source = cx.inputs.source_of(cx.identities.outward(leaf, with_leaves=True))
    return source is not None and source.place[1] and leaf.type == FLOAT


def first_step(function: Function, seeds: list[Var], activity: Activity) -> Location | None:
    """Where the derivative is lost, if the result depends on the arguments only through piecewise constant steps."""
    ops = operations(function.body)
    if any(map(activity.is_active, seeds)) or any(op.derived for op in ops):
        return None
    steps = [
        op for op in ops if _is_step(op) and any(is_inexact(v) and activity.is_varied(v) for v in variables(op.args))
    ]
    for op in steps[:_MOST_STEPS]:
        if op.location and not decided_by(function.body, op.results).isdisjoint(variables(function.result)):
            return op.location
    return None


_MOST_STEPS = 20


def _is_step(op: Op) -> bool:
    primitive = op.primitive
    if primitive is arithmetic.constant_copy or primitive.reads_shape:
        return False
    is_discrete = primitive is objects.foreign and not any(map(is_inexact, op.results))
    return bool(op.results) and (primitive.derivative is RuleKind.ZERO or is_discrete)
