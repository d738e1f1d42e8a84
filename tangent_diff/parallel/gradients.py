"""The value and gradient of a mean over a batch whose rows are spread over ranks and microbatches."""

from __future__ import annotations

import contextlib
import numbers
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import tree
from ..api import grad
from ..driver.modes.trees import dtype_of, is_float
from ..driver.options import make_options
from ..runtime.arrays import on_device
from . import exchange, inlined
from .batches import Call
from .meetings import meet, together
from .scaling import Scaling, first_scaling
from .sums import Sums
from .world import communicator

_END_OF_F = ["the end of the function"]


def data_parallel(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    batch_argnums: int | Sequence[int],
    comm: Any = None,
    microbatches: int = 1,
    loss_scale: float | str | None = None,
    has_aux: bool = False,
    jit: bool = False,
) -> DataParallel:
    """Return a `value_and_grad` of `f`, a mean over the first axis of the arguments at `batch_argnums`.

    Each rank passes its own rows, however many, and gets the value and gradient for the rows of all.
    `microbatches` takes the rows in that many parts, to save memory. `loss_scale`, a number or "dynamic",
    keeps float16 cotangents from underflowing. `aux` is this rank's own, or a list of those of its microbatches.
    """
    grad(f, argnums, has_aux=has_aux, jit=jit)  # checks these
    batch = tuple(batch_argnums) if isinstance(batch_argnums, (tuple, list, range)) else (batch_argnums,)
    if not batch or not all(map(_is_integer, batch)):
        raise TypeError(f"batch_argnums must be an integer or a tuple of integers, not {batch_argnums!r}")
    if not _is_integer(microbatches) or microbatches < 1:
        raise ValueError(f"microbatches must be a positive integer, not {microbatches!r}")
    return DataParallel(f, argnums, batch, comm, int(microbatches), loss_scale, has_aux, jit)


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_finite(gradient: Any) -> bool:
    flags = [np.isfinite(leaf).all() for leaf in tree.leaves(gradient)]
    return bool(sum(flags, 0) == len(flags))  # one wait for the device


def _checksum(leaf: Any) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(leaf.get() if on_device(leaf) else leaf).data):08x}"


class DataParallel:
    """What `data_parallel` returns. `scaling` holds the state of the loss scale, as a tree to save and restore."""

    def __init__(
        self, f: Any, argnums: Any, batch: tuple, comm: Any, parts: int, loss_scale: Any, has_aux: bool, jit: bool
    ) -> None:
        self.primal, self.scaling = f, first_scaling(loss_scale)
        self.__name__ = f"d_{str(getattr(f, '__name__', type(f).__name__)).strip('<>')}"
        self._argnums, self._targets = argnums, make_options("grad", argnums).targets
        self._batch, self._comm, self._microbatches = batch, comm, parts
        self._is_dynamic, self._has_aux, self._jit = isinstance(loss_scale, str), has_aux, jit
        self._has_compared_values = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple:
        comm, scaling = communicator(self._comm), self.scaling
        with together(comm):
            call = Call(self.primal, args, kwargs, self._targets, self._batch)
            counts = self._agree(comm, call)
            while True:
                value, gradient, auxes = self._evaluate(comm, call, counts, scaling)
                # All ranks have the same sums, so they decide alike.
                has_overflowed = scaling is not None and not _is_finite(gradient)
                if not (scaling and has_overflowed and self._is_dynamic and scaling.can_shrink and np.isfinite(value)):
                    break
                scaling = scaling.halved()
        if scaling is not None:
            if has_overflowed:
                raise FloatingPointError(self._overflow(value, scaling))
            gradient = tree.map(lambda leaf: operator.itruediv(leaf, scaling.scale), gradient)
            self.scaling = scaling.after_success() if self._is_dynamic else scaling
        aux = auxes if self._microbatches > 1 or not self._has_aux else auxes[0]
        return ((value, aux) if self._has_aux else value), gradient

    def _overflow(self, value: Any, scaling: Scaling) -> str:
        if not np.isfinite(value):
            return f"the gradient is not finite, and the loss itself is {value}, which no loss scale can mend"
        remedy = "" if self._is_dynamic else ': lower it, or use loss_scale="dynamic"'
        return f"the gradient overflows, or is NaN, at a loss scale of {scaling.scale:g}{remedy}"

    def _agree(self, comm: Any, call: Call) -> list[int]:
        """Check that the ranks are making the same call, and learn how many rows each has."""
        plan = ["a call of a data_parallel function", f"microbatches={self._microbatches}"]
        plan += [f"{self.scaling or 'no loss scale'}{' (dynamic)' * self._is_dynamic}"]
        counts = meet(comm, plan + [exchange.describe(path, leaf) for path, leaf in call.params], call.rows)
        if comm.size > 1 and not self._has_compared_values:
            floats = [f"{path} with the checksum {_checksum(leaf)}" for path, leaf in call.params if is_float(leaf)]
            try:
                meet(comm, ["the first call of a data_parallel function", *floats])
            except ValueError as error:
                error.add_note("Start every rank with the same parameters: params = parallel.broadcast(params).")
                raise
            self._has_compared_values = True
        if not sum(counts):
            raise ValueError("the batch is empty on every rank, so it has no mean")
        return counts

    def _differentiate(self, args: tuple, kwargs: dict, weight: float, scaling: Scaling | None) -> tuple:
        factor = weight * (scaling.scale if scaling else 1.0) if weight else None
        share = inlined.weighted(self.primal, inlined.as_pair if self._has_aux else inlined.with_no_aux, factor)
        with np.errstate(over="ignore", invalid="ignore") if scaling else contextlib.nullcontext():
            return grad(share, self._argnums, has_aux=True, jit=self._jit)(*args, **kwargs)

    def _evaluate(self, comm: Any, call: Call, counts: list[int], scaling: Scaling | None) -> tuple[Any, Any, list]:
        """The value, the gradient times the loss scale, and each aux."""
        sums, auxes, itemsizes = Sums(), list[Any](), list[int]()
        # Every rank takes the same number of parts, so that collectives inside the function pair up.
        for rows, args in call.parts(min(self._microbatches, max(counts))):
            # A function may fail on no rows, so it is then called only for its aux, or if other ranks wait for it.
            may_skip = not rows and (auxes or not self._has_aux)
            found = meet(comm, _END_OF_F, is_idle=True) if may_skip else None
            if found is None:
                weight = rows / sum(counts)
                gradient, (value, aux) = self._differentiate(args, call.kwargs, weight, scaling)
                sums.add(gradient, value, weight)
                auxes.append(aux)
                del gradient  # before the next one is made
                # A rank with no rows learns the value's dtype from the others.
                found = meet(comm, _END_OF_F, dtype_of(value).itemsize if is_float(value) else 0)
            itemsizes += found
        if not auxes:
            sums.add(grad(inlined.zero, self._argnums)(*call.args), None, 0.0)
        return *sums.of_all_ranks(comm, np.dtype(f"f{max(itemsizes) or 8}"), stays_wide=scaling is not None), auxes
