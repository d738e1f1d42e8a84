"""`scipy.linalg`: special matrices."""

from typing import Any

import numpy as np
from scipy import linalg

from ...arguments import numeric, result_dtype
from ...core.shapes import common_shape
from ...table import POSITIVE, Input, case, composite, constant


@composite(linalg.block_diag, arrays=0, samples=[case(linalg.block_diag, (2, 2), (3,), ())])
def block_diag(*arrs: Any) -> Any:
    blocks = tuple([np.atleast_2d(each) for each in arrs])
    if not blocks:
        raise NotImplementedError("it takes at least one block")
    batch = common_shape(*[np.zeros(each.shape[:-2], bool) for each in blocks])
    shape = sum([each.shape[-2] for each in blocks]), sum([each.shape[-1] for each in blocks])
    result, row, column = np.zeros(batch + shape, result_dtype(*blocks)), 0, 0
    for each in blocks:
        result[..., row : row + each.shape[-2], column : column + each.shape[-1]] = each
        row, column = row + each.shape[-2], column + each.shape[-1]
    return result


def _vector(values: Any) -> Any:
    values = np.atleast_1d(values)
    if values.ndim != 1:
        raise NotImplementedError("it is supported only for vectors")
    return values


@composite(linalg.toeplitz, samples=[case(linalg.toeplitz, (3,)), case(linalg.toeplitz, (3,), (4,))])
def toeplitz(c: Any, r: Any = None) -> Any:
    c, r = _vector(c), _vector(c.conj() if r is None else r)
    return np.concatenate([c, r[:0:-1]])[np.arange(len(c))[:, None] - np.arange(len(r))]


@composite(
    linalg.matmul_toeplitz,
    arrays=0,
    samples=[case(lambda c, r, x: linalg.matmul_toeplitz((c, r), x), (3,), (2,), (2, 2))],
)
def matmul_toeplitz(c_or_cr: Any, x: Any) -> Any:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(c_or_cr))
    c, r, x = _vector(c), _vector(r), numeric(x)
    if x.ndim > 2 or len(x) != len(r):
        raise ValueError("Incompatible dimensions.")
    circle = np.concatenate([c, r[:0:-1]], dtype=np.promote_types(result_dtype(c, r, x), float))
    product = np.fft.ifft(np.fft.fft(circle) * np.fft.fft(np.asarray(x.T, circle.dtype), len(circle))).T[: len(c)]
    return product if circle.dtype.kind == "c" else product.real


@composite(linalg.hankel, samples=[case(linalg.hankel, (3,)), case(linalg.hankel, (3,), (4,))])
def hankel(c: Any, r: Any = None) -> Any:
    c, r = _vector(c), np.zeros_like(c) if r is None else _vector(r)
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]


@composite(linalg.circulant, samples=[case(linalg.circulant, (4,))])
def circulant(c: Any) -> Any:
    return _vector(c)[np.arange(len(c))[:, None] - np.arange(len(c))]


@composite(linalg.companion, samples=[case(linalg.companion, Input((4,), *POSITIVE))])
def companion(a: Any) -> Any:
    if len(_vector(a)) < 2 or a[0] == 0:
        raise ValueError("`a` must have at least two coefficients, and the first must not be zero.")
    first = -a[1:] / (1.0 * a[0])
    return np.concatenate([first[None], np.eye(len(a) - 2, len(a) - 1, dtype=first.dtype)])


@composite(linalg.leslie, arrays=2, samples=[case(linalg.leslie, (3,), (2,))])
def leslie(f: Any, s: Any) -> Any:
    return np.concatenate([_vector(f)[None], np.diag(_vector(s), -1)[1:]])


@composite(linalg.fiedler, samples=[case(linalg.fiedler, (3,))])
def fiedler(a: Any) -> Any:
    return abs(_vector(a)[:, None] - a)


@composite(linalg.convolution_matrix, samples=[case(lambda a: linalg.convolution_matrix(a, 4, "same"), (3,))])
def convolution_matrix(a: Any, n: Any, mode: str = "full") -> Any:
    if constant(mode) not in ("full", "same", "valid"):
        raise NotImplementedError("mode must be 'full', 'same' or 'valid'")
    whole = toeplitz(np.pad(_vector(a), (0, n - 1)), np.pad(a[:1], (0, n - 1)))
    lost = 0 if mode == "full" else (min(len(a), n) - 1) * (1 if mode == "same" else 2)
    return whole[lost // 2 : len(whole) - (lost - lost // 2)]


@composite(linalg.diagsvd, samples=[case(lambda s: linalg.diagsvd(s, 2, 3), (2,))])
def diagsvd(s: Any, M: Any, N: Any) -> Any:
    return np.pad(np.diag(_vector(s)), ((0, M - len(s)), (0, N - len(s))))


@composite(linalg.khatri_rao, arrays=2, samples=[case(linalg.khatri_rao, (2, 3), (4, 3))])
def khatri_rao(a: Any, b: Any) -> Any:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("The number of columns for both arrays should be equal.")
    products = a[..., :, None, :] * b[..., None, :, :]
    return products.reshape(*products.shape[:-3], -1, a.shape[-1])
