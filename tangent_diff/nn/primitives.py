"""The rules of the kernels that the network operations call. Emitted code calls those kernels by name."""

import inspect
import math
import operator
from typing import Any

import numpy as np

from .. import runtime
from ..ir.nodes import numeric_type
from ..ir.primitive import Complex, Formula, Primitive, RuleKind
from ..ir.types import Dim, Numeric, product
from ..rules import on_device
from ..rules.arguments import require_real, result_dtype
from ..rules.core.reductions import count_of, reaches_lanes, root_of_squares
from ..rules.core.shapes import as_dim
from ..rules.table import LOGISTIC, POSITIVE, Body, Input, case, composite, constant, general, infer_elementwise, linear
from ..runtime.nn.convolution import transposed_length
from ..runtime.nn.pooling import scaled_length
from ..runtime.nn.windows import borders, each_axis, window_count
from .compiling import derived_length, with_known_lengths


def _call_of(function: Body) -> Body:
    """Spell a call that has an operand for each parameter, and leave out those that equal their default."""
    parameters = inspect.signature(function).parameters.values()

    def spell(py: Any, *operands: Any) -> Any:
        given = [
            (parameter, operand)
            for parameter, operand, value in zip(parameters, operands, py.operands, strict=True)
            if value != parameter.default
        ]
        named = {parameter.name: operand for parameter, operand in given if parameter.kind is parameter.KEYWORD_ONLY}
        return py.value(function)(*(operand for parameter, operand in given if parameter.name not in named), **named)

    return spell


def _bilinear(infer: Body, spell: Body, **options: Any) -> Any:
    """A primitive that is linear in each array, and so has one pullback for real and complex numbers."""
    return general(infer, spell, on_complex=Complex.HOLOMORPHIC, multilinear=True, **options)


def _shaped(x: Any, shape: Any, dtype: Any = None) -> Numeric:
    return numeric_type(x).shaped(shape, dtype)


def _floats(x: Any) -> np.dtype:
    return result_dtype(x, 1.0)


# Activations


def _on_gpu(text: str) -> Formula:
    return Formula(text, on_cpu=False, is_compound=True)


def _smooth(function: Body, **options: Any) -> Any:
    def declare(rule: Body) -> Primitive:
        infer, spell = infer_elementwise(function), _call_of(function)
        primitive = Primitive(function.__name__, infer, spell, RuleKind.ELEMENTWISE, rule, **options)

        @composite(function, samples=[case(function, (2, 3)), case(function, ())])
        def call(x: Any) -> Any:
            return primitive(x)

        return primitive

    return declare


@_smooth(runtime.sigmoid, hint="sigmoid", on_complex=Complex.HOLOMORPHIC, formula=LOGISTIC)
def _sigmoid(out: Any, x: Any) -> Any:
    return out * (1.0 - out)


@_smooth(runtime.softplus, hint="softplus", formula=_on_gpu("maximum({0}, 0) + log1p(exp(-abs({0})))"))
def _softplus(out: Any, x: Any) -> Any:
    return _sigmoid(x)


@_smooth(runtime.normal_cdf, hint="cdf", formula=_on_gpu("normcdf({0})"))
def _normal_cdf(out: Any, x: Any) -> Any:
    return 1 / math.sqrt(2 * math.pi) * np.exp(-0.5 * x**2)


def root(squares: Any) -> Any:
    """The square root of a sum of squares. As for a norm, its slope at 0 is 0."""
    return np.sqrt(squares)


@composite(root, samples=[case(root, Input((3,), *POSITIVE))])
def _root(squares: Any) -> Any:
    return root_of_squares(squares)


def _infer_lanes(x: Any, axis: int) -> Numeric:
    return _shaped(x, numeric_type(x).shape, _floats(x))


@general(
    _infer_lanes,
    _call_of(runtime.softmax),
    static=(1,),
    reaches=reaches_lanes,
    hint="softmax",
    fusible_form=on_device.lanes_softmax,
)
def _softmax(d: Any, out: Any, x: Any, axis: int) -> Any:
    return out * (d - (d * out).sum(axis, keepdims=True))


@general(
    _infer_lanes,
    _call_of(runtime.log_softmax),
    static=(1,),
    reaches=reaches_lanes,
    hint="log_p",
    fusible_form=on_device.lanes_log_softmax,
)
def _log_softmax(d: Any, out: Any, x: Any, axis: int) -> Any:
    return d - np.exp(out) * d.sum(axis, keepdims=True)


_softmax.logarithm = _log_softmax


@composite(runtime.softmax, samples=[case(lambda x: runtime.softmax(x, 0), (3, 2))])
def _call_softmax(x: Any, axis: int) -> Any:
    require_real(x)
    return _softmax(x, axis)


