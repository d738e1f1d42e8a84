"""Operations that only move elements. The library is run on twins that hold codes, which tell where each one went."""

import copy
import functools
import operator
from typing import Any

import numpy as np

from .arithmetic import Formula
from .calls import SCALARS, Call, Numbers, Operand, inside, leaves, plain, tried
from .kinds import ALIGNED, Kind, Unplanned, dense, has_float, hides_floats, holds, home, kind_of, like, parts
from .steps import do, listed

_MARK = 0.25  # a code is a position plus this, so that no integer passes for one
_FILLING = "fillna dropna ffill bfill combine_first".split()  # these look for NaN, so their twins keep it
_MASKING = "invalid less less_equal greater greater_equal equal not_equal inside outside values".split()
# {name: the positions and keywords that hold data}. The receiver of a method is at position 0.
_METHODS: dict[str, tuple] = dict.fromkeys(
    """copy astype to_numpy item squeeze transpose ravel flatten reshape repeat take head tail rename rename_axis
    reset_index set_axis set_index sort_index drop droplevel swaplevel xs to_frame to_series to_pandas to_xarray stack
    unstack isel sel expand_dims assign_coords drop_vars broadcast_like reindex_like roll compressed swapaxes dropna
    ffill bfill""".split(),
    (0,),
)
_METHODS |= dict.fromkeys(("where", "mask"), (0, 2, "other")) | dict.fromkeys(("shift", "reindex"), (0, "fill_value"))
_METHODS |= dict.fromkeys(("fillna", "filled", "combine_first"), (0, 1, "value", "fill_value", "other"))
_METHODS |= {"map": (1,), "assign": (0, ...), "copy": (0, "data")}
_FUNCTIONS: dict[str, dict[str, tuple]] = {
    "pandas": dict.fromkeys(("Series", "DataFrame", "from_dict", "concat"), (0, "data", "objs")),
    "xarray": {"DataArray": (0, "data"), "concat": (0, "objs"), "where": (1, 2, "x", "y")},
    "numpy.ma": dict.fromkeys("MaskedArray array asarray getdata compressed concatenate".split(), (0, "data"))
    | {f"masked_{name}": (0,) for name in _MASKING}
    | {"masked_where": (1,), "where": (1, 2), "filled": (0, 1, "fill_value")},
}
_LABELS = ("index", "columns", "name", "attrs")


def addresses(array: np.ndarray) -> np.ndarray:
    grid: Any = np.indices(array.shape, sparse=True)
    return sum(map(operator.mul, grid, array.strides), np.full(array.shape, array.ctypes.data))


def data_of(call: Call) -> tuple | None:
    """Which arguments hold the elements, if the call is a move. `...` stands for every keyword."""
    is_labelled = kind_of(call.first) in (*ALIGNED, Kind.MASKED, Kind.INDEX)
    if call.callee in (getattr, float, copy.copy, copy.deepcopy):
        return (0,) if kind_of(call.first) not in (None, Kind.OTHER, Kind.INDEXER) else None
    if call.is_method:
        is_lookup = call.name != "map" or (len(call.args) == 2 and not callable(call.args[1]))
        return _METHODS.get(call.name) if is_labelled and is_lookup else None
    if call.callee in (operator.getitem, operator.setitem, setattr):
        is_label = call.callee is setattr and call.args[1] in _LABELS
        return ((0,) if is_label else (0, 2)) if is_labelled else None
    is_masked = str(getattr(call.callee, "__module__", "")).startswith("numpy.ma")
    return _FUNCTIONS.get("numpy.ma" if is_masked else home(call.callee), {}).get(call.name)


