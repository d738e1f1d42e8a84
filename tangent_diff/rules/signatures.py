"""Normalises a call to the form that its rule takes, so that no rule repeats NumPy's common options."""

import functools
import inspect
from typing import Any

import numpy as np

from .core.arithmetic import as_dtype, astype
from .core.shapes import as_shape
from .table import RULES, Composite, constant, is_array, is_constant, static

UFUNC_OPTIONS = frozenset({"out", "where", "dtype", "axes", "keepdims"})

# Keywords that change no value: subclasses never reach a rule, and permission to overwrite an input can be ignored.
_IGNORED = ("subok", "overwrite_", "check_finite", "workers")
_NEUTRAL = {
    "casting": ("same_kind", "unsafe"),
    "device": (None, "cpu"),
    "like": (None,),
    "out": (None,),
    "dtype": (None,),
}
_OF_UFUNCS = {"order": ("K",), "where": (True,)}
# Before NumPy 2.4, functions written in C have no signature.
_POSITIONAL = {
    "dot": "a b out",
    "concatenate": "arrays axis out",
    "copyto": "dst src casting where",
    "reduce": "array axis dtype out keepdims initial where",
    "accumulate": "array axis dtype out",
    "reduceat": "array indices axis dtype out",
}


@functools.cache
def library_signature(function: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of the positional parameters, and the defaults."""
    if isinstance(function, np.ufunc):
        return ("",) * function.nin + ("out",) * (function.nout == 1), {}
    try:
        parameters = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        parameters = {}
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    return tuple(_POSITIONAL.get(getattr(function, "__name__", ""), "").split() or names), defaults


def _is_among(value: Any, options: tuple) -> bool:
    return any(value is each or (type(value) is type(each) is not np.ndarray and value == each) for each in options)


def changes_nothing(function: Any, key: str, value: Any) -> bool:
    """Whether a keyword that the rule does not accept can be dropped."""
    neutral, defaults = (
        _NEUTRAL | _OF_UFUNCS if isinstance(function, np.ufunc) else _NEUTRAL,
        library_signature(function)[1],
    )
    options = neutral.get(key, ()) + ((defaults[key],) if key in defaults else ())
    return key.startswith(_IGNORED) or _is_among(value, options)


def standard_form(function: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Name the arguments that the rule does not take by position, and drop those that change nothing."""
    rule = RULES[function]
    code = rule.body.__code__ if isinstance(rule, Composite) else None
    known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    for name in library_signature(function)[0][len(args) : code.co_posonlyargcount if code else 0]:
        if name not in kwargs:
            break
        args, kwargs = (*args, kwargs[name]), {key: each for key, each in kwargs.items() if key != name}
    if isinstance(function, np.ufunc):
        count = function.nin
        if function.nout > 1 and len(args) > count:
            args, kwargs = args[:count], {"out": args[count:], **kwargs}
    elif code is None or rule.arrays < 0 or code.co_flags & inspect.CO_VARARGS:  # type: ignore[union-attr]
        count = len(args)
    else:
        count = code.co_argcount
    if len(args) > count:
        named = dict(zip(library_signature(function)[0][count:], args[count:], strict=False))
        if len(named) == len(args) - count and kwargs.keys().isdisjoint(named):
            args, kwargs = args[:count], named | kwargs
    if code is not None and rule.arrays <= 0 and code.co_flags & inspect.CO_VARKEYWORDS:  # type: ignore[union-attr]
        return args, kwargs  # the keywords may be meant for a function of the user's
    return args, {k: v for k, v in kwargs.items() if k in known or not changes_nothing(function, k, v)}


@static
def _harmless_input(ufunc: Any) -> Any:
    """For a singular ufunc, an input that causes no warning, to put in the elements that `where` excludes."""
    if not getattr(RULES[ufunc], "singular", False):
        return None
    with np.errstate(all="ignore"):
        return next((each for each in (1, 0, 0.5) if np.isfinite(ufunc(*[each] * ufunc.nin)).all()), None)


@static
def _inputs_take_dtype(ufunc: Any, dtype: np.dtype) -> tuple[bool, ...]:
    """For each input, whether the ufunc's loop that gives `dtype` takes it in that dtype."""
    loop = next((each for each in ufunc.types if each.endswith(">" + dtype.char * ufunc.nout)), None)
    if loop is None or dtype.kind not in "fc" or dtype.char not in loop[: ufunc.nin]:
        raise NotImplementedError(f"its rule does not know dtype={dtype}")
    return tuple(char == dtype.char for char in loop[: ufunc.nin])


def stored(result: Any, target: Any, where: Any) -> Any:
    """Apply the options `out` (here `target`) and `where` to a result."""
    if target is None:
        return result if where is True else np.where(where, result, np.zeros((), result.dtype))
    if not is_array(target) or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise NotImplementedError("the result does not fit `out`")
    target[...] = result if where is True else np.where(where, result, target)
    return target


def _on_core_axes(ufunc: Any, inputs: tuple, axes: Any = None, keepdims: Any = False, **rest: Any) -> Any:
    """Call a generalised ufunc with the options `axes` and `keepdims`."""
    if axes is None:
        result, kept = ufunc(*inputs, **rest), rest.get("axis", -1)
    else:
        cores = [as_shape(each) for each in axes]
        moved = [np.moveaxis(x, cores[k], tuple(range(-len(cores[k]), 0))) for k, x in enumerate(inputs)]
        result, kept = ufunc(*moved, **rest), cores[-1] if len(cores) > len(inputs) else -1
        if len(cores) > len(inputs) and not constant(keepdims):
            result = np.moveaxis(result, tuple(range(-len(kept), 0)), kept)  # type: ignore[arg-type]
    return np.expand_dims(result, kept) if constant(keepdims) else result


def with_options(
    ufunc: Any, /, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None, **rest: Any
) -> Any:
    """A call of a ufunc with the options that all ufuncs have."""
    every = tuple(range(len(inputs)))
    if rest and ufunc.signature is None:
        raise NotImplementedError("its rule does not know one of the keywords")
    if dtype is not None:
        takes = _inputs_take_dtype(ufunc, as_dtype(dtype))
        inputs = tuple([astype(inputs[k], dtype, copy=False) if takes[k] else inputs[k] for k in every])
    if where is not True and _harmless_input(ufunc) is not None:
        filler = _harmless_input(ufunc)
        inputs = tuple([x if is_constant(x) or not x.ndim else np.where(where, x, filler) for x in inputs])
    result = ufunc(*inputs, **rest) if ufunc.signature is None else _on_core_axes(ufunc, inputs, **rest)
    targets = out if isinstance(out, tuple) else (out,) * constant(ufunc.nout)
    if not isinstance(result, tuple):
        return stored(result, targets[0], where)
    return tuple([stored(result[k], targets[k], where) for k in tuple(range(len(result)))])
