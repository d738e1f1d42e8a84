"""What stands in for the helpers in SciPy's source, when that is followed with NumPy's arrays.

Most of them serve other array libraries, and would be slow to compile and lose the types. This module is loaded
without SciPy. It knows those by name, and the others by module and name.
"""

import operator
from typing import Any

import numpy as np

from ...ir.types import UNKNOWN
from ...runtime import require_whole_samples
from ..arguments import refused
from ..core.arithmetic import constant_copy
from ..core.objects import MEMBERS, PROPERTIES, StandIn, at_run_time, observed, out_of_sight
from ..core.shapes import common_shape
from ..table import Body, Composite, constant, inspects, is_array, is_numeric, normalize_axes

SHORTCUTS: dict[str, Body] = {}


def _instead_of(*names: str) -> Body:
    def register(body: Body) -> Body:
        SHORTCUTS.update(dict.fromkeys(names, body))
        return body

    return register


def _plain(value: Any) -> Any:
    """A number or an array. A subclass or a Series has a meaning of its own, which these functions would drop."""
    value = np.array(value) if isinstance(value, (list, tuple, range)) else value
    if not is_numeric(value):
        raise NotImplementedError("an argument is not numeric")
    return value


# The array API


@_instead_of("asarray", "_asarray")
def _as_array(
    x: Any,
    dtype: Any = None,
    order: Any = None,
    copy: Any = None,
    *,
    xp: Any = None,
    check_finite: bool = False,
    subok: bool = False,
) -> Any:
    x = _plain(x) if subok else x
    x = np.array(x, dtype) if copy else np.asarray(x, dtype)
    if check_finite and not np.all(np.isfinite(x)):
        raise ValueError("array must not contain infs or NaNs")
    return x


