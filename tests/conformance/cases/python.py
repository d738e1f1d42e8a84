"""Control flow, scoping, calls and classes. Python's own behaviour is the specification."""

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy
import numpy as np
from case import Case
from numpy import cos as sin
from numpy import linalg as la

from tangent_diff import grad


def normal(*shapes):
    return lambda rng: tuple(rng.normal(size=shape) for shape in shapes)


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


# Loops and branches


def early_return_in_nested_loops(x):
    total = 1.0
    for i in range(3):
        for j in range(3):
            total = total * x[j] + x[i]
            if total > 4.0:
                return total * x[i]
        total = np.sin(total) + 2.0
    return -total


def break_and_continue(x):
    total = 0.5
    for v in x:
        total = total * 1.1
        if v < 0:
            continue
        total = total * v
        if v > 2:
            break
        total = total + np.sin(v)
    return total


def first_above(x, limit):
    seen = 0.0
    for v in x:
        if v > limit:
            break
        seen = seen + v * v
    else:
        seen = np.sin(seen)
    return seen * v


def for_else(x):
    return first_above(x, 1.0) * first_above(x, 9.0)


def while_until_converged(a):
    root = a
    while abs(root * root - a) > 1e-13:
        root = 0.5 * (root + a / root)
    return root * a


def zero_trip_loops(x, n):
    y = v = np.sin(x)
    for v in x[:n]:
        y = y * v
    while n > 0:
        y, n = y * y, n - 1
    return np.sum(y * v)


def loop_variable_used_afterwards(x):
    total = 0.0
    for i, v in enumerate(x):
        total = total + i * v
    return total * v * x[i - 1]


def loop_variable_and_bound_reassigned(x):
    # Neither assignment changes which iterations run.
    n, total = 3, 1.0
    for i in range(n):
        total = total * x[i]
        i, n = i + 1, n - 1
        total = total + np.sin(x[i]) * n
    return total


def defined_in_one_branch(x):
    total = 0.0
    for v in x:
        if v > 0:
            held = v * v
        if v < -5:
            never = v
            total = total * never
        total = total + held * v
    return total


def branch_falsifies_its_own_condition(x):
    y = x
    if y > 0:
        y = -y * y
    else:
        y = 3.0 * y
    if y > 0:
        y = np.exp(y)
    return y * x


def name_changes_type_and_shape(x):
    state = None
    for k in range(4):
        if state is None:
            state = 2
        elif k == 1:
            state = state * x[0]
        elif k == 2:
            state = np.sin(state * x)
        else:
            state = state[:, None] * x
    return np.sum(state**2)


def array_shrinks_each_iteration(x):
    while len(x) > 1:
        x = x[1:] * np.cos(x[:-1]) + x[0]
    return x[0]


def dependence_arrives_late(x):
    # a first depends on x in the third iteration.
    a = b = c = 1.0
    for _ in range(4):
        a = a * b
        b = b + c
        c = np.sin(x)
    return a


# Assignments and expressions


def swaps_and_chained_targets(x, y):
    for _ in range(3):
        x, y = y, np.sin(x) * y + x
    x = y = x * np.cos(y)
    (x, y), z = (y + 1.0, x * x), x
    return x * y + z


def starred_unpacking(x):
    first, *middle, last = x
    *_, inner = middle
    values = [last * first, *middle, *(x[:2] ** 2)]
    return np.sum(np.sin(np.array(values)) * np.arange(5.0)) * inner


def walrus(x):
    y = x[0]
    z = y * (y := np.sin(x[1])) + y
    kept = [t * z for v in x if (t := v * v) > 0.1]
    return sum(kept) * t


def chained_comparison(x):
    # The middle operand is evaluated once, and the last only when needed.
    queue = list(x)
    if 0.0 < queue.pop() < 1.0 < queue.pop():
        return queue[-1] * x[3] ** 2
    return queue[-1]


def and_or_return_operands(x, y, missing):
    return (missing or x * y) * (x and np.sin(y)) + (y * y or x) + (0.0 and x)


def conditional_expression_skips_a_branch(x):
    total = 0.0
    for v in x:
        total = total + (math.log(v) if v > 0 else math.sqrt(-v) if v < -1 else v * v)
    return total


def operands_evaluated_in_order(x):
    values = [x[0], x[1], x[2]]
    return values[-1] * np.sin(values.pop()) / (2.0 + values.pop() ** 2) - values[-1] ** 3


def comprehension_has_its_own_scope(x):
    v = np.sin(x[0])
    products = [v * w for v in x for w in x if w > v]
    named = {k: v**k for k, v in enumerate(x)}
    return v * sum(products) + named[2]


