"""`itertools`, `heapq`, `bisect`, `operator` and `collections`, written as plain loops."""

import bisect
import collections
import copy
import heapq
import itertools
import operator
from typing import Any

import numpy as np

from ...runtime import has_item, indexable
from ..core.objects import at_run_time
from ..table import case, composite, constant, is_untyped


def _iterator(function: Any, sample: Any) -> Any:
    """`sample` makes an iterator of numbers from a vector."""

    def total(x: Any) -> Any:
        return sum(k * item for k, item in enumerate(sample(x), 1))

    return composite(function, arrays=-1, samples=[case(total, (4,))])


@_iterator(itertools.chain, lambda x: itertools.chain(x, [x[0]]))
def chain(*iterables: Any) -> Any:
    return flatten(iterables)


@_iterator(itertools.chain.from_iterable, lambda x: itertools.chain.from_iterable([x, x[:2]]))
def flatten(iterables: Any, /) -> Any:
    for items in iterables:
        yield from items


def _pool(items: Any) -> Any:
    return items if isinstance(items, (tuple, range)) else list(items)


def _products(pools: tuple) -> Any:
    if not pools:
        yield ()
    else:
        for item in pools[0]:
            for rest in _products(pools[1:]):
                yield (item, *rest)


@_iterator(itertools.product, lambda x: (a * b for a, b in itertools.product(x, repeat=2)))
def product(*iterables: Any, repeat: Any = 1) -> Any:
    return _products(tuple([_pool(items) for items in iterables]) * constant(repeat))


@_iterator(np.ndindex, lambda x: (x[i] * x[j] for i, j in np.ndindex(2, 3)))
def indices(*shape: Any) -> Any:
    if len(shape) == 1 and is_untyped(shape[0]):  # so the number of loops is not known
        return iter(at_run_time(list, at_run_time(np.ndindex, shape[0])))
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _products(tuple([range(length) for length in lengths]))


@_iterator(np.ndenumerate, lambda x: (k[0] * item for k, item in np.ndenumerate(x)))
def indexed_elements(arr: Any) -> Any:
    array = np.asarray(arr)
    for index in np.ndindex(array.shape):
        yield index, array[index]


def _choices(pool: Any, count: int, start: Any, gap: int) -> Any:
    if count == 0:
        yield ()
    else:
        for k in range(start, len(pool)):
            for rest in _choices(pool, count - 1, k + gap, gap):
                yield (pool[k], *rest)


@_iterator(itertools.combinations, lambda x: (a * b for a, b in itertools.combinations(x, 2)))
def combinations(iterable: Any, r: Any) -> Any:
    return _choices(_pool(iterable), constant(r), 0, 1)


@_iterator(
    itertools.combinations_with_replacement, lambda x: (a * b for a, b in itertools.combinations_with_replacement(x, 2))
)
def combinations_with_replacement(iterable: Any, r: Any) -> Any:
    return _choices(_pool(iterable), constant(r), 0, 0)


def _orders(pool: Any, count: int, taken: tuple) -> Any:
    if count == 0:
        yield tuple([pool[k] for k in taken])
    else:
        for k in range(len(pool)):
            if k not in taken:
                yield from _orders(pool, count - 1, (*taken, k))


@_iterator(itertools.permutations, lambda x: (a * b * b for a, b in itertools.permutations(x, 2)))
def permutations(iterable: Any, r: Any = None) -> Any:
    count = constant(len(iterable) if r is None else r)
    return _orders(_pool(iterable), count, ())


@_iterator(itertools.accumulate, lambda x: itertools.accumulate(x, operator.mul))
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    started = initial is not None
    if started:
        total = initial
        yield total
    for item in iterable:
        total = item if not started else total + item if func is None else func(total, item)
        started = True
        yield total


@_iterator(itertools.pairwise, lambda x: (a * b for a, b in itertools.pairwise(x)))
def pairwise(iterable: Any, /) -> Any:
    started = False
    for item in iterable:
        if started:
            yield previous, item  # type: ignore[has-type, used-before-def]  # noqa: F821
        previous, started = item, True  # noqa: F841


@_iterator(itertools.islice, lambda x: itertools.islice(x, 1, None, 2))
def islice(iterable: Any, /, *bounds: Any) -> Any:
    part = slice(*bounds)
    wanted, step, position = part.start or 0, part.step or 1, 0
    if part.stop is not None and max(part.stop, wanted) <= 0:
        return
    end = None if part.stop is None else max(part.stop, wanted)
    for item in iterable:
        if position == wanted:
            yield item
            wanted += step
        position += 1
        if end is not None and position >= end:
            return


@_iterator(itertools.count, lambda x: itertools.islice(itertools.count(x[0], x[1]), 3))
def count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@_iterator(itertools.repeat, lambda x: itertools.repeat(x[0], 3))
def repeat(object: Any, times: Any = None) -> Any:
    while times is None:
        yield object
    for _ in range(times):
        yield object


