"""Calls into code that cannot be differentiated.

Such a call runs as written. Going backward, if any of its outputs has a cotangent, its inputs get
NaN, and `Shadows.check` refuses only when that NaN reaches a gradient.
"""

from __future__ import annotations

import bisect
import io
import logging
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..arrays import INEXACT, is_array, namespace
from ..errors import NO_RULE_REMEDY, DifferentiationError, running_chain
from ..iterators import keys_of
from ..objects import call_method, entries, unwrapped
from ..shadows import KEYS, RESULT, Shadows
from ..ties import digest
from . import dynamic
from .bytecode import changed_by
from .channels import OUTSIDE, Channels, file_behind
from .hooks import call_untouched, surroundings
from .reach import HIDDEN, Bookkeeping, Reach, explore, packages

Place = tuple[Any, Any]  # an array and None, or a container and some of its keys
_SEARCH_TREES = "sklearn.neighbors._"  # their methods never write to the points that they hold
ON_VALUES: Any = object()  # for `reads_only`: the call only computes, from the values of a library such as pandas
_BY_RULE = "written by a function with a rule"
_READ_BACK = (
    "a number is printed or logged here, and is then read back",
    "Keep the number in a variable, or print stop_gradient of it to hold what is read constant.",
)
_HASHED = (
    "the {} of a differentiated value is a key under which an earlier result is found, and that has no derivative",
    "Switch that cache off, or clear it before each call.",
)
_RULE_READS = (
    "{} has a custom rule, but can read a global, a captured value, an attribute or a file that needs a derivative",
    "Pass that value as an argument, and return its cotangent. Or hold it constant with stop_gradient.",
)
_RULE_WRITES = (
    "{} has a custom rule, but leaves a value in a global, an object or a file that is read afterwards",
    "Return that value with the result, and let the rule answer for it.",
)


class Judge(NamedTuple):
    """Compiler callbacks, which the runtime cannot import."""

    is_users: Callable[[Any], bool]  # code whose globals a call may use
    is_own: Callable[[Any], bool]  # the same, but for installed packages
    unanswered: Callable[[Any], list]  # the parts of an argument that a rule gives no cotangent for


class Unseen:
    """Arrays that a call uses by address or as a mapped file. Only those with a shadow matter, and are searched."""

    def __init__(self, pointers: set[int], files: set[Any]) -> None:
        self._pointers, self._files = tuple(sorted(pointers)), frozenset(files)

    def _holds(self, array: Any, start: int, size: int) -> bool:
        k = bisect.bisect_left(self._pointers, start)
        is_addressed = k < len(self._pointers) and self._pointers[k] < start + size
        return is_addressed or (bool(self._files) and file_behind(array) in self._files)

    def twins(self, shadow: Shadows) -> list:
        return shadow.twins_where(self._holds)

    def spoil_later(self, shadow: Shadows, poison: float) -> None:
        shadow.spoil_later((self._pointers, self._files), self._holds, poison)


@dataclass
class _Twins:
    """The shadows of unseen arrays in an earlier backward pass. They are looked up after that pass has ended."""

    unseen: Any
    shadow: Shadows

    def twins(self, shadow: Shadows) -> list:
        return list(map(shadow, self.unseen.twins(self.shadow)))


@dataclass
class CallRecord(Bookkeeping):
    """The memory that one opaque call may have read and written."""

    error: DifferentiationError
    count: int
    inputs: list[Place]
    outputs: list[Place]
    takes_scalars: bool = True  # its scalar operands are inputs
    gives_scalar: bool = True  # its result, if a scalar, is an output
    is_sink: bool = False  # its inputs are not listed, so a cotangent on an output is refused at once
    is_source: bool = False  # the transpose of a sink: its inputs always get NaN
    kept: list = field(default_factory=list)


@dataclass(eq=False)
class _Left:
    """The contents that functions with custom rules have written into one array or container."""

    value: Any
    contents: Any


# An entry lasts as long as the record of the call that made it.
_LEFT: weakref.WeakValueDictionary[int, _Left] = weakref.WeakValueDictionary()


def _places(memory: dict[int, tuple[Any, Any]]) -> list[Place]:
    return [(value, list(contents) if type(contents) is dict else None) for value, contents in memory.values()]


def _is_same(array: Any, before: Any) -> bool:
    xp = namespace(array)  # a subclass may compare in its own way
    return bool(xp.array_equal(xp.asarray(array), xp.asarray(before), equal_nan=True))


