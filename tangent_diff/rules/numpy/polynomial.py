"""`numpy.polynomial`: series in each basis, whose coefficients have the lowest degree first."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from ... import runtime
from ...ir.primitive import Primitive
from ...ir.types import Numeric, fresh_length
from ..core.objects import load, wrap
from ..table import POSITIVE, UNIT, Body, Input, case, composite, constant, normalize_axis, static
from .poly import as_points, fit, without_leading_zeros

_POINTS = Input((6,), *UNIT)


class _Basis(NamedTuple):
    """`step(k, x)` gives (a, b) such that `P[k + 1] = a * P[k] - b * P[k - 1]`, with `P[0] = 1` and `P[-1] = 0`."""

    module: Any
    prefix: str
    cls: Any
    step: Body

    def functions(self, suffixes: str) -> list:
        return [getattr(self.module, self.prefix + suffix) for suffix in suffixes.split()]


def _coefficients(c: Any) -> Any:
    return np.atleast_1d(c if c.dtype.kind in "fc" else np.asarray(c, float))


def _evaluation(basis: _Basis) -> None:
    (val, vander, fitted), step = basis.functions("val vander fit"), basis.step

    @composite(
        val,
        arrays=2,
        samples=[case(val, _POINTS, (4,)), case(val, Input((), *UNIT), (3, 2)), case(val, _POINTS, (1, 2))],
    )
    def evaluate(x: Any, c: Any, tensor: Any = True) -> Any:
        c = _coefficients(c)
        c = c[(...,) + (None,) * x.ndim] if c.ndim > 1 and constant(tensor) else c
        value = c[-1] + 0 * x
        later = np.zeros_like(value) if value.ndim else 0 * value
        for k in range(len(c) - 2, -1, -1):  # Clenshaw's recurrence
            value, later = c[k] + step(k, x)[0] * value - step(k + 1, x)[1] * later, value
        return value

    @composite(vander, samples=[case(lambda x: vander(x, 3), Input((2, 3), *UNIT))])
    def design(x: Any, deg: Any) -> Any:
        if deg < 0:
            raise ValueError("deg must be non-negative")
        x = np.atleast_1d(x) + 0.0
        columns = np.empty((*x.shape, deg + 1), x.dtype)
        earlier, current = np.zeros_like(x), 0 * x + 1
        for k in range(deg + 1):
            columns[..., k] = current
            earlier, current = current, step(k, x)[0] * current - step(k, x)[1] * earlier
        return columns

    degree = 1 if fitted.__name__ == "lagfit" else 2  # near zero, that basis is badly conditioned

    @composite(
        fitted,
        arrays=3,
        samples=[case(lambda x, y, w: fitted(x, y, degree, w=w), _POINTS, (6,), Input((6,), *POSITIVE))],
    )
    def least_squares(x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None) -> Any:
        if deg.ndim > 1 or x.ndim != 1:
            raise NotImplementedError("it takes a vector of points, and one degree or a list of them")
        matrix = design(x, int(np.max(deg)))[:, np.sort(deg)] if deg.ndim else design(x, deg)
        rcond = len(x) * np.finfo(matrix.dtype).eps if rcond is None else rcond
        coefficients, residuals, rank, spectrum, _ = fit(matrix, y + 0.0, w, rcond)
        if deg.ndim:
            found, coefficients = coefficients, np.zeros((int(np.max(deg)) + 1, *y.shape[1:]), coefficients.dtype)
            coefficients[np.sort(deg)] = found
        return (coefficients, [residuals, rank, spectrum, rcond]) if constant(full) else coefficients


def _in_several_variables(basis: _Basis, count: int) -> None:
    val, vander, at_points, on_grid, design = basis.functions(f"val vander val{count}d grid{count}d vander{count}d")
    points, coefficients = [Input((2,), *UNIT)] * count, (2,) * (count - 1) + (3,)

    def _at_points(*operands: Any) -> Any:
        c = val(operands[0], operands[-1])
        for x in operands[1:-1]:
            if x.shape != operands[0].shape:
                raise ValueError("the coordinates are incompatible")
            c = val(x, c, False)
        return c

    def _on_grid(*operands: Any) -> Any:
        c = operands[-1]
        for x in operands[:-1]:
            c = val(x, c)
        return c

    def _design(*operands: Any) -> Any:
        coordinates, degrees = np.array(operands[:-1]), operands[-1]
        columns = vander(coordinates[0], degrees[0])
        for k in tuple(range(1, count)):
            columns = columns[..., None] * vander(coordinates[k], degrees[k])[..., None, :]
            columns = columns.reshape(*columns.shape[:-2], -1)
        return columns

    composite(at_points, arrays=count + 1, samples=[case(at_points, *points, coefficients)])(_at_points)
    composite(on_grid, arrays=count + 1, samples=[case(on_grid, *points, coefficients)])(_on_grid)
    composite(design, arrays=count, samples=[case(lambda *x: design(*x, (1,) * count), *points)])(_design)


def _matrix_of(basis: _Basis, suffix: str) -> Primitive:
    """The matrix of one of the library's linear maps of series, for a number of coefficients."""
    return Primitive(
        basis.prefix + suffix,
        lambda count: Numeric(np.dtype(float), (fresh_length(), fresh_length())),
        lambda py, count: py.module(basis.module).member(basis.prefix + suffix)(py.module(np).eye(count)),
        hint="matrix",
    )


