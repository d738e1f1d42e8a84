"""Chooses the formula for a call, checks it against the library's own result, and plans the stores into that."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...runtime import as_sequence, indexable, tiers
from ...runtime.errors import DifferentiationError
from ...runtime.objects import entries
from . import arithmetic, converting, kinds, moves
from .calls import SCALARS, Call, Numbers, keyed_by_floats, leaves, picked, plain, tried
from .kinds import ALIGNED, PANDAS, Kind, Unplanned, floats, has_float, holds, home, kind_of, label_floats, parts
from .steps import NUMBERS, Given, Plan, do, finish, listed, unexplained

_LIBRARIES = ("pandas", "xarray", "numpy", "scipy", "math")
_LOOPS = (indexable, as_sequence, iter)
_ON_ANY_OBJECT = (*_LOOPS, float, round, copy.copy, copy.deepcopy)
_MUTATORS = """insert pop update isetitem sort put fill resize partition itemset setfield setflags byteswap
    set_fill_value harden_mask soften_mask shrink_mask unshare_mask load close""".split()
_WITH_EFFECTS = ("to_", "plot", "hist", "boxplot", "sample", "info", "tofile", "dump", "read_")
_HELD = "index columns dims dtype loc iloc at iat".split()  # attributes that copy no number
_OF_MATRICES = "add sub matmul dot neg getitem getattr sum".split()
_UNDER_A_MASK = (
    "this MaskedArray is later given to code that has no rule for it, or that reads the data under the mask: "
    "convert it there with .filled(value) or .compressed()"
)
_IN_LABELS = "a number that became a label, a coordinate or a fill value has no derivative: keep it in an array"
_DEEPEST = 8  # of the containers in `attrs`
_MOST_STORES = 60  # the front end follows only short sequences item by item


class Staged(NamedTuple):
    """What becomes of a call that has no rule of its own."""

    callee: Callable[..., Any] | None  # takes the same arguments; None if the call is to run as written
    refusal: DifferentiationError | None
    reads_only: bool
    is_repeatable: bool


def _writes_its_first(call: Call) -> bool:
    is_update = call.is_operator and call.name in arithmetic.IN_PLACE and not isinstance(call.first, SCALARS)
    return is_update or call.callee in (operator.setitem, setattr) or bool(call.kwargs.get("inplace"))


def _is_discrete(result: Any) -> bool:
    if type(result) is tuple:
        return all(map(_is_discrete, result))
    with contextlib.suppress(Unplanned):
        return all(holds(part, "biu") for _, part in parts(result)) and not label_floats(result)
    return False


def _shares(array: np.ndarray, others: list[np.ndarray]) -> bool:
    return not array.size or any(np.may_share_memory(array, other) for other in others)


def _writable(array: np.ndarray) -> np.ndarray:
    """pandas hands out read-only views of memory that is writable."""
    view = array.view()
    tried(view.setflags, write=True)
    return view


def _name(x: Any) -> Any:
    return x.name if kind_of(x) is Kind.SERIES else None


def _copies(made: Any, original: Any, key: Any, depth: int = 0) -> list:
    """Stores for the floats under one key of a container that the library has copied, perhaps deeply."""
    new, old = entries(made)[key], entries(original).get(key)
    if has_float(key) or type(new) is not type(old) or depth > _DEEPEST:
        raise Unplanned
    if isinstance(new, (float, complex, np.inexact)):
        if not (isinstance(made, (dict, list)) or hasattr(made, "__dict__")) or (new != old and new == new):
            raise Unplanned
        made, original = (made, original) if isinstance(made, (dict, list)) else (vars(made), vars(original))
        return [(made, key, do(operator.getitem, original, key))]
    if new is old:
        return []
    if holds(new, "fc") or kind_of(new):
        pairs = list(zip(floats(new), floats(old), strict=False))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            raise Unplanned
        return [(_writable(copied), ..., source) for copied, source in pairs]
    return [store for each in entries(new) for store in _copies(new, old, each, depth + 1)]


def _sources(operands: list) -> list:
    """The steps that give the floats of these operands."""
    found = []
    for operand in operands:
        if isinstance(operand.value, (*SCALARS, list, tuple)):
            found += [plain(operand)] * (np.array(operand.value).dtype.kind in "fc")
        elif isinstance(operand.value, np.ndarray) or kind_of(operand.value) not in (None, Kind.OTHER, Kind.INDEXER):
            found += floats(operand.value)
    return found


def _check(call: Call, numbers: Numbers, result: Any, arrays: list[np.ndarray]) -> None:
    """A formula that does not give the library's values has mistaken the call, as for an option that it overlooks."""
    if not numbers.live.any():
        return
    with np.errstate(all="ignore"):
        ours = tried(finish, Plan(numbers.step, (), NUMBERS), *call.given, **call.kwargs)
        theirs = kinds.dense(result)[numbers.live]
        if np.shape(ours) != theirs.shape:
            raise Unplanned
        if np.array_equal(ours, theirs):
            return
        arrays = [*arrays, *floats(result), theirs]
        tolerance = max(np.finfo(each.dtype).eps for each in arrays) ** 0.5
        scale = max(np.max(abs(each), initial=0, where=np.isfinite(each)) for each in arrays)
        if not np.allclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True):
            raise Unplanned


