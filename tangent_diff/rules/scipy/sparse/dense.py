"""The `np.matrix` that the sparse matrix classes give for a sum or for `todense`."""

import operator
from typing import Any

import numpy as np

from ...core.objects import IN_NUMPY, MEMBERS, PROPERTIES
from ...table import Composite, inspects, is_numeric
from .values import Dense, dense, is_sparse


def _rules(**bodies: Any) -> dict[str, Composite]:
    return {name: Composite(body, 0) for name, body in bodies.items()}


def _get_item(x: Any, key: Any) -> Any:
    found = x.array[key]
    if found.ndim > 2:
        raise NotImplementedError("a matrix has two axes")
    if found.ndim != 1:
        return Dense(array=found) if found.ndim else found
    is_column = isinstance(key, tuple) and len(key) > 1 and np.isscalar(key[1])
    return Dense(array=found[:, None] if is_column else found[None])


def _sum(x: Any, axis: Any = None) -> Any:
    return x.array.sum() if axis is None else Dense(array=x.array.sum(axis, keepdims=True))


PROPERTIES[Dense] = _rules(
    A=lambda x: x.array,
    A1=lambda x: x.array.ravel(),
    T=lambda x: Dense(array=x.array.T),
    shape=lambda x: x.array.shape,
)
MEMBERS[Dense] = _rules(
    __array__=lambda x: x.array,
    __getitem__=_get_item,
    __neg__=lambda x: Dense(array=-x.array),
    getA=lambda x: x.array,
    getA1=lambda x: x.array.ravel(),
    sum=_sum,
    ravel=lambda x: Dense(array=x.array.reshape(1, -1)),
    flatten=lambda x: Dense(array=x.array.flatten()[None]),
)


def _operand(x: Any) -> Any:
    return x if is_numeric(x) or is_sparse(x) else dense(x)


def _operator(name: str, function: Any) -> None:
    def apply(left: Any, right: Any) -> Any:
        if is_sparse(left) or is_sparse(right):
            if name not in ("add", "sub", "mul", "matmul"):
                raise NotImplementedError("its rule takes no sparse matrix")
            return Dense(array=dense((operator.matmul if name == "mul" else function)(left, right)))
        is_product = name == "matmul" or (name == "mul" and np.ndim(left) > 0 and np.ndim(right) > 0)
        if name == "mul" and is_product:
            right = np.atleast_2d(right)
        found = left @ right if is_product else function(left, right)
        if found.ndim > 2:
            raise NotImplementedError("a matrix has two axes")
        return Dense(array=np.atleast_2d(found))

    MEMBERS[Dense][f"__{name}__"] = Composite(lambda x, other: apply(x.array, _operand(other)), 0)
    MEMBERS[Dense][f"__r{name}__"] = Composite(lambda x, other: apply(_operand(other), x.array), 0)


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _operator(_name, getattr(operator, _name))


@inspects
def _result_of(function: Any, is_last_a_matrix: bool) -> str:
    if function is np.linalg.solve:
        return "matrix" if is_last_a_matrix else "array"
    if function in (np.linalg.eigvalsh, np.diag):
        return "array"
    return "matrix" if isinstance(function, np.ufunc) or function is np.linalg.inv else "scalar"


def _in_numpy(function: Any, *args: Any, **keywords: Any) -> Any:
    found = function(*[each.array if isinstance(each, Dense) else each for each in args], **keywords)
    wanted = _result_of(function, isinstance(args[-1], Dense))
    if is_numeric(found) and (np.ndim(found) == 0 or wanted == "array"):
        return found
    if not is_numeric(found) or wanted != "matrix" or found.ndim != 2:
        raise NotImplementedError("its rule takes no np.matrix: convert it with np.asarray")
    return Dense(array=found)


IN_NUMPY[Dense] = _in_numpy