# Builtins and the standard library


def sum_min_max(x):
    rows = sum(x, np.cos(x[0]))
    return max(rows) * min(x[0, 0], 5.0, x[1, 1]) + max(x[1], key=abs) ** 2 + min([], default=rows[0])


def abs_pow_float(x, y):
    whole, part = divmod(x, y)
    return abs(x - 9.0) * pow(y, x) + float(x * y) * int(x) + round(y) * x + whole * part


def sorted_map_reversed(x):
    ranked = sorted(x, key=lambda v: -abs(v))
    total = 0.0
    for a, b in zip(map(np.sin, ranked), reversed(x[1:])):
        total = 2.0 * total + a * b
    return total


def math_module_and_item(x):
    return math.hypot(x[0], x[1]) * math.exp(x[2].item()) + math.prod(x.tolist())


def partial_and_reduce(x, rate):
    def step(state, v, *, gain):
        return np.tanh(gain * state + v)

    return functools.reduce(functools.partial(step, gain=rate), x, rate)


def dict_keeps_insertion_order(layers, x):
    for w in layers.values():
        x = np.tanh(w @ x)
    return np.sum(x)


# Generators and closures


def running_products(values):
    product = 1.0
    for v in values:
        product = product * v
        yield product


def generator_consumed_in_two_parts(x):
    stream = running_products(x)
    head = next(stream)
    return head * sum(np.sin(p) for p in stream)


def generator_expression_is_lazy(x):
    scale = x[0]
    terms = (scale * v for v in x)
    scale = np.sin(x[1])
    return sum(terms) + sum(terms)


def closures_bind_late(x):
    late = [lambda t: t * v for v in x]  # noqa: B023
    early = [lambda t, v=v: t * v for v in x]
    return late[0](x[1]) + np.sin(early[0](x[1]))


def closure_sees_rebinding(x):
    def apply(t):
        return np.sin(gain * t)

    gain = x[0]
    first = apply(x[1])
    gain = x[2] * first
    return apply(first)


def nonlocal_accumulator(x):
    total = 1.0

    def absorb(v):
        nonlocal total
        total = total * np.cos(v) + v
        return v

    return total * absorb(x[0]) + absorb(x[1]) * total


def make_power(n):
    def power(t):
        return t**n

    return power


SQUARE, CUBE = make_power(2), make_power(3)


def closures_sharing_one_body(x):
    return np.sum(SQUARE(x) + CUBE(np.sin(x)))


# Calls


def affine(t, scale=2.0, /, shift=0.5, *, power=1):
    return (scale * t + shift) ** power


def default_and_keyword_arguments(x, gain=3.0):
    return gain * affine(x[0]) * affine(x[1], x[2], power=2) + affine(x[0], power=3, shift=x[1])


def combine(*terms, weight=1.0, **extra):
    return weight * terms[0] * np.sin(terms[-1]) + sum(len(k) * v * v for k, v in extra.items())


def star_arguments(x):
    options = {"weight": x[0], "bias": x[1]}
    return combine(*x, **options, z=x[2]) * combine(x[1])


def squared_result(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs) ** 2

    return wrapper


@squared_result
def wave(t):
    return np.sin(t)


@squared_result
def decorated_with_wraps(x):
    # inspect.getsource follows __wrapped__ and so misses the wrapper.
    return np.sum(wave(x) + x)


LAMBDAS = (lambda x: np.sum(np.sin(x)), lambda x: np.sum(x**3))


def lambdas_on_one_line_called(x):
    return LAMBDAS[1](x) * LAMBDAS[0](2.0 * x)


def fold(values):
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    left = fold(values[:half])
    return np.sin(left) * fold(values[half:]) + left


def recursion(x):
    return fold(x)


def product(a, b):
    return a * b


def one_helper_many_signatures(x):
    return np.sum(product(2.0, x) * product(x, np.arange(3)) + product(x[:, None], x) * product(x[0], x[0]))


def function_rebound_in_a_loop(x):
    for activation in (np.tanh, np.exp, wave, SQUARE):
        x = activation(x)
    return np.sum(x)


# Classes


class Layer:
    def __init__(self, w):
        self.w = w

    @property
    def gain(self):
        return np.sum(self.w**2)

    def activate(self, t):
        return np.tanh(t)

    def __call__(self, t):
        return self.activate(self.w @ t) * self.gain


class Residual(Layer):
    def activate(self, t):
        return np.sin(t)

    def __call__(self, t):
        return t + super().__call__(t)


