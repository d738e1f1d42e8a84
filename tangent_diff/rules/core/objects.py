"""Operations on Python objects that exist at run time, and calls that the compiler does not inline."""

import collections
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...ir.nodes import numeric_type, type_of
from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import BOOL, FLOAT64, INT, UNKNOWN, Object, Speculation
from ...runtime import Shadows, call_method
from ...runtime.roles import Role
from ..table import Composite, inspects, same_type, unit_slope

_ROLE = Role.STAND_INS

_PLAIN_STORES = (types.CellType, types.FunctionType, types.SimpleNamespace)


def _heap(name: str, infer: Any, spell: Any, effect: Effect, **options: Any) -> Primitive:
    return Primitive(name, infer, spell, RuleKind.MEMORY, None, effect, Aliasing.ESCAPE, **options)


def _nothing(*operands: Any) -> None:
    return None


def _spell_new(py: Any, cls: Any, items: dict, *option: Any) -> Any:
    actual = py.result.cls
    if actual in (list, tuple):
        return actual(items.values())
    if issubclass(actual, (list, dict)) and not actual.__module__.startswith(("builtins", "collections")):
        return py.runtime.instance(cls, items)
    if actual is collections.deque:
        return py.value(cls)(list(items.values()), *option)
    if actual is types.CellType:
        return py.module(types).CellType(*items.values())
    if issubclass(actual, tuple):
        if not hasattr(actual, "_make"):
            return py.builtin("tuple").member("__new__")(cls, tuple(items.values()))
        return py.value(cls)._make(tuple(items.values()))
    if issubclass(actual, dict):
        factory = option or (None,) if issubclass(actual, collections.defaultdict) else ()
        return items if actual is dict else py.value(cls)(*factory, items)
    return py.runtime.instance(cls, items)


def _place(py: Any, container: Any, key: Any, is_attribute: bool) -> Any:
    return py.attribute(container, key) if is_attribute else py.value(container)[(key,) if type(key) is tuple else key]


def _spell_store(py: Any, container: Any, key: Any, is_attribute: bool, value: Any) -> Any:
    cls = py.type(container).cls
    if (
        is_attribute
        and cls is not None
        and cls.__setattr__ is not object.__setattr__
        and cls not in _PLAIN_STORES
        and not issubclass(cls, type)
    ):
        return py.builtin("object").member("__setattr__")(container, key, value)
    return py.assign(_place(py, container, key, is_attribute), value)


def _spell_remove(py: Any, container: Any, key: Any) -> Any:
    return container.pop(key) if issubclass(py.type(container).cls, dict) else container.pop()


new = _heap("new", lambda cls, *contents: Object(cls), _spell_new, Effect.PURE, hint="items", takes_unset=True)
load = _heap("load", lambda *operands: UNKNOWN, _place, Effect.LOAD, hint="item")
store = _heap("store", _nothing, _spell_store, Effect.STORE)
# Declares that the container already holds the value, for code that loads it from there. It emits nothing.
hold = _heap("hold", _nothing, _nothing, Effect.STORE)
append = _heap("append", _nothing, lambda py, items, value: items.append(value), Effect.STORE, takes_unset=True)
remove = _heap("remove", _nothing, _spell_remove, Effect.STORE)
clear = _heap("clear", _nothing, lambda py, container: container.clear(), Effect.STORE)
field = Primitive("field", _nothing, _place, effect=Effect.LOAD, aliasing=Aliasing.INPUT, hint="item")
length = Primitive("len", lambda items: INT, lambda py, items: py.builtin("len")(items), effect=Effect.LOAD, hint="n")
has_key = Primitive(
    "in", lambda key, items: BOOL, lambda py, key, items: py.operator(operator.contains, items, key), effect=Effect.LOAD
)
make_function = _heap(
    "make_function",
    lambda *parts: Object(types.FunctionType),
    lambda py, *parts: py.runtime.make_function(*parts),
    Effect.PURE,
    hint="function",
)
# Makes an object that only holds others. They keep their identity, and so their shadows.
wrap = _heap(
    "wrap", lambda *parts: UNKNOWN, lambda py, maker, *parts: py.value(maker)(*parts), Effect.PURE, hint="function"
)


def _spell_call(py: Any, callee: Any, args: tuple, kwargs: dict) -> Any:
    if callee is call_method and isinstance(args[1], str):
        return py.attribute(args[0], args[1])(*args[2:], **kwargs)
    if not kwargs and py.is_operator(callee):
        return py.operator(callee, *args)
    return py.value(callee)(*args, **kwargs)