def _written(before: dict[int, tuple[Any, Any]], scalars: int, reads_only: bool) -> Iterator[Place]:
    """The places that a call has changed and, unless `reads_only`, those that it may have changed undetectably."""
    arrays = sum(type(contents) is not dict for _, contents in before.values())
    holders = () if reads_only else [contents for _, contents in before.values() if type(contents) is dict]
    held = sum(isinstance(item, INEXACT) for contents in holders for item in contents.values())
    for value, contents in before.values():
        if type(contents) is not dict:
            # Another input may have been copied over it without changing a bit.
            rivals = not reads_only and arrays + scalars + held > 1 and getattr(value.flags, "writeable", True)
            if rivals or not _is_same(value, contents):
                yield value, None
        elif not isinstance(value, (tuple, type)):
            now = value if type(value) is dict else entries(value)
            keys = contents if "__builtins__" in now else {**contents, **now}
            hides = not reads_only or issubclass(type(value), io.IOBase)
            changed = [key for key in keys if (key is HIDDEN and hides) or now.get(key) is not contents.get(key)]
            yield value, changed + [KEYS] * (isinstance(value, dict) and len(keys) > len(contents))


def _may_be_given_floats(value: Any, before: Any) -> bool:
    if type(before) is not dict:
        return not _is_same(value, before)
    if isinstance(value, type):
        return False
    now = value if type(value) is dict else entries(value)
    stored = [now.get(key) for key in (before if "__builtins__" in now else now) if now.get(key) is not before.get(key)]
    found = explore([stored], lambda code: False, copies=False).memory.values() if stored else ()
    return any(type(held) is not dict or any(isinstance(x, INEXACT) for x in held.values()) for _, held in found)


def _views_an_input(value: Any, before: dict[int, tuple[Any, Any]]) -> bool:
    """Whether a result is a view of an input. It then shares the input's shadow, and needs no adjoint."""
    is_view = isinstance(value, np.ndarray) and value.base is not None
    return is_view and any(
        type(each) is np.ndarray and each.dtype == value.dtype and (each is value.base or each.base is value.base)
        for each, _ in before.values()
    )


def _new(roots: list, before: Reach, judge: Judge) -> list[Place]:
    places = _places(explore(roots, judge.is_users, copies=False).memory)
    return [(value, keys) for value, keys in places if id(value) not in before.memory]


def _zeros_handed_back(result: Any, before: Reach) -> list[Place]:
    """Results that are all-zero inputs. A solver may return a zero right-hand side, which is no alias in general."""
    pending, parts = [result], []
    for each in pending:  # higher orders and `attempt` put it in tuples
        pending += each if type(each) is tuple else ()
        parts += [each] * (type(each) is np.ndarray)
    if not parts or sum(type(c) is not dict or callable(v) for v, c in before.memory.values()) < 3:
        return []  # the call can reach only the callee and that array
    given = [each for each in parts if id(each) in before.memory or _views_an_input(each, before.memory)]
    return [(each, None) for each in given if each.dtype.kind in "fc" and not each.any()]


def _stored(written: list[Place], before: Reach, judge: Judge) -> list[Place]:
    """The new objects that a call has stored in existing ones."""
    held = [(entries(value), keys) for value, keys in written if keys]
    tables = [value for value, keys in written if keys and is_array(value)]  # of objects
    return _new([*tables, *(contents.get(key) for contents, keys in held for key in keys)], before, judge)


def _outside(slots: set[Any], pointers: set[int]) -> list[Place]:
    places: list[Place] = [(OUTSIDE, list(slots))] if slots else []
    files = {slot for slot in slots if type(slot) is tuple and type(slot[0]) is int}
    return places + ([(Unseen(pointers, files), None)] if pointers or files else [])


def _actual(operands: tuple) -> tuple:
    """The operands without the wrappers `dynamic.forward` (added at higher orders), `attempt` and `with_constants`."""
    while operands[0] is dynamic.forward:
        operands = operands[1:]
    callee, args = unwrapped(operands[0], operands[1:])
    return _actual((callee, *args)) if callee is dynamic.forward else (callee, *args)


def _innermost(result: Any, operands: tuple) -> Any:
    """Unwrap a result from the (result, saved) pair that each higher order adds."""
    return _innermost(result[0], operands[1:]) if operands[0] is dynamic.forward else result


def forward(
    error: DifferentiationError, reads_only: bool, judge: Judge, callee: Any, args: tuple, kwargs: dict
) -> tuple[Any, tuple]:
    """Run the call, and note what it touched."""
    operands = (callee, *args, *kwargs.values())
    actual = _actual(operands)
    located = DifferentiationError(error._problem, running_chain() + error._chain, remedy=error._remedy)
    record = CallRecord(located, len(operands), [], [])
    run = lambda: callee(*args, **kwargs)  # noqa: E731
    if actual[0] is keys_of:
        keys = _innermost(result := run(), operands)
        record.inputs, record.outputs = [(args[-1], [KEYS])], [(keys, range(len(keys)))]
    elif actual[0] is surroundings:
        result = _read_beside_a_rule(record, run, actual[1:], judge)
    elif actual[0] is call_untouched:
        result = _written_beside_a_rule(record, run, actual[1:], judge)
    elif actual[0] is backward or actual[0] is dynamic.backward:
        result = run()
        _transpose(record, actual[1], actual[2][1], _innermost(result, operands))
    else:
        result = _run(record, run, actual, reads_only, judge)
        if actual[0] is digest:
            _blame(record, hash, _HASHED)
    return result, (backward, record)