def methods_and_properties(w, x):
    return np.sum(Layer(w)(x))


def inheritance_and_super(w, x):
    for layer in (Residual(w), Layer(w.T)):
        x = layer(x)
    return np.sum(x)


@dataclass
class Pair:
    re: float
    im: float

    def __mul__(self, other):
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __radd__(self, number):
        return Pair(number + self.re, self.im)

    def __getitem__(self, k):
        return self.im if k else -self.re

    def sum(self):
        return self.re + 3.0 * self.im


def operator_overloading(x):
    # None of *, +, [] and .sum() has its array meaning here.
    z = Pair(x[0], x[1])
    z = 1.5 + z * Pair(x[2], 2.0)
    z *= z
    return z.sum() * z[0]


# match, try and with


def match_statement(x):
    total = 1.0
    for node in (("scale", x[0]), {"shift": x[1]}, Pair(x[2], x[0]), ("scale", -x[0]), None):
        match node:
            case ("scale", factor) if factor > 0:
                total = total * factor
            case {"shift": offset}:
                total = total + offset
            case Pair(re=a, im=b):
                total = total * a + b
            case _:
                total = np.sin(total)
    return total


def checked_log(v):
    if v <= 0:
        raise ValueError("not positive")
    return np.log(v)


def exception_keeps_earlier_work(x):
    total = 1.0
    for v in x:
        try:
            total = total * v
            total = total + checked_log(v)
        except ValueError:
            total = total - v * v
        else:
            total = np.sin(total)
        finally:
            total = total + 0.5 * v
    return total


def with_errstate(x):
    with np.errstate(divide="ignore"), contextlib.suppress(KeyError):
        y = np.exp(x)
        y = y * {"known": 2.0}["unknown"]
    return np.sum(y * x)


@contextlib.contextmanager
def doubled(settings):
    settings["gain"] *= 2.0
    yield settings["gain"]
    settings["gain"] /= 2.0


def with_changes_a_setting(x):
    settings = {"gain": 1.5}
    with doubled(settings) as gain:
        y = np.sin(x * settings["gain"]) * gain
    return np.sum(y * settings["gain"])


# Names


def names_like_generated_ones(x, dx):
    d_x, bx, x_bar, g = x * dx, np.sin(x), np.cos(dx), x + dx
    _tmp, t0, _t1, x_1 = d_x * bx, x_bar * g, g * g, x * x
    tape, _stack, grad_x, result = [_tmp, t0], _t1 * x_1, bx * dx, d_x + g
    ddx = tape[0] * _stack + tape[1] * grad_x
    return np.sum(ddx * result)


def names_shadow_numpy_and_builtins(x, np):
    # Generated code cannot assume that np, sum, len, range or reversed mean what they usually do.
    sum, len, reversed = 0.0, x.size, x[::-1]
    for range in (0, 1):
        sum = sum + numpy.sin(x * np + range) * reversed
    return sum.sum() / len


def tanh(t):
    return t / (1.0 + t * t)


def numpy_under_other_names(x):
    # Here sin is np.cos and tanh is not NumPy's at all.
    exp = numpy.square
    return numpy.sum(sin(x) * tanh(x) + exp(x)) * la.norm(x)


def import_inside_the_function(x):
    import numpy as xp
    from numpy import exp as log

    return xp.sum(log(x) * xp.sin(x))


# Effects happen once, and nothing is remembered between calls


def tick(counter):
    counter["calls"] += 1
    return counter["calls"]


def counter_advances_once(x, counter):
    tick(counter)
    y = np.sin(x * tick(counter))
    return np.sum(y * x[tick(counter) % 3]) * counter["calls"]


def random_draws_happen_once(x, rng):
    for _ in range(2):
        rng.random()
        x = np.sin(x * rng.normal(size=3)) + x * (rng.random(3) < 0.6)
    return np.sum(x)


def logged_loss(w, log):
    for _ in range(2):
        log.append("step")
        w = w * w
    return w


def effects_outlast_the_gradient_call(x):
    log = []
    grad(logged_loss)(1.5, log)
    return x * len(log)


SETTINGS = {"decay": 1.0}


def penalty(w):
    return SETTINGS["decay"] * w * w


def global_changed_between_calls(x):
    slope = grad(penalty)
    SETTINGS["decay"] = 1.0
    before = slope(1.0)
    SETTINGS["decay"] = 5.0
    return x * (before + slope(1.0))


# Values that leave the compiler's sight: a refusal is fine, a zero gradient is not


def through_eval(x):
    return np.sum(x) + eval("x[0] * x[1]")


