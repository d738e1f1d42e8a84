"""Shapes, dtypes, kinks and extreme values.

At a kink the answer is PyTorch's: abs'(0) = 0, norm'(0) = 0, ties of `maximum` and `max` split evenly,
`clip` passes the gradient on its boundary. A value that does not reach the result contributes nothing,
even if it or its derivative is NaN or infinite.
"""

import numpy as np
from case import Case

from tangent_diff import grad


def normal(*shapes, dtype=float):
    return lambda rng: tuple(rng.normal(size=shape).astype(dtype) for shape in shapes)


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


def arrays(*values):
    return tuple(np.array(v, dtype=float) for v in values)


# Shapes


def size_one_axes(a, b, c):
    return np.sum(np.sin(a * b + c) / (2.0 + c * c))


def reductions_of_a_square_matrix(a):
    # An adjoint broadcast along the wrong axis has the right shape.
    return np.sum(np.sin(np.sum(a, axis=1)) * np.mean(a * a, axis=-2) + np.max(a, axis=1) * np.arange(3.0))


def column_minus_row(prediction, target):
    return np.mean((prediction - target) ** 2)


def empty_axis(batch, w, b):
    return np.sum(np.tanh(batch @ w + b)) + np.sum(w**3)


def empty_selection(x):
    return np.sum(np.log(x[x > 100.0])) + np.prod(x[2:2]) * np.sum(np.concatenate([x[:0], x]) ** 3)


def zero_dimensional_arguments(a, s, x):
    return np.sum(np.sin(a * x + s)) * np.mean(a) + a[()] * s


# Dtypes


def float32_stays_float32(x, w):
    return np.mean(np.maximum(x @ w, 0.0) ** 2) / 3 + np.sum(np.sqrt(x * x + 1)) * np.pi


def float32_against_float64(narrow, wide):
    return np.sum(np.sin(narrow * wide) + np.linspace(0.0, 1.0, 3) * narrow)


def integer_and_boolean_operands(x, counts, flags):
    return np.sum(x / counts - flags * x**2 + (flags - x) * counts**x)


def unsigned_operands(x, pixels):
    # In uint8, -pixels and pixels * pixels wrap around.
    return np.sum(pixels / x + x / pixels + (x - pixels) ** 2 / 1000.0)


def steps_have_zero_slope(x):
    return np.sum(np.floor(x) * x + x.astype(int) * np.sign(x) + (x > 0) * x**2 + x % 0.75)


# What is returned


def unused_arguments(x, unused, threshold, tree):
    return np.sum(np.where(x > threshold, x * x, 0.0)) * unused.shape[0] * tree["used"]


def constant_result(x):
    return 3.0


def total(a, b):
    return np.sum(a + b)


def gradients_do_not_share_memory(x):
    da, db = grad(total, (0, 1))(np.zeros(3), np.zeros(3))
    da *= 5.0
    return np.sum(x * db)


def inner(a, b):
    return np.sum(a * b)


def gradient_is_not_an_argument(x):
    # The gradient equals `data`, but an optimiser step on it must leave `data` alone.
    data = np.ones(3)
    step = grad(inner)(np.zeros(3), data)
    step *= 0.1
    return np.sum(x * data)


def one_derivative_many_shapes(x):
    slope = grad(inner)
    same = slope(np.ones(3), np.ones(3))
    stretched = slope(np.ones(1), np.ones(3))
    return x * (same[0] + stretched[0])


# Powers and products


def power_zero_at_zero(x):
    return np.sum(x**0 + x**0.0 + x)


def small_powers_at_zero(x):
    return np.sum(x**1 + x**2 + np.power(x, 2.0) + x**3)


def negative_base(x, n):
    # n has no gradient, so log(x) is never needed.
    return np.sum(x**3 + x**-2 + x**n)


def zero_base(y):
    return np.sum(np.array([0.0, 0.0, 2.0]) ** y)


def product_with_zeros(a):
    # Rows hold no zero, one zero and two zeros.
    return np.sum(np.prod(a, axis=1) * np.arange(1.0, 4.0))