class _Planner:
    def __init__(self, call: Call) -> None:
        self.call, self.leaves = call, call.leaves()
        self.sources = _sources(self.leaves)
        self.labels = [array for each in self.leaves for array in label_floats(each.value)]
        self.arrays = [each for each in (*self.sources, *self.labels) if type(each) is np.ndarray]

    @functools.cached_property
    def _beside_data(self) -> list:
        """The floats that the call may put into labels."""
        call, data = self.call, moves.data_of(self.call)
        operands = {} if data is None else dict(enumerate(call.operands)) | ({} if ... in data else call.named)
        others = [each for key, each in operands.items() if key not in (data or ()) or call.name == "set_index"]
        names = [do(operator.getitem, vars(x.value), "_name") for x in self.leaves if has_float(_name(x.value))]
        keys = [do(list, Given(x.path)) for each in operands.values() for x in keyed_by_floats(each)]
        return self.labels + names + keys + _sources([leaf for each in others for leaf in leaves(each)])

    def _inherited(self, result: Any) -> list:
        """Stores for what the library has copied into the result's `attrs`."""
        if kind_of(result) not in ALIGNED or not result.attrs:
            return []
        call, stores = self.call, []
        donors = [each.value.attrs for each in self.leaves if kind_of(each.value) in ALIGNED]
        if kind_of(result) in PANDAS and call.name not in ("clip", *arithmetic.IN_PLACE):
            donors = donors[::-1] if arithmetic.elementwise(call) else donors  # the right operand's prevail
        given = call.args[2] if call.callee is setattr and call.args[1] == "attrs" else call.kwargs.get("attrs")
        for key in result.attrs:
            found = [each for each in (given or {}, *donors) if key in each]
            stores += _copies(result.attrs, found[0], key) if found and found[0] is not result.attrs else []
        return stores

    def _label_stores(self, result: Any) -> list:
        stores, name = self._inherited(result), _name(result)
        for each in label_floats(result, "O"):
            if not _shares(each, [array for x in self.leaves for array in label_floats(x.value, "O")]):
                if any(has_float(label) and label == label for label in each.flat):
                    raise Unplanned
        if isinstance(name, tuple):
            if has_float(name) and not any(name is _name(each.value) for each in self.leaves):
                raise Unplanned
        elif has_float(name) and self._beside_data:
            step = do(unexplained, np.array([name]), listed(self._beside_data), _IN_LABELS)
            stores.append((vars(result), "_name", do(type(name), do(operator.getitem, step, 0))))
        return stores + [
            (_writable(each), ..., do(unexplained, each.copy(), listed(self._beside_data), _IN_LABELS))
            for each in label_floats(result)
            if not _shares(each, self.arrays) and self._beside_data
        ]

    def _stores(self, result: Any, numbers: Numbers, writes: bool) -> list:
        live, stores = numbers.live, self._label_stores(result)
        if live.all() and not writes and len(found := floats(result)) == 1 and found[0].shape == live.shape:
            return [*stores, (_writable(found[0]), ..., do(np.reshape, NUMBERS, live.shape))] if live.size else stores
        rank = np.cumsum(live).reshape(live.shape) - 1
        doubts = [(kinds.mask_of(result) & ~live, self.sources, _UNDER_A_MASK)]
        if numbers.doubtful is not None:  # a move takes along what is under the mask
            doubts = [(numbers.doubtful, self._beside_data, _IN_LABELS)]
        for key, part in parts(result):
            if not holds(part, "fc") or (not writes and _shares(part, self.arrays)):
                continue
            mine, places = live[key], rank[key][live[key]]
            if writes and numbers.origins is not None and mine.all():
                if np.array_equal(numbers.origins[places], moves.addresses(part).ravel()):
                    continue
            target, values = _writable(part), picked(NUMBERS, places, int(live.sum()))
            if mine.all():
                stores += [(target, ..., do(np.reshape, values, part.shape))] * bool(part.size)
                continue
            stores += [(target, ..., part.copy())] * writes + [(target, mine, values)] * bool(mine.any())
            for where, sources, problem in doubts:
                if sources and where[key].any():
                    stores.append((target, where[key], do(unexplained, part[where[key]], listed(sources), problem)))
        return stores

    def reading(self, formula: arithmetic.Formula, result: Any) -> Plan:
        name = self.call.args[1] if self.call.callee is getattr else ""
        if (name in _HELD and hasattr(type(self.call.first), name)) or _is_discrete(result):
            return Plan(None, () if name in _HELD else tuple(self._label_stores(result)), result)
        found = [part for _, part in parts(result)]
        if all(holds(part, "biu") or (holds(part, "fc") and _shares(part, self.arrays)) for part in found):
            return Plan(None, tuple(self._label_stores(result)), result)
        if not all(holds(part, "biufc") for part in found) and moves.data_of(self.call) is None:
            raise Unplanned
        result = result.copy() if len(found) > 1 else result  # a frame's copy has its like columns in one array
        numbers = formula(result)
        _check(self.call, numbers, result, self.arrays)
        if not isinstance(result, SCALARS):
            stores = self._stores(result, numbers, False)
            if len(stores) > _MOST_STORES:
                raise Unplanned
            return Plan(numbers.step if numbers.live.any() else None, tuple(stores), result)
        if not numbers.live:
            if numbers.doubtful:
                raise Unplanned
            return Plan(None, (), result)
        return Plan(None, (), do(type(result), do(operator.getitem, numbers.step, 0)))

    def writing(self, formula: arithmetic.Formula) -> Plan:
        """Rehearse on a copy, so that nothing has changed if there is no plan."""
        call, target = self.call, self.call.first
        tried(call.run, [rehearsed := copy.deepcopy(target), *call.args[1:]], call.kwargs)
        if not all(holds(part, "biufc") for _, part in parts(rehearsed)) and moves.data_of(call) is None:
            raise Unplanned
        numbers = formula(rehearsed)
        _check(call, numbers, rehearsed, self.arrays)
        self._label_stores(rehearsed)
        before = [(part, part.copy()) for part in floats(target)]
        result = call.run(call.args, call.kwargs)
        changed = [target] + [result] * (result is not target and kind_of(result) is not None)
        stores = [store for each in changed for store in self._stores(each, numbers, True)]
        for part, old in before:  # the plan reads these, and then makes the change where the compiler sees it
            if not np.array_equal(part, old, equal_nan=True):
                _writable(part)[...] = old
        return Plan(numbers.step if numbers.live.any() else None, tuple(stores), result)


