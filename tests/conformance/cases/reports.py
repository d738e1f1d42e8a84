"""Faults reported against other differentiation tools, each recast as a small NumPy program.

The comment on a case names the report it comes from and what went wrong there.
"""

import numpy as np
from case import Case

from tangent_diff import grad


def normal(*shapes):
    return lambda rng: tuple(rng.normal(size=shape) for shape in shapes)


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


def arrays(*values):
    return tuple(np.array(v, dtype=float) for v in values)


def updated_total_beside_unused_results(price, volume, tax):
    # tangent#64: a wrong partial derivative in code with += and results that are never returned.
    margin = price / volume * (1.0 - tax)
    revenue = price * volume * tax
    margin += tax / volume
    revenue += volume * (1.0 - tax)
    _ratio = revenue / margin
    return revenue


def conditional_update_of_a_matrix_entry(v):
    # tangent#69: the derivative of an element += under an `if` in a loop used an undefined name.
    band = np.ones((4, 4))
    for k in range(4):
        band[0, k] = 0.5
        if k % 2:
            band[k, k - 1] += v[k]
    return np.sum((band @ v) ** 2)


def einsum_stretches_an_axis(a, gain):
    # autograd#376: with an operand of length one, the other operand's gradient had the wrong shape.
    return np.sum(np.sin(np.einsum("rc,c->r", a, gain)))


def tensordot_with_negative_axes(a, b):
    # autograd#98: negative axes broke the transposition in the rule.
    return np.sum(np.sin(np.tensordot(a, b, axes=([-1, 0], [0, -1]))) * np.arange(4.0).reshape(2, 2))


def squared_distance_to_own_centre(points, centre):
    # autograd#617: NaN for the squared norm of a zero row, a smooth function.
    return np.sum(np.linalg.norm(points - centre, axis=-1) ** 2)


def determinant_of_a_singular_matrix(a):
    # jax#2380: NaN, although the determinant is a polynomial.
    return np.linalg.det(a)


def logistic_loss_at_zero_weights(w, features):
    # jax#2107: softplus had slope 0 at 0, where it is smooth with slope 1/2.
    return np.sum(np.logaddexp(0.0, -(features @ w)))


def polynomial_features_at_zero(t, coefficients):
    # jax#14397: an array of exponents that includes 0 gave NaN at 0.
    return np.sum((t[:, None] ** np.arange(4)) @ coefficients)


def mixed_partials_of_a_zero_exponent(base, exponent):
    # jax#12033: a guard for exponent 0 made the second derivative wrong.
    return np.sum(base**exponent)


def expm1_far_below_zero(x):
    # jax#39794: the slope at -40 came out as 0; written as result + 1 it cancels completely.
    return np.exp(40.0) * np.expm1(x)


def fill_with_repeated_rows(table, value):
    # pytorch#57006: a scalar written twice to the same place was counted twice.
    filled = table * table
    filled[[1, 2, 1]] = value
    return np.sum(np.sin(filled))


def survival_curve_with_a_zero(p):
    # pytorch#174016: the cumulative product had no gradient at zero entries.
    return np.sum(np.cumprod(p, axis=1) * np.arange(1.0, 5.0))


def padding_dropped_after_the_division(vectors, valid):
    # pytorch#93998: all-zero padding, masked out only at the end, left NaN in the gradient.
    directions = vectors / np.sqrt(np.sum(vectors**2, axis=1, keepdims=True))
    return np.sum(directions[valid] * np.array([1.0, -2.0]))


def unreachable_states_in_log_space(scores):
    # pytorch#49724: logaddexp(-inf, -inf) gave NaN even though a later finite term outweighs it.
    alpha = np.array([0.0, -np.inf, -np.inf, -np.inf])
    for row in scores:
        alpha = np.logaddexp(alpha, np.concatenate([np.array([-np.inf]), alpha[:-1]])) + row
    return alpha[-1]


def inner_derivative_closes_over_its_point(x):
    # pytorch#32576: the inner variable was confused with the captured outer one.
    def height(t):
        return t * t * x

    return x * grad(height)(x)


def three_term_recurrence(t):
    # Zygote#1198: rotating three variables in a loop changed even the value.
    older, old, new = np.ones(3), t, t
    total = 0.0
    for n in range(1, 5):
        new = ((2 * n + 1) * t * old - n * older) / (n + 1)
        total = total + np.sum(new) / n
        older, old, new = old, new, older
    return total


def dict_read_inside_a_closure(params):
    # Zygote#717: a dict captured by a closure got no gradient.
    def predict(t):
        return params["gain"] * np.sin(t + params["phase"])

    return np.sum(predict(0.3) * predict(1.1))


def code_after_the_return(x):
    # Zygote#265: an unreachable statement made the gradient vanish.
    y = np.sum(np.sin(x))
    return y * y
    y = 0.0
    return y


class Model:
    def __init__(self, cache):
        self.cache = cache


TEMPLATE = Model(np.zeros(3))


def new_object_shares_a_captured_buffer(x):
    # Enzyme.jl#3124: values that passed through a buffer believed constant lost their gradient.
    model = Model(TEMPLATE.cache)
    model.cache[:] = np.sin(x)
    return np.dot(model.cache, TEMPLATE.cache)


