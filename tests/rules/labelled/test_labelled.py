"""Series, frames, DataArrays, masked arrays and subclasses of ndarray keep their own meaning under a derivative."""

import copy
import functools
import operator

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from differences import assert_gradient
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special, stats

from tangent_diff import DifferentiationError, grad, hvp, jacobian, jvp, on_grad, runtime, stop_gradient, value_and_grad
from tangent_diff.rules.labelled.usual import as_plain

pytestmark = pytest.mark.filterwarnings("ignore:.* has been compiled")  # one function is given every case


class Trace(np.ndarray):
    def __array_finalize__(self, other):
        self.unit = getattr(other, "unit", "V")


class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return 2 * getattr(ufunc, method)(*map(np.asarray, inputs), **options)


P = np.array([0.7, 1.3, -0.4])
S = pd.Series([1.0, 2.5, 0.5], list("abc"))
SHUFFLED = pd.Series([0.3, 1.1, 2.0], list("cab"))
OTHER = pd.Series([0.8, 1.7, 0.9, 1.2], list("dbca")).drop("a")
GAPS = pd.Series([1.0, np.nan, 3.0, 0.5])
COUNTS = pd.Series([2, 0, 1], list("abc"))
FRAME = pd.DataFrame({"a": [1.0, 2.0, 0.5, 1.5], "b": [0.2, np.nan, 0.9, 0.4], "c": [3, 1, 2, 2]})
FULL = FRAME.fillna(0.6)
SQUARE = pd.DataFrame(np.arange(1.0, 10.0).reshape(3, 3) / 5, columns=list("abc"))
TABLE = FULL.assign(site=list("uvuv"), group=[0, 2, 1, 0])
WIDE = pd.DataFrame({k: np.cos([k, 2.0 * k]) for k in range(70)}, copy=False)
DATED = S.copy()
DATED.attrs = {"taken": [pd.Timestamp("2020"), 1.5], "sites": {1, 2}, "blank": S}
TIMED = pd.Series([1.0, 2.0, 4.0], [0.5, 1.5, 2.0])
MASKED = np.ma.masked_invalid([1.0, np.nan, 3.0])
GRID = np.ma.array([[1.0, 2.0, 0.5], [0.3, 9.0, 1.5]], mask=[[0, 1, 0], [0, 1, 1]])
FIELD = xr.DataArray([[1.0, 2.0, 0.5], [0.3, np.nan, 1.5]], dims=("t", "x"), coords={"x": [0.0, 0.5, 1.5]})
PROFILE = xr.DataArray([0.4, 1.1], dims="x", coords={"x": [1.5, 0.0]})
LEVELS = xr.DataArray([2.0, 3.0], dims="t")
DATASET = xr.Dataset({"field": FIELD, "levels": LEVELS})
TRACE = np.array([1.0, 2.0, 0.5]).view(Trace)
FROZEN = stats.norm(S, SHUFFLED)
SPARSE = scipy.sparse.csr_array(np.triu(np.ones((3, 3))))
WEIGHTS = np.cos(np.arange(400.0))


def score(result):
    """Depends on the place of each element. Missing ones are left out."""
    values = np.ravel(result.filled(np.nan) if isinstance(result, np.ma.MaskedArray) else np.asarray(result))
    return np.sum(np.sin(values[~np.isnan(values)] + WEIGHTS[: len(values)][~np.isnan(values)]))


def check(make, p=P):
    def f(p):
        return score(make(p))

    assert_gradient(f, p)
    direction, slope = np.array([0.3, -1.0, 0.6]), grad(f)
    assert_allclose(jvp(f, (p,), (direction,))[1], slope(p) @ direction, atol=1e-10)
    expected = (slope(p + 1e-5 * direction) - slope(p - 1e-5 * direction)) / 2e-5
    assert_allclose(grad(lambda p: slope(p) @ direction)(p), expected, 1e-5, 1e-6)


