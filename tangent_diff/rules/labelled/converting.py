"""Functions that take a labelled object as a plain array, as most of NumPy's and SciPy's do."""

import operator
from typing import Any

import numpy as np

from ...runtime import as_sequence, call_method, indexable
from ..core.objects import MEMBERS
from ..table import METHODS, RULES
from .calls import SCALARS, Call, Numbers, Operand, inside, leaves, picked, plain, tried
from .kinds import ALIGNED, Kind, Unplanned, floats, home, kind_of, mask_of, parts, same_labels
from .steps import NUMBERS, Given, Plan, do, finish, listed

_ACTING = "at copyto fill fill_diagonal partition place put put_along_axis putmask shuffle sort".split()
# Other functions may honour a mask in some of their steps.
_IGNORE_MASKS = """array asarray where dot matmul concatenate stack hstack vstack column_stack interp getitem setitem
    shape ndim size zeros_like ones_like pdf logpdf pmf logpmf cdf logcdf sf logsf ppf""".split()


def acts(call: Call) -> bool:
    """Whether a function of NumPy or SciPy may write into an argument."""
    function = call.callee
    if isinstance(function, np.ufunc):
        return len(call.args) > function.nin
    is_acting = call.name in _ACTING and function is not np.sort and function is not np.partition
    return is_acting or any("overwrite" in key for key in call.kwargs) or call.kwargs.get("copy", True) is False


def draws(call: Call) -> bool:
    owner = call.first if call.is_method else getattr(call.callee, "__self__", None)
    return call.name == "rvs" or "random" in type(owner).__module__


def has_rule(call: Call) -> bool:
    if call.callee in (operator.getitem, operator.setitem):
        return isinstance(call.first, np.ndarray)
    if not call.is_method:
        if isinstance(owner := getattr(call.callee, "__self__", None), np.ufunc):
            return owner in RULES
        is_numerical = home(call.callee) in ("numpy", "scipy", "math", "_operator", "tangent_diff")
        is_hashable = is_numerical and type(call.callee).__hash__ is not None
        return is_hashable and (call.callee in RULES or type(call.callee).__call__ in RULES)
    if isinstance(call.first, np.ndarray):
        return call.name in METHODS and kind_of(call.first) is not Kind.MASKED
    member = getattr(type(call.first), call.name, None)
    return call.name in MEMBERS.get(type(call.first), ()) or (callable(member) and member in RULES)


def _converted(operand: Operand) -> Any:
    if kind_of(operand.value):
        return plain(operand)
    if not any(kind_of(each.value) for each in leaves(operand)):
        return Given(operand.path)
    if isinstance(operand.value, dict):
        raise Unplanned
    items = listed([_converted(each) for each in (inside(operand) or {}).values()])
    return items if isinstance(operand.value, list) else do(tuple, items)


def on_plain_arrays(call: Call) -> Any:
    """The step that makes the same call on plain arrays."""
    if not has_rule(call) or (call.is_operator and call.name not in ("getitem", "setitem", "matmul")):
        raise Unplanned
    values = [each.value for each in call.leaves()]
    if call.name not in _IGNORE_MASKS and any(kind_of(x) is Kind.MASKED and mask_of(x).any() for x in values):
        raise Unplanned
    if (
        isinstance(call.callee, np.ufunc)
        and call.callee.signature is None
        and any(kind_of(x) in ALIGNED for x in values)
    ):
        require_aligned(call)
        if type(call.kwargs.get("out")) is not np.ndarray or len(call.args) > call.callee.nin:
            raise Unplanned
    if kind_of(call.kwargs.get("out")) or (acts(call) and kind_of(call.first) not in (None, Kind.ARRAY)):
        raise Unplanned
    args = [_converted(each) for each in call.operands]
    args[1:1] = [call.name] * call.is_method
    return do(call.callee, *args, **{key: _converted(each) for key, each in call.named.items()})


def as_items(call: Call) -> Any:
    """The step that gives the items of a vector of floats, for a loop or for `tolist`. None for other calls."""
    if not (call.callee in (indexable, as_sequence) or (call.is_method and call.name in ("tolist", "to_list"))):
        return None
    if kind_of(call.first) not in (Kind.SERIES, Kind.INDEX, Kind.ARRAY) or not floats(call.first):
        raise Unplanned
    values = plain(call.operands[0])
    return values if kind_of(call.first) is Kind.ARRAY and not call.is_method else do(call_method, values, "tolist")


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, (tuple, list)):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    if kind_of(theirs) not in (None, Kind.ARRAY):
        return False
    if not isinstance(theirs, (np.ndarray, *SCALARS)) or np.asarray(theirs).dtype.kind not in "biufc":
        return type(ours) is type(theirs)
    is_alike = np.shape(ours) == np.shape(theirs)
    return is_alike and (np.array_equal(ours, theirs) or np.allclose(ours, theirs, 1e-5, 0, equal_nan=True))


def check(call: Call, step: Any, result: Any) -> None:
    """Values that differ show a function that heeds the labels or skips NaN."""
    with np.errstate(all="ignore"):
        if not _agree(tried(finish, Plan(step, (), NUMBERS), *call.given, **call.kwargs), result):
            raise Unplanned


def require_aligned(call: Call) -> None:
    aligned = [each.value for each in call.leaves() if kind_of(each.value) in ALIGNED]
    if not all(same_labels(each, aligned[0]) for each in aligned):
        raise Unplanned


def into_out(call: Call, step: Any) -> Plan:
    """A ufunc returns its `out` under the labels of its operands."""
    before = (out := call.kwargs["out"]).copy()
    try:
        result = tried(call.run, call.args, call.kwargs)
    finally:
        out[...] = before
    if not all(np.may_share_memory(part, out) for _, part in parts(result)):
        raise Unplanned
    return Plan(step, (), result)


def relabelled(call: Call, step: Any, result: Any) -> Numbers:
    """For a function that has put labels on its result, and so may have aligned its operands."""
    require_aligned(call)
    live = ~mask_of(result)
    return Numbers(picked(step, np.flatnonzero(live), live.size), live)