def inverse_inside_a_loop(a):
    # Enzyme.jl#3004: right for one iteration, wrong for two.
    total = 0.0
    for k in range(3):
        block = a[k : k + 2]
        total = total + np.sum(np.linalg.inv(block + 3.0 * np.eye(2))[0])
    return total


def assignment_in_the_loop_condition(level, decay):
    # clad#746: an assignment made by the loop's condition was not differentiated.
    steps = 0
    while (level := level * decay) > 1.0:
        steps += 1
    return level * steps


def inline_divisor_in_a_loop(width):
    # clad#1865: the divisor was recomputed from the last iteration's variables.
    total = 0.0
    for k in range(3):
        offset = 0.5 * k - 0.2
        total += width / (offset * offset + width * width)
    return total


def horner(coefficients, t):
    if len(coefficients) == 2:
        return coefficients[0] * t + coefficients[1]
    value = 0.0
    for c in coefficients:
        value = value * t + c
    return value


def return_before_a_loop(c, t):
    # clad#1958: at second order, a loop that an early return had skipped was still reversed.
    return horner(c[:2], t) * horner(c, t)


def best_score_with_continue(x, weights):
    # warp#1552: with `continue`, the gradient went to the last candidate instead of the best.
    best = -np.inf
    for k in range(len(x)):
        if weights[k] == 0:
            continue
        candidate = weights[k] * np.sin(x[k])
        if candidate > best:
            best = candidate
    return best


def component_read_then_written(x):
    # warp#1697: v[i] = v[i] + ... kept the overwritten entry's adjoint, so each write doubled it.
    force = np.zeros(2)
    for k in range(4):
        force[k % 2] = force[k % 2] + x[k] * x[k - 1]
    return force[0] * np.cos(force[1])


def accumulator_used_nonlinearly(x, n):
    # warp#1740: code after a loop was differentiated at the accumulator's initial value.
    mass = 0.25
    for k in range(n):
        mass += x[k] ** 2
    return x[0] / mass


def normalise_a_zero_vector(x):
    # chainer#4769: x / (|x| + eps) divided by zero at the origin, where its slope is 1 / eps.
    return np.sum(x / (np.linalg.norm(x) + 0.125) * np.array([1.0, -2.0]))


def one_variable_in_every_slot(a):
    # nnabla#532: contributions were not added up when one variable filled several inputs of an operation.
    return np.sum(np.sin(a @ a) * a) + np.sum(np.concatenate([a, a]) ** 2) + np.einsum("ij,jk,ki->", a, a, a)


CASES = [
    Case(updated_total_beside_unused_results, at(2.5, 1.5, 0.2)),
    Case(conditional_update_of_a_matrix_entry, normal(4)),
    Case(einsum_stretches_an_axis, normal((2, 3), 1), (0, 1)),
    Case(tensordot_with_negative_axes, normal((2, 2, 2), (2, 2, 2)), (0, 1)),
    Case(
        squared_distance_to_own_centre,
        at([[1.0, 2.0], [4.0, 6.0]], [1.0, 2.0]),
        (0, 1),
        expect=arrays([[0, 0], [6, 8]], [-6, -8]),
    ),
    Case(determinant_of_a_singular_matrix, at([[3.0, 6.0], [1.0, 2.0]]), expect=arrays([[2, -1], [-6, 3]])),
    Case(logistic_loss_at_zero_weights, lambda rng: (np.zeros(2), rng.normal(size=(3, 2)))),
    Case(polynomial_features_at_zero, at([0.0, 0.5], [1.0, -2.0, 3.0, 0.5]), (0, 1)),
    Case(mixed_partials_of_a_zero_exponent, at([3.0, 0.4], [0.0, 1.0]), (0, 1)),
    Case(expm1_far_below_zero, at(-40.0), expect=(1.0,)),
    Case(fill_with_repeated_rows, normal((3, 2), None), (0, 1)),
    Case(survival_curve_with_a_zero, at([[0.9, 0.0, 0.7, 0.5], [0.0, 0.8, 0.0, 0.6]])),
    Case(padding_dropped_after_the_division, at([[3.0, 4.0], [0.0, 0.0], [-1.0, 2.5]], [True, False, True])),
    Case(unreachable_states_in_log_space, normal((4, 4))),
    Case(inner_derivative_closes_over_its_point, at(1.5), expect=(13.5,)),
    Case(three_term_recurrence, normal(3)),
    Case(dict_read_inside_a_closure, lambda rng: ({"gain": 1.3, "phase": rng.normal(size=2)},)),
    Case(code_after_the_return, normal(3)),
    Case(new_object_shares_a_captured_buffer, normal(3)),
    Case(inverse_inside_a_loop, normal((4, 2))),
    Case(assignment_in_the_loop_condition, at(5.0, 0.6), (0, 1)),
    Case(inline_divisor_in_a_loop, at(0.7)),
    Case(return_before_a_loop, normal(4, None), (0, 1)),
    Case(best_score_with_continue, at([0.3, 1.2, 1.5, 0.4, 0.9], [1, 2, 0, 1, 0])),
    Case(component_read_then_written, normal(4)),
    Case(accumulator_used_nonlinearly, at([0.6, -1.1, 0.4], 3)),
    Case(normalise_a_zero_vector, at([0.0, 0.0]), expect=arrays([8, -16])),
    Case(one_variable_in_every_slot, normal((2, 2))),
]