def _mapped(matrix: Any, c: Any) -> Any:
    return np.tensordot(matrix(len(c)).astype(c.real.dtype, copy=False), c, 1)


def _calculus(basis: _Basis) -> None:
    val, der, integral = basis.functions("val der int")
    differentiating, integrating = _matrix_of(basis, "der"), _matrix_of(basis, "int")

    @composite(der, samples=[case(der, (4,)), case(lambda c, scale: der(c, 2, scale, 1), (2, 4), ())])
    def differentiate(c: Any, m: Any = 1, scl: Any = 1, axis: int = 0) -> Any:
        if constant(m) < 0:
            raise ValueError("The order of derivation must be non-negative")
        c = np.moveaxis(_coefficients(c).copy(), axis, 0)
        for _ in tuple(range(constant(m))):
            c = _mapped(differentiating, (c * scl).astype(c.dtype, copy=False))
        return np.moveaxis(c, 0, axis)

    @composite(integral, samples=[case(integral, (3,)), case(lambda c, y: integral(c, 2, [y], y, y, 1), (2, 3), ())])
    def integrate(c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0) -> Any:
        constants = tuple(k) if isinstance(k, (list, tuple)) or k.ndim else (k,)
        if constant(m) < len(constants):
            raise ValueError("The order of integration must be non-negative, and no less than the count of constants")
        c = np.moveaxis(_coefficients(c).copy(), axis, 0)
        for step in tuple(range(constant(m))):
            c = _mapped(integrating, (c * scl).astype(c.dtype, copy=False))
            c[0] += (constants[step] if step < len(constants) else 0) - val(lbnd, c)
        return np.moveaxis(c, 0, normalize_axis(axis, c.ndim))


def _series(c: Any) -> Any:
    if c.ndim > 1:
        raise NotImplementedError("the coefficients must be a vector")
    return without_leading_zeros(_coefficients(c)[::-1])[::-1]


def _times_x(step: Body, count: Any, dtype: Any) -> Any:
    """The matrix that multiplies a series by x, where the product has no more than `count` coefficients."""
    matrix = np.zeros((count + 1, count), dtype)
    for k in range(count):
        offset, back = step(k, 0.0)
        slope = step(k, 1.0)[0] - offset
        matrix[k + 1, k], matrix[k, k] = 1 / slope, -offset / slope
        if k > 0:
            matrix[k - 1, k] = back / slope
    return matrix[:-1]


def _product(c: Any, step: Body, other: Any, other_step: Body) -> Any:
    """The product of two series, in the basis of the second."""
    current = np.pad(other, (0, len(c) - 1)).astype(np.result_type(c.dtype, other.dtype))
    times_x, earlier, total = _times_x(other_step, len(current), current.real.dtype), 0 * current, 0 * current
    for k in range(len(c)):
        total = total + c[k] * current
        offset, back = step(k, 0.0)
        earlier, current = current, (step(k, 1.0)[0] - offset) * (times_x @ current) + offset * current - back * earlier
    return _series(total)