@_iterator(itertools.cycle, lambda x: itertools.islice(itertools.cycle(x), 6))
def cycle(iterable: Any, /) -> Any:
    seen = []
    for item in iterable:
        seen.append(item)
        yield item
    while seen:
        yield from seen


@_iterator(itertools.starmap, lambda x: itertools.starmap(operator.mul, zip(x, x[1:], strict=False)))
def starmap(function: Any, iterable: Any, /) -> Any:
    for args in iterable:
        yield function(*args)


@_iterator(filter, lambda x: filter(lambda item: item > 0, x))
def those_that(function: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@_iterator(itertools.filterfalse, lambda x: itertools.filterfalse(lambda item: item > 0, x))
def those_that_do_not(function: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not (item if function is None else function(item)):
            yield item


@_iterator(itertools.compress, lambda x: itertools.compress(x, [1, 0, 1]))
def compress(data: Any, selectors: Any) -> Any:
    for item, is_wanted in zip(data, selectors, strict=False):
        if is_wanted:
            yield item


@_iterator(itertools.takewhile, lambda x: itertools.takewhile(lambda item: item < 3, x))
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@_iterator(itertools.dropwhile, lambda x: itertools.dropwhile(lambda item: item > 0, x))
def dropwhile(predicate: Any, iterable: Any, /) -> Any:
    dropping = True
    for item in iterable:
        dropping = dropping and bool(predicate(item))
        if not dropping:
            yield item


@_iterator(itertools.zip_longest, lambda x: (a * b for a, b in itertools.zip_longest(x, x[:2], fillvalue=2.0)))
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    sources, position = tuple([indexable(items) for items in iterables]), 0
    while True:
        present = tuple([bool(has_item(source, position)) for source in sources])
        if not any(present):
            return
        yield tuple([source[position] if here else fillvalue for source, here in zip(sources, present, strict=True)])
        position += 1


@_iterator(itertools.groupby, lambda x: (sum(run) for _, run in itertools.groupby(x, lambda item: item > 0)))
def groupby(iterable: Any, key: Any = None) -> Any:
    run: list = []
    for item in iterable:
        label = item if key is None else key(item)
        if not run:
            current = label
        elif label != current:
            yield current, iter(run)
            current, run = label, []
        run.append(item)
    if run:
        yield current, iter(run)


def _replay(source: Any, seen: Any) -> Any:
    position = 0
    while True:
        if position == len(seen):
            if not has_item(source, position):
                return
            seen.append(source[position])
        yield seen[position]
        position += 1


@_iterator(itertools.tee, lambda x: itertools.chain(*itertools.tee(x)))
def tee(iterable: Any, n: Any = 2, /) -> Any:
    source, seen = indexable(iterable), []  # type: ignore[var-annotated]
    return tuple([_replay(source, seen) for _ in tuple(range(constant(n)))])


def batched(iterable: Any, n: Any) -> Any:
    if n < 1:
        raise ValueError("n must be at least one")
    batch = []
    for item in iterable:
        batch.append(item)
        if len(batch) == n:
            yield tuple(batch)
            batch = []
    if batch:
        yield tuple(batch)


if hasattr(itertools, "batched"):
    _iterator(itertools.batched, lambda x: (sum(part) for part in itertools.batched(x, 3)))(batched)  # type: ignore[attr-defined]


# Heaps. Items end up at the same indices as with heapq, since programs also read the list directly.


def _rise(heap: Any, top: Any, place: Any, item: Any) -> None:
    while place > top and item < heap[(place - 1) // 2]:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, top: Any, item: Any) -> None:
    """Move the gap at `top` down to a leaf, and let `item` rise from there."""
    gap, size = top, len(heap)
    while 2 * gap + 1 < size:
        child = 2 * gap + 1
        if child + 1 < size and not heap[child] < heap[child + 1]:
            child += 1
        heap[gap] = heap[child]
        gap = child
    _rise(heap, top, gap, item)


def _use_a_heap(x: Any) -> Any:
    heap = list(x[1:])
    heapq.heapify(heap)
    heapq.heappush(heap, x[0])
    return np.array([heapq.heappop(heap), heapq.heapreplace(heap, 2 * x[0]), heapq.heappushpop(heap, x[1]), heap[-1]])


_HEAP_SAMPLES = [case(_use_a_heap, (5,))]


@composite(heapq.heappush, arrays=-1, samples=_HEAP_SAMPLES)
def push(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


@composite(heapq.heapreplace, arrays=-1, samples=_HEAP_SAMPLES)
def replace_least(heap: Any, item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


@composite(heapq.heappop, arrays=-1, samples=_HEAP_SAMPLES)
def pop_least(heap: Any, /) -> Any:
    last = heap.pop()
    return replace_least(heap, last) if heap else last


@composite(heapq.heappushpop, arrays=-1, samples=_HEAP_SAMPLES)
def push_then_pop(heap: Any, item: Any, /) -> Any:
    return replace_least(heap, item) if heap and heap[0] < item else item


@composite(heapq.heapify, arrays=-1, samples=_HEAP_SAMPLES)
def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


@_iterator(heapq.nsmallest, lambda x: heapq.nsmallest(2, x))
def smallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


@_iterator(heapq.nlargest, lambda x: heapq.nlargest(2, x, key=abs))
def largest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def compare_fields(compare: Any, names: tuple, first: Any, second: Any) -> Any:
    """What `dataclass` generates for `==` and `<`."""
    if type(first) is not type(second):
        return NotImplemented
    return compare(tuple([getattr(first, n) for n in names]), tuple([getattr(second, n) for n in names]))


def generated_method(cls: type, name: str, first: Any, /, *args: Any, **keywords: Any) -> Any:
    """The `__init__` of a dataclass or the `__new__` of a namedtuple. The front end handles these specially."""
    return getattr(cls, name)(first, *args, **keywords)


# Caches


def may_vary(key: Any) -> bool:
    """Whether a key holds a float that may have a derivative."""
    return False


def memoised(function: Any) -> Any:
    table: dict = {}

    def cached(*args: Any, **kwargs: Any) -> Any:
        key = (*args, *kwargs.items())
        if may_vary(key):  # equal values need not have equal derivatives
            return function(*args, **kwargs)
        if key not in table:
            table[key] = function(*args, **kwargs)
        return table[key]

    return cached


# Sorted lists


def _place_for(a: Any, x: Any, lo: Any, hi: Any, key: Any, goes_right: bool) -> Any:
    hi = len(a) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        item = a[middle] if key is None else key(a[middle])
        if not x < item if goes_right else item < x:
            lo = middle + 1
        else:
            hi = middle
    return lo


def _use_a_sorted_list(x: Any) -> Any:
    items = sorted(x[2:])
    bisect.insort_left(items, x[0])
    bisect.insort_right(items, x[1])
    return items[bisect.bisect_left(items, x[2])] * items[bisect.bisect_right(items, x[3]) - 2]


def _bisection(find: Any, insert: Any, goes_right: bool) -> None:
    samples = [case(_use_a_sorted_list, (4,))]

    @composite(find, arrays=-1, samples=samples)
    def place(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
        return _place_for(a, x, lo, hi, key, goes_right)

    @composite(insert, arrays=-1, samples=samples)
    def put(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
        a.insert(_place_for(a, x if key is None else key(x), lo, hi, key, goes_right), x)


_bisection(bisect.bisect_left, bisect.insort_left, False)
_bisection(bisect.bisect_right, bisect.insort_right, True)


# Getters


def get_items(keys: tuple, container: Any) -> Any:
    return container[keys[0]] if len(keys) == 1 else tuple([container[key] for key in keys])


def get_attributes(paths: tuple, owner: Any) -> Any:
    found = []
    for path in paths:
        value = owner
        for name in path.split("."):
            value = getattr(value, name)
        found.append(value)
    return found[0] if len(found) == 1 else tuple(found)


def call_named(call: tuple, receiver: Any) -> Any:
    name, args, keywords = call
    return getattr(receiver, name)(*args, **dict(keywords))


# Counters


def count_into(counter: Any, iterable: Any = (), /, **named: Any) -> None:
    if isinstance(iterable, dict):
        for key, amount in iterable.items():
            counter[key] += amount
    else:
        for key in iterable:
            counter[key] += 1
    for key, amount in named.items():
        counter[key] += amount


def _subtract(counter: Any, iterable: Any = (), /, **named: Any) -> None:
    for key, amount in collections.Counter(iterable, **named).items():
        counter[key] -= amount


def combine_counters(operation: Any, first: Any, second: Any) -> Any:
    """A binary operator of two counters, which keeps only positive counts."""
    combined: Any = collections.Counter()
    for key in list(first) + [key for key in second if key not in first]:
        if (amount := operation(first[key], second[key])) > 0:
            combined[key] = amount
    return combined


def _most_common(counter: Any, n: Any = None) -> Any:
    return sorted(counter.items(), key=operator.itemgetter(1), reverse=True)[:n]


def _total(counter: Any) -> Any:
    return sum(counter.values())


COUNTER_METHODS = {"update": count_into, "subtract": _subtract, "most_common": _most_common, "total": _total}
COUNTER_OPERATORS = {"add": operator.add, "sub": operator.sub, "or": max, "and": min}


# Deques


def make_room(queue: Any, end: int) -> bool:
    """Drop an item at `end` if the deque is full. Returns False if `maxlen` is 0."""
    if queue.maxlen == 0:
        return False
    if len(queue) == queue.maxlen:
        queue.popleft() if end == 0 else queue.pop()
    return True


def _extend_left(queue: Any, items: Any, /) -> None:
    for item in list(items):
        queue.appendleft(item)


def _rotate(queue: Any, n: Any = 1, /) -> None:
    items = list(queue)
    for k in range(len(items)):
        queue[(k + n) % len(items)] = items[k]


DEQUE_METHODS = {"extendleft": _extend_left, "rotate": _rotate, "copy": copy.copy}