def _spell_opaque(py: Any, callee: Any, args: tuple, kwargs: dict, problem: str) -> Any:
    return _spell_call(py, callee, args, kwargs)


# `call` re-enters the compiler at run time if it needs a derivative. `query` is a `call` that writes nothing.
call = _heap("call", lambda *operands: UNKNOWN, _spell_call, Effect.CALL, hint="result")
query = _heap("query", lambda *operands: UNKNOWN, _spell_call, Effect.OBSERVE, hint="result")

# Its operand, with the type that earlier runs have seen there. If that does not fit, the run ends.
expect = _heap(
    "expect",
    lambda *operands: UNKNOWN,
    lambda py, *operands: py.runtime.expect(*operands),
    Effect.OBSERVE,
    hint="result",
    takes_objects=True,
)

# Calls with typed operands and results, which keep no reference and write nothing.
foreign = Primitive("foreign", _nothing, _spell_opaque, RuleKind.REFUSED, aliasing=Aliasing.MAYBE_VIEW, hint="result")
discrete = Primitive("discrete", _nothing, _spell_call, hint="result")
about_memory = Primitive("about_memory", _nothing, _spell_call, identifies=True, hint="result")
draw = Primitive("draw", _nothing, _spell_opaque, RuleKind.REFUSED, effect=Effect.OBSERVE, hint="result", draws=True)
observe = Primitive("observe", _nothing, _spell_call, effect=Effect.OBSERVE, hint="result", takes_objects=True)
# A print or a log. It needs no derivative, unless what it wrote is read back.
report = Primitive("report", _nothing, _spell_call, effect=Effect.OBSERVE, hint="result")
text = Primitive(
    "text",
    lambda parts: Object(str),
    lambda py, parts: py.fstring(parts),
    RuleKind.MEMORY,
    None,
    Effect.LOAD,
    hint="text",
    takes_objects=True,
)
format_call = Primitive(
    "format",
    lambda *operands: Object(str),
    _spell_call,
    RuleKind.MEMORY,
    effect=Effect.LOAD,
    hint="text",
    takes_objects=True,
)
throw = Primitive(
    "raise",
    _nothing,
    lambda py, error, cause, args=None: py.throw(error if args is None else py.value(error)(*args), cause),
    effect=Effect.OBSERVE,
)

evaluated = Primitive("evaluated", _nothing, lambda py, value: value, effect=Effect.OBSERVE)
is_instance = Primitive(
    "isinstance",
    lambda value, classes: BOOL,
    lambda py, value, classes: py.builtin("isinstance")(value, py.index(classes)),
    effect=Effect.LOAD,
    hint="flag",
)
caught = Primitive("caught", lambda: UNKNOWN, lambda py: py.caught, effect=Effect.LOAD, hint="error")

# A `with` statement that swallows no exception. Both ends are in one block, and take the call that makes the manager.
enter = Primitive(
    "with",
    _nothing,
    lambda py, maker, args, kwargs: args[0] if maker is None else _spell_call(py, maker, args, kwargs),
    effect=Effect.OBSERVE,
)
leave = Primitive("end_with", _nothing, _nothing, effect=Effect.OBSERVE)
HANDLER = {"block": "except"}  # as the keywords of `enter` and `leave`: they bracket an exception's handler