def _powers(k: Any, x: Any) -> Any:
    return x, 0


def _algebra(basis: _Basis) -> None:
    (add, sub, mul, mulx, power, from_roots), step = basis.functions("add sub mul mulx pow fromroots"), basis.step

    @composite(add, arrays=2, samples=[case(add, (2,), (4,))])
    def plus(c1: Any, c2: Any) -> Any:
        return _series(np.polyadd(_coefficients(c1)[::-1], _coefficients(c2)[::-1])[::-1])

    @composite(sub, arrays=2, samples=[case(sub, (4,), (2,))])
    def minus(c1: Any, c2: Any) -> Any:
        return plus(c1, -_coefficients(c2))

    @composite(mul, arrays=2, samples=[case(mul, (3,), (2,))])
    def times(c1: Any, c2: Any) -> Any:
        return _product(_series(c1), step, _series(c2), step)

    @composite(mulx, samples=[case(mulx, (3,))])
    def times_x(c: Any) -> Any:
        c = np.pad(_series(c), (0, 1))
        return _series(_times_x(step, len(c), c.real.dtype) @ c)

    @composite(power, samples=[case(lambda c: power(c, 2), Input((2,), *UNIT))])
    def raised(c: Any, pow: Any, maxpower: Any = None) -> Any:
        if pow < 0 or (maxpower is not None and pow > maxpower):
            raise ValueError("Power must be a non-negative integer, and no more than maxpower.")
        result = np.ones(1, _coefficients(c).dtype)
        for _ in range(pow):
            result = times(c, result)
        return result

    @composite(from_roots, samples=[case(from_roots, (3,))])
    def with_roots(roots: Any) -> Any:
        c = np.eye(1, len(roots) + 1, dtype=np.result_type(roots.dtype, float))[0]
        matrix = _times_x(step, len(c), float)
        for root in roots:
            c = matrix @ c - root * c
        return c

    if basis.prefix != "poly":
        to_powers, from_powers = *basis.functions("2poly"), getattr(basis.module, "poly2" + basis.prefix)

        @composite(to_powers, samples=[case(to_powers, Input((4,), *UNIT))])
        def in_powers(c: Any) -> Any:
            return _product(_series(c), step, np.ones(1, _series(c).dtype), _powers)

        @composite(from_powers, samples=[case(from_powers, (4,))])
        def in_basis(pol: Any) -> Any:
            return _product(_series(pol), _powers, np.ones(1), step)


@composite(
    runtime.series,
    arrays=0,
    samples=[case(lambda c: runtime.series(polynomial.Polynomial, c * 1, np.arange(2.0), np.arange(2.0))(0.3), (3,))],
)
def _holding(cls: Any, coef: Any, domain: Any, window: Any) -> Any:
    return wrap(runtime.series, cls, coef, domain, window)


def _map_onto(domain: Any, window: Any) -> Any:
    width = domain[1] - domain[0]
    return (domain[1] * window[0] - domain[0] * window[1]) / width, (window[1] - window[0]) / width


def _class(basis: _Basis) -> None:
    cls, (fitted,) = basis.cls, basis.functions("fit")
    default = tuple(cls.domain.tolist())  # the window is the same

    @composite(cls, samples=[case(lambda c, x: cls(c, [-2, 3])(x), (3,), (2,))])
    def make(coef: Any, domain: Any = None, window: Any = None) -> Any:
        ends = [_coefficients(np.array(default if each is None else each)) for each in (domain, window)]
        return runtime.series(cls, _coefficients(coef).copy(), *ends)

    @composite(cls.fit, arrays=2, samples=[case(lambda x, y: cls.fit(x, y, 2)(0.3), _POINTS, (6,))])
    def make_fitted(
        x: Any, y: Any, deg: Any, domain: Any = None, rcond: Any = None, *, w: Any = None, window: Any = None
    ) -> Any:
        domain = np.array([x.min(), x.max()]) if domain is None else np.array(domain or default)
        offset, scale = _map_onto(domain, default if window is None else window)
        return make(fitted(offset + scale * x, y, deg, rcond, w=w), domain, window)

    _BY_CLASS[cls] = basis.functions("val der int")