def _plan(call: Call, seen: set) -> Plan:
    is_conversion = call.callee in (np.asarray, np.array)
    if not is_conversion and (Kind.OTHER in seen or (Kind.MATRIX in seen and call.name not in _OF_MATRICES)):
        raise Unplanned
    if (items := converting.as_items(call)) is not None:
        return Plan(None, (), items)
    writes = _writes_its_first(call)
    formula = arithmetic.elementwise(call) or arithmetic.reduction(call) or arithmetic.product(call)
    formula = formula or moves.move(call, writes)
    if formula is None:
        step = converting.on_plain_arrays(call)
        if not _reads_only(call) or converting.draws(call):
            tiers.give_up(is_hopeless=True)
            is_ufunc = isinstance(call.callee, np.ufunc) and "out" in call.kwargs
            return converting.into_out(call, step) if is_ufunc else Plan(None, (), step)
        result = tried(call.run, call.args, call.kwargs)
        if kind_of(result) is None:
            converting.check(call, step, result)
            return Plan(None, (), result if _is_discrete(result) else step)
        return _Planner(call).reading(functools.partial(converting.relabelled, call, step), result)
    if any(callable(each.value) and not isinstance(each.value, type) for each in call.leaves()):
        raise Unplanned
    if writes:
        tiers.give_up(is_hopeless=True)  # a lean run could not undo the change
        return _Planner(call).writing(formula)
    return _Planner(call).reading(formula, tried(call.run, call.args, call.kwargs))


