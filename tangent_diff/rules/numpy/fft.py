"""Fourier transforms. The adjoint of each is its inverse, with the scale on the other side."""

from types import ModuleType
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex, Primitive
from ...ir.types import Dim, Length, Numeric, is_fixed
from ..arguments import along, called_by_name, laid_along, library_call, numpy_call
from ..core.shapes import as_dim, as_shape
from ..table import POSITIVE, Input, case, composite, is_constant, linear, normalize_axes, static

_INVERSES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


@static
def opposite_norm(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": None}.get(norm, norm)


def fitted(x: Any, length: Any, axis: int) -> Any:
    """`x`, cut or filled with zeros to a length along one axis."""
    if length <= x.shape[axis]:
        return x[along(axis, slice(length))]
    return np.pad(x, [(0, length - x.shape[k] if k == axis else 0) for k in tuple(range(x.ndim))])


def _multiplicities(half: Any, length: Any, axis: int) -> Any:
    """How often (once or twice) each term of `half` occurs in the full spectrum of `length` real values."""
    counts = np.full(half.shape[axis], 2, half.real.dtype)
    counts[0] = 1
    counts[(length + 1) // 2 :] = 1
    return laid_along(counts, axis, half.ndim)


def _last_length(kind: str, dim: Dim, is_given: bool) -> Dim:
    if kind not in ("rfft", "irfft") or (kind == "irfft" and is_given):
        return dim
    if isinstance(dim, int):
        return dim // 2 + 1 if kind == "rfft" else 2 * (dim - 1)
    return Length((kind, dim), kind == "rfft" and dim.maybe_one, is_fixed(dim))


def _transform_of(module: ModuleType) -> Primitive:
    def infer(x: Any, kind: str, lengths: Any, axes: tuple[int, ...], norm: Any) -> Numeric:
        found = numeric_type(x)
        dims = dict(enumerate(found.shape)) | dict(zip(axes, map(as_dim, lengths or ()), strict=False))
        dims[axes[-1]] = _last_length(kind, dims[axes[-1]], lengths is not None)
        return found.shaped(dims.values(), getattr(module, kind)(np.ones(2, found.dtype), norm=norm).dtype)

    def spell(py: Any, x: Any, kind: str, lengths: Any, axes: tuple[int, ...], norm: Any) -> Any:
        axes = py.operands[3]
        is_last = axes == tuple(range(py.type(x).ndim - len(axes), py.type(x).ndim))
        if len(axes) == 1:
            name, options = kind, {"n": lengths and lengths[0], "axis": None if is_last else axes[0]}
        else:
            name = kind + ("2" if len(axes) == 2 else "n")
            options = {"s": lengths, "axes": None if is_last and len(axes) == 2 else axes}
        given = {key: each for key, each in (options | {"norm": norm}).items() if each is not None}
        call = numpy_call(f"fft.{name}", *given) if module is np.fft else library_call(getattr(module, name), *given)
        return call(py, x, *given.values())

    @linear(infer, spell, static=(1, 3, 4), on_complex=Complex.ADJOINT, hint="spectrum")
    def transform(d: Any, x: Any, kind: str, lengths: Any, axes: Any, norm: Any) -> Any:
        inverse, last = _inverse_of(kind), axes[-1]
        if kind == "rfft":
            whole = tuple([x.shape[k] for k in axes]) if lengths is None else lengths
            back = transform(d / _multiplicities(d, whole[-1], last), inverse, whole, axes, opposite_norm(norm))
        else:
            back = transform(d, inverse, None, axes, opposite_norm(norm))
            back = back * _multiplicities(back, d.shape[last], last) if kind == "irfft" else back
        for k in () if lengths is None else axes:
            back = fitted(back, x.shape[k], k)
        return back

    return transform


@static
def _inverse_of(kind: str) -> str:
    return _INVERSES[kind]


def lengths_and_axes(x: Any, s: Any, axes: Any) -> Any:
    """The options of a transform over several axes. A length of -1 stands for that of the input."""
    s = None if s is None else as_shape(s)
    axes = normalize_axes(tuple(range(-len(s), 0)) if axes is None and s is not None else axes, x.ndim)
    if not axes or (s is not None and len(s) != len(axes)):
        raise NotImplementedError("it takes at least one axis, and a length for each")
    return None if s is None else tuple([x.shape[k] if n == -1 else n for n, k in zip(s, axes)]), axes  # noqa: B905


def _family(module: ModuleType, transform: Any, name: str) -> None:
    """The transform along one axis, two, and any number."""
    one, two, many = (called_by_name(module, name + suffix) for suffix in ("", "2", "n"))

    def run(x: Any, lengths: Any, axes: Any, norm: Any) -> Any:
        if name == "hfft":
            return transform(x.conj(), "irfft", lengths, axes, opposite_norm(norm))
        if name == "ihfft":
            return transform(x, "rfft", lengths, axes, opposite_norm(norm)).conj()
        return transform(x, name, lengths, axes, norm)

    def along_one(a: Any, /, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return run(a, None if n is None else (n,), normalize_axes(axis, a.ndim), norm)

    def along_many(a: Any, /, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        lengths, axes = lengths_and_axes(a, s, axes)
        return run(a, lengths, axes, norm)

    def along_two(a: Any, /, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return along_many(a, s, axes, norm)

    def resized(x: Any) -> Any:
        return one(x, 3, 0, "ortho"), one(x, 6, norm="forward"), one(x, 7)

    composite(getattr(module, name), samples=[case(one, (2, 4)), case(one, (5,)), case(resized, (4, 5))])(along_one)
    if hasattr(module, name + "2"):
        composite(
            getattr(module, name + "2"), samples=[case(two, (3, 4)), case(lambda x: two(x, (2, 5), (2, 0)), (3, 2, 3))]
        )(along_two)
        samples = [case(many, (2, 2, 3)), case(lambda x: many(x, (4, -1), (0, 1), "ortho"), (3, 3))]
        composite(getattr(module, name + "n"), samples=samples)(along_many)


def register_transforms(module: ModuleType) -> None:
    transform = _transform_of(module)
    for name in (*_INVERSES, "hfft", "ihfft"):
        _family(module, transform, name)


def register_frequencies(function: Any) -> None:
    @composite(function, arrays=2, samples=[case(lambda d: function(5, d), Input((), *POSITIVE))])
    def frequencies(n: Any, d: Any = 1.0) -> Any:
        if is_constant(d):
            raise NotImplementedError("the frequencies are constant")
        return function(n) / d


def register_shift(function: Any, direction: int) -> None:
    @composite(function, samples=[case(function, (3, 4)), case(lambda x: function(x, -1), (2, 5))])
    def shifted(x: Any, axes: Any = None) -> Any:
        axes = normalize_axes(axes, x.ndim)
        return np.roll(x, tuple([direction * (x.shape[k] // 2) for k in axes]), axes)


register_transforms(np.fft)
register_frequencies(np.fft.fftfreq)
register_frequencies(np.fft.rfftfreq)
register_shift(np.fft.fftshift, 1)
register_shift(np.fft.ifftshift, -1)
