"""`np.vectorize`, which is a loop over a function of the user's."""

import re
from typing import Any

import numpy as np

from ..arguments import size_of_shape
from ..core.objects import is_instance, load
from ..core.shapes import common_shape, item
from ..table import case, composite, constant, is_numeric, static


def call_vectorized(signature: Any, pyfunc: Any, otypes: Any, excluded: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What runs if the rule below declines."""
    return np.vectorize(pyfunc, otypes, excluded=excluded, signature=signature)(*args, **kwargs)


def _results(pyfunc: Any, given: dict, flat: dict, k: Any, as_python: bool) -> Any:
    values = given | {key: item(each[k]) if as_python else each[k] for key, each in flat.items()}
    named = {key: each for key, each in values.items() if isinstance(key, str)}
    found = pyfunc(*[each for key, each in values.items() if key not in named], **named)
    found = found if isinstance(found, tuple) else (found,)
    if not all([is_numeric(each) for each in found]):
        raise NotImplementedError("the function does not return numbers")
    return found


@static
def _core_axes(signature: str) -> tuple:
    """The names of the core axes of each argument, and of each result."""
    np.vectorize(id, signature=signature)  # raises if it is malformed
    sides = (re.findall(r"\((.*?)\)", side, re.DOTALL) for side in signature.split("->"))
    return tuple(tuple(tuple(re.findall(r"\w+", axes)) for axes in side) for side in sides)


def _outer_shapes(arrays: tuple, cores: tuple, lengths: dict) -> Any:
    """The shapes without the core axes. `lengths` gathers those axes' lengths by name, which must agree."""
    if len(arrays) != len(cores) or any([each.ndim < len(core) for each, core in zip(arrays, cores)]):  # noqa: B905
        raise NotImplementedError("the arguments or results do not fit the signature")
    for each, core in zip(arrays, cores):  # noqa: B905
        for name, length in zip(core, each.shape[each.ndim - len(core) :]):  # noqa: B905
            if lengths.setdefault(name, length) != length:
                raise ValueError("inconsistent size for a core dimension")
    return tuple([each.shape[: each.ndim - len(core)] for each, core in zip(arrays, cores)])  # noqa: B905


def _block_by_block(signature: Any, pyfunc: Any, otypes: Any, given: dict, arrays: dict) -> Any:
    (inputs, results), lengths = _core_axes(signature), {}  # type: ignore[var-annotated]
    outer = _outer_shapes(tuple(arrays.values()), inputs, lengths)
    shape = common_shape(*[np.zeros(each, bool) for each in outer])
    count, flat = size_of_shape(shape), {}
    for (key, each), own in zip(arrays.items(), outer):  # noqa: B905
        core = each.shape[len(own) :]
        flat[key] = np.broadcast_to(each, shape + core).reshape((count, *core))
    if count == 0:
        if otypes is None or not all([name in lengths for core in results for name in core]):
            raise ValueError("cannot call `vectorize` on size 0 inputs unless the outputs' types and lengths are known")
        cores, dtypes = [tuple([lengths[name] for name in core]) for core in results], tuple(constant(otypes))
        outputs = tuple([np.empty(shape + core, dtype) for core, dtype in zip(cores, dtypes)])  # noqa: B905
        return outputs[0] if len(outputs) == 1 else outputs
    first = tuple([np.asarray(each) for each in _results(pyfunc, given, flat, 0, False)])
    if any([len(each) > 0 for each in _outer_shapes(first, results, lengths)]):
        raise NotImplementedError("a result has more axes than the signature gives it")
    dtypes = tuple([each.dtype for each in first]) if otypes is None else tuple(constant(otypes))
    outputs = tuple([np.full((count, *each.shape), each, dtype) for each, dtype in zip(first, dtypes)])  # noqa: B905
    for k in range(1, count):
        for output, value in zip(outputs, _results(pyfunc, given, flat, k, False)):  # noqa: B905
            output[k] = value
    outputs = tuple([each.reshape(shape + each.shape[1:]) for each in outputs])
    return outputs[0] if len(outputs) == 1 else outputs


def _ramp(x: Any, slope: Any) -> Any:
    return slope * x if x > 0 else x * x


@composite(
    call_vectorized, arrays=0, samples=[case(lambda x, y: call_vectorized(None, _ramp, None, (), x, y), (2, 3), (3,))]
)
def _element_by_element(signature: Any, pyfunc: Any, otypes: Any, excluded: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(enumerate(args)) | kwargs
    arrays = {key: np.asarray(each) for key, each in given.items() if key not in excluded}
    if not (arrays and all([is_numeric(each) for each in arrays.values()])):
        raise NotImplementedError("an argument is not numeric")
    if signature is not None:
        return _block_by_block(signature, pyfunc, otypes, given, arrays)
    shape = common_shape(*arrays.values())
    flat = {key: np.broadcast_to(each, shape).flatten() for key, each in arrays.items()}
    first = _results(pyfunc, given, flat, 0, False) if otypes is None else ()
    dtypes = [np.asarray(each).dtype for each in first] if otypes is None else tuple(constant(otypes))
    outputs = tuple([np.empty(np.zeros(shape, bool).size, dtype) for dtype in dtypes])
    for k in range(len(outputs[0])):
        for output, value in zip(outputs, _results(pyfunc, given, flat, k, True)):  # noqa: B905
            output[k] = value
    for output, value in zip(outputs, first):  # noqa: B905
        if value.dtype.kind == "f" and is_instance(value, (int, np.integer)):  # the first result sets the dtype
            output[...] = np.trunc(output)
    return outputs[0].reshape(shape) if len(outputs) == 1 else tuple([each.reshape(shape) for each in outputs])


@composite(np.vectorize, arrays=-1, samples=[case(lambda x, y: np.vectorize(_ramp, [float])(x, slope=y), (4,), ())])
def vectorize(
    pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None, cache: Any = False, signature: Any = None
) -> Any:
    if cache and signature is None:
        raise NotImplementedError("cache=True changes how often the function is called")
    otypes, excluded = None if otypes is None else tuple(otypes), () if excluded is None else tuple(excluded)
    return lambda *args, **kwargs: call_vectorized(signature, pyfunc, otypes, excluded, *args, **kwargs)


_ATTRIBUTES = "signature", "pyfunc", "otypes", "excluded"
_VECTORIZED = np.vectorize(_ramp)


@composite(
    np.vectorize.__call__, arrays=0, samples=[case(lambda x, y: np.vectorize.__call__(_VECTORIZED, x, y), (4,), ())]
)
def call_instance(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    signature, pyfunc, otypes, excluded = [load(self, name, True) for name in _ATTRIBUTES]
    return call_vectorized(signature, pyfunc, otypes, tuple(excluded), *args, **kwargs)