def _run(record: CallRecord, run: Callable[[], Any], operands: tuple, reads_only: bool, judge: Judge) -> Any:
    if reads_only is ON_VALUES:  # nothing is written, and no channel is used, so nothing need be compared
        before, result = explore(operands, judge.is_users, copies=False), run()
        made = [place for place in _new([result], before, judge) if not _views_an_input(place[0], before.memory)]
        record.inputs, record.outputs = _places(before.memory), made
        return result
    before, channels = explore(operands, judge.is_users), Channels()
    channels.add_reach(operands, before)
    # A call on constants will not look among a package's globals, unless a call like this one has left floats there.
    is_watching = judge.is_users is not judge.is_own and not packages.may_hold_derivatives
    far = before.memory.keys() - explore(operands, judge.is_own, copies=False).memory.keys() if is_watching else ()
    result = run()
    channels.add_reach(operands, before, is_over=True)
    made = [place for place in _new([result], before, judge) if not _views_an_input(place[0], before.memory)]
    written = list(_written(before.memory, sum(isinstance(x, INEXACT) for x in operands), reads_only))
    packages.may_hold_derivatives |= any(_may_be_given_floats(*before.memory[key]) for key in far)
    written += _zeros_handed_back(result, before)
    read = channels.read | {(_BY_RULE, slot) for slot in channels.read}
    record.inputs = _places(before.memory) + _outside(read, before.pointers)
    record.outputs = made + written + _stored(written, before, judge)
    is_search = operands[0] is call_method and type(operands[1]).__module__.startswith(_SEARCH_TREES)
    record.outputs += _outside(channels.written, set() if reads_only or is_search else before.pointers)
    record.kept = channels.streams
    return result


def _transpose(record: CallRecord, shadow: Shadows, inner: CallRecord, result: tuple) -> None:
    """Fill in the record of a call of this module's `backward`, in which cotangents flowed from outputs to inputs."""

    def twins(places: list[Place]) -> list[Place]:
        return [(_Twins(v, shadow) if isinstance(v, (Unseen, _Twins)) else shadow(v), keys) for v, keys in places]

    record.error, record.takes_scalars = inner.error, inner.gives_scalar
    record.inputs = twins(inner.outputs)
    record.outputs = [(result, range(inner.count if inner.takes_scalars else 0)), *twins(inner.inputs)]
    record.is_sink, record.is_source = inner.is_source, inner.is_sink


# A custom rule covers its function's arguments and result, and the state that the function keeps between calls.


def _blame(record: CallRecord, function: Any, message: tuple[str, str]) -> None:
    problem = message[0].format(getattr(function, "__name__", "the function"))
    record.error = DifferentiationError(problem, record.error._chain, remedy=message[1])


def _read_beside_a_rule(record: CallRecord, run: Callable[[], Any], operands: tuple, judge: Judge) -> Any:
    roots = [operands[0], *(part for each in operands[1:] for part in judge.unanswered(each))]
    reach, channels = explore(roots, judge.is_users, copies=False), Channels()
    channels.add_reach(operands, reach, is_over=True)
    for value, contents in reach.memory.values():
        left = _LEFT.get(id(value))
        if type(contents) is dict:
            own = {} if left is None else left.contents
            record.inputs.append((value, [k for k, item in contents.items() if k not in own or own[k] is not item]))
        elif left is None or not _is_same(value, left.contents):
            record.inputs.append((value, None))
    record.inputs += _outside(channels.read, reach.pointers)
    result = run()
    record.outputs, record.takes_scalars, record.kept = _new([result], reach, judge), False, channels.streams
    _blame(record, operands[0], _RULE_READS)
    return result


def _seen_to_write(reach: Reach) -> Iterator[Place]:
    """The arrays that the functions' bytecode writes into. Comparing contents would miss a write of equal values."""
    functions = [each for each, _ in reach.memory.values() if isinstance(each, types.FunctionType)]
    own = [each for each in functions if id(each.__globals__) in reach.memory]
    names = frozenset[str]().union(*(changed_by(each.__code__) for each in own))
    held = [c for _, c in reach.memory.values() if type(c) is dict]
    for function in own:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        held.append({name: entries(cell).get("cell_contents") for name, cell in cells})
    for contents in held if names else ():
        for name in names.intersection(contents):
            if is_array(contents[name]) and id(contents[name]) in reach.memory:
                yield contents[name], None


