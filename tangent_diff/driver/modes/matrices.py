"""Dense Jacobians and Hessians, and the Laplacian."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import runtime
from ...frontend.context import Context
from ...frontend.flow.control import branch, truth
from ...frontend.values import MISSING, Derived
from ...ir.cloning import instantiate
from ...ir.nodes import Function, Loop, Var, numeric_type, operations, walk
from ...ir.types import is_array_type
from ...rules.core import custom_rules, objects
from ...transforms.autodiff.custom_rules import needs_rows
from ...transforms.autodiff.forward import Unit
from ...transforms.autodiff.terms import is_complex
from ...transforms.autodiff.transposing import variable_like
from . import assembly, blocks, linear, trees
from .arguments import locate, refuse
from .forward_pass import ForwardPass
from .linear import Result

_RUN_TIME_CALLS = objects.call, objects.query
_FEW = 8  # columns that get code of their own, in which the zeros of a unit vector cost nothing
_MOST_STEPS = 2400  # of all such columns together
_MOST_CARRIED = 128  # columns that a loop carries at once; for more, a tape is read a block of columns at a time


def _size(cx: Context, leaves: Any) -> Any:
    return functools.reduce(functools.partial(cx.call, operator.add), [cx.call(np.size, leaf) for leaf in leaves], 0)


class _Jacobian:
    """Each method gives, for each leaf of the result, a block for each seed."""

    def __init__(self, cx: Context, forward: ForwardPass, has_aux: bool) -> None:
        self._cx, self._forward, self.seeds = cx, forward, tuple(forward.seeds)
        self._is_nested = bool(cx.transforming or cx.inputs.shared)
        with cx.uncaught():  # forward mode needs them ahead of the function; otherwise they are dead code
            self._units = {seed: self._all_units(seed) for seed in self.seeds if numeric_type(seed).ndim}
        self.result: Result = linear.traced_result(cx, forward, has_aux)

    def _all_units(self, seed: Var) -> Var:
        count = self._cx.length(seed, None)
        return blocks.Units(seed).block(self._cx.builder, 0, count, count if type(count) is int else count.type.length)

    def _has_inputs(self, most: int) -> bool:
        with self._cx.builder.into([]):
            return self._cx.specialise(self._cx.call(operator.le, _size(self._cx, self.seeds), most)) is True

    def _prefers_rows(self) -> Any:
        """Whether there are no more rows than columns. MISSING if only run time can tell."""
        cx = self._cx
        with cx.builder.into([]):  # only the guard is kept
            found = cx.specialise(cx.call(operator.le, _size(cx, self.result.leaves), _size(cx, self.seeds)))
        return False if found is MISSING and self._has_inputs(_FEW) else found

    def blocks(self, mode: str, runs_hooks: bool) -> Any:
        """Hooks run only in a backward pass, so with hooks the Jacobian is built by rows, whatever the mode."""
        cx, forward = self._cx, self._forward
        # Unit vectors span only real spaces, so a complex side decides the mode.
        takes_complex, gives_complex = (any(map(is_complex, side)) for side in (self.seeds, self.result.leaves))
        if takes_complex and gives_complex:
            refuse(cx, *trees.NO_JACOBIAN)
        is_hooked = runs_hooks and needs_rows(forward.nodes)
        may_be_hooked = runs_hooks and any(op.primitive in _RUN_TIME_CALLS for op in operations(forward.nodes))
        if is_hooked and gives_complex:
            refuse(cx, *linear.NO_ROWS)
        if takes_complex or gives_complex or is_hooked or (may_be_hooked and self._is_nested):
            by_rows = not gives_complex
        else:
            by_rows = self._prefers_rows() if mode == "auto" else mode == "reverse"
        if by_rows is False and not may_be_hooked and (found := self._without_a_tape()):
            return found
        # Only run time can tell whether its calls meet a hook.
        met_one = may_be_hooked and by_rows is not True and linear.meets_hooks(cx, forward)
        if gives_complex:
            refusal = functools.partial(cx.emit, objects.observe, runtime.refuse, linear.NO_ROWS, {}, type_=())
            branch(cx, met_one, refusal, lambda: ())
        elif by_rows is MISSING:
            is_wide = cx.call(operator.le, _size(cx, self.result.leaves), _size(cx, self.seeds))
            by_rows = self._is_nested or truth(cx, cx.call(operator.or_, met_one, is_wide))
            forward.also_kept.append(by_rows)
        else:
            by_rows = by_rows or met_one
        return self._from_a_tape(by_rows, by_rows is not False or met_one is not False)

    def _without_a_tape(self) -> tuple | None:
        nodes = walk(self._forward.nodes)
        if self._has_inputs(min(_FEW, _MOST_STEPS // len(nodes))) and not self._cx.builder.device:
            return self._column_by_column()
        if any(isinstance(node, Loop) for node in nodes) and self._has_inputs(_MOST_CARRIED):
            return self._all_columns_at_once()
        return None

    def _column_by_column(self) -> tuple | None:
        cx, leaves = self._cx, self.result.leaves
        with cx.builder.into([]):
            shapes = [cx.specialise(cx.call(np.shape, seed)) for seed in self.seeds]
        if not all(shape is not MISSING and math.prod(shape) for shape in shapes):
            return None
        directions = [
            {seed: Unit(index, shape)}
            for seed, shape in zip(self.seeds, shapes, strict=True)
            for index in np.ndindex(shape)
        ]
        if (found := self._forward.push(leaves, directions, self.result.kept)) is None:
            return None
        by_seed = [[t for t, own in zip(found, directions, strict=True) if seed in own] for seed in self.seeds]
        return self._arranged(lambda j, k: cx.call(assembly.stacked, tuple(each[j] for each in by_seed[k])))

    def _all_columns_at_once(self) -> tuple | None:
        units = {seed: variable_like(seed, f"t_{seed.name}") for seed in self._units}
        directions = [{seed: units.get(seed, 1.0)} for seed in self.seeds]
        stacks = {units[seed]: stack for seed, stack in self._units.items()}
        if (found := self._forward.push(self.result.leaves, directions, self.result.kept, stacks)) is None:
            return None
        fresh = self._forward.fresh
        return self._arranged(
            lambda j, k: (
                fresh(found[k][j], found[k][j])
                if self.seeds[k] in units
                else self._cx.call(assembly.stacked, (found[k][j],))
            )
        )

    def _arranged(self, columns: Callable[[int, int], Any]) -> tuple:
        """`columns` stacks the tangents of a leaf of the result along the unit vectors of a seed."""
        return tuple(
            tuple(
                self._cx.call(assembly.block_of, columns(j, k), leaf, seed, False) for k, seed in enumerate(self.seeds)
            )
            for j, leaf in enumerate(self.result.leaves)
        )

    def _from_a_tape(self, by_rows: Any, runs_hooks: bool) -> Any:
        cx, forward, leaves = self._cx, self._forward, self.result.leaves
        # A hook that is called may write into what the next row reads.
        is_later = any(op.primitive is custom_rules.watch_writer for op in operations(forward.nodes))
        pullback, found = linear.pullback_of(cx, forward, self.result, True, runs_hooks=runs_hooks, is_later=is_later)

        def rows() -> tuple:
            return tuple(self._applied(pullback, leaves, k, self.seeds, True) for k in range(len(leaves)))

        def columns() -> tuple:
            pushforward = linear.transposed(cx, forward, pullback, self.result, True)
            each = [self._applied(pushforward, self.seeds, k, leaves, False) for k in range(len(self.seeds))]
            return tuple(zip(*each, strict=True))

        whole = branch(cx, by_rows, rows, columns)
        forward.protect_inputs(found)
        return whole

    def _applied(self, linear_map: Function, probed: tuple, k: int, others: tuple, by_rows: bool) -> tuple:
        """Apply a linear map to each unit vector of `probed[k]`. Gives one block for each of `others`."""
        cx, leaf = self._cx, probed[k]

        def before_loop(code: Function) -> None:
            if self._is_nested:  # it will be reversed, and a tape cannot gather over the turns of a loop
                linear.spill_tapes(self._forward, code)

        if isinstance(leaf, Var) and numeric_type(leaf).ndim:
            unit = linear_map.params[k]
            code = instantiate(
                linear_map, [unit if j == k else cx.call(trees.zeros_like, each) for j, each in enumerate(probed)]
            )
            code.params = [unit]
            if stacks := blocks.on_all(cx, code, (blocks.Units(leaf),), others, before_loop=before_loop):
                pairs = [(leaf, other) if by_rows else (other, leaf) for other in others]
                return tuple(
                    cx.call(assembly.block_of, s, *pair, by_rows) for s, pair in zip(stacks, pairs, strict=True)
                )
        if is_array_type(numeric_type(leaf)):
            before_loop(linear_map)
        return cx.call(assembly.probed_in_turn, *linear.as_code(cx, linear_map), probed, k, others, by_rows)


def jacobian(cx: Context, derived: Derived, args: tuple, kwargs: dict, runs_hooks: bool = True) -> Any:
    options, forward = derived.options, ForwardPass(cx, derived.primal, args, kwargs)
    places = locate(cx, derived.primal, options.targets, args, kwargs)
    if not all(map(forward.vary, places)):
        return MISSING
    matrix = _Jacobian(cx, forward, options.has_aux)
    result = matrix.result
    with cx.uncaught():
        found = matrix.blocks(options.mode, runs_hooks)
        inputs = linear.positions_of(forward, places, options.is_single)
        if result.is_flat:
            whole = cx.call(trees.unflattened, result.tree, inputs, found[0])
        else:
            whole = cx.call(trees.with_floats, result.tree, tuple(cx.call(trees.filled, inputs, row) for row in found))
    forward.close()
    return (whole, *map(forward.loan.as_given, result.aux)) if options.has_aux else whole


def hessian(cx: Context, derived: Derived, args: tuple, kwargs: dict, first: str = "jacobian") -> Any:
    inner = Derived(derived.cls, derived.primal, derived.options._replace(kind=first, mode="reverse"))
    return jacobian(cx, Derived(derived.cls, inner, derived.options._replace(mode="forward")), args, kwargs, False)


def laplacian(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    found = hessian(cx, derived, args, kwargs, "grad")
    with cx.uncaught():
        return found if found is MISSING else cx.call(assembly.trace_of, found)
