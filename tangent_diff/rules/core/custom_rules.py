"""The operations behind `@adjoint`, `on_grad`, `stop_gradient` and `checkpoint`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...ir.nodes import Function, Node, Op, is_op, operations
from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import Object
from ...runtime import Watch, recomputed
from ..table import same_type
from .objects import enter, leave


def _spell_watch(py: Any, *operands: Any) -> Any:
    return py.runtime.Watch(*operands)


@dataclass(frozen=True, eq=False)
class CustomRule:
    """`pullback` takes the cotangents of the results, the results, then the saved operands."""

    name: str
    pullback: Function
    is_hook: bool
    is_linear: bool  # as far as the compiler can tell
    matrices: int = 0  # how many trailing inputs are sparse; for each, `pullback` also returns whether it has no answer
    # A deferred rule has an empty `pullback`, and is traced only when it is reversed. This takes the operation, the
    # cotangents, a test of activity and whether the pass is careful. It gives code for the forward pass, and a pullback
    # that reads that code's variables.
    derive: Callable[[Op, list, Callable[[Any], bool], bool], tuple[list[Node], Function]] | None = None


# Attaches a rule. Operands: the values, the inputs that the rule covers, other inputs, what it reads, and the rule.
# It returns copies of the values, and is replaced by those copies before emission.
attach = Primitive(
    "attach", lambda values, *rest: tuple(map(same_type, values)), lambda py, *operands: None, RuleKind.MEMORY
)

# Snapshots what a hook or rule that is not inlined can read. `watch_writer` is for one that may write: it counts
# as a call, so that the operations before it save copies.
watch = Primitive("watch", lambda *operands: Object(Watch), _spell_watch, effect=Effect.LOAD, hint="watch")
watch_writer = replace(watch, effect=Effect.CALL, aliasing=Aliasing.ESCAPE)


@dataclass(frozen=True, eq=False)
class Callback:
    """A function that a solver calls. Its first parameters are what it captures. The emitted module defines it."""

    function: Function
    is_final: bool = False  # it is printed as it stands, with no passes and no kernels


def is_marker(node: Node) -> bool:
    """Whether it is the start or the end of a checkpointed block."""
    return is_op(node, enter, leave) and node.args[0] is recomputed


def is_deferred(op: Op) -> bool:
    return op.primitive is attach and op.args[-1].derive is not None


def is_collective(op: Op) -> bool:
    """Whether other processes wait for its adjoint, which must then run even if this process needs nothing from it."""
    if op.primitive is attach:
        return any(map(is_collective, operations(op.args[-1].pullback.body)))
    return op.primitive.derivative is RuleKind.COLLECTIVE


fork = Primitive(
    "fork", lambda *rngs: None, lambda py, *rngs: py.runtime.fork(*rngs), effect=Effect.OBSERVE, hint="rng"
)