def cases(*functions, quick=1):
    """Only the first few are run every time."""
    return [
        pytest.param(f, id=f"line{f.__code__.co_firstlineno}", marks=[pytest.mark.thorough] * (k >= quick))
        for k, f in enumerate(functions)
    ]


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: (p * S) / (OTHER + p[0]),
        lambda p: (p * S) ** SHUFFLED.round() - SHUFFLED,
        lambda p: 2 ** (S - p) % 0.9,
        lambda p: abs(-(p * COUNTS) + 0.1),
        lambda p: [p[0], p[1], 2.0] * S,
        lambda p: np.arctan2(SHUFFLED, p * S),
        lambda p: np.maximum(p * S, SHUFFLED),
        lambda p: special.expit(p[0] * GAPS),
        lambda p: np.clip(p * S, -0.1, p[1]),
        lambda p: (p * S).clip(lower=SHUFFLED),
        lambda p: (p * S).abs().round(2) * p,
        lambda p: np.where(p * S > 0.5, p * S, SHUFFLED * p[0]),
        lambda p: FRAME * p,
        lambda p: FRAME - p * SHUFFLED,
        lambda p: FRAME.sub(p[0] * GAPS, axis=0).rdiv(p[1]),
        lambda p: np.exp(p[0] * FRAME.columns.str.len() + p[1] * TIMED.index),
        lambda p: S.astype("float32") * p,
        lambda p: (np.exp(1j * p) * S).to_numpy().imag,
        lambda p: functools.reduce(operator.mul, [p * S, SHUFFLED]) + sum([p * S, OTHER]),
    ),
)
def test_pandas_aligns_on_labels(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: np.exp(p[0] * GAPS).std() + np.std(p[1] * GAPS),
        lambda p: np.sum((p[0] * GAPS - p[1]) ** 2) + np.mean(p[2] * GAPS),
        lambda p: (p * S).prod() + (p * S).var(ddof=2) + (p * S).max() * np.min(p * S),
        lambda p: (p[0] * GAPS + p[1]).median() + np.median(p * S),
        lambda p: (p[0] * GAPS).cumsum() + np.cumprod(p[1] + GAPS),
        lambda p: (FRAME * p).mean(),
        lambda p: (FRAME * p).std(axis=1),
        lambda p: (FRAME * p).sum(axis="columns", skipna=False),
        lambda p: (FRAME * p).cumsum(axis=1),
        lambda p: np.sum(FRAME * p, axis=0) + (FRAME * p).mean(axis=None),
        lambda p: (FRAME * p * [1, np.nan, 1]).var(),
        lambda p: np.nanmean(p[0] * GAPS) + np.linalg.norm(p * S) + np.average(S, weights=p * SHUFFLED),
        quick=0,
    ),
)
def test_reductions_of_pandas_skip_nan(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: FULL @ (p * SHUFFLED),
        lambda p: FULL @ p + FULL.dot(p**2),
        lambda p: p @ FULL.T,
        lambda p: (p * S) @ SHUFFLED + np.dot(p * S, SHUFFLED),
        lambda p: (FULL * p).T @ FULL,
        lambda p: np.ma.dot(p * GRID, GRID.T) + GRID.dot(p),
        lambda p: np.ma.array(np.diag(S) + 1, mask=np.eye(3)) @ np.outer(p, p),
        lambda p: SPARSE @ (p * S),
        lambda p: (p * FIELD.fillna(1.0)) @ PROFILE,
        lambda p: xr.dot(p * FIELD.fillna(1.0), LEVELS * p[0], dim="t"),
        quick=0,
    ),
)
def test_products(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: stats.norm.logpdf(TABLE["a"], p[TABLE["group"]] + p[0] * TABLE.c, p[1]),
        lambda p: stats.norm(p * S, p[1]).logpdf(SHUFFLED),
        lambda p: stats.poisson.logpmf(COUNTS, mu=np.exp(p * SHUFFLED)),
        lambda p: special.logsumexp(p * S) + special.softmax(p * S),
        lambda p: p[S > 0.7],
        lambda p: FROZEN.logpdf(p * SHUFFLED) + FROZEN.cdf(p),
        lambda p: sum(v * v for v in p * S) * max((p * S).tolist()) * np.vectorize(abs)(copy.copy(p * S)),
        lambda p: p[TABLE["site"].astype("category").cat.codes],
        lambda p: np.column_stack([p * S, SHUFFLED, p]),
        lambda p: np.array([p * S, SHUFFLED * p]),
        lambda p: np.polyval(p, S) + np.interp(S, TIMED.index, p),
        lambda p: np.polynomial.polynomial.polyval(S, p) * SHUFFLED,
        lambda p: interpolate.CubicSpline(TIMED.index, p * TIMED)(S),
        lambda p: np.diff(p * S) + np.trapezoid(p * S, TIMED.index),
        lambda p: np.bincount(TABLE["group"], p[0] * TABLE["a"]) * np.ones_like(p * S),
        lambda p: np.linalg.lstsq(FULL * p, FULL["a"] ** 2)[0],
    ),
)
def test_other_functions_take_plain_arrays(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: pd.Series(p**2, index=SHUFFLED.index) * S,
        lambda p: (p * S).values * (p * S).to_numpy(copy=True),
        lambda p: pd.Series([p[0], 2.0, p[1]], S.index) + pd.Series({"b": p[2], "a": 1}) + pd.Series(p[0], S.index),
        lambda p: pd.DataFrame({"u": p * S, "v": SHUFFLED, "w": p[0], "k": COUNTS, "s": "text"})[["w", "u", "k"]],
        lambda p: pd.DataFrame(np.outer(p, p), columns=S.index).b,
        lambda p: pd.DataFrame.from_dict({"u": pd.Series(p, pd.date_range("2020", periods=3))})["2020-01-02":],
        lambda p: (FULL * p).stack().loc[[2, 0]],
        lambda p: pd.concat([p * S, p * OTHER], axis=1),
        lambda p: (p * S)["b"] * (p * S).iloc[0] * (p * S).loc[["c", "a"]] + (FRAME * p).at[2, "b"],
        lambda p: (p * S)[S > 0.7],
        lambda p: (p * S).where(SHUFFLED > 1, p[0]).mask(S > 2, 0),
        lambda p: (p[0] * GAPS).fillna(p[1]) + (p[2] * GAPS).ffill().shift(1),
        lambda p: (FRAME * p).dropna().reset_index(drop=True),
        lambda p: (p * S).reindex(["c", "z", "a"], fill_value=p[1]).rename("x").to_frame(),
        lambda p: TABLE["site"].map({"u": p[0], "v": p[1]}) * TABLE["group"].map(pd.Series(p)),
        lambda p: TABLE.assign(m=p[0] * TABLE.a).loc[TABLE.site == "u", ["m", "c"]],
        lambda p: (p * TIMED)[TIMED > 1].index * (p * TIMED).iloc[[2, 0]].to_numpy(),
        lambda p: pd.DataFrame({k: p * k for k in range(1, 40)}, copy=False).sum(axis=1) / 500,
        lambda p: np.sin(WIDE * p[0] + p[1]).mean(axis=1),
        lambda p: p[0] * S[S > 9].sum() + (p[1] * S[S > 9]).sum() + pd.Series(p, ["dims", "u", "v"]).dims,
    ),
)
def test_elements_keep_their_derivatives_when_moved(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: np.sum((MASKED - p) ** 2),
        lambda p: p / MASKED + np.ma.exp(p * MASKED),
        lambda p: np.ma.log(p * GRID),
        lambda p: (p * GRID).mean(axis=0),
        lambda p: (p * GRID).std() + np.var(p - GRID, ddof=1) + np.ma.median(p * GRID) + (p * GRID).max(),
        lambda p: (p * GRID).cumsum(axis=1),
        lambda p: (p * GRID)[0] * (p * GRID)[1, 0],
        lambda p: (p * GRID).compressed() * (p * MASKED).filled(p[1]),
        lambda p: np.ma.array(p**2, mask=[0, 0, 1]).sum() + np.ma.masked_less(p, 0).mean(),
        lambda p: np.ma.where(GRID > 0.7, p * GRID, p[0]),
        lambda p: np.clip(p * GRID, 0, 0.5).T,
        lambda p: stats.norm.logpdf(GRID, p, 5),
    ),
)
def test_masked_entries_stay_out(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: float(((p[0] * FIELD - LEVELS * p[1]) ** 2).mean()),
        lambda p: np.sin(p * FIELD).T * (PROFILE + p[0]),
        lambda p: (p * FIELD).std("t") + (p * FIELD).sum(dim=["t", "x"]).item(),
        lambda p: np.mean(p * FIELD, axis=1) * (p * FIELD).cumsum("x"),
        lambda p: (p * FIELD).sel(x=[1.5, 0.0]).isel(t=0) * (p * FIELD).loc[1, 0.0],
        lambda p: xr.DataArray(p**2, dims="z") * DATASET["levels"] * DATASET.field.x,
        lambda p: xr.where(FIELD > 0.7, p * FIELD, p[1]) + (p * FIELD).where(LEVELS > 2, 0).fillna(p[0]),
        lambda p: stats.norm.logpdf(FIELD.fillna(0), (p * FIELD).fillna(1).values),
        quick=0,
    ),
)
def test_data_arrays_broadcast_by_name(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: np.exp(p * TRACE)[1:].sum() * TRACE,
        lambda p: (TRACE - p).reshape(3, 1).T.std(axis=1) + TRACE @ p + np.cumsum(p * TRACE)[[2, 0]],
        lambda p: np.linalg.solve(np.diag(TRACE) + np.outer(p, TRACE), p.dot(TRACE) * TRACE),
        lambda p: np.asarray(TRACE.view(Doubling)) * p,
        quick=0,
    ),
)
def test_a_subclass_that_overrides_nothing_is_an_array(make):
    check(make)


