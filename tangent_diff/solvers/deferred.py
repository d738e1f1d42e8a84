"""Rules that are traced only once a derivative reaches them, and then know which of their operands move.

A rule is `rule(out, *problem)`, where `problem` is a tree of tuples, callbacks, numbers and constants. It does the
work that is the same for any cotangent, and returns `pull(d_out)`, which gives pairs (operand, cotangent).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..analysis.sizes import Sizes, shape_of
from ..api import grad
from ..driver.tracing import DRIVER
from ..driver.tuning import first_call
from ..frontend.calls import templates
from ..frontend.context import Context
from ..frontend.flow.variation import may_vary
from ..frontend.inputs import Inputs
from ..frontend.interpreter import Interpreter, Lessons
from ..frontend.objects import heap
from ..frontend.signals import Declined, NeedsRuntime, Restart, Unreachable
from ..frontend.values import MISSING, Partial, Ref, rebuild
from ..ir.builder import Builder
from ..ir.nodes import Function, Node, Op, Var, free_variables, numeric_type, operations, substitute
from ..ir.primitive import Complex, Primitive, RuleKind
from ..ir.types import is_array_type
from ..rules.core import arithmetic, custom_rules, flags, objects
from ..rules.table import inspects, is_array, is_complex, linear, same_type
from ..runtime import solvers
from ..runtime.errors import DifferentiationError
from ..transforms.autodiff.activity import is_inexact
from .callbacks import of_compiler, without

Places = tuple[tuple[int, ...], ...]  # for each variable, its positions among the leaves of a tree


def _branches(tree: Any) -> tuple | None:
    return tree.parts() if isinstance(tree, Partial) else tree if type(tree) is tuple else None


def _leaves(tree: Any) -> list:
    return [tree] if (parts := _branches(tree)) is None else [leaf for part in parts for leaf in _leaves(part)]


def _places(tree: Any, test: Callable[[Var], bool]) -> Places:
    found: dict[Var, list[int]] = {}
    for k, leaf in enumerate(_leaves(tree)):
        if isinstance(leaf, Var) and test(leaf):
            found.setdefault(leaf, []).append(k)
    return tuple(map(tuple, found.values()))


@of_compiler
def moving(cx: Any, tree: Any) -> Places:
    """The places of the variables that need a cotangent. Places stay right if a pass makes two variables one."""
    return _places(tree, cx.is_active)


@inspects
def taken(tree: Any, places: Places) -> tuple:
    leaves = _leaves(tree)
    return tuple(leaves[each[0]] for each in places)


@inspects
def put(tree: Any, places: Places, values: tuple) -> Any:
    new, count = {k: value for each, value in zip(places, values, strict=True) for k in each}, itertools.count()

    def renewed(part: Any) -> Any:
        parts = _branches(part)
        return new.get(next(count), part) if parts is None else rebuild(part, [renewed(each) for each in parts])

    return renewed(tree)


@inspects
def includes_last(tree: Any, places: Places) -> bool:
    """Whether the tree's last leaf is in one of these places."""
    return any(len(_leaves(tree)) - 1 in each for each in places)


@inspects
def floats_in(tree: Any) -> tuple:
    return taken(tree, _places(tree, is_inexact))


@of_compiler
def frozen(cx: Context, tree: Any) -> Any:
    """The tree with copies of its arrays, which later writes do not reach."""
    places = _places(tree, lambda var: is_array_type(var.type))
    return put(tree, places, tuple(cx.emit(arithmetic.snapshot, var) for var in taken(tree, places)))


def _sizes(cx: Context) -> Sizes:
    nodes = [node for each in cx.transforming for node in getattr(each, "nodes", ())] + cx.builder.nodes
    return Sizes(Function(nodes, None), first_call(cx.inputs, False)._replace(magnify=1))


@of_compiler
def estimated_size(cx: Context, values: tuple) -> int:
    """How many elements these had in the first call. It may decide only the speed."""
    return sum(map(_sizes(cx).elements, values))


@of_compiler
def estimate(cx: Context, vector: Var, length: int) -> None:
    cx.inputs.estimates[shape_of(vector)[0]] = length


