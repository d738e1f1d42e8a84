"""`np.vectorize`, which is a loop over a function of the user's."""

from typing import Any

import numpy as np

from ..core.objects import is_instance, load
from ..core.shapes import common_shape, item
from ..table import case, composite, constant, is_numeric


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


def _ramp(x: Any, slope: Any) -> Any:
    return slope * x if x > 0 else x * x


@composite(
    call_vectorized, arrays=0, samples=[case(lambda x, y: call_vectorized(None, _ramp, None, (), x, y), (2, 3), (3,))]
)
def _element_by_element(signature: Any, pyfunc: Any, otypes: Any, excluded: Any, /, *args: Any, **kwargs: Any) -> Any:
    if signature is not None:
        raise NotImplementedError("write a loop in place of np.vectorize with a signature")
    given = dict(enumerate(args)) | kwargs
    arrays = {key: np.asarray(each) for key, each in given.items() if key not in excluded}
    if not (arrays and all([is_numeric(each) for each in arrays.values()])):
        raise NotImplementedError("an argument is not numeric")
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
def vectorize(pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None) -> Any:
    otypes, excluded = None if otypes is None else tuple(otypes), () if excluded is None else tuple(excluded)
    return lambda *args, **kwargs: call_vectorized(None, pyfunc, otypes, excluded, *args, **kwargs)


_ATTRIBUTES = "signature", "pyfunc", "otypes", "excluded"
_VECTORIZED = np.vectorize(_ramp)


@composite(
    np.vectorize.__call__, arrays=0, samples=[case(lambda x, y: np.vectorize.__call__(_VECTORIZED, x, y), (4,), ())]
)
def call_instance(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    signature, pyfunc, otypes, excluded = [load(self, name, True) for name in _ATTRIBUTES]
    return call_vectorized(signature, pyfunc, otypes, tuple(excluded), *args, **kwargs)