@_instead_of("astype")
def _as_type(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return x if x.dtype == dtype and not copy else x.astype(dtype)


@_instead_of("size")
def _size(x: Any) -> Any:
    return np.size(x)


@_instead_of("clip")
def _clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    return _as_type(np.clip(x, min, max), np.asarray(x).dtype, copy=False)


@_instead_of("sort")
def _sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


@_instead_of("argsort")
def _argsort(x: Any, /, *, axis: int = -1, stable: bool = True) -> Any:
    return np.argsort(x, axis, "stable" if stable else None)


@_instead_of("cumulative_sum")
def _running_sum(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    sums = np.cumsum(x, axis := axis or 0, dtype)
    return np.concatenate([np.zeros_like(sums.sum(axis, keepdims=True)), sums], axis) if include_initial else sums


@_instead_of("xp_promote")
def _promote(*args: Any, broadcast: bool = False, force_floating: bool = False, xp: Any = None) -> Any:
    args = tuple([each if each is None else _plain(each) for each in args])
    given = [each for each in args if each is not None]
    dtype = np.result_type(*given, *([1.0] if force_floating else []))
    args = tuple([each if each is None else np.asarray(each, dtype) for each in args])
    if broadcast and len(given) > 1:
        shape = common_shape(*given)
        args = tuple([each if each is None else np.broadcast_to(each, shape) for each in args])
    return args[0] if len(args) == 1 else args


@_instead_of("_length_nonmasked", "_count_nonmasked")
def _count(x: Any, axis: Any, keepdims: bool = False, xp: Any = None) -> Any:
    count = 1
    for each in normalize_axes(axis, _plain(x).ndim):
        count = count * x.shape[each]
    return count


@_instead_of("atleast_nd")
def _at_least(x: Any, /, *, ndim: int, xp: Any = None) -> Any:
    x = np.asarray(_plain(x))
    return x if x.ndim >= constant(ndim) else x[(None,) * (constant(ndim) - x.ndim)]


@_instead_of("apply_where")
def _apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    shape = common_shape(cond, *args, *([fill_value] if f2 is None else []))
    cond, *flat = [np.broadcast_to(each, shape).flatten() for each in (cond, *args)]
    chosen = f1(*[each[cond] for each in flat])
    rest = fill_value if f2 is None else f2(*[each[~cond] for each in flat])
    result = np.zeros(len(cond), np.result_type(chosen, rest))
    result[~cond] = np.broadcast_to(rest, shape).flatten()[~cond] if f2 is None else rest
    result[cond] = chosen
    return result.reshape(shape)


class Update(StandIn):
    """`at(x, index)`. `parts` holds its class and those two."""

    def realised(self) -> Any:
        return at_run_time(*self.parts)


def is_read_only(x: Any) -> bool:
    """The front end replaces this."""
    return not x.flags.writeable


def _updated(x: Any, index: Any, combine: Any, value: Any, copy: Any) -> Any:
    if _is_unknown(x):
        return at_run_time(_updated, x, index, combine, value, copy)
    x = np.array(x) if copy or not is_array(_plain(x)) or is_read_only(x) else x
    x[index] = value if combine is None else combine(x[index], value)
    return x


def _updating(combine: Any) -> Composite:
    return Composite(
        lambda at, value, /, copy=None, xp=None: _updated(at.parts[1], at.parts[2], combine, value, copy), -1
    )


_COMBINATIONS = {"set": None, "add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_COMBINATIONS |= {"divide": operator.truediv}
MEMBERS[Update] = {name: _updating(combine) for name, combine in _COMBINATIONS.items()}
MEMBERS[Update]["__getitem__"] = Composite(lambda at, index: Update(parts=(*at.parts[:2], index)), -1)


# The results of `scipy.stats`


class Result(StandIn):
    """A tuple with further attributes: `values` has its class's arguments, `names`, and then those in `LATER`."""

    @staticmethod
    def may_be(cls: Any) -> bool:
        return cls is tuple or StandIn.may_be(cls)

    def realised(self) -> Any:
        return realise(self.kind, self.names, self.values)


LATER = "correlation", "zstatistic"  # attributes that some results are given afterwards


def realise(kind: type, names: tuple, values: tuple) -> Any:
    """The front end replaces this."""
    return out_of_sight(kind)


def _items(result: Any) -> tuple:
    return result.values[: len(result.kind._fields)]


def declare_field(name: str) -> None:
    def get(result: Any) -> Any:
        found = result.values[constant((result.names + LATER).index(name))] if name in result.names + LATER else None
        if found is None:
            raise NotImplementedError("the result has no such field")
        return found

    PROPERTIES[Result].setdefault(name, Composite(get, -1))


def _assignable(name: str) -> None:
    def store(result: Any, value: Any) -> None:
        pairs = zip(result.names + LATER, result.values, strict=True)
        StandIn.__init__(
            result,
            kind=result.kind,
            names=result.names,
            values=tuple([value if key == name else old for key, old in pairs]),
        )

    MEMBERS[Result][f"{name}="] = Composite(store, -1)
    declare_field(name)


PROPERTIES[Result] = {}
MEMBERS[Result] = {
    "__iter__": Composite(_items, -1),
    "__len__": Composite(lambda result: len(result.kind._fields), -1),
    "__getitem__": Composite(lambda result, key: _items(result)[key], -1),
}
for _name in LATER:
    _assignable(_name)


@inspects
def _is_unknown(value: Any) -> bool:
    return getattr(value, "type", None) == UNKNOWN


def _is_open(result: Any) -> bool:
    """Whether a result can be rebuilt from its outputs. One that was made at run time has attributes out of sight."""
    if _is_unknown(result):
        return False
    is_plain = isinstance(result, tuple) and not hasattr(type(result), "_extra_fields")
    return is_plain or isinstance(result, Result) or is_numeric(result)


def _each_output(change: Any, result: Any) -> Any:
    if isinstance(result, Result):
        outputs = result.kind._fields + result.kind._extra_fields + LATER
        pairs = zip(result.names + LATER, result.values, strict=True)
        values = [change(each) if name in outputs and each is not None else each for name, each in pairs]
        return Result(kind=result.kind, names=result.names, values=tuple(values))
    if isinstance(result, tuple):
        parts = tuple([change(each) for each in result])
        return parts if type(result) is tuple else type(result)(*parts)
    return change(result)


@_instead_of("_broadcast_array_shapes_remove_axis")
def _shape_across(arrays: Any, axis: Any = None) -> Any:
    arrays = [_at_least(each, ndim=max([np.ndim(other) for other in arrays])) for each in arrays]
    return common_shape(*[each if axis is None else each.sum(axis) for each in arrays])


def _along_last_axis(sample: Any, axes: tuple, ndim: int) -> Any:
    sample = _at_least(sample, ndim=ndim)
    if len(axes) == 1:
        return sample if axes[0] == ndim - 1 else np.moveaxis(sample, axes[0], -1)
    sample = np.moveaxis(sample, axes, tuple(range(-len(axes), 0)))
    return sample.reshape((*sample.shape[: -len(axes)], -1))


def _broadcast(samples: list, is_paired: bool) -> list:
    if len(samples) == 1 or (samples[0].ndim == 1 and not is_paired):
        return samples
    shape = common_shape(*[each if is_paired else each[..., :1] for each in samples])
    return [np.broadcast_to(each, shape if is_paired else (*shape[:-1], each.shape[-1])) for each in samples]


def _without_nans(samples: list, is_paired: bool) -> list:
    if samples[0].ndim > 1:
        raise NotImplementedError("nan_policy='omit' is differentiated only for one axis")
    kept = [~np.isnan(each) for each in samples]
    kept = [np.all(np.stack(kept), 0)] * len(kept) if is_paired else kept
    return [each[mask] for each, mask in zip(samples, kept, strict=True)]


def with_axis_and_nans(
    compute: Any, is_too_small: Any, traits: tuple, samples: tuple, axis: Any, nan_policy: str, keepdims: bool
) -> Any:
    """The decorator that gives the functions of `scipy.stats` the last three of these arguments."""
    is_paired, takes_axis, spreads_nans = traits
    ready = [_at_least(each, ndim=1) for each in (_promote(*samples) if len(samples) > 1 else samples)]
    ndim = max([each.ndim for each in ready])
    axes = normalize_axes(axis, ndim)
    ready = [each.ravel() if axis is None else _along_last_axis(each, axes, ndim) for each in ready]
    ready = _broadcast(ready, is_paired and axis is not None)
    if nan_policy not in ("propagate", "omit", "raise") or (ready[0].ndim > 1 and not takes_axis):
        raise NotImplementedError("it is differentiated for one sample at a time")
    if nan_policy == "raise" and any([np.isnan(each).any() for each in ready]):
        raise ValueError("The input contains nan values")
    final = tuple(_without_nans(ready, is_paired) if nan_policy == "omit" else ready)  # no call can change a tuple
    is_missing = is_too_small(final)
    for each in final if spreads_nans and nan_policy == "propagate" else ():
        is_missing = is_missing | np.isnan(each).any(-1)

    def finish(output: Any) -> Any:
        output = np.where(is_missing, np.nan, output if _is_unknown(output) else _plain(output))[()]
        return np.expand_dims(output, axes) if keepdims else output

    result = compute(final, -1 if final[0].ndim > 1 else None)
    if _is_open(result):
        return _each_output(finish, result)
    if keepdims:
        raise NotImplementedError("keepdims is not supported")
    observed(None, require_whole_samples, is_missing)
    return result


# Steps that are compiled, or that reach into memory


def _exponents(kde: Any, points: Any) -> Any:
    """For each point and kernel, the logarithm of the density."""
    points, rank = np.atleast_2d(_plain(points)), len(kde.dataset)
    points = points.T if len(points) == 1 and rank != 1 else points
    offsets = np.linalg.solve(kde.cho_cov, points)[:, :, None] - np.linalg.solve(kde.cho_cov, kde.dataset)[:, None, :]
    return -0.5 * (np.sum(offsets**2, 0) + rank * np.log(2 * np.pi)) - np.sum(np.log(np.diag(kde.cho_cov)))


@_instead_of("scipy.stats._kde.gaussian_kde.evaluate")
def _density(self: Any, points: Any) -> Any:
    return np.exp(_exponents(self, points)) @ self.weights


@_instead_of("scipy.stats._kde.gaussian_kde.logpdf")
def _log_density(self: Any, x: Any) -> Any:
    exponents = _exponents(self, x)
    top = np.max(np.where(self.weights > 0, exponents, -np.inf), 1)
    return top + np.log(np.exp(exponents - top[:, None]) @ self.weights)


@_instead_of("scipy.signal._spectral_py._fft_helper")
def _segment_spectra(x: Any, win: Any, detrend_func: Any, nperseg: int, noverlap: int, nfft: int, sides: str) -> Any:
    segments = np.lib.stride_tricks.sliding_window_view(x, nperseg, -1)[..., :: nperseg - noverlap, :]
    segments = win * detrend_func(segments)
    return np.fft.fft(segments, nfft) if sides == "twosided" else np.fft.rfft(segments.real, nfft)


# Steps whose special cases would lose a slope


@_instead_of("scipy.stats._morestats._yeojohnson_transform")
def _yeo_johnson(x: Any, lmbda: Any, xp: Any = None) -> Any:
    from scipy import special

    signs = np.where(x >= 0, 1, -1).astype(np.result_type(x, lmbda, 1.0))
    return signs * special.boxcox1p(signs * x, np.where(x >= 0, lmbda, 2 - lmbda).astype(signs.dtype))


def _real_polynomial(roots: Any) -> Any:
    coefficients = np.zeros(len(roots) + 1, complex)
    coefficients[0] = 1
    for root in np.asarray(roots):
        coefficients[1:] = coefficients[1:] - root * coefficients[:-1]
    return coefficients.real.copy()


@_instead_of("zpk2tf in iirfilter")
def _designed_filter(z: Any, p: Any, k: Any) -> Any:
    """Its roots come in conjugate pairs wherever they move, so that need not be tested."""
    return k * _real_polynomial(z), _real_polynomial(p)


@_instead_of("scipy.signal._filter_design._single_zpksos")
def _section(z: Any, p: Any, k: Any) -> Any:
    return np.concatenate([np.pad(each, (3 - len(each), 0)) for each in _designed_filter(z, p, k)])


def _marking_leading_zeros(b: Any, a: Any) -> Any:
    def marked(p: Any, least: Any) -> Any:
        total = refused(p[np.cumsum(abs(p) > least, -1) == 0], _DROPPED).sum()
        return p + (total - constant_copy(total))

    a = np.atleast_1d(a)
    return marked(np.atleast_1d(b), 1e-14 * abs(a[np.argmax(a != 0)])), marked(a, 0)


_DROPPED = "it drops the highest coefficient of a polynomial where that is zero"
PRELUDES = {"scipy.signal._filter_design.normalize": _marking_leading_zeros}  # each gives the function its arguments
