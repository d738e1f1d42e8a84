"""Makes a kernel's text into a function that Python can call."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..interrupts import deferring_interrupt
from ..layout import ArrayOf, Layout, ListOf, parse_annotation
from . import memory
from .disk import DiskCache
from .memory import POINTER, Array, NativeTape
from .scalars import I64, INT, Scalar, Writer
from .translation import Translator

_BYTES = ArrayOf(np.dtype(np.uint8), 1)  # a tape passes as this, with one element for each entry


def _numba_type(layout: Any) -> Any:
    layout = _BYTES if isinstance(layout, ListOf) else layout
    if isinstance(layout, ArrayOf):
        return types.Array(numba.from_dtype(layout.dtype), layout.ndim, "A")
    return numba.from_dtype(layout)


def _fits(given: Any, layout: Any) -> bool:
    wanted = _numba_type(layout)
    if isinstance(wanted, types.Array):
        return isinstance(given, types.Array) and (given.dtype, given.ndim) == (wanted.dtype, wanted.ndim)
    kinds = (types.Boolean, types.Integer, types.Float)
    return isinstance(given, kinds[: {"b": 1, "f": 3}.get(layout.kind, 2)]) and given != types.uint64


def _taken(writer: Writer, value: Any, given: Any, layout: Layout) -> Any:
    builder = writer.builder
    if isinstance(layout, np.dtype):
        number = Scalar(writer, value, np.dtype(given.name)).cast(layout)
        writer.require(layout != INT or (number + (1 << 62)) >= 0)  # so that small steps cannot overflow
        return number
    array = writer.context.make_array(given)(writer.context, builder, value)
    shape, steps = (
        [Scalar(writer, builder.extract_value(part, k), INT) for k in range(given.ndim)]
        for part in (array.shape, array.strides)
    )
    data = builder.bitcast(array.data, POINTER)
    if isinstance(layout, ListOf):
        return NativeTape(array.meminfo, data, shape[0], layout.entry)
    assert isinstance(layout, ArrayOf)
    # Kernels index in whole elements, so check the alignment: Numba's type also admits a column of packed records.
    offsets = [Scalar(writer, builder.ptrtoint(data, I64), INT), *(steps if given.layout != "C" else ())]
    writer.require((functools.reduce(operator.or_, offsets) & (layout.dtype.itemsize - 1)) == 0)
    shift = layout.dtype.itemsize.bit_length() - 1
    strides = memory.packed_strides(shape) if given.layout == "C" else [step >> shift for step in steps]
    return Array(array.meminfo, data, shape, strides, layout.dtype, "inputs")


def _given(writer: Writer, value: Any, layout: Layout) -> Any:
    if isinstance(layout, np.dtype):
        return writer.number(value, layout).code
    if isinstance(value, NativeTape):
        value = Array(value.owner, value.data, [value.count], [1], _BYTES.dtype)
    array = writer.context.make_array(_numba_type(layout))(writer.context, writer.builder)
    width = writer.number(value.dtype.itemsize)
    memory.hold(writer, value.owner)
    writer.context.populate_array(
        array,
        data=writer.builder.bitcast(value.data, array.data.type),
        shape=[writer.number(length).code for length in value.shape],
        strides=[(width * stride).code for stride in value.strides],
        itemsize=width.code,
        meminfo=value.owner,
    )
    return array._getvalue()


def compile_kernel(text: str) -> Callable[..., Any]:
    """Compile a kernel into a function that returns a tuple of its results, or None if it bails out."""
    definition: Any = ast.parse(text).body[0]
    names = [arg.arg for arg in definition.args.args]
    inputs = [parse_annotation(arg.annotation.value) for arg in definition.args.args]
    outputs: Any = parse_annotation(definition.returns.value)
    result_type = types.Tuple([_numba_type(layout) for layout in outputs])

    def write(context: Any, builder: Any, signature: Any, args: list) -> Any:
        start, failure, end = map(builder.append_basic_block, ("start", "failure", "end"))
        builder.branch(start)
        builder.position_at_end(start)
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it
        writer = Writer(context, builder, failure)
        translator = Translator(writer, definition, text)
        for k, (name, layout) in enumerate(zip(names, inputs, strict=True)):
            given = builder.extract_value(args[0], k)
            translator.variables.values[name] = _taken(writer, given, signature.args[0][k], layout)
        translator.run(definition.body[:-1])
        found = translator.value(definition.body[-1].value)
        found = found if isinstance(found, tuple) else (found,)
        results = context.make_tuple(
            builder, result_type, [_given(writer, *pair) for pair in zip(found, outputs, strict=True)]
        )
        ends = [(context.make_optional_value(builder, result_type, results), builder.block)]
        builder.branch(end)
        builder.position_at_end(failure)
        # Were this block empty, LLVM would drop it, and give every check its own copy of all the results.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)
        ends.append((context.make_optional_none(builder, result_type), failure))
        builder.branch(end)
        builder.position_at_end(end)
        outcome = builder.phi(ends[0][0].type)
        for value, block in ends:
            outcome.add_incoming(value, block)
        translator.variables.release_all()
        return outcome

    @intrinsic
    def body(typing_context: Any, args: Any) -> Any:
        if not all(map(_fits, args, inputs)):
            raise numba.TypingError("an argument does not have the kernel's type")
        return types.Optional(result_type)(args), write

    # Numba derives symbols from the function's name, so the digest keeps cached kernels from colliding.
    cache, listed = DiskCache(text), "".join(f"a{k}, " for k in range(len(names)))
    scope = {"__name__": __name__, "body": body}
    exec(f"def kernel_{cache.digest}({listed}): return body(({listed}))", scope)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
    dispatcher: Any = numba.njit(**options)(scope[f"kernel_{cache.digest}"])  # type: ignore[call-overload]
    dispatcher._cache = cache
    dispatcher.compile = deferring_interrupt()(dispatcher.compile)
    return dispatcher