@composite(runtime.log_softmax, samples=[case(lambda x: runtime.log_softmax(x, -1), (2, 3))])
def _call_log_softmax(x: Any, axis: int) -> Any:
    require_real(x)
    return _log_softmax(x, axis)


# Normalisation


def moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    var = (centred**2).mean(axes, keepdims=True)
    return mean, centred, var


def affine(x: Any, weight: Any, bias: Any) -> Any:
    if weight is None:
        return x if bias is None else x + bias
    return x * weight if bias is None else x * weight + bias


def standardise(x: Any, axes: tuple[int, ...], eps: Any, weight: Any = None, bias: Any = None) -> tuple[Any, Any, Any]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, the mean and the variance. All but `x` share one shape."""
    mean, centred, var = moments(x, axes)
    return affine(centred, affine(1.0 / np.sqrt(var + eps), weight, None), bias), mean, var


def _infer_rescaled(centred: Any, scale: Any, weight: Any, bias: Any, eps: Any, axes: Any) -> Numeric:
    dtype = result_dtype(*(each for each in (centred, scale, weight, bias) if each is not None))
    return _shaped(centred, numeric_type(centred).shape, dtype)


def _spell_rescaled(py: Any, centred: Any, scale: Any, weight: Any, bias: Any, eps: Any, axes: Any) -> Any:
    scaled = py.operator(operator.mul, centred, scale if weight is None else py.operator(operator.mul, scale, weight))
    return scaled if bias is None else scaled + bias


def _reaches_rescaled(flags: Any, centred: Any, scale: Any, weight: Any, bias: Any, eps: Any, axes: Any) -> Any:
    lanes = flags.any(axes, keepdims=True)
    return lanes, lanes, lanes, lanes


@general(
    _infer_rescaled,
    _spell_rescaled,
    static=(5,),
    reaches=_reaches_rescaled,
    clears={"centred": "centred", "scale": "scale"},
    hint="normalised",
    fusible_form=on_device.rescaled,
)
def _rescaled(d: Any, out: Any, centred: Any, scale: Any, weight: Any, bias: Any, eps: Any, axes: Any) -> Any:
    """The cotangents of `centred` and `eps` include the path through `scale`, which halves the array passes."""
    d_weight = (d * centred).sum(axes, keepdims=True) * scale
    gain = affine(scale, weight, None)
    d_centred = gain * (d - centred * (d_weight * scale / count_of(centred, axes)))
    return d_centred, None, d_weight, d.sum(axes, keepdims=True), -0.5 * (d_weight * gain * scale).sum()


@composite(
    standardise,
    samples=[
        case(lambda x, eps, w, b: standardise(x, (0,), eps, w, b), (3, 2), Input((), *POSITIVE), (1, 2), (1, 2)),
        case(lambda x: standardise(x, (1, 2), 0.1), (2, 2, 3)),
    ],
)
def _standardise(x: Any, axes: Any, eps: Any, weight: Any = None, bias: Any = None) -> Any:
    require_real(x)
    mean, centred, var = moments(x, axes)
    scale = 1.0 / np.sqrt(var + eps)
    if eps.ndim:
        return affine(centred, affine(scale, weight, None), bias), mean, var
    return _rescaled(centred, scale, weight, bias, eps, axes), mean, var


# Convolution. The options are the stride, padding, dilation and groups.


def _window_counts(x: Any, kernel: tuple, stride: Any, padding: Any, dilation: Any, ceil: bool = False) -> list[Dim]:
    lengths, dilation = numeric_type(x).shape[2:], each_axis(dilation, len(kernel))
    if padding == "same":
        return list(lengths)
    rows = zip(
        lengths, kernel, each_axis(stride, len(kernel)), borders(padding, kernel, dilation), dilation, strict=True
    )
    return [derived_length(window_count, n, k, s, *pair, d, ceil) for n, k, s, pair, d in rows]


def _layer_type(x: Any, weight: Any, bias: Any, shape: Any) -> Numeric:
    return _shaped(x, shape, result_dtype(x, weight, *(() if bias is None else (bias,))))


def _infer_conv(x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Numeric:
    filters, _, *kernel = numeric_type(weight).shape
    counts = _window_counts(x, tuple(kernel), stride, padding, dilation)
    return _layer_type(x, weight, bias, (numeric_type(x).shape[0], filters, *counts))


def _infer_conv_transpose(x: Any, weight: Any, bias: Any, *options: Any) -> Numeric:
    (batch, _, *lengths), (_, channels, *kernel) = numeric_type(x).shape, numeric_type(weight).shape
    stride, padding, dilation, groups, extra = options
    stride, dilation, extra = (each_axis(each, len(kernel)) for each in (stride, dilation, extra))
    rows = zip(lengths, kernel, stride, borders(padding, (1,) * len(kernel), dilation), dilation, extra, strict=True)
    size = [derived_length(transposed_length, n, k, s, *pair, d, more) for n, k, s, pair, d, more in rows]
    return _layer_type(x, weight, bias, (batch, product([channels, groups]), *size))


def _infer_conv_grad(d_y: Any, other: Any, shape: tuple, *options: Any) -> Numeric:
    return _layer_type(d_y, other, None, map(as_dim, shape))


def _bias_grad(d: Any) -> Any:
    return d.sum((0, *tuple(range(2, d.ndim))))


@_bilinear(_infer_conv, _call_of(runtime.conv), static=(3, 4, 5, 6), hint="conv")
def _conv(d: Any, out: Any, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    d_x = _conv_input_grad(d, weight, x.shape, *options)
    return d_x, _conv_weight_grad(d, x, weight.shape, *options), _bias_grad(d)


@_bilinear(_infer_conv_grad, _call_of(runtime.conv_input_grad), static=(3, 4, 5, 6), takes_shape=True, hint="d_x")
def _conv_input_grad(d: Any, out: Any, d_y: Any, weight: Any, shape: Any, *options: Any) -> Any:
    return _conv(d, weight, None, *options), _conv_weight_grad(d_y, d, weight.shape, *options)


@_bilinear(_infer_conv_grad, _call_of(runtime.conv_weight_grad), static=(3, 4, 5, 6), takes_shape=True, hint="d_weight")
def _conv_weight_grad(d: Any, out: Any, d_y: Any, x: Any, shape: Any, *options: Any) -> Any:
    return _conv(x, d, None, *options), _conv_input_grad(d_y, d, x.shape, *options)


@_bilinear(_infer_conv_transpose, _call_of(runtime.conv_transpose), static=(3, 4, 5, 6, 7), hint="conv")
def _conv_transpose(d: Any, out: Any, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    return _conv(d, weight, None, *options[:4]), _conv_weight_grad(x, d, weight.shape, *options[:4]), _bias_grad(d)


@composite(
    runtime.conv,
    arrays=2,
    samples=[
        case(lambda x, w, b: runtime.conv(x, w, b, stride=(2, 1), padding=1), (2, 2, 4, 3), (3, 2, 3, 3), (3,)),
        case(lambda x, w: runtime.conv(x, w, padding="same", dilation=3, groups=2), (1, 4, 5), (2, 2, 2)),
        case(runtime.conv, (2, 1, 3), (1, 1, 3)),
    ],
)
def _call_conv(
    x: Any, weight: Any, bias: Any = None, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    return with_known_lengths(_conv(x, weight, bias, stride, padding, dilation, groups), x)


@composite(
    runtime.conv_input_grad,
    arrays=2,
    samples=[case(lambda d, w: runtime.conv_input_grad(d, w, (2, 2, 6), stride=2), (2, 3, 2), (3, 2, 3))],
)
def _call_conv_input_grad(
    d_y: Any, weight: Any, shape: Any, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    return _conv_input_grad(d_y, weight, tuple(shape), stride, padding, dilation, groups)


@composite(
    runtime.conv_weight_grad,
    arrays=2,
    samples=[case(lambda d, x: runtime.conv_weight_grad(d, x, (3, 2, 3), stride=2), (2, 3, 2), (2, 2, 6))],
)
def _call_conv_weight_grad(
    d_y: Any, x: Any, shape: Any, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    return _conv_weight_grad(d_y, x, tuple(shape), stride, padding, dilation, groups)


@composite(
    runtime.conv_transpose,
    arrays=2,
    samples=[
        case(
            lambda x, w, b: runtime.conv_transpose(x, w, b, stride=2, padding=1, groups=2, output_padding=1),
            *((2, 2, 3), (2, 2, 3), (4,)),
        )
    ],
)
def _call_conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Any:
    return with_known_lengths(_conv_transpose(x, weight, bias, stride, padding, dilation, groups, output_padding), x)


# Pooling and resizing


def _pooled_shape(x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> tuple:
    found = numeric_type(x)
    kernel, stride = each_axis(kernel_size, found.ndim - 2), kernel_size if stride is None else stride
    return *found.shape[:2], *_window_counts(x, kernel, stride, padding, dilation, ceil)


def _infer_with_shape(x: Any, shape: tuple, *options: Any) -> Numeric:
    return _shaped(x, map(as_dim, shape))


_max_pool_indices = Primitive(
    "max_pool_indices",
    lambda x, *options: _shaped(x, _pooled_shape(x, *options), np.intp),
    _call_of(runtime.max_pool_indices),
    static=(1, 2, 3, 4, 5),
    hint="winners",
)


@_bilinear(lambda x, indices: _shaped(x, numeric_type(indices).shape), lambda py, x, at: x.take(at), hint="pooled")
def _take(d: Any, out: Any, x: Any, indices: Any) -> Any:
    return _scatter_add(d, indices, x.shape)


@_bilinear(
    lambda values, indices, shape: _infer_with_shape(values, shape),
    _call_of(runtime.scatter_add),
    takes_shape=True,
    hint="d_x",
)
def _scatter_add(d: Any, out: Any, values: Any, indices: Any, shape: Any) -> Any:
    return _take(d, indices)


@composite(runtime.max_pool_indices, samples=[case(lambda x: x.take(runtime.max_pool_indices(x, 2)), (1, 2, 4))])
def _call_max_pool_indices(
    x: Any, kernel_size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    require_real(x)
    return with_known_lengths(_max_pool_indices(x, kernel_size, stride, padding, dilation, ceil_mode), x)


@composite(runtime.max_pool, samples=[case(lambda x: runtime.max_pool(x, 3, stride=(1, 2), padding=1), (1, 2, 3, 4))])
def _call_max_pool(x: Any, kernel_size: Any, **options: Any) -> Any:
    return _take(x, _call_max_pool_indices(x, kernel_size, **options))


@composite(
    runtime.scatter_add, arrays=2, samples=[case(lambda v: runtime.scatter_add(v, np.array([3, 0, 3]), (2, 2)), (3,))]
)
def _call_scatter_add(values: Any, indices: Any, shape: Any) -> Any:
    return _scatter_add(values, indices, tuple(shape))


def _infer_avg_pool(x: Any, kernel_size: Any, stride: Any, padding: Any, ceil: bool, include: bool) -> Numeric:
    return _shaped(x, _pooled_shape(x, kernel_size, stride, padding, 1, ceil), _floats(x))


@linear(_infer_avg_pool, _call_of(runtime.avg_pool), static=(1, 2, 3, 4, 5), hint="pooled")
def _avg_pool(d: Any, x: Any, *options: Any) -> Any:
    return _avg_pool_grad(d, x.shape, *options)


@linear(_infer_with_shape, _call_of(runtime.avg_pool_grad), static=(2, 3, 4, 5, 6), takes_shape=True, hint="d_x")
def _avg_pool_grad(d: Any, d_y: Any, shape: Any, *options: Any) -> Any:
    return _avg_pool(d, *options)


@composite(runtime.avg_pool, samples=[case(lambda x: runtime.avg_pool(x, 3, padding=1, ceil_mode=True), (1, 2, 3, 5))])
def _call_avg_pool(
    x: Any,
    kernel_size: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
) -> Any:
    return with_known_lengths(_avg_pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad), x)


@composite(runtime.avg_pool_grad, samples=[case(lambda d: runtime.avg_pool_grad(d, (1, 2, 4), 2, stride=1), (1, 2, 3))])
def _call_avg_pool_grad(
    d_y: Any,
    shape: Any,
    kernel_size: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
) -> Any:
    return _avg_pool_grad(d_y, tuple(shape), kernel_size, stride, padding, ceil_mode, count_include_pad)


def _infer_resize(x: Any, size: Any, scale_factor: Any, mode: str) -> Numeric:
    found = numeric_type(x)
    if size is None:
        pairs = zip(found.shape[2:], each_axis(scale_factor, found.ndim - 2), strict=True)
        lengths = [derived_length(scaled_length, *pair) for pair in pairs]
    else:
        lengths = list(map(as_dim, size))
    return _shaped(x, (*found.shape[:2], *lengths), None if mode == "nearest" else _floats(x))


@linear(_infer_resize, _call_of(runtime.resize), static=(2, 3), hint="resized")
def _resize(d: Any, x: Any, size: Any, scale_factor: Any, mode: str) -> Any:
    return _resize_grad(d, x.shape, scale_factor, mode)


@linear(_infer_with_shape, _call_of(runtime.resize_grad), static=(2, 3), takes_shape=True, hint="d_x")
def _resize_grad(d: Any, d_y: Any, shape: Any, scale_factor: Any, mode: str) -> Any:
    return _resize(d, d_y.shape[2:] if scale_factor is None else None, scale_factor, mode)


@composite(
    runtime.resize,
    samples=[
        case(lambda x: runtime.resize(x, (2, 5), mode="linear"), (1, 2, 3, 2)),
        case(lambda x: runtime.resize(x, scale_factor=1.5), (2, 1, 3)),
    ],
)
def _call_resize(x: Any, size: Any = None, *, scale_factor: Any = None, mode: str = "nearest") -> Any:
    return with_known_lengths(_resize(x, None if size is None else tuple(size), scale_factor, constant(mode)), x)


@composite(runtime.resize_grad, samples=[case(lambda d: runtime.resize_grad(d, (1, 2, 3), mode="origin"), (1, 2, 5))])
def _call_resize_grad(d_y: Any, shape: Any, *, scale_factor: Any = None, mode: str = "nearest") -> Any:
    return _resize_grad(d_y, tuple(shape), scale_factor, mode)
