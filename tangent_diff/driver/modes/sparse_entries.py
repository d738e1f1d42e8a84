"""Emits the entries of sparse matrices: from the pullback's coefficients, or else by a pass for each colour."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ... import runtime
from ...frontend.context import Context
from ...frontend.flow.control import branch, truth
from ...ir.nodes import Function, Var, numeric_type, operations
from ...ir.types import INT, Numeric, Object, Tape, fresh_length
from ...rules.core import arithmetic, custom_rules, objects
from ...runtime.sparsity import plans
from ...transforms.autodiff.custom_rules import needs_rows
from ...transforms.autodiff.terms import is_complex
from ...transforms.sparsity import operations as steps
from ...transforms.sparsity.coefficients import coefficients_of
from ...transforms.sparsity.patterns import pattern_function
from ..options import Options
from . import linear, trees
from .arguments import refuse
from .forward_pass import ForwardPass

_CALLS = objects.call, objects.query
_ONE_SIDED = (*_CALLS, custom_rules.attach, arithmetic.constant_copy)  # with these, a Hessian need not be symmetric


class Block(NamedTuple):
    """The matrix of one result in one argument."""

    row: int
    column: int
    find: custom_rules.Callback
    key: list[Var]


class Matrices:
    def __init__(self, cx: Context, options: Options, forward: ForwardPass, result: linear.Result) -> None:
        self._cx, self._forward, self._result, self._is_pattern = cx, forward, result, options.sparse == "pattern"
        self._is_nested = bool(cx.transforming or cx.stack or cx.inputs.shared)
        used, runs_hooks = {op.primitive for op in operations(forward.nodes)}, options.kind != "hessian"
        self._is_symmetric = not runs_hooks and len(forward.seeds) == 1 and used.isdisjoint(_ONE_SIDED)
        # A hook may do anything with its cotangent, so it needs one row at a time.
        self._is_hooked = runs_hooks and needs_rows(forward.nodes)
        if result.is_flat:
            cx.emit(objects.observe, plans.require_real_array, (result.tree,), {}, type_=())
        self._mode, self._met_hook = self._choose_mode(options.mode, runs_hooks and not used.isdisjoint(_CALLS))
        forward.also_kept.append(self._met_hook)
        runs_hooks &= self._mode == "reverse" or self._met_hook is not False
        self._pullback, self.backward = linear.pullback_of(
            cx, forward, result, True, runs_hooks=runs_hooks, is_later=custom_rules.watch_writer in used
        )
        self._pushforward: Function | None = None

    def _choose_mode(self, wanted: str, may_be_hooked: bool) -> tuple[str, Any]:
        """The mode, and whether a call has met a hook, which only run time can tell."""
        cx, forward = self._cx, self._forward
        takes_complex, gives_complex = (any(map(is_complex, side)) for side in (forward.seeds, self._result.leaves))
        if gives_complex and (takes_complex or self._is_hooked):
            refuse(cx, *(trees.NO_JACOBIAN if takes_complex else linear.NO_ROWS))
        if gives_complex:
            refusal = functools.partial(cx.emit, objects.observe, runtime.refuse, linear.NO_ROWS, {}, type_=())
            branch(cx, may_be_hooked and linear.meets_hooks(cx, forward), refusal, lambda: ())
            return "forward", False
        if takes_complex or self._is_hooked or wanted == "reverse" or (may_be_hooked and self._is_nested):
            return "reverse", False
        return wanted, may_be_hooked and linear.meets_hooks(cx, forward)

    def block(self, row: int, column: int) -> Block:
        """Call this for all blocks first, while the forward pass has no other code after it."""
        function = Function(self._forward.nodes, self._result.leaves[row])
        find, key = pattern_function(function, self._forward.seeds[column], "find_pattern", self._is_hooked)
        self._forward.replace_nodes(function.body)
        return Block(row, column, find, key)

    def made(self, block: Block) -> Any:
        cx = self._cx
        if self._is_pattern:
            return cx.builder.emit(steps.pattern, self._structure(block), "flags")
        structure, data = self._direct(block) or self._coloured(block)
        if not self._is_nested:
            return cx.builder.emit(steps.matrix, structure, "matrix", data)
        index = [
            cx.builder.emit(steps.method, structure, "index", name, type_=INT.array([fresh_length()]))
            for name in ("indices", "indptr")
        ]
        shape = tuple(self._part(structure, name, INT) for name in ("height", "width"))
        return cx.call(scipy.sparse.csr_array, (data, *index), shape)

    def _passed(self, part: Var) -> Var:
        """A tape of tapes has to be a list before it can be an operand."""
        if not (isinstance(part.type, Tape) and isinstance(part.type.item, Tape)):
            return part
        holder = self._cx.builder.emit(objects.new, tuple, {0: part})
        return self._cx.builder.emit(objects.field, holder, 0, False, type_=Object(list))

    def _structure(self, block: Block) -> Var:
        return self._cx.builder.emit(steps.structure, block.find, *map(self._passed, block.key))

    def _part(self, owner: Var, name: str, found: Numeric) -> Var:
        made = self._cx.builder.emit(steps.part, owner, name, type_=found)
        made.name = name
        return made

    def _dtypes(self, block: Block) -> list[np.dtype]:
        return [
            numeric_type(each).dtype for each in (self._result.leaves[block.row], self._forward.seeds[block.column])
        ]

    def _as_entries(self, block: Block, values: Any) -> Any:
        cx, dtype = self._cx, np.result_type(*self._dtypes(block), np.float32)  # SciPy has no float16
        return cx.call(np.asarray, cx.call(np.ravel, values) if numeric_type(values).ndim > 1 else values, dtype)

    def _direct(self, block: Block) -> tuple[Var, Any] | None:
        cx, is_alone = self._cx, len(self._result.leaves) == len(self._forward.seeds) == 1
        if self._is_nested or cx.is_careful or cx.watches_errors or self._mode != "auto" or not is_alone:
            return None
        if (found := coefficients_of(self._pullback, self._result.leaves[0], "find_weights")) is None:
            return None
        cx.builder.nodes += found.nodes
        structure, key = self._structure(block), tuple(map(self._passed, found.key))
        return structure, self._as_entries(
            block, cx.builder.emit(steps.entries, found.find, structure, key, found.values)
        )

    def _coloured(self, block: Block) -> tuple[Var, Any]:
        cx, forward = self._cx, self._forward
        ways = ["both"] if self._is_symmetric else ["columns"] * (self._mode != "reverse")
        ways += ["rows"] * (self._mode != "forward" and not self._is_symmetric)
        if "columns" in ways and self._pushforward is None:
            self._pushforward = linear.transposed(cx, forward, self._pullback, self._result, True)
        if self._is_nested:  # the passes will be reversed, and a tape cannot gather over them
            linear.spill_tapes(forward, *filter(None, (self._pullback, self._pushforward)))
        structure, mode = self._structure(block), branch(cx, self._met_hook, lambda: "reverse", lambda: self._mode)
        passes = cx.builder.emit(steps.passes, structure, "passes", mode, *self._dtypes(block))
        found = [self._applied(block, passes, way) for way in ways]
        pool = cx.call(np.concatenate, tuple(found)) if found[1:] else found[0]
        return structure, cx.call(operator.getitem, pool, self._part(passes, "places", INT.array([fresh_length()])))

    def _applied(self, block: Block, passes: Var, way: str) -> Any:
        """The results of a map on the seeds that have this name, as one vector."""
        cx, inputs, outputs = self._cx, (tuple(self._forward.seeds), block.column), (self._result.leaves, block.row)
        (given, k), (likes, j) = (inputs, outputs) if way == "columns" else (outputs, inputs)
        linear_map, like = self._pushforward if way == "columns" else self._pullback, numeric_type(given[k])
        seeds = self._part(passes, way, like.array((fresh_length(), *like.shape)))
        count = cx.call(len, seeds)

        def zeros(each: Any) -> Any:
            return cx.call(np.zeros, (count, *cx.call(np.shape, each)), numeric_type(each).dtype)

        def run() -> Any:
            assert linear_map is not None
            stacks = tuple(seeds if n == k else zeros(each) for n, each in enumerate(given))
            return self._as_entries(block, linear.on_stacks(cx, linear_map, stacks, likes)[j])

        is_needed = truth(cx, cx.call(operator.gt, count, 0))
        return branch(cx, is_needed, run, lambda: self._as_entries(block, cx.call(np.zeros, 0)))