def _reads_only(call: Call) -> bool:
    if _writes_its_first(call) or call.kwargs.get("out") is not None or converting.acts(call):
        return False
    if any(callable(x.value) and not isinstance(x.value, type) and not kind_of(x.value) for x in call.leaves()):
        return False
    if not call.is_method:
        return call.callee is not operator.delitem
    owner = getattr(type(call.first), call.name, None)
    is_own = home(getattr(owner, "__objclass__", owner)) in _LIBRARIES
    return is_own and call.name not in _MUTATORS and not call.name.startswith("_")


def _is_ours(call: Call) -> bool:
    """Whether the call is a library's own work on its arguments, as that of a list or of the user's class is not."""
    if call.is_method or call.callee in (getattr, setattr, operator.getitem, operator.setitem, operator.delitem):
        return kind_of(call.first) is not None or converting.has_rule(call)
    if call.is_operator or call.callee in _ON_ANY_OBJECT:
        return all(kind_of(x) or home(type(x)) in (*_LIBRARIES, "builtins", "datetime") for x in call.args)
    return home(call.callee) in _LIBRARIES or converting.has_rule(call)


def _refusal(call: Call, value: Any) -> DifferentiationError:
    name = type(value).__name__
    what = call.args[1] if call.callee is getattr else "a loop" if call.callee in _LOOPS else call.name
    what = f"{name}.{what}" if value is call.first and (call.is_method or call.callee is getattr) else what
    problem = f"no derivative is known for this use of {what}" + f" with a {name}" * (not what.startswith(f"{name}."))
    remedy = f"Convert the {name} to a plain array first, with {kinds.conversion(value)}."
    return DifferentiationError(problem, remedy=remedy)


def stage(callee: Any, args: tuple, kwargs: dict) -> Staged | None:
    """None if the call has nothing to do with labelled data. Otherwise the library may have run already."""
    call = Call(callee, args, kwargs)
    if not _is_ours(call):
        return None
    found = [each.value for each in call.leaves() if kind_of(each.value)]
    if not (found or moves.data_of(call)):
        return None
    reads_only = _reads_only(call)
    is_repeatable = reads_only and not converting.draws(call)
    with contextlib.suppress(Unplanned):
        plan = _plan(call, set(map(kind_of, found)))
        return Staged(functools.partial(finish, plan), None, False, is_repeatable)
    if home(callee) in ("numpy", "scipy") and not (converting.has_rule(call) or moves.data_of(call)):
        return None  # a plain array would not help
    is_repeatable &= not call.name.startswith(_WITH_EFFECTS) and callee not in _LOOPS
    return Staged(None, _refusal(call, found[0]) if found else None, reads_only, is_repeatable)
