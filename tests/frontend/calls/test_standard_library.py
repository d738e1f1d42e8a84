"""`match`, the everyday parts of the standard library, and progress bars."""

import collections
import copy
import dataclasses
import enum
import functools
import heapq
import io
import itertools
import logging
import operator

import numpy as np
import pytest
from differences import assert_gradient
from tqdm import tqdm, trange

from tangent_diff import DifferentiationError, grad, source

X = np.array([0.9, -1.3, 0.7, 0.4])
Point = collections.namedtuple("Point", "u v")


@dataclasses.dataclass
class Body:
    mass: float
    place: np.ndarray
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(order=True)
class Event:
    time: float
    size: float = dataclasses.field(compare=False)


class Mode(enum.Enum):
    SOFT = 1
    HARD = 2


def patterns(x):
    total = 1.0
    for node in ([x[0], x[1], x[2]], Point(x[0], x[3]), {"a": x[1], "b": x[2]}, Mode.HARD, 2.5, Body(x[0], x)):
        match node:
            case Point(u, v=v):
                total += u * v
            case [first, *others]:
                total *= first + others[-1]
            case {"a": a, **others}:
                total += a * others["b"]
            case Mode.SOFT | Mode.HARD:
                total = np.sin(total)
            case float(number) as same:
                total *= number * same
            case Body(mass, place):
                total += mass * place[1]
    return total


def match_on_run_time_values(x):
    total = 1.0
    for k, v in enumerate(x):
        match k % 3, bool(v > 0):
            case 0, True if v > 0.5:
                total *= v
            case ((0 | 1), _):
                total += v * v
            case _:
                continue
        total = np.sin(total)
    return total


def sliding_window(x):
    window, total = collections.deque(maxlen=2), 0.0
    for v in x:
        window.append(v * v)
        total += sum(window) * window[0]
    return total


def queue_at_both_ends(x):
    queue = collections.deque(x)
    queue.appendleft(x[0] * x[1])
    queue.rotate(2)
    queue.extendleft([x[2], x[3] ** 2])
    total = queue.pop()
    while queue:
        total = np.sin(total) * queue.popleft() + 1
    return total


def grouped(x):
    groups, sums = collections.defaultdict(list), collections.defaultdict(float)
    for v in x:
        groups[bool(v > 0)].append(v)
        sums[int(abs(v))] += v * v
    return sum(sum(group) ** 2 for group in groups.values()) * sums[0] + sums[7]


def ordered(x):
    recent = collections.OrderedDict(a=x[0], b=x[1], c=x[2])
    recent.move_to_end("a")
    _, oldest = recent.popitem(last=False)
    return oldest * sum(k * v for k, v in enumerate(recent.values()))


def counted(x):
    counts = collections.Counter("abca")
    losses = collections.Counter()
    for k in (0, 1, 3):
        losses["even" if k % 2 == 0 else "odd"] += x[k] ** 2
    losses.update({"odd": x[2]})
    return counts["a"] * losses.total() * losses.most_common(1)[0][1] + counts["z"] * x[1]


def priority_queue(x):
    heap = []
    for k, v in enumerate(x):
        heapq.heappush(heap, (v * v, k))
    total = 0.0
    while heap:
        cost, k = heapq.heappop(heap)
        total = np.sin(total) + cost * x[k]
    return total


def ordered_dataclasses(x):
    heap = [Event(x[k], x[k - 1]) for k in range(4)]
    heapq.heapify(heap)
    return heapq.heappop(heap).size * min(heap).time * sorted(heap)[-1].size


SECOND = operator.itemgetter(1)


def getters(x):
    pairs = [(v, np.cos(v)) for v in (x[0], x[1], x[2])]
    heaviest = max([Body(x[0], x), Body(x[1], -x)], key=operator.attrgetter("mass"))
    return min(pairs, key=SECOND)[0] * operator.methodcaller("sum", axis=0)(heaviest.place) * operator.neg(x[3])