# Kinks


def abs_at_zero(x):
    return np.sum(np.abs(x) + 2.0 * abs(x))


def norm_at_zero(x):
    return np.linalg.norm(x)


def row_norms_with_a_zero_row(a):
    return np.sum(np.linalg.norm(a, axis=1))


def std_of_a_constant(a):
    return np.sum(np.std(a, axis=1))


def maximum_ties(x, y):
    return np.sum(np.maximum(x, y) + 4.0 * np.minimum(x, 0.0))


def max_ties(a):
    return np.max(a) + 6.0 * np.sum(np.min(a, axis=1))


def builtin_max_takes_the_first(x, y):
    return max(x, y) + 2.0 * min(y, x)


def clip_on_the_boundary(x):
    return np.sum(np.clip(x, 0.0, 1.0))


def infinite_slope_is_reported(x):
    # Guards against NaN must not hide a slope that really is infinite.
    return np.sum(np.sqrt(x))


# NaN and infinity in values that are thrown away


def where_hides_a_nan(x):
    return np.sum(np.where(x > 0, np.sqrt(x), x * x))


def where_hides_a_division_by_zero(x, counts):
    return np.sum(np.where(counts > 0, x * x / counts, 0.0))


def where_hides_an_overflow(x):
    return np.sum(np.where(x > 30.0, x, np.log1p(np.exp(x))))


def where_hides_missing_data(w, targets):
    errors = (w * np.arange(1.0, 5.0) - targets) ** 2
    return np.sum(np.where(np.isnan(targets), 0.0, errors))


def index_drops_a_nan(x):
    logs = np.log(x) * np.sqrt(x)
    return np.sum(logs[x > 0])


def self_distances_are_overwritten(points):
    distance = np.sqrt(np.sum((points[:, None] - points) ** 2, axis=-1))
    np.fill_diagonal(distance, np.inf)
    return np.sum(1.0 / distance)


def curvature_at_an_exact_fit(x, target):
    # The adjoints are zero here but their derivatives are not: a guard on `adjoint == 0` loses the Hessian.
    return np.sum(np.where(x > 0, (np.sqrt(x) - target) ** 2, x))


# Large inputs


def logsumexp_of_large_values(a):
    top = np.max(a, axis=1, keepdims=True)
    return np.sum(top + np.log(np.sum(np.exp(a - top), axis=1, keepdims=True)))


def sigmoid_saturates(x):
    return np.sum(1.0 / (1.0 + np.exp(-x)))


def tanh_saturates(x):
    return np.sum(np.tanh(x))


def logaddexp_of_large_values(x, y):
    return np.sum(np.logaddexp(x, y))


def softmax(scores):
    e = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def softmax_with_an_added_mask(scores, values):
    return np.sum(np.sin(softmax(scores + np.triu(np.full((3, 3), -np.inf), 1)) @ values))