def through_text(x):
    return x * float(repr(float(x)))


def random_draw_with_active_parameters(mean, scale, rng):
    return np.sum(np.sin(rng.normal(mean, scale)))


def layers_and_input(rng):
    return {name: rng.normal(size=(2, 2)) for name in ("input", "hidden", "output")}, rng.normal(size=2)


CASES = [
    Case(early_return_in_nested_loops, at([0.5, 1.2, 1.6])),
    Case(break_and_continue, at([0.7, -1.0, 1.3, 2.5, 0.4])),
    Case(for_else, at([0.3, -0.6, 1.4, 0.8])),
    Case(while_until_converged, at(2.7)),
    Case(zero_trip_loops, at([0.4, -0.9], 0)),
    Case(loop_variable_used_afterwards, normal(3)),
    Case(loop_variable_and_bound_reassigned, normal(4)),
    Case(defined_in_one_branch, at([0.8, -0.3, -1.1, 1.5])),
    Case(branch_falsifies_its_own_condition, at(0.8)),
    Case(name_changes_type_and_shape, normal(3)),
    Case(array_shrinks_each_iteration, normal(4)),
    Case(dependence_arrives_late, at(0.7)),
    Case(swaps_and_chained_targets, at(0.6, -0.9), (0, 1)),
    Case(starred_unpacking, normal(4)),
    Case(walrus, at([0.9, -0.7, 0.2])),
    Case(chained_comparison, at([0.3, -0.8, 1.7, 0.6])),
    Case(and_or_return_operands, at(0.7, -1.2, None), (0, 1)),
    Case(conditional_expression_skips_a_branch, at([1.7, -2.0, -0.4])),
    Case(operands_evaluated_in_order, normal(3)),
    Case(comprehension_has_its_own_scope, at([0.4, -0.8, 1.3])),
    Case(sum_min_max, at([[0.4, -0.8, 1.3], [0.9, -1.6, 0.2]])),
    Case(abs_pow_float, at(3.7, 1.3), (0, 1)),
    Case(sorted_map_reversed, at([0.4, -1.8, 1.3, -0.1])),
    Case(math_module_and_item, normal(3)),
    Case(partial_and_reduce, normal(3, None), (0, 1)),
    Case(dict_keeps_insertion_order, layers_and_input, (0, 1)),
    Case(generator_consumed_in_two_parts, at([0.9, -1.3, 0.7])),
    Case(generator_expression_is_lazy, normal(3)),
    Case(closures_bind_late, normal(3)),
    Case(closure_sees_rebinding, at([0.9, -1.3, 0.7])),
    Case(nonlocal_accumulator, normal(2)),
    Case(closures_sharing_one_body, normal(3)),
    Case(default_and_keyword_arguments, normal(3)),
    Case(star_arguments, at([0.9, -1.3, 0.7])),
    Case(decorated_with_wraps, normal(3)),
    Case(LAMBDAS[1], normal(3), name="second_lambda_on_its_line"),
    Case(lambdas_on_one_line_called, normal(3)),
    Case(recursion, normal(5)),
    Case(one_helper_many_signatures, normal(3)),
    Case(function_rebound_in_a_loop, normal(3)),
    Case(methods_and_properties, normal((2, 2), 2), (0, 1)),
    Case(inheritance_and_super, normal((2, 2), 2), (0, 1)),
    Case(operator_overloading, normal(3)),
    Case(match_statement, at([0.9, -1.3, 0.7])),
    Case(exception_keeps_earlier_work, at([0.9, -1.3, 0.7])),
    Case(with_errstate, normal(3)),
    Case(with_changes_a_setting, normal(3)),
    Case(names_like_generated_ones, normal(3, 3), (0, 1)),
    Case(names_shadow_numpy_and_builtins, normal(3, None), (0, 1)),
    Case(numpy_under_other_names, normal(3)),
    Case(import_inside_the_function, normal(3)),
    Case(counter_advances_once, lambda rng: (rng.normal(size=3), {"calls": 0})),
    Case(random_draws_happen_once, lambda rng: (rng.normal(size=3), rng)),
    Case(effects_outlast_the_gradient_call, at(1.0), expect=(2.0,)),
    Case(global_changed_between_calls, at(1.0), expect=(12.0,)),
    Case(through_eval, normal(2), may_refuse=True),
    Case(through_text, at(1.3), may_refuse=True),
    Case(random_draw_with_active_parameters, lambda rng: (rng.normal(size=3), 0.7, rng), (0, 1), may_refuse=True),
]