def dataclass_helpers(x):
    body = dataclasses.replace(Body(x[0], x * x), mass=x[1])
    total = sum(np.sum(getattr(body, each.name)) for each in dataclasses.fields(body))
    return total * dataclasses.asdict(body)["place"][2] * dataclasses.astuple(body)[0] * vars(body)["mass"]


def copies(x):
    body = Body(x[0], np.sin(x))
    shallow, deep = copy.copy(body), copy.deepcopy(body)
    body.place *= x
    body.mass = 0.0
    return shallow.mass * shallow.place @ deep.place


def local_decorator(x):
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(function(*args))

        return wrapper

    @twice
    def step(v):
        return np.sin(v) * x

    return np.sum(step(x))


@functools.lru_cache
def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


def cached_constant(x):
    return sum(x[0] ** n / factorial(n) for n in range(4))


@functools.cache
def bump(v):
    return np.exp(-v * v)


def cached_on_equal_floats(x):
    return bump(x[0]) + 2 * bump(x[0] + x[1] - 1.0 * x[1])


def memoised_recursion(x):
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def price(step, ups):
        if step == 3:
            return x[ups] ** 2
        return x[0] * price(step + 1, ups + 1) + np.cos(price(step + 1, ups))

    return price(0, 0)


@functools.singledispatch
def size_of(value):
    return value * value


@size_of.register
def _(value: list):
    return sum(size_of(item) for item in value)


def dispatched(x):
    return size_of([x[0], [x[1]]]) * size_of(x[2])


def runs(x):
    return sum(np.sin(sum(run)) for _, run in itertools.groupby(x, key=lambda v: v > 0))


def teed(x):
    first, second = itertools.tee(np.sin(v) for v in x)
    next(second)
    return sum(a * b for a, b in zip(first, second, strict=False))


def list_methods(x):
    items = [x[0], x[1], x[2], x[3]]
    items.remove(max(items))
    items.sort()
    return items[0] * items[-1] * items.count(x[2])


def with_bars(x):
    total, sink = 1.0, io.StringIO()
    bar = tqdm([x[0], x[1]], desc="first", file=sink)
    for v in bar:
        total = np.sin(total * v)
        bar.set_postfix(total=total)
    for k in trange(len(x), file=sink):
        total += x[k] * total
        logging.getLogger("model").debug("total %s", total)
    with tqdm(total=2, file=sink) as manual:
        total *= x[0]
        manual.update(2)
    return total


PROGRAMS = [
    patterns,
    match_on_run_time_values,
    sliding_window,
    queue_at_both_ends,
    grouped,
    ordered,
    counted,
    priority_queue,
    ordered_dataclasses,
    getters,
    dataclass_helpers,
    copies,
    local_decorator,
    cached_constant,
    cached_on_equal_floats,
    memoised_recursion,
    dispatched,
    runs,
    teed,
    list_methods,
    with_bars,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program):
    assert_gradient(program, X)


def test_deque_and_defaultdict_as_arguments():
    def f(queue, table):
        queue.append(queue[0] * table["a"])
        return queue[0] * queue[1] + table["missing"]

    queue, table = collections.deque([2.0, 3.0], maxlen=2), collections.defaultdict(float, a=5.0)
    d_queue, d_table = grad(f, (0, 1))(queue, table)
    assert (d_queue, d_table) == (collections.deque([15.0, 10.0]), {"a": 6.0})
    assert (list(queue), dict(table)) == ([3.0, 10.0], {"a": 5.0, "missing": 0.0})


def test_progress_bar_runs_once_and_leaves_the_loop_typed(capsys):
    def f(x):
        for _ in tqdm(range(3), mininterval=0):
            x = np.sin(x)
        return x

    assert grad(f)(0.0) == 1.0
    assert capsys.readouterr().err.count("\n") == 1
    assert "runtime" not in source(grad(f))


def test_key_that_carries_a_derivative_is_refused_when_read_back():
    def f(x):
        weights = {}
        for v in x:
            weights[v] = 2.0
        return sum(key * weight for key, weight in weights.items())

    with pytest.raises(DifferentiationError):
        grad(f)(X)
