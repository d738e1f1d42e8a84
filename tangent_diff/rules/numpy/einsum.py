"""`np.einsum`.

A call is first brought to a form in which no operand repeats a label, each label is on at least two of the operands
and the result, and nothing broadcasts. In that form the pullback is an einsum of the same form.
"""

import string
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Aliasing, Complex
from ...ir.types import Numeric, broadcast_shapes, maybe_one
from ..arguments import along, numeric, numpy_call, require_inexact, result_dtype
from ..core import expansions
from ..core.arithmetic import astype
from ..core.creation import in_order
from ..core.shapes import broadcast
from ..table import Only, case, composite, constant, general, inspects, linear, static
from .matrices import diagonal

Labels = tuple[str, ...]
_NUMBERED = string.ascii_uppercase + string.ascii_lowercase


@static
def _from_numbers(inputs: tuple, output: Any) -> str:
    def text(labels: Any) -> str:
        return "".join("..." if label is Ellipsis else _NUMBERED[label] for label in labels)

    return ",".join(map(text, inputs)) + ("" if output is None else "->" + text(output))


@static
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand and of the result, with every ellipsis spelled out."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    batch = "".join([letter for letter in string.ascii_letters if letter not in subscripts][: max(spans)])
    inputs = [term.replace("...", batch[len(batch) - span :], 1) for term, span in zip(terms, spans, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    output, used = right.replace("...", batch, 1), set("".join(inputs))
    is_valid = used <= set(string.ascii_letters) and set(batch) <= set(output) <= used
    if not is_valid or len(set(output)) < len(output) or tuple(map(len, inputs)) != ranks:
        raise ValueError("the subscripts do not fit the operands")
    return tuple(map(tuple, inputs)), tuple(output)


@static
def _repeated(labels: Labels) -> tuple[int, int] | None:
    return next(((labels.index(label), k) for k, label in enumerate(labels) if labels.index(label) < k), None)


@static
def _without(labels: Labels, axes: tuple[int, ...]) -> Labels:
    return tuple(label for k, label in enumerate(labels) if k not in axes)


@static
def _lone_axes(inputs: tuple[Labels, ...], output: Labels, k: int) -> tuple[int, ...]:
    counts = Counter(label for labels in (*inputs, output) for label in labels)
    return tuple(axis for axis, label in enumerate(inputs[k]) if counts[label] == 1)


@static
def _order(labels: Labels, wanted: Labels) -> tuple[int, ...]:
    return tuple(map(labels.index, wanted))


def _take_diagonals(x: Any, labels: Any) -> Any:
    pair = _repeated(labels)
    if pair is None:
        return x, labels
    if x.shape[pair[0]] != x.shape[pair[1]]:
        raise ValueError("einsum: the axes of an operand that share a label differ in length")
    return _take_diagonals(diagonal(x, 0, *pair), (*_without(labels, pair), labels[pair[0]]))


def _dims(inputs: tuple[Labels, ...], operands: tuple, label: str) -> dict[tuple[int, int], Any]:
    places = [(k, labels.index(label)) for k, labels in enumerate(inputs) if label in labels]
    return {(k, axis): numeric_type(operands[k]).shape[axis] for k, axis in places}


@inspects
def _stretched_axis(inputs: tuple[Labels, ...], operands: tuple, k: int) -> int | None:
    """An axis of length 1 whose label is on a longer axis too."""
    for axis, label in enumerate(inputs[k]):
        dims = _dims(inputs, operands, label)
        if dims[k, axis] == 1 and set(dims.values()) != {1}:
            return axis
    return None


@inspects
def _rivals(inputs: tuple[Labels, ...], operands: tuple, k: int, axis: int) -> tuple[tuple[int, int], ...]:
    """The (operand, axis) pairs that this axis broadcasts against if its length is 1 at run time."""
    dims = _dims(inputs, operands, inputs[k][axis])
    return tuple(place for place, dim in dims.items() if maybe_one(dims[k, axis]) and dim != dims[k, axis])


def _stretch(inputs: Any, operands: Any, k: int) -> Any:
    x, shape, is_unsure = operands[k], [], False
    for axis in tuple(range(x.ndim)):
        length = x.shape[axis]
        for other, other_axis in _rivals(inputs, operands, k, axis):
            length, is_unsure = operands[other].shape[other_axis] if length == 1 else length, True
        shape.append(length)
    return broadcast(x, tuple(shape), True) if is_unsure else x


def _put(items: tuple, k: int, item: Any) -> tuple:
    return (*items[:k], item, *items[k + 1 :])


def _normalise(inputs: Any, output: Any, operands: Any) -> Any:
    every = tuple(range(len(operands)))
    for k in every:
        x, labels = _take_diagonals(operands[k], inputs[k])
        operands, inputs = _put(operands, k, x), _put(inputs, k, labels)
    for k in every:
        for _ in inputs[k]:
            axis = _stretched_axis(inputs, operands, k)
            if axis is not None:
                operands = _put(operands, k, operands[k][along(axis, 0)])
                inputs = _put(inputs, k, _without(inputs[k], (axis,)))
    dtype = result_dtype(*operands)
    for k in every:
        axes = _lone_axes(inputs, output, k)
        if axes:
            operands = _put(operands, k, operands[k].sum(axes, dtype))
            inputs = _put(inputs, k, _without(inputs[k], axes))
    return inputs, tuple([_stretch(inputs, operands, k) for k in every])


def _infer_contraction(inputs: tuple[Labels, ...], output: Labels, optimize: Any, *operands: Any) -> Numeric:
    shape = [broadcast_shapes(*((dim,) for dim in _dims(inputs, operands, label).values()))[0] for label in output]
    types = [numeric_type(operand) for operand in operands]
    found = types[0].shaped(shape, np.result_type(*(each.dtype for each in types)))
    return replace(found, device=any(each.device for each in types))


def _spell_contraction(py: Any, inputs: tuple[Labels, ...], output: Labels, optimize: Any, *operands: Any) -> Any:
    subscripts = ",".join(map("".join, inputs)) + "->" + "".join(output)
    call = numpy_call("einsum", optimize=False)(py, subscripts, *operands, optimize)
    return call[()] if optimize and not output else call  # an optimised einsum may return a 0-d array


@static
def _as_matmul(inputs: tuple[Labels, ...], output: Labels) -> tuple[Labels, Labels, Labels] | None:
    """The orders of labels in which a contraction is a matrix product, if it is one."""
    if len(inputs) != 2:
        return None
    first, second = inputs
    batch = tuple(label for label in output if label in first and label in second)
    inner = tuple(label for label in first if label not in output)
    rows, columns = (tuple(label for label in output if label not in other) for other in (second, first))
    if len(inner) != 1 or not rows or len(columns) != 1 or (batch and len(rows) > 1):
        return None
    return batch + rows + inner, batch + inner + columns, batch + rows + columns


def _arranged(x: Any, labels: Any, wanted: Any) -> Any:
    return x if labels == wanted else np.transpose(x, _order(labels, wanted))


def _contract_quickly(inputs: Any, output: Any, optimize: Any, *operands: Any) -> Any:
    if len(operands) == 2 and output and _keeps_all(inputs[0] + inputs[1], output):
        return expansions.lined_up(operands[0], inputs[0], output) * expansions.lined_up(operands[1], inputs[1], output)
    orders = _as_matmul(inputs, output)
    if orders is None:
        return contraction(inputs, output, optimize, *operands)
    product = _arranged(operands[0], inputs[0], orders[0]) @ _arranged(operands[1], inputs[1], orders[1])
    return _arranged(product, orders[2], output)


@general(
    _infer_contraction,
    _spell_contraction,
    static=(0, 1, 2),
    multilinear=True,
    on_complex=Complex.HOLOMORPHIC,
    expansion=expansions.contraction,
    large_form=_contract_quickly,
)
def contraction(d: Any, out: Any, inputs: Any, output: Any, optimize: Any, *operands: Any) -> Any:
    plan = optimize if isinstance(optimize, (bool, str)) else True
    found = [
        _contract_quickly(_put(inputs, k, output), inputs[k], plan, *_put(operands, k, d))
        for k in tuple(range(len(operands)))
    ]
    return None, None, None, *found


@static
def _keeps_all(labels: Labels, output: Labels) -> bool:
    return set(labels) == set(output)


@linear(
    lambda x, labels, output: x.type.array(x.type.shape[labels.index(label)] for label in output),
    lambda py, x, labels, output: py.np.einsum("".join((*labels, "->", *output)), x),
    static=(1, 2),
    aliasing=Aliasing.VIEW,
    hint="diagonal",
)
def _writable_diagonal(d: Any, x: Any, labels: Any, output: Any) -> Any:
    spread, reached = np.zeros(x.shape, d.dtype), np.zeros(x.shape, bool)
    _writable_diagonal(spread, labels, output)[...] = d
    _writable_diagonal(reached, labels, output)[...] = True
    return Only(reached, spread)


@composite(
    np.einsum,
    arrays=0,
    samples=[
        case(lambda x, y: np.einsum("kj,ji", x, y), (2, 3), (3, 4)),
        case(lambda x, y: np.einsum("bqd, bkd -> bqk", x, y), (2, 3, 4), (2, 5, 4)),
        case(lambda x, w, y: np.einsum("bi,ij,bj->b", x, w, y, optimize=True), (2, 3), (3, 4), (2, 4)),
        case(lambda x, y: np.einsum("...ij,...j->...i", x, y), (2, 1, 2, 3), (4, 3)),
        case(lambda x, y: np.einsum("ij,j->i", x[:, 1:], y[1:]), (2, 4), (2,)),
        case(lambda x, y: np.einsum("i,i", x, y, optimize="greedy"), (3,), (3,)),
        case(lambda x, y: np.einsum(",ij->ji", x, y), (), (2, 3)),
        case(lambda x, y: np.einsum(x, [0, 1], y, [..., 1], [..., 0]), (2, 3), (4, 3)),
        case(lambda x: np.einsum("iji->ji", x), (3, 2, 3)),
        case(lambda x: np.einsum("ij->ji", x), (2, 3)),
        case(lambda x: np.einsum("ii", x), (3, 3)),
    ],
)
def einsum(*arguments: Any, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe") -> Any:
    if constant(order) != "K":
        result = einsum(*arguments, optimize=optimize, dtype=dtype)
        if order == "A" or np.ndim(result) > 1 and len(arguments) < 3:
            raise NotImplementedError(f"with order={order!r}, the layout of the operands decides that of the result")
        return in_order(result, order)
    if isinstance(arguments[0], str):
        subscripts, given = arguments[0], arguments[1:]
    else:
        subscripts = _from_numbers(arguments[1::2], arguments[-1] if len(arguments) % 2 else None)
        given = arguments[:-1:2]
    operands = tuple([numeric(x) if dtype is None else astype(numeric(x), dtype, copy=False) for x in given])
    require_inexact(*operands)
    inputs, output = _parse(subscripts, tuple([x.ndim for x in operands]))
    if len(operands) == 1 and _repeated(inputs[0]) is not None and _keeps_all(inputs[0], output):
        return _writable_diagonal(operands[0], inputs[0], output)
    inputs, operands = _normalise(inputs, output, operands)
    if len(operands) == 1:
        return _arranged(operands[0], inputs[0], output)
    return contraction(inputs, output, constant(optimize), *operands)