def updates_a_series(p):
    s = p * S
    alias, before = s, s.to_numpy().copy()
    s += SHUFFLED * p
    s *= s
    return alias * before


def assigns_to_a_series(p):
    s = p * S
    squares = s * s
    s[s < 0] = 0
    s.iloc[0] = p[1]
    s.loc["z"] = p[2] ** 2
    return s + squares.sum()


def assigns_to_a_shared_buffer(p):
    values = p**2
    s = pd.Series(values, copy=False)
    s[0] = 1.0
    s[[1, 2]] = s.to_numpy()[[2, 1]] * p[0]
    return values


def writes_into_a_lazy_copy(p):
    s = p * S
    t = s[:]
    t["a"] = p[2]
    return s * t


def adds_columns(p):
    table = TABLE.copy()
    table["m"] = p[0] * table.a + p[1]
    table["m"] *= table["b"]
    table.loc[table.c == 2, "a"] = p[2]
    table.index = list("wxyz")
    return table["m"] - table["a"]


def adds_a_column_named_by_a_number(p):
    table = FULL.copy()
    table[p[0]] = 1.0
    return table.columns[-1]


def fills_in_place(p):
    s = p[0] * GAPS
    s.fillna(p[1], inplace=True)
    return s


def updates_an_array(p):
    total = np.zeros(3)
    total[:2] = (p * S)[1:]
    total[COUNTS] += p
    np.add.at(total, TABLE["group"], p[0] * TABLE["a"])
    alias = total
    total += p * SHUFFLED
    return total * alias


