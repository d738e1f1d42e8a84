"""`scipy.fft`: Fourier, cosine and sine transforms."""

from typing import Any

import numpy as np
from scipy import fft

from ...ir.nodes import numeric_type
from ...ir.types import Numeric
from ..arguments import called_by_name, laid_along, library_call
from ..numpy.fft import fitted, lengths_and_axes, register_frequencies, register_shift, register_transforms
from ..table import RULES, case, composite, constant, linear, normalize_axis, static

register_transforms(fft)
for _function in [each for each in (fft.fftfreq, fft.rfftfreq) if each not in RULES]:
    register_frequencies(_function)
for _function in [each for each in (fft.fftshift, fft.ifftshift) if each not in RULES]:
    register_shift(_function, 1 if _function is fft.fftshift else -1)


@static
def _transposed_type(type: int) -> int:
    return {2: 3, 3: 2}.get(type, type)


def _infer(x: Any, name: str, type: int, axis: int, norm: Any, orthogonalize: Any) -> Numeric:
    found = numeric_type(x)
    return found.shaped(found.shape, getattr(fft, name)(np.ones(2, found.dtype), type, norm=norm).dtype)


def _spell(py: Any, x: Any, name: str, *options: Any) -> Any:
    call = library_call(getattr(fft, name), type=2, axis=py.type(x).ndim - 1, norm=None, orthogonalize=None)
    return call(py, x, *options)


@linear(_infer, _spell, static=(1, 2, 3, 4, 5), hint="spectrum")
def _transform(d: Any, x: Any, name: str, type: int, axis: int, norm: Any, orthogonalize: Any) -> Any:
    options = name, _transposed_type(type), axis, norm, orthogonalize
    form, is_cosine = _transposed_type(type) if name[0] == "i" else type, name.endswith("dct")
    if (norm == "ortho" if orthogonalize is None else orthogonalize) or form == 4 or (form == 1 and not is_cosine):
        return _transform(d, *options)
    # Unless it is orthogonalised, a transform gives the terms at its ends half the weight of the others.
    weights = np.ones(d.shape[axis], d.real.dtype)
    weights[0 if is_cosine else -1] = 2
    if form == 1:
        weights[-1] = 2
    weights = laid_along(weights, axis, d.ndim)
    back = _transform(d if form == 3 else d * weights, *options)
    return back if form == 2 else back / weights


def _family(name: str) -> None:
    one, many = called_by_name(fft, name), called_by_name(fft, name + "n")

    def of_each_type(x: Any) -> Any:
        return tuple([one(x, type, norm=norm) for type in (1, 2, 3, 4) for norm in (None, "ortho")])

    samples = [case(one, (2, 4)), case(of_each_type, (4,)), case(lambda x: one(x, 3, 5, 0, "forward"), (3, 2))]

    @composite(getattr(fft, name), samples=samples)
    def along_one(
        x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *, orthogonalize: Any = None
    ) -> Any:
        k = normalize_axis(axis, x.ndim)
        return _transform(x if n is None else fitted(x, n, k), name, constant(type), k, norm, orthogonalize)

    @composite(
        getattr(fft, name + "n"),
        samples=[case(many, (3, 4)), case(lambda x: many(x, 1, (2, 4), (2, 0), "ortho"), (3, 2, 3))],
    )
    def along_many(
        x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, *, orthogonalize: Any = None
    ) -> Any:
        lengths, axes = lengths_and_axes(x, s, axes)
        for k in tuple(range(len(axes))):
            x = along_one(x, type, None if lengths is None else lengths[k], axes[k], norm, orthogonalize=orthogonalize)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _family(_name)
