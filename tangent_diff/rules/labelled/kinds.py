"""The kinds of labelled object, and the plain arrays inside each."""

import enum
import functools
import sys
from typing import Any

import numpy as np

_HARMLESS = """__new__ __init__ __array_finalize__ __array_priority__ __doc__ __repr__ __str__ __format__ __hash__
    __reduce__ __reduce_ex__ __setstate__ __init_subclass__ __class_getitem__ __getitem__""".split()


class Kind(enum.Enum):
    SERIES = enum.auto()
    FRAME = enum.auto()
    INDEX = enum.auto()
    DATA_ARRAY = enum.auto()
    MASKED = enum.auto()
    ARRAY = enum.auto()  # a subclass of ndarray that overrides nothing numerical
    MATRIX = enum.auto()
    INDEXER = enum.auto()  # such as `series.loc`
    OTHER = enum.auto()  # a relative of these whose meaning is not known


PANDAS = (Kind.SERIES, Kind.FRAME)
ALIGNED = (*PANDAS, Kind.DATA_ARRAY)
_BY_NAME = {
    ("pandas", "Series"): Kind.SERIES,
    ("pandas", "DataFrame"): Kind.FRAME,
    ("pandas", "Index"): Kind.INDEX,
    ("xarray", "DataArray"): Kind.DATA_ARRAY,
    ("xarray", "Dataset"): Kind.OTHER,
    ("xarray", "Variable"): Kind.OTHER,
    ("xarray", "_LocIndexer"): Kind.INDEXER,
    ("numpy", "MaskedArray"): Kind.MASKED,
    ("numpy", "MaskedConstant"): Kind.MASKED,
    ("numpy", "matrix"): Kind.MATRIX,
}
_BY_NAME |= {("pandas", f"_{name}Indexer"): Kind.INDEXER for name in ("Loc", "iLoc", "At", "iAt")}
_MISSING = ("None", "nan", "NaT", "<NA>")
_GROUPS = ("GroupBy", "Rolling", "Expanding", "Window", "Resampler", "Resample", "Weighted", "Coarsen")


class Unplanned(Exception):
    """No plan covers this call."""


def home(value: Any) -> str:
    return str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]


@functools.lru_cache(1024)
def kind_of_class(cls: type) -> Kind | None:
    known = [_BY_NAME.get((home(base), base.__name__)) for base in cls.__mro__]
    if Kind.INDEX in known and home(cls) == "pandas":
        return Kind.INDEX
    if any(known):
        return known[0] or Kind.OTHER
    if home(cls) in ("pandas", "xarray") and cls.__name__.endswith(_GROUPS):
        return Kind.OTHER
    if not issubclass(cls, np.ndarray) or cls in (np.ndarray, np.memmap):
        return None
    own = {name for base in cls.__mro__ if base not in (np.ndarray, object) for name in vars(base)}
    return Kind.ARRAY if own.intersection(dir(np.ndarray)).issubset(_HARMLESS) else Kind.OTHER


def kind_of(value: Any) -> Kind | None:
    return kind_of_class(type(value))  # type: ignore[arg-type]


def holds(array: Any, kinds: str) -> bool:
    """Whether this is a plain array with one of these kinds of dtype."""
    return type(array) is np.ndarray and array.dtype.kind in kinds


def _column(series: Any) -> Any:
    return np.asarray(series.values) if isinstance(series.dtype, np.dtype) else series.array


def parts(x: Any) -> list[tuple[Any, Any]]:
    """(place in the whole, array) for the arrays that store the elements. Each is the object's own memory."""
    kind = kind_of(x)
    if kind is Kind.FRAME:
        if len(dtypes := set(x.dtypes)) == 1 and isinstance(dtypes.pop(), np.dtype):
            if np.may_share_memory(whole := x.to_numpy(), x.to_numpy()):
                return [(..., whole)]
        return [((..., k), _column(column)) for k, (_, column) in enumerate(x.items())]
    if kind in (Kind.SERIES, Kind.INDEX):
        return [(..., _column(x))]
    if kind is Kind.DATA_ARRAY and type(data := x.data) is np.ndarray:
        if not data.size or np.may_share_memory(data, x.data):
            return [(..., data)]
    if isinstance(x, (np.ndarray, np.number, np.bool_, int, float, complex)):
        return [(..., np.asarray(x))]
    raise Unplanned