def updates_a_masked_array(p):
    m = p * GRID
    m += p
    m[0, 0] = np.ma.masked
    m[1, 1] = p[0]
    return m


def updates_a_data_array(p):
    field = p * FIELD
    field *= LEVELS * p[0]
    field[0, 1] = p[2]
    field.values[1, 0] *= p[1]
    return field


def updates_a_subclass(p):
    trace = p * TRACE
    trace += p
    trace[0] = p[1]
    trace[1:] *= trace[:2]
    return trace


def divides_into_an_array(p):
    out = np.zeros(3)
    return np.divide(p[0], p * S, out=out, where=S > 0.7) * SHUFFLED + out


def accumulates_in_a_loop(p):
    total = 0.0
    for k, name in enumerate(FRAME):
        total += p[k] * FRAME[name]
    return total


def keeps_bound_methods(p):
    methods = {"where": (p * FIELD).where, "filled": (p * GRID).filled, "sum": (p * TRACE).sum}
    found = [apply(methods[name], *args) for name, args in [("where", [FIELD > 0.7]), ("filled", [0]), ("sum", [])]]
    return found[0] * found[1] * float(found[2])


def apply(method, *args):
    return method(*args)


def writes_into_constant_ones(p):
    buffer, field, m = np.zeros(3), xr.zeros_like(FIELD), np.ma.zeros(3)
    s = pd.Series(buffer, copy=False)
    buffer[:] = p**2
    field.values[0] = p
    m.data[1:] = p[:2]
    return s * field.sum("t").values * m.cumsum().filled()