CASES = [
    Case(size_one_axes, normal((2, 1, 3), (1, 4, 1), (1,)), (0, 1, 2)),
    Case(reductions_of_a_square_matrix, normal((3, 3))),
    Case(column_minus_row, normal((3, 1), 3), (0, 1)),
    Case(empty_axis, normal((0, 2), (2, 3), (1, 3)), (0, 1, 2)),
    Case(empty_selection, normal(3)),
    Case(zero_dimensional_arguments, lambda rng: (np.array(0.7), np.float64(-0.4), rng.normal(size=3)), (0, 1, 2)),
    Case(float32_stays_float32, normal((3, 2), 2, dtype=np.float32), (0, 1), rtol=1e-4),
    Case(
        float32_against_float64,
        lambda rng: (rng.normal(size=3).astype(np.float32), rng.normal(size=3)),
        (0, 1),
        rtol=1e-4,
    ),
    Case(integer_and_boolean_operands, at([0.4, -0.8, 1.3], [2, 3, 5], [True, False, True])),
    Case(unsigned_operands, lambda rng: (np.array([3.0, 7.0, 11.0]), np.array([3, 40, 200], dtype=np.uint8))),
    Case(steps_have_zero_slope, at([0.4, -1.8, 2.6])),
    Case(
        unused_arguments,
        lambda rng: (np.array([0.4, -0.8]), np.ones((2, 3), np.float32), 0.1, {"used": 1.5, "spare": np.ones(2)}),
        (0, 1, 2, 3),
    ),
    Case(constant_result, normal((2, 2))),
    Case(gradients_do_not_share_memory, normal(3), expect=arrays([1, 1, 1])),
    Case(gradient_is_not_an_argument, normal(3), expect=arrays([1, 1, 1])),
    Case(one_derivative_many_shapes, at(1.0), expect=(4.0,)),
    Case(power_zero_at_zero, at([0.0, 1.5])),
    Case(small_powers_at_zero, at([0.0, 1.5])),
    Case(negative_base, at([-1.5, -0.7], 4.0)),
    Case(zero_base, at([0.5, 2.0, 1.5])),
    Case(product_with_zeros, at([[1.5, -2.0, 0.5], [3.0, 0.0, -1.0], [0.0, 2.0, 0.0]])),
    Case(abs_at_zero, at([0.0, -0.0, -2.0]), expect=arrays([0, 0, -3])),
    Case(norm_at_zero, at([0.0, 0.0]), expect=arrays([0, 0])),
    Case(row_norms_with_a_zero_row, at([[0.0, 0.0], [3.0, -4.0]]), expect=arrays([[0, 0], [0.6, -0.8]])),
    Case(std_of_a_constant, at([[2.0, 2.0], [1.0, 3.0]]), expect=arrays([[0, 0], [-0.5, 0.5]])),
    Case(maximum_ties, at([1.0, 0.0, 2.0], [1.0, 3.0, 0.0]), (0, 1), expect=arrays([0.5, 2, 1], [0.5, 1, 0])),
    Case(max_ties, at([[5.0, 5.0, 5.0], [1.0, 5.0, 1.0]]), expect=arrays([[2.25, 2.25, 2.25], [3, 0.25, 3]])),
    Case(builtin_max_takes_the_first, at(1.0, 1.0), (0, 1), expect=(1.0, 2.0)),
    Case(clip_on_the_boundary, at([-1.0, 0.0, 0.5, 1.0, 2.0]), expect=arrays([0, 1, 1, 1, 0])),
    Case(infinite_slope_is_reported, at([0.0, 4.0]), expect=arrays([np.inf, 0.25])),
    Case(where_hides_a_nan, at([-1.5, 2.0])),
    Case(where_hides_a_division_by_zero, at([0.7, -1.2, 0.4], [2, 0, 3])),
    Case(where_hides_an_overflow, at([1000.0, 0.0, -1000.0]), expect=arrays([1, 0.5, 0])),
    Case(where_hides_missing_data, at(0.7, [1.0, np.nan, 2.5, np.nan])),
    Case(index_drops_a_nan, at([-1.5, 2.0, 0.6])),
    Case(self_distances_are_overwritten, normal((3, 2))),
    Case(curvature_at_an_exact_fit, at([4.0, 9.0, 2.0], [2.0, 3.0, 1.0])),
    Case(
        logsumexp_of_large_values,
        at([[1000.0, 1000.0, -1000.0], [-1000.0, -1000.0 + np.log(3.0), -2000.0]]),
        expect=arrays([[0.5, 0.5, 0], [0.25, 0.75, 0]]),
    ),
    Case(sigmoid_saturates, at([-1000.0, 0.0, 1000.0]), expect=arrays([0, 0.25, 0])),
    Case(tanh_saturates, at([-1000.0, 0.0, 1000.0]), expect=arrays([0, 1, 0])),
    Case(
        logaddexp_of_large_values,
        at([1000.0, -1000.0, 1000.0, -np.inf], [-1000.0, -1000.0, 1000.0, 0.0]),
        (0, 1),
        expect=arrays([1, 0.5, 0.5, 0], [0, 0.5, 0.5, 1]),
    ),
    Case(softmax_with_an_added_mask, normal((3, 3), (3, 2)), (0, 1)),
]