new_shadows = Primitive(
    "shadows",
    lambda *options: Object(Shadows),
    lambda py, *options: py.runtime.Shadows(*options),
    effect=Effect.LOAD,
    hint="shadow",
)
shadow_of = _heap("shadow", _nothing, lambda py, shadow, value: shadow(value), Effect.LOAD, hint="d", takes_unset=True)
slot_key = Primitive(
    "slot_key",
    lambda *operands: INT,
    lambda py, *operands: py.runtime.slot_key(*operands),
    effect=Effect.LOAD,
    hint="k",
)
shares_memory = Primitive(
    "shares_memory", lambda *pair: BOOL, lambda py, *pair: py.runtime.shares_memory(*pair), hint="is_view"
)
refuse = Primitive(
    "refuse",
    lambda *operands: FLOAT64,
    lambda py, shadow, cotangent, *text: shadow.refuse(cotangent, *text),
    RuleKind.REFUSED,
    effect=Effect.OBSERVE,
    hint="refused",
)
check_gradients = Primitive("check", _nothing, lambda py, shadow, pairs: shadow.check(*pairs), effect=Effect.OBSERVE)
unset = Primitive("unset", _nothing, lambda py: None, effect=Effect.LOAD)
zeros_for = Primitive(
    "zeros_for",
    lambda tree: Object(list),
    lambda py, tree: py.runtime.zeros_for(tree),
    effect=Effect.LOAD,
    hint="zeros",
)
zeros_if_bound = Primitive("zeros_if_bound", numeric_type, lambda py, x: py.runtime.zeros_if_bound(x), takes_unset=True)
runs_hooks = Primitive("runs_hooks", lambda shadow: BOOL, lambda py, shadow: shadow.runs_hooks, effect=Effect.LOAD)
# A copy of an array, taken before other code runs.
remember = Primitive("remember", same_type, lambda py, x: x.copy(), hint="before")
# An identity that blocks common-subexpression elimination, so that a checkpoint really recomputes.
recall = unit_slope("recall", numeric_type, lambda py, x: x, effect=Effect.LOAD, aliasing=Aliasing.VIEW)
recall_object = Primitive("recall", type_of, lambda py, x: x, effect=Effect.LOAD)
detach = unit_slope("detach", same_type, lambda py, x: py.runtime.detach(x))
write_back = Primitive(
    "write_back",
    _nothing,
    lambda py, original, index, copy, *rest: py.runtime.write_back(original, copy, *rest),
    RuleKind.MEMORY,
    effect=Effect.WRITE,
)


# Objects of libraries


class StandIn:
    """Represents a library's object inside rules. The front end tracks each attribute as a separate typed value."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def may_be(cls: Any) -> bool:
        """Whether the library's object might be an instance of a class."""
        return not isinstance(cls, type) or cls is object or cls.__module__.startswith(("scipy", "collections.abc"))

    def realised(self) -> Any:
        """The library's own object, for code that runs as written."""
        return out_of_sight(type(self))


# {class: {name: rule}} for methods and operators, and for attributes. The key `name=` is an attribute's setter.
MEMBERS: dict[type, dict[str, Composite]] = {}
PROPERTIES: dict[type, dict[str, Composite]] = {}
IN_NUMPY: dict[type, Callable[..., Any]] = {}  # handles (function, *args, **keywords) with such an argument
READ_ONLY: dict[Primitive, tuple[str, str]] = {}  # results whose writes would miss the object: (description, remedy)
AS_BRANCH: dict[type, Callable[[Any], Any]] = {}  # gives a stand-in whose attributes are the leaves of the object


def _of_front_end(name: str) -> Callable[..., Any]:
    def marker(*args: Any) -> Any:
        raise TypeError(f"{name} can be called only in rules")

    return marker


specimen = _of_front_end("specimen")  # (list): an item, of which only the type and shape may be used
typed_by_items = _of_front_end("typed_by_items")  # (array, specimen of its source list)
as_pieces = _of_front_end("as_pieces")  # (views, their type, array, count, axis): the views, which are its equal parts
viewed_by = _of_front_end("viewed_by")  # (array): the array that it is a slice or transpose of, or itself
held_by = _of_front_end("held_by")  # (input, name): an attribute, with its type
probe = _of_front_end("probe")  # (function, input): the function's result, which the guard checks
is_private = _of_front_end("is_private")  # (object): whether it is a stand-in that only compiled code has seen
is_nested_call = _of_front_end("is_nested_call")  # (): whether any input may have a derivative
observed = _of_front_end("observed")  # (type, function, *args): a call that keeps its order, and has no derivative
at_run_time = _of_front_end("at_run_time")  # (function, *args)
attribute_at_run_time = _of_front_end("attribute_at_run_time")  # (object, name, *new value)
fields_of = _of_front_end("fields_of")  # (stand-in): its attributes, as a dict
wrapped = _of_front_end("wrapped")  # (maker, *parts): an object that holds the parts
typed = _of_front_end("typed")  # (value, type): a value that is known to have this type
with_option = _of_front_end("with_option")  # (stand-in, *option): its constant part, after setting any option
# Some stand-ins cannot pass their derivative to the real object. The compiler speculates that none escapes.
stays_in_sight = _of_front_end("stays_in_sight")  # (class): declines the call if that speculation has failed
out_of_sight = _of_front_end("out_of_sight")  # (class): refutes that speculation
speculate_constant = _of_front_end(
    "speculate_constant"
)  # (*values): a `Speculation`, or None if they may have a derivative


@inspects
def refute(speculation: Speculation) -> None:
    speculation.is_refuted = True