def keeps_a_number_in_attrs(p):
    s = S.copy()
    s.attrs["gain"], s.attrs["offsets"] = p[0] ** 2, p * 2
    t = (s * p).iloc[::-1]
    return t * t.attrs["gain"] + t.attrs["offsets"]


def with_attrs(s, **attrs):
    s = s.copy()
    s.attrs = attrs
    return s


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: (with_attrs(S, fit={"gain": p[0] ** 2}) * p).attrs["fit"]["gain"] * p,
        lambda p: (with_attrs(S, gain=p[0] ** 2) * p).attrs["gain"] * p,
        lambda p: (with_attrs(S, fits=[p * 2]) * 2).attrs["fits"][0],
        lambda p: (with_attrs(S, fit=p * S) * 2).attrs["fit"],
        lambda p: (with_attrs(S, fit=p[0] * GAPS.to_numpy()) * 2).attrs["fit"],
        lambda p: (DATED * p * p - S) ** 2,
        lambda p: (with_attrs(S, gain=p[0]) > 1).attrs["gain"] * p,
        lambda p: (with_attrs(S, gain=P[0]) + with_attrs(S, gain=p[0])).attrs["gain"] * p,
        lambda p: xr.DataArray(p, attrs={"gain": p[0], "rest": [p[1]]}).copy().attrs["rest"][0] * p,
        quick=0,
    ),
)
def test_attrs_keep_their_derivatives(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: pd.DataFrame({0.5: p * S, 1.5: S})[0.5] * pd.Series({0.5: p[0], 1.5: p[1]}).sum(),
        lambda p: (FULL.set_axis([0.1, 0.2, 0.3], axis=1) * p)[0.2] ** 2,
        lambda p: (p * S.set_axis(pd.interval_range(0.0, 1.5, 3))).iloc[[1, 0]],
        lambda p: pd.Series([p * 2, p**2])[1],
        quick=0,
    ),
)
def test_constant_floats_may_be_labels_and_arrays_may_be_elements(make):
    check(make)


def writes_after_arithmetic(p):
    values = p * 2
    s = pd.Series(values, copy=False)
    t, same = np.tanh(s**2 * s), np.positive(s)
    u = t * t
    values[0], t.iloc[1], same.iloc[2] = p[1], p[2], 0.0
    return s * t * same + u


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: (np.tanh(p * S) - S / (p[0] + 2)) ** 2 + (p * COUNTS).mean(),
        lambda p: (SQUARE * p - p[0] * SQUARE.to_numpy()).sum() + (SQUARE**p).mean() * (SQUARE @ p).sum(),
        lambda p: (p * S.set_axis(list("aab"))) * (p * SHUFFLED.set_axis(list("baa"))),
        writes_after_arithmetic,
    ),
)
def test_the_usual_arithmetic(make):
    check(make)