@of_compiler
def with_short_lengths(cx: Context, tree: Any, most: int, only_moving: bool) -> Any:
    """The tree with constant lengths for its short vectors. The guard tests them."""

    def is_short(var: Var) -> bool:
        is_wanted = len(shape_of(var)) == 1 and is_inexact(var) and (not only_moving or may_vary(cx, var))
        return is_wanted and (length := cx.peek(cx.length(var, 0))) is not MISSING and 0 < length <= most

    def pinned(var: Var) -> Var:
        return cx.emit(arithmetic.identity, var, type_=numeric_type(var).array([cx.specialise(cx.length(var, 0))]))

    places = _places(tree, is_short)
    return put(tree, places, tuple(map(pinned, taken(tree, places))))


@inspects
def known_size(*values: Any) -> int | None:
    """The number of elements of real numbers and vectors, if it is a constant."""
    shapes = [shape_of(each) or (1,) for each in values]
    is_known = all(len(shape) == 1 and isinstance(shape[0], int) for shape in shapes)
    return sum(shape[0] for shape in shapes) if is_known and not any(map(is_complex, values)) else None  # type: ignore[misc]


class _RuleInterpreter(Interpreter):
    is_active: Callable[[Any], bool]


class _Deferred:
    def __init__(self, cx: Context, rule: Any, out: Var, problem: tuple) -> None:
        self._rule, self._problem, self._jit, sizes = rule, problem, cx.jit, _sizes(cx)
        self._places = _places(problem, lambda var: True)
        self.operands = taken(problem, self._places)
        self._lengths = [list(map(sizes.length, shape_of(var))) for var in (out, *self.operands)]

    def __call__(self, op: Op, given: list, is_active: Any, is_careful: bool) -> tuple[list[Node], Function]:
        lessons = Lessons()
        while True:
            builder = Builder()
            builder.location = op.location
            # Any operand may have a derivative of a higher order, as in a call at run time.
            cx = _RuleInterpreter(builder, Inputs(builder, shared=True), DRIVER, lessons, self._jit)
            # An object counts as active whenever any container is, but a callback finds no derivative in one.
            cx.is_active, cx.is_careful = lambda var: is_active(var) and is_inexact(var), is_careful
            for var, lengths in zip((op.result, *op.args[3]), self._lengths, strict=True):
                cx.inputs.estimates.update(zip(shape_of(var), lengths, strict=False))
            try:
                return self._trace(cx, op, given[0])
            except Restart as restart:
                lessons.failed.update(restart.args)
            except (Declined, NeedsRuntime) as reason:
                problem = f"this solver cannot be differentiated: {reason or 'a type is known only at run time'}"
                raise DifferentiationError(problem, op.chain, remedy="Give it a rule with @adjoint.") from None

    def _trace(self, cx: Context, op: Op, d_out: Var) -> tuple[list[Node], Function]:
        ahead, pullback, totals = cx.builder.nodes, Function([], None), dict[Any, Any]()
        try:
            pull = cx.call(self._rule, op.result, *put(self._problem, self._places, tuple(op.args[3])))
            with cx.builder.into(pullback.body):
                for operand, value in heap.items(cx, cx.call(pull, d_out)) or ():
                    value = templates.as_type(cx, value, same_type(operand))
                    totals[operand] = cx.emit(arithmetic.add, totals[operand], value) if operand in totals else value
        except Unreachable:
            pass
        pullback.result = [totals.pop(operand, None) for operand in op.args[1]]
        assert not totals, "a rule has given a cotangent to what is not among its inputs"
        # An array that is made here may be a view of an operand, which the program can write into before the pullback.
        made = {var for node in ahead for var in node.results if is_array_type(var.type)}
        read = [var for var in free_variables(pullback.body, pullback.result) if var in made]
        substitute(pullback, {var: cx.builder.emit(arithmetic.snapshot, var) for var in read})
        for nodes in (ahead, pullback.body):
            without(nodes, flags.require_finite)  # a NaN reaches the result, which is tested
        if cx.is_careful and operations(ahead):
            silence = np.errstate, (), {"all": "ignore"}
            ahead = [Op(objects.enter, silence, []), *ahead, Op(objects.leave, silence, [])]
        return ahead, pullback