def _written_beside_a_rule(record: CallRecord, run: Callable[[], Any], operands: tuple, judge: Judge) -> Any:
    before, channels = explore(operands, judge.is_users), Channels()
    result = run()
    channels.add_reach(operands, before, is_over=True)
    written = [(value, keys) for value, keys in _written(before.memory, 0, True) if keys is None or keys]
    written += _seen_to_write(before)
    written += _stored(written, before, judge)
    for value, keys in written:
        left = _LEFT.setdefault(id(value), _Left(value, {}))
        now = value.copy() if keys is None else entries(value)
        left.contents = now if keys is None else left.contents | {key: now.get(key) for key in keys}
        record.kept.append(left)
    record.inputs, record.gives_scalar = _places(before.memory), False
    record.outputs = written + _outside({(_BY_RULE, slot) for slot in channels.written}, set())
    record.kept += channels.streams
    _blame(record, operands[0], _RULE_WRITES)
    return result


def reported(callee: Any, target: Any) -> tuple[Any, CallRecord]:
    """What `backward` needs for a print or a log. `target` is its stream or logger, if the call names one."""
    channels, outputs = Channels(), list[Place]()
    target = getattr(callee, "__self__", None) if target is None and callee is not print else target
    if isinstance(target, logging.Logger) or getattr(callee, "__module__", None) == "logging":
        channels.add_logger(target or logging.root)
    elif callee is warnings.warn or (callee is call_method and not isinstance(target, io.IOBase)):
        channels.add_stream(sys.stderr, False)
    elif isinstance(stream := sys.stdout if target is None else target, io.IOBase):
        channels.add_stream(stream, False)
    else:  # an object with a `write` method may keep the text anywhere
        reach = explore([stream], lambda value: False, copies=False)
        channels.add_reach((print,), reach)
        outputs = [(value, keys) for value, keys in _places(reach.memory) if keys is not None]
    error = DifferentiationError(_READ_BACK[0], running_chain(), remedy=_READ_BACK[1])
    outputs += _outside(channels.written, set())
    return backward, CallRecord(error, 0, [], outputs, False, False, is_sink=True, kept=channels.streams)


def spelled(problem: str, *values: Any) -> tuple[Any, CallRecord]:
    """What `backward` needs for text that is made from containers."""
    error = DifferentiationError(problem, running_chain(), remedy=NO_RULE_REMEDY)
    return backward, CallRecord(error, 0, _places(explore(values, lambda value: False, copies=False).memory), [])


def _has_cotangent(shadow: Shadows, value: Any, keys: Any) -> bool:
    if isinstance(value, (Unseen, _Twins)):
        return any((twin != 0).any() for twin in value.twins(shadow))
    return bool((shadow(value) != 0).any()) if keys is None else any(shadow(value)[key] != 0 for key in keys)


def _spoil(shadow: Shadows, value: Any, keys: Any, poison: float) -> None:
    if isinstance(value, (Unseen, _Twins)):
        for twin in value.twins(shadow):
            twin[...] = poison
        if isinstance(value, Unseen):
            value.spoil_later(shadow, poison)
    elif keys is None:
        shadow(value)[...] = complex(poison, poison) if value.dtype.kind == "c" else poison
    else:
        shadow(value).update(dict.fromkeys(keys, poison))


def _pass_on_flags(flags: Shadows, saved: tuple[Any, CallRecord]) -> None:
    record = saved[1]
    is_reached = record.is_source or (record.gives_scalar and flags(saved)[RESULT])
    if is_reached or any(_has_cotangent(flags, *place) for place in record.outputs):
        flags(saved).update(dict.fromkeys(range(record.count), float(record.takes_scalars)))
        for place in record.inputs:
            _spoil(flags, *place, 1.0)


def backward(shadow: Shadows, saved: tuple[Any, CallRecord], d_out: Any) -> tuple[float, ...]:
    record = saved[1]
    if (flags := shadow.flags) is not None:
        _pass_on_flags(flags, saved)
    needed = record.is_source or bool(record.gives_scalar and d_out != 0)
    if not (needed or any(_has_cotangent(shadow, *place) for place in record.outputs)):
        return tuple([0.0] * record.count)
    if record.is_sink:
        raise record.error
    poison = shadow.poison(record.error)
    for place in record.inputs:
        _spoil(shadow, *place, poison)
    return tuple([poison if record.takes_scalars else 0.0] * record.count)