@pytest.mark.parametrize(
    "call",
    [
        (operator.sub, S.rename("u").rename_axis("i"), S.rename("v").rename_axis("j")),
        (operator.mul, S.rename("u"), COUNTS.rename("u")),
        (operator.truediv, np.float64(2), COUNTS.rename("u") + 1),
        (operator.pow, GAPS, 2),
        (operator.add, P, SQUARE),
        (operator.sub, SQUARE, SQUARE.to_numpy().T),
        (operator.matmul, SQUARE, P),
        (np.exp, TIMED.rename(3)),
        (runtime.call_method, SQUARE, "mean"),
    ],
)
def test_the_usual_arithmetic_gives_what_pandas_does(call):
    plain = as_plain(call[0], call[1:])
    found, expected = plain.labelled(plain.callee(*plain.args)), call[0](*call[1:])
    (pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal)(found, expected)


def test_an_operator_of_pandas_ignores_floating_point_errors():
    with np.errstate(all="raise"):
        assert_allclose(grad(lambda p: (p[0] / (S - 1)).iloc[1])(P), [2 / 3, 0, 0])


def catches_a_missing_label(p):
    try:
        return (p * S)["z"]
    except KeyError:
        return (p * S)["b"]


@pytest.mark.parametrize(
    "make",
    cases(
        updates_a_series,
        assigns_to_a_series,
        keeps_a_number_in_attrs,
        assigns_to_a_shared_buffer,
        writes_into_a_lazy_copy,
        adds_columns,
        fills_in_place,
        updates_an_array,
        updates_a_masked_array,
        updates_a_data_array,
        updates_a_subclass,
        divides_into_an_array,
        accumulates_in_a_loop,
        keeps_bound_methods,
        writes_into_constant_ones,
        catches_a_missing_label,
    ),
)
def test_changes_in_place(make):
    check(make)


@pytest.mark.parametrize(
    "make",
    cases(
        lambda p: p * S + p * SHUFFLED,
        lambda p: (p * S) @ SHUFFLED,
        lambda p: (p * GRID).mean(),
        lambda p: FULL[:3].sub(p, axis=0),
        lambda p: (p * FIELD).T + p[0] * PROFILE,
        quick=0,
    ),
)
def test_the_meaning_does_not_depend_on_the_values(make):
    check(make, np.zeros(3))


def test_labels_are_read_at_each_call():
    def f(p, other):
        return (p * S * other).sum()

    slope = grad(f)
    assert_allclose(slope(P, SHUFFLED), [1.1, 5.0, 0.15])
    assert_allclose(slope(P, OTHER), [0.0, 4.25, 0.45])


@pytest.mark.thorough
def test_a_hessian_vector_product_skips_missing_data():
    assert_allclose(hvp(lambda p: ((p[0] * GAPS - 1) ** 2).sum())(P, np.ones(3)), [20.5, 0, 0])