_BY_CLASS: dict[type, list] = {}


@static
def _function_of(cls: type, k: int) -> Any:
    if cls not in _BY_CLASS:
        raise NotImplementedError("this kind of series has no rule")
    return _BY_CLASS[cls][k]


def _parts(series: Any) -> Any:
    return load(series, "coef", True), load(series, "domain", True), load(series, "window", True)


@composite(polynomial.Polynomial.__call__, arrays=0, samples=[case(lambda x: chebyshev.Chebyshev([1, 2, 3])(x), (3,))])
def call_series(self: Any, arg: Any) -> Any:
    coef, domain, window = _parts(self)
    offset, scale = _map_onto(domain, window)
    return _function_of(type(self), 0)(offset + scale * as_points(arg), coef)


@composite(polynomial.Polynomial.deriv, arrays=0, samples=[case(lambda c: legendre.Legendre(c).deriv()(0.3), (3,))])
def deriv(self: Any, m: Any = 1) -> Any:
    coef, domain, window = _parts(self)
    return type(self)(_function_of(type(self), 1)(coef, m, _map_onto(domain, window)[1]), domain, window)


@composite(polynomial.Polynomial.integ, arrays=0, samples=[case(lambda c: hermite.Hermite(c).integ()(0.3), (3,))])
def integ(self: Any, m: Any = 1, k: Any = (), lbnd: Any = None) -> Any:
    coef, domain, window = _parts(self)
    offset, scale = _map_onto(domain, window)
    lower = 0 if lbnd is None else offset + scale * lbnd
    return type(self)(_function_of(type(self), 2)(coef, m, k, lower, 1 / scale), domain, window)


for _basis in (
    _Basis(polynomial, "poly", polynomial.Polynomial, _powers),
    _Basis(chebyshev, "cheb", chebyshev.Chebyshev, lambda k, x: (min(k + 1, 2) * x, 1)),
    _Basis(legendre, "leg", legendre.Legendre, lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1))),
    _Basis(hermite, "herm", hermite.Hermite, lambda k, x: (2 * x, 2 * k)),
    _Basis(hermite_e, "herme", hermite_e.HermiteE, lambda k, x: (x, k)),
    _Basis(laguerre, "lag", laguerre.Laguerre, lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1))),
):
    for _register in (_evaluation, _calculus, _algebra, _class):
        _register(_basis)
    _in_several_variables(_basis, 2)
    _in_several_variables(_basis, 3)


def _weight(function: Body, formula: Body) -> None:
    @composite(function, samples=[case(function, _POINTS)])
    def weight(x: Any) -> Any:
        return formula(x)


_weight(chebyshev.chebweight, lambda x: 1.0 / (np.sqrt(1.0 + x) * np.sqrt(1.0 - x)))
_weight(legendre.legweight, lambda x: 0.0 * x + 1.0)
_weight(hermite.hermweight, lambda x: np.exp(-(x**2)))
_weight(hermite_e.hermeweight, lambda x: np.exp(-0.5 * x**2))
_weight(laguerre.lagweight, lambda x: np.exp(-x))


@composite(polynomial.polyvalfromroots, arrays=2, samples=[case(polynomial.polyvalfromroots, (2,), (3,))])
def polyvalfromroots(x: Any, r: Any, tensor: Any = True) -> Any:
    r = _coefficients(r)
    if not constant(tensor) and x.ndim >= r.ndim:
        raise ValueError("x.ndim must be < r.ndim when tensor == False")
    return np.prod(x - (r[(...,) + (None,) * x.ndim] if constant(tensor) else r), axis=0)


@composite(polynomial.polyroots, samples=[case(lambda c: polynomial.polyroots(c + np.array([6, -14, 0, 6])), (4,))])
def polyroots(c: Any) -> Any:
    return np.sort(np.roots(c[::-1]))