@of_compiler
def with_rule(cx: Context, rule: Any, value: Any, *problem: Any) -> Any:
    """A copy of `value`, whose derivative is the one that `rule` gives for the floats in `problem`."""
    if any(isinstance(leaf, Ref) for leaf in _leaves(problem)):
        raise Declined("an argument is not numeric")
    deferred = _Deferred(cx, rule, value, problem)
    custom = custom_rules.CustomRule(rule.__name__, Function([], None), False, True, derive=deferred)
    inputs = tuple(filter(is_inexact, deferred.operands))
    with cx.uncaught():
        return cx.emit(custom_rules.attach, (value,), inputs, [], list(deferred.operands), custom)[0]


def cotangents(function: Any, parts: tuple, d_out: Any, *held: Any) -> Any:
    """The pairs for what moves in `parts`, by way of `function(*parts, *held)`."""
    places = moving(parts)
    if not places:
        return ()

    def weighted(values: tuple) -> Any:
        out = function(*put(parts, places, values), *held)
        return np.sum(np.real(np.conj(d_out) * out) if is_complex(out) or is_complex(d_out) else d_out * out)

    return tuple(zip(taken(parts, places), grad(weighted)(taken(parts, places)), strict=True))


def joined(blocks: Any, leaves: tuple, leading: tuple) -> Any:
    """Blocks of shape `leading + leaf.shape`, side by side along one last axis. A complex number takes two places."""
    parts = [
        np.asarray(part, np.float64).reshape((*leading, np.size(leaf)))
        for block, leaf in zip(blocks, leaves, strict=True)
        for part in ((np.real(block), np.imag(block)) if is_complex(leaf) else (block,))
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def parted(vector: Any, leaves: tuple) -> tuple:
    """The inverse of `joined`, for a vector."""
    parts, start = [], 0
    for leaf in leaves:
        part = _piece(vector, start, leaf)
        if is_complex(leaf):
            start = start + np.size(leaf)
            part = part + 1j * _piece(vector, start, leaf)
        start = start + np.size(leaf)
        parts.append(np.asarray(part, leaf.dtype) if is_array(leaf) else np.asarray(leaf).dtype.type(part))
    return tuple(parts)


def _piece(vector: Any, start: Any, leaf: Any) -> Any:
    return vector[start : start + np.size(leaf)].reshape(np.shape(leaf)) if np.ndim(leaf) else vector[start]


def _spell_unexplained(py: Any, value: Any, *rest: Any) -> Any:
    return py.np.copy(value) if is_array_type(py.result) else value


# (value, operands, problem): a copy of a value that depends on the operands in a way that is not known.
_unexplained = Primitive("unexplained", same_type, _spell_unexplained, RuleKind.REFUSED, hint="found")


@of_compiler
def unexplained(cx: Context, value: Any, problem: Any, reason: str) -> Any:
    with cx.uncaught():
        return cx.emit(_unexplained, value, floats_in(problem), reason)


def _spell_checked(py: Any, *operands: Any) -> Any:
    return py.module(solvers).checked(*operands)


@linear(same_type, _spell_checked, on_complex=Complex.ADJOINT, takes_objects=True)
def checked(d: Any, values: Any, is_doubtful: Any, problem: str, remedy: str) -> Any:
    """A cotangent or a tangent as it is. It is refused where it is not zero and `is_doubtful`."""
    return checked(d, is_doubtful, problem, remedy)


def unless(is_doubtful: Any, problem: str, remedy: str, pull: Any) -> Any:
    """`pull`, refused if it is in doubt and is needed. Forward mode meets the check of its results first."""

    def checked_pull(d_out: Any) -> tuple:
        pairs = pull(checked(d_out, is_doubtful, problem, remedy))
        if np.ndim(is_doubtful):  # only some elements may be needed
            return pairs
        return tuple([(operand, checked(d, is_doubtful, problem, remedy)) for operand, d in pairs])

    return checked_pull