def floats(x: Any) -> list[np.ndarray]:
    return [part for _, part in parts(x) if holds(part, "fc")]


def hides_floats(array: Any) -> bool:
    """Whether an array that is not plain may hold floats, as one of objects or a nullable one may."""
    if holds(array, "O"):
        return not all(isinstance(each, (str, int)) or str(each) in _MISSING for each in array.flat)
    if hasattr(array, "categories"):
        return array.categories.dtype.kind in "fc" or hides_floats(_column(array.categories))
    return not holds(array, "fc") and array.dtype.kind not in "biumMU" and array.dtype.type is not str


def dense(x: Any) -> np.ndarray:
    """A copy of the numbers, with NaN for whatever is not one."""
    found = [(key, part) for key, part in parts(x) if holds(part, "biufc")]
    whole = np.full(np.shape(x), np.nan, np.result_type(float, *{part.dtype for _, part in found}))
    for key, part in found:
        whole[key] = part
    return whole


def mask_of(x: Any) -> np.ndarray:
    return np.ma.getmaskarray(x) if kind_of(x) is Kind.MASKED else np.zeros(np.shape(x), bool)


def like(x: Any, values: np.ndarray) -> Any:
    """An object with the labels or the mask of `x`, and these values."""
    kind = kind_of(x)
    if kind is Kind.SERIES:
        return type(x)(values, x.index, name=x.name)
    if kind is Kind.FRAME:
        return type(x)(values, x.index, x.columns)
    if kind is Kind.INDEX:
        return sys.modules["pandas"].Index(values, name=x.name)
    if kind is Kind.DATA_ARRAY:
        return x.copy(deep=False, data=values)
    if kind is Kind.MASKED:
        return np.ma.array(values, mask=mask_of(x).copy(), hard_mask=x.hardmask)
    return values.view(type(x)) if isinstance(x, np.ndarray) else values if values.ndim else values[()]


def has_float(label: Any) -> bool:
    return any(map(has_float, label)) if isinstance(label, tuple) else isinstance(label, (float, complex, np.inexact))


def label_floats(x: Any, kinds: str = "fc") -> list[np.ndarray]:
    """The floats that an object has beside its elements: labels, coordinates, or the value that fills its gaps."""
    kind, found = kind_of(x), []
    if kind in PANDAS or (kind is Kind.INDEX and x.nlevels > 1):
        levels = [level for axis in getattr(x, "axes", [x]) for level in getattr(axis, "levels", [axis])]
        levels = [end for each in levels for end in ((each.left, each.right) if hasattr(each, "left") else [each])]
        found = [_column(level) for level in levels if level.dtype.kind in kinds]
    elif kind is Kind.DATA_ARRAY:
        found = [each.data for each in x.coords.variables.values() if each.dtype.kind in kinds]
    elif kind is Kind.MASKED:
        found = [vars(x).get("_fill_value")]
    return [each for each in found if holds(each, kinds)]


def same_labels(x: Any, y: Any) -> bool:
    if kind_of(x) is not kind_of(y) or x.shape != y.shape:
        return False
    if kind_of(x) is Kind.DATA_ARRAY:
        shared = x.indexes.keys() & y.indexes.keys()
        return x.dims == y.dims and all(x.indexes[name].equals(y.indexes[name]) for name in shared)
    return all(one.equals(other) for one, other in zip(x.axes, y.axes, strict=True))


def behind(indexer: Any) -> tuple[Any, str]:
    """The object that an indexer belongs to, and the attribute that gave it."""
    return (indexer.obj, indexer.name) if home(indexer) == "pandas" else (indexer.data_array, "loc")


def conversion(x: Any) -> str:
    """How to get a plain array."""
    if kind_of(x) is Kind.MASKED:
        return ".filled(value) or .compressed()"
    if isinstance(x, np.ndarray):
        return "np.asarray"
    return ".to_numpy(float)" if home(x) != "xarray" else ".values of a DataArray"
