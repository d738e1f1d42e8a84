"""Builtins and standard-library functions, written as plain loops."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ...ir.nodes import type_of
from ...ir.types import Kind, Numeric
from ...runtime import as_sequence, has_item, indexable, ranking, refuse_complex_power
from ..core.arithmetic import to_float, to_int
from ..core.shapes import larger, smaller
from ..table import case, composite, inspects, is_numeric, unset

_NOTHING: Any = ...


@composite(sum, arrays=-1, samples=[case(sum, (3, 2))])
def add_up(items: Any, /, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


@composite(math.fsum, arrays=-1, samples=[case(math.fsum, (3,))])
def add_up_exactly(items: Any, /) -> Any:
    total = error = 0.0
    for item in items:
        value = float(item)
        rounded = total + value
        if math.isfinite(rounded):
            error = error + ((total - rounded) + value if abs(total) >= abs(value) else (value - rounded) + total)
        total = rounded
    return total + error


@composite(math.prod, arrays=-1, samples=[case(math.prod, (3,))])
def multiply_up(items: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in items:
        product = product * item
    return product


@inspects
def are_integers(values: tuple) -> bool:
    types = [type_of(value) for value in values]
    return len(types) > 1 and all(
        isinstance(t, Numeric) and (t.kind, t.dtype.kind) == (Kind.PYTHON, "i") for t in types
    )


def _best(better: Any, candidates: tuple, key: Any, default: Any) -> Any:
    items = candidates if len(candidates) > 1 else candidates[0]
    if not isinstance(items, (list, tuple, np.ndarray)):
        items = list(items)
    if len(items) == 0:
        if default is _NOTHING:
            raise ValueError("max() or min() of an empty sequence")
        return default
    best = items[0]
    best_key = best if key is None else key(best)
    for item in items[1:]:
        item_key = item if key is None else key(item)
        if better(item_key, best_key):
            best, best_key = item, item_key
    return best


@composite(max, arrays=-1, samples=[case(max, (), ()), case(max, (4,))])
def greatest(*candidates: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    if key is None and are_integers(candidates):
        return larger(*candidates)
    return _best(operator.gt, candidates, key, default)


@composite(min, arrays=-1, samples=[case(min, (), ()), case(lambda x: min(x, key=abs), (4,))])
def least(*candidates: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    if key is None and are_integers(candidates):
        return smaller(*candidates)
    return _best(operator.lt, candidates, key, default)


@composite(any, arrays=-1)
def any_item(items: Any, /) -> Any:
    for item in items:
        if item:
            return True
    return False


@composite(all, arrays=-1)
def all_items(items: Any, /) -> Any:
    for item in items:
        if not item:
            return False
    return True


@composite(list, arrays=-1, samples=[case(lambda x: list(x)[1], (3,))])
def as_list(items: Any = (), /) -> Any:
    return [item for item in items]


@composite(functools.reduce, arrays=-1, samples=[case(lambda x: functools.reduce(operator.mul, x), (3,))])
def reduce(function: Any, items: Any, initial: Any = _NOTHING, /) -> Any:
    started = initial is not _NOTHING
    if started:
        total = initial
    elif isinstance(items, np.ndarray):
        total, items, started = items[0], items[1:], True
    for item in items:
        total = function(total, item) if started else item
        started = True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@composite(float, arrays=0, samples=[case(float, ())])
def as_float(x: Any = 0.0, /) -> Any:
    if not is_numeric(x):
        if hasattr(type(x), "__float__"):
            return x.__float__()
        raise NotImplementedError("text has no derivative")
    return to_float(x)


@composite(int, arrays=0)
def as_int(x: Any = 0, /) -> Any:
    return to_int(x)


@composite(pow, arrays=0, samples=[case(lambda x: pow(x, 3), (3,))])
def raise_to(base: Any, exp: Any) -> Any:
    return base**exp


def require_real_power(base: Any, exponent: Any) -> None:
    if base < 0 and exponent % 1 > 0:
        refuse_complex_power()


@composite(divmod, arrays=0, samples=[case(lambda x: divmod(x, 0.7)[1], (3,))])
def quotient_and_remainder(x: Any, y: Any, /) -> Any:
    return x // y, x % y


def extend(target: Any, items: Any) -> None:
    for item in list(items) if items is target else items:
        target.append(item)


def slice_of_list(items: Any, part: slice) -> Any:
    length, step = len(items), 1 if part.step is None else part.step
    low, high = (0, length) if step > 0 else (-1, length - 1)
    first, last = (low, high) if step > 0 else (high, low)
    start = first if part.start is None else max(part.start + length, low) if part.start < 0 else min(part.start, high)
    stop = last if part.stop is None else max(part.stop + length, low) if part.stop < 0 else min(part.stop, high)
    return [items[k] for k in range(start, stop, step)]


def contains(items: Any, wanted: Any) -> Any:
    for item in items:
        if item is wanted or item == wanted:
            return True
    return False


def equal_sequences(first: Any, second: Any) -> Any:
    if len(first) != len(second):
        return False
    for left, right in zip(first, second):  # noqa: B905
        if left is not right and not left == right:
            return False
    return True


def repeat_list(items: Any, count: Any) -> Any:
    return [item for _ in range(count) for item in items]


def merge_dicts(first: Any, second: Any) -> Any:
    merged = dict(first)
    merged.update(second)
    return merged


@inspects
def is_other_mapping(value: Any) -> bool:
    cls = getattr(value, "cls", None) or getattr(type_of(value), "cls", None)
    return hasattr(cls, "keys") and not issubclass(cls, dict)  # type: ignore[arg-type]


def update(target: Any, source: Any = (), /, **named: Any) -> None:
    if is_other_mapping(source):
        source = [(key, source[key]) for key in source.keys()]
    for key, value in source.items() if isinstance(source, dict) else source:
        target[key] = value
    for key, value in named.items():
        target[key] = value


@composite(dict.fromkeys, arrays=-1, samples=[case(lambda x: dict.fromkeys("ab", x)["b"], ())])
def with_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}


def initialise(cls: type, instance: Any, /, *args: Any, **keywords: Any) -> None:
    if isinstance(instance, cls) and cls.__init__ is not object.__init__:  # type: ignore[misc]
        instance.__init__(*args, **keywords)  # type: ignore[misc]


def attribute_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True


def get_or_raise(mapping: Any, key: Any) -> Any:
    if key in mapping:
        return present(mapping, key)
    raise KeyError(key)


def get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    return mapping[key] if key in mapping else default


def setdefault(mapping: Any, key: Any, default: Any = None, /) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


def index(items: Any, wanted: Any, /) -> Any:
    for k, item in enumerate(items):
        if item is wanted or item == wanted:
            return k
    raise ValueError("the item is not in the sequence")


def reverse(items: Any, /) -> None:
    last = len(items) - 1
    for k in range(len(items) // 2):
        items[k], items[last - k] = items[last - k], items[k]


def insert(items: Any, place: Any, item: Any, /) -> None:
    place = max(place + len(items), 0) if place < 0 else min(place, len(items))
    items.append(item)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = item


def pop_at(items: Any, place: Any, /) -> Any:
    item = items[place]
    for k in range(place % len(items), len(items) - 1):
        items[k] = items[k + 1]
    items.pop()
    return item


@composite(sorted, arrays=-1, samples=[case(lambda x: np.array(sorted(x, key=abs, reverse=True)), (4,))])
def in_order(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    values = list(items)
    order = ranking(values if key is None else [key(value) for value in values], reverse)
    return [values[order[k]] for k in range(len(values))]


def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    for k, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[k] = item


def pop_or(mapping: Any, key: Any, default: Any, /) -> Any:
    return mapping.pop(key) if key in mapping else default


def each(items: Any) -> Any:
    yield from items


def first(iterator: Any, *default: Any) -> Any:
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


def send(generator: Any, value: Any, *default: Any) -> Any:
    if generator.advance(value):
        return generator.current()
    if not default:
        raise StopIteration
    return default[0]


def next_or(step: Any, default: Any) -> Any:
    try:
        return step()
    except StopIteration:
        return default


def by_next(iterator: Any) -> Any:
    while True:
        try:
            item = next(iterator)
        except StopIteration:
            return
        yield item


def by_position(items: Any) -> Any:
    position = 0
    while True:
        try:
            item = items[position]
        except IndexError:
            return
        yield item
        position += 1


def ticking(bar: Any, items: Any) -> Any:
    for item in items:
        yield item
        bar.update()
    bar.close()


def _zipped(strict: bool, *iterables: Any) -> Any:
    if not iterables:
        return
    sources, position = tuple([indexable(each) for each in iterables]), 0
    while True:
        found, items = _ask_each(sources, position, strict, True)
        if not found:
            return
        yield items
        position += 1


def _ask_each(sources: tuple, position: Any, strict: bool, is_first: bool) -> Any:
    """Whether every source has another item, and those items. The same iterator may occur twice."""
    if not sources:
        return True, ()
    if not has_item(sources[0], position):
        if strict and (not is_first or any(has_item(other, position) for other in sources[1:])):
            raise ValueError("zip() arguments differ in length")
        return False, tuple([unset() for _ in sources])
    item = sources[0][position]
    found, rest = _ask_each(sources[1:], position, strict, False)
    return found, (item, *rest)


def columns(rows: Any) -> Any:
    """`zip(*rows)`, where only run time knows how many rows there are."""
    rows = [as_sequence(row) for row in rows]
    for k in range(min([len(row) for row in rows], default=0)):
        yield frozen([row[k] for row in rows])


def unpacked_columns(rows: Any, positions: tuple) -> Any:
    """`zip(*rows)` for tuples of equal length, when the result is unpacked at once."""
    if len(rows) == 0:
        raise ValueError(f"not enough values to unpack (expected {len(positions)}, got 0)")
    return tuple([frozen([row[k] for row in rows]) for k in positions])


def frozen(items: Any) -> Any:
    """`tuple(items)`, for a list that nothing else holds."""
    return tuple(items)


def _enumerated(position: Any, items: Any) -> Any:
    for item in items:
        yield position, item
        position = position + 1


def _mapped(function: Any, *iterables: Any) -> Any:
    for items in zip(*iterables):  # noqa: B905
        yield function(*items)


def backwards(items: Any) -> Any:
    items = list(items) if isinstance(items, dict) else items
    for position in range(len(items) - 1, -1, -1):
        yield items[position]


ITERATORS: dict[type, Any] = {zip: _zipped, enumerate: _enumerated, map: _mapped, reversed: backwards}


def precedes(first: Any, second: Any, compare: Any) -> Any:
    """An ordering comparison such as `first < second`, for two lists or tuples."""
    for left, right in zip(first, second):  # noqa: B905
        if left is not right and not left == right:
            return bool(compare(left, right))
    return compare(len(first), len(second))


def count(items: Any, wanted: Any, /) -> Any:
    return sum(1 for item in items if item is wanted or item == wanted)


def remove(items: Any, wanted: Any, /) -> None:
    del items[items.index(wanted)]


def pop_item(mapping: Any, /, last: Any = True) -> Any:
    if not mapping:
        raise KeyError("popitem(): dictionary is empty")
    key = list(mapping)[-1 if last else 0]
    return key, mapping.pop(key)


def move_to_end(mapping: Any, key: Any) -> None:
    mapping[key] = mapping.pop(key)


def get_or_make(mapping: Any, key: Any, factory: Any) -> Any:
    if key not in mapping:
        mapping[key] = factory()
    return present(mapping, key)


def present(mapping: Any, key: Any) -> Any:
    """`mapping[key]`, for a key that is known to be there."""
    return mapping[key]


def elements(array: Any) -> Any:
    for index in np.ndindex(array.shape):
        yield array[index]


def store_flat(array: Any, key: Any, value: Any) -> None:
    """`array.flat[key] = value`, which repeats a value that is too short."""
    places, values = np.ravel(np.arange(array.size)[key]), np.ravel(value)
    index = []
    for length in array.shape[::-1]:
        index.append(places % length)
        places = places // length
    array[tuple(index[::-1])] = values[np.arange(len(places)) % len(values)]


def floats_of(vector: Any) -> Any:
    return [float(item) for item in vector]


def refill(target: Any, items: Any) -> None:
    target.clear()
    target.extend(items)


def under_errstate(settings: tuple, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with np.errstate(**dict(settings)):
        return function(*args, **kwargs)