class _Pool:
    """The floats of a call's data, end to end."""

    def __init__(self, keeps_nans: bool) -> None:
        self.steps: list = []
        self.addresses: list[np.ndarray] = [np.zeros(0, int)]
        self._keeps_nans = keeps_nans

    def _codes(self, array: np.ndarray, step: Any) -> np.ndarray:
        start = sum(map(len, self.addresses))
        self.steps.append(do(np.ravel, step))
        self.addresses.append(addresses(array).ravel() * (step is array))
        codes = np.arange(start + _MARK, start + array.size).reshape(array.shape)
        return np.where(self._keeps_nans & np.isnan(array), np.nan, codes)

    def twin(self, operand: Operand) -> Any:
        value, items = operand.value, inside(operand)
        if items is not None:
            twins = {key: self.twin(item) for key, item in items.items()}
            return twins if isinstance(value, dict) else list(twins.values())
        if isinstance(value, (*SCALARS, list, tuple)):
            array = np.array(value)
            if array.dtype.kind == "O":
                raise Unplanned
            return self._codes(array, plain(operand)).tolist() if holds(array, "fc") else value
        if value is None or isinstance(value, range) or type(value).__name__ == "MaskedConstant":
            return value
        if isinstance(value, str) and not any(map(str.isdigit, value)):  # a number in it may have a derivative
            return value
        found = parts(value)
        if any(hides_floats(part) for _, part in found):
            raise Unplanned
        if not any(holds(part, "fc") for _, part in found):
            return value.copy()
        codes = np.zeros(value.shape)
        for key, part in found:
            codes[key] = self._codes(part, part) if holds(part, "fc") else 0
        twin = like(value, codes)
        for key, part in found:
            if not holds(part, "fc"):
                twin.isetitem(key[1], part.copy())
        return twin


def _moved(call: Call, data: tuple, writes: bool, result: Any) -> Numbers:
    pool = _Pool(call.name in _FILLING)
    if call.callee is getattr and isinstance(result, SCALARS) and kind_of(call.first) is not Kind.SERIES:
        raise Unplanned
    if call.name == "astype" and not all(holds(part, "biufc") for _, part in parts(call.first)):
        raise Unplanned
    args = [pool.twin(each) if k in data else each.value for k, each in enumerate(call.operands)]
    named = {key: pool.twin(each) if key in data or ... in data else each.value for key, each in call.named.items()}
    twin = tried(call.run, args, named)
    twin = args[0] if writes else twin
    if np.shape(twin) != np.shape(result):
        raise Unplanned
    codes, is_float = np.full(np.shape(result), np.nan), np.zeros(np.shape(result), bool)
    for key, part in parts(result):
        is_float[key] = holds(part, "fc")
        if hides_floats(part):
            raise Unplanned
    for key, part in parts(twin):
        if holds(part, "biufc"):
            codes[key] = part.real
        elif is_float[key].any() or (call.name == "astype" and pool.steps):
            raise Unplanned
    origins = np.concatenate(pool.addresses)
    with np.errstate(invalid="ignore"):
        live = np.asarray((codes % 1 == _MARK) & (codes > 0) & (codes < len(origins)))
    if (live & ~is_float).any():  # pandas stores a whole float in an integer column, but not those near it
        raise Unplanned
    doubtful = is_float & ~live & ~np.isnan(codes)
    if not np.allclose(codes[doubtful], dense(result)[doubtful], 1e-6, 0):  # it computed these from the data
        raise Unplanned
    places = codes[live].astype(np.intp)
    whole = pool.steps[0] if len(pool.steps) == 1 else do(np.concatenate, listed(pool.steps))
    step = do(operator.getitem, whole, places) if len(places) else None
    return Numbers(step, live, doubtful, origins[places])


def move(call: Call, writes: bool) -> Formula | None:
    data = data_of(call)
    names = [call.named["name"]] if "name" in call.kwargs else []
    names += call.operands[1:] if call.name in ("rename", "rename_axis", "setattr") and data == (0,) else []
    names = [] if call.callee is setattr and call.args[1] == "attrs" else names
    if data and any(has_float(leaf.value) for each in names for leaf in leaves(each)):
        raise Unplanned  # such a float may have a derivative, which would be lost there
    return None if data is None else functools.partial(_moved, call, data, writes)