def test_the_users_data_is_left_alone():
    data = pd.Series(np.frombuffer(np.array([1.0, 2.0]).tobytes()), copy=False)  # it cannot be written
    assert_allclose(grad(lambda p: (data.to_frame().assign(m=p * data)["m"] * +data).sum())(2.0), 5.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: (p * S).rolling(2).mean(), r"Series\.rolling(.|\n)*to_numpy"),
        (lambda p: np.asarray(p * GRID), "under the mask"),
        (lambda p: p * TRACE.view(Doubling), r"Doubling(.|\n)*np\.asarray"),
        *[
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                (lambda p: (p * S).quantile(0.3), r"Series\.quantile"),
                (lambda p: (p * S).apply(np.sin), r"Series\.apply"),
                (lambda p: (p * S).sort_values(), r"Series\.sort_values"),
                (lambda p: (p * S).astype(str).astype(float), r"Series\.astype"),
                (lambda p: (FULL[:3].to_numpy().view(np.matrix) + p).I, r"matrix\.I"),
                (lambda p: on_grad(p * S, np.negative), "on_grad takes no Series"),
                (lambda p: (p * S).add(OTHER, fill_value=0), r"Series\.add"),
                (lambda p: np.fmax(p * S, OTHER), "fmax with a Series"),
                (lambda p: (p * S.astype("Float64")).to_numpy(float), "mul with a Series"),
                (lambda p: np.average(GRID[0], weights=p), r"MaskedArray(.|\n)*filled"),
                (lambda p: (p * FIELD).diff("x"), r"DataArray\.diff"),
                (lambda p: S.rename(p[0]).name, r"Series\.rename"),
                (lambda p: ((p - P) * FIELD).cumsum(), r"DataArray\.cumsum"),
                (lambda p: (DATASET * p[0])["field"], "Dataset"),
                (lambda p: p * SPARSE.todense().view(np.matrix), "matrix"),
                (lambda p: pd.Series(S.to_numpy(), index=[p[0], p[1], 5.0]).index, "became a label"),
                (lambda p: pd.Series({p[0]: 1.0, p[1]: 2.0}).index, "keys of a dict"),
                (lambda p: pd.DataFrame({p[0]: S, p[1]: S}).columns, "keys of a dict"),
                (lambda p: pd.Series([1.0, 2.0], [p[0], "a"]).index[0], r"pandas\.Series"),
                (lambda p: pd.DataFrame(np.eye(3), p).iloc[0].name, "became a label"),
                (lambda p: (pd.DataFrame(np.eye(3), p).iloc[0] * 2).to_frame().columns, "became a label"),
                (lambda p: S.rename_axis(p[0]).index.name, "rename_axis"),
                (
                    lambda p: pd.Series(1.0, pd.IntervalIndex.from_breaks(np.sort(p))).iloc[[1, 0]].index.left,
                    "no derivative is known",
                ),
                (adds_a_column_named_by_a_number, "setitem with a DataFrame"),
                (lambda p: S * pd.Series(1.0, p).reset_index()["index"].sum(), "label"),
            ]
        ],
    ],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_the_rest_is_refused_by_the_name_of_the_type(make, message):
    with pytest.raises(DifferentiationError, match=message) as caught:
        grad(lambda p: score(make(p)))(P)
    assert __file__ in str(caught.value)


def test_what_has_no_rule_may_still_be_looked_at():
    def f(p):
        s = p * S
        count = s.notna().sum() + len(s) + s.shape[0] + s.argmax() + (s.rolling(2).mean() > 0).sum()
        return s.sum() * count

    assert_allclose(grad(f)(P), 12 * S)


def test_the_librarys_errors_are_its_own():
    with pytest.raises(ValueError, match="identically-labeled"):
        value_and_grad(lambda p: (p * S > OTHER).sum() * p[0])(P)


def test_residuals_give_a_jacobian():
    assert_array_equal(jacobian(lambda p: p * S - SHUFFLED)(P), np.diag(S))


def test_a_result_in_a_container_has_a_tangent():
    assert_array_equal(jvp(lambda p: {"fit": p * S, "p": p}, (P,), (np.ones(3),))[1]["fit"], S)


def test_a_result_without_dimensions_is_a_number():
    assert_allclose(grad(lambda p: (p * FIELD).sum())(P), [1.3, 2.0, 2.0])
    assert_allclose(grad(lambda p: np.sum(p * TRACE))(P), TRACE)
    with pytest.raises(DifferentiationError, match="returns an? "):
        grad(lambda p: p * S)(P)


@pytest.mark.parametrize("data", [S, MASKED, FIELD[0], TRACE], ids=lambda data: type(data).__name__)
def test_stop_gradient_holds_them_constant(data):
    found = grad(lambda p: (stop_gradient([p * data])[0] * p).sum())(P)
    assert_allclose(found, np.ma.filled(P * data, 0))
