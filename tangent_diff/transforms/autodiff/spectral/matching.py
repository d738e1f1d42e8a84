"""Follows the axis of the eigenvalues or singular values, to find where the program sums over it.

A sum of products of two vectors and a function of their value, as in `(V * f(w)) @ V.T` or `sum((V.T @ y) ** 2 / w)`,
is linear in a function of the matrix. It is the same for any choice of the vectors of a repeated value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....analysis.aliases import END
from ....analysis.sizes import shape_of
from ....frontend.interpreter import expand_rule
from ....ir.nodes import Loop, Op, Var, is_op, numeric_type, variables
from ....ir.primitive import RuleKind
from ....rules.core import arithmetic, complex_numbers, creation, indexing, products, reductions, shapes
from ....rules.core.arithmetic import add, divide, multiply, negative, subtract
from ....rules.numpy import einsum, matrices
from ....rules.numpy.linalg import eigensystems, factorisations, perturbation, systems
from ....rules.table import has_unit_slope
from ...rewriter import Rewriter
from ...simplify.folding import key_of
from ..activity import Activity
from ..terms import covers, is_complex, rank

VALUES = (
    eigensystems.eigenvalues,
    eigensystems.eigenvalues_alone,
    factorisations.svd_values,
    factorisations.singular_values,
)
VECTORS = (eigensystems.eigenvectors, factorisations.left_vectors, factorisations.right_vectors)
_ALL = slice(None)
_OF_DIAGONALS = {systems.inverse: arithmetic.reciprocal, arithmetic.sqrt: arithmetic.sqrt}


class System(NamedTuple):
    matrix: Var
    lower: bool | None  # the triangle that `eigh` reads, or None for `svd`

    @property
    def batch(self) -> int:
        return rank(self.matrix) - 2


@dataclass(frozen=True)
class Along:
    """An array with an axis that runs over the values of a system."""

    system: System
    axis: int  # counted from the end
    picks: tuple = ()  # the indices that have been applied to that axis, in order


@dataclass(frozen=True)
class Weights(Along):
    """A function of each value alone."""

    steps: tuple[Op, ...] = ()  # those that compute it, starting with the values themselves


class Factor(NamedTuple):
    var: Var
    axis: int
    picks: tuple
    steps: tuple[Op, ...] | None  # as for weights; None if its dependence on the values is not known
    is_divisor: bool = False
    is_conjugate: bool = False


class Side(NamedTuple):
    source: Op  # gives the vectors
    is_conjugate: bool


@dataclass(frozen=True)
class Vectors(Along):
    """Linear in each of one or two sets of vectors, and scaled by factors along the axis."""

    sides: tuple[Side, ...] = ()
    factors: tuple[Factor, ...] = ()
    rebuild: Callable[..., Any] = lambda: None  # emits it for other matrices of columns, with no factors or picks
    is_square: bool = False  # its last two axes both run over the values


def system_of(op: Op) -> System:
    if op.primitive in (eigensystems.eigenvalues_alone, factorisations.singular_values):
        return System(op.args[0], op.args[1] == "L" if op.args[1:] else None)
    return System(
        op.args[1], op.args[2] if op.primitive in (eigensystems.eigenvalues, eigensystems.eigenvectors) else None
    )


def _agree(first: Along, second: Along) -> bool:
    return first.system == second.system and key_of(first.picks) == key_of(second.picks)


def _spelled_out(index: tuple, ndim: int) -> list:
    used = sum(part is not None and part is not Ellipsis for part in index)
    k = next((k for k, part in enumerate(index) if part is Ellipsis), len(index))
    return [*index[:k], *[_ALL] * (ndim - used), *index[k + 1 :]]


def _is_whole(part: Any) -> bool:
    return type(part) is slice and not variables(part) and part == _ALL


class Matcher:
    """Visits operations in order. `on_sum` gets each sum over the axis, and emits its proxy."""

    def __init__(self, rw: Rewriter, activity: Activity, on_sum: Callable[[Weights | Vectors, Op], Any]) -> None:
        self._rw, self._emit, self._activity, self._on_sum = rw, rw.emit, activity, on_sum
        self._known: dict[Var, Along] = {}
        self._terms: dict[Var, Op] = {}  # sums of arrays that could each be summed over the axis

    def _get(self, operand: Any) -> Any:
        return self._known.get(operand) if isinstance(operand, Var) else None

    def visit(self, op: Op) -> Any:
        """The proxy of the operation, if it has one."""
        aliases, operands = self._activity.aliases, variables(op.args)
        for var in operands:
            is_repeated = any(isinstance(node, Loop) for node in self._rw.around)
            if var in self._known and aliases.written_between(
                var, aliases.born[var], END if is_repeated else aliases.position[op]
            ):
                del self._known[var]
        is_start = op.primitive in (*VALUES, *VECTORS) and self._activity.is_active(op.result)
        if not (is_start or any(var in self._known or var in self._terms for var in operands)) or len(op.results) != 1:
            return None
        if any(var not in self._known and aliases.written_after(var, op) for var in operands):
            return None  # a proxy reads it later
        found = self._start(op) if is_start else self._step(op)
        if isinstance(found, Along):
            self._known[op.result] = found
        return found if isinstance(found, Var) else None

    def _start(self, op: Op) -> Along:
        if op.primitive in VALUES:
            return Weights(system_of(op), -1, steps=(op,))
        if op.primitive is factorisations.right_vectors:
            return Vectors(system_of(op), -2, sides=(Side(op, True),), rebuild=lambda v: self._adjoint(v))
        return Vectors(system_of(op), -1, sides=(Side(op, False),), rebuild=lambda v: v)

    def _adjoint(self, x: Any) -> Any:
        turned = self._emit(shapes.transposed, x, (*range(rank(x) - 2), rank(x) - 1, rank(x) - 2))
        return self._emit(complex_numbers.conjugated, turned) if is_complex(x) else turned

    def _step(self, op: Op) -> Any:
        primitive, first = op.primitive, self._get(op.args[0])
        if primitive is reductions.summed:
            return self._sum(op)
        if primitive is products.matmul:
            return self._product(op)
        if primitive is einsum.contraction:
            return self._contract(op, op.args[3:], *op.args[:2])
        if primitive is matrices.traced and isinstance(first, Vectors) and first.is_square and op.args[1] == 0:
            return self._on_sum(self._then(first, op), op)
        if primitive.derivative is RuleKind.ELEMENTWISE or primitive is complex_numbers.conjugated:
            return self._elementwise(op)
        if not isinstance(first, (Weights, Vectors)) or getattr(first, "is_square", False):
            return None
        if primitive in (indexing.view, indexing.gather):
            return self._indexed(op, first)
        ndim, batch, shape = rank(op.args[0]), first.system.batch, shape_of(op.result)
        if primitive is shapes.transposed and op.axes[:batch] == tuple(range(batch)):
            return replace(self._then(first, op), axis=op.axes.index(first.axis + ndim) - ndim)
        long = [k - len(shape) for k, dim in enumerate(shape) if dim != 1]
        if primitive is shapes.reshaped and isinstance(first, Weights) and not batch and len(long) == 1:
            return replace(self._then(first, op), axis=long[0])
        return None

    def _then(self, found: Any, op: Op, k: int = 0) -> Any:
        """What an operation makes of its operand `k`, if it is linear in that."""
        if isinstance(found, Weights):
            return replace(found, steps=(*found.steps, op))
        return replace(
            found, rebuild=lambda *v: self._emit(op.primitive, *op.args[:k], found.rebuild(*v), *op.args[k + 1 :])
        )

    def _indexed(self, op: Op, found: Weights | Vectors) -> Any:
        if any(indexing.is_mask(part) and rank(part) != 1 for part in op.args[1]):
            return None
        parts = _spelled_out(op.args[1], rank(op.args[0]))
        place = [k for k, part in enumerate(parts) if part is not None][found.axis]
        own, others = parts[place], parts[:place] + parts[place + 1 :]
        are_whole = all(part is None or _is_whole(part) for part in others)
        if not all(map(_is_whole, parts[: found.system.batch])) or any(map(rank, others)):
            return None
        axis = -sum(part is None or type(part) is slice for part in parts[place + 1 :]) - 1
        if _is_whole(own):
            return replace(self._then(found, op), axis=axis) if are_whole or isinstance(found, Vectors) else None
        if not are_whole or not (type(own) is slice or rank(own) == 1):
            return None
        whole = replace(op, args=(op.args[0], (*parts[:place], _ALL, *parts[place + 1 :])), primitive=indexing.view)
        return replace(
            self._then(found, op if isinstance(found, Weights) else whole), axis=axis, picks=(*found.picks, own)
        )

    # Scaling

    def _varies_along(self, operand: Any, axis: int) -> bool:
        return rank(operand) >= -axis and shape_of(operand)[axis] != 1

    def _fits_the_values(self, operand: Any, system: System, axis: int, ndim: int) -> bool:
        """Whether its only long axes are the stack's and that of the values, among the `ndim` of a result."""
        stack, shape = shape_of(system.matrix)[:-2], (1,) * (ndim - rank(operand)) + shape_of(operand)
        return all(k - ndim == axis or covers(stack[k] if k < len(stack) else 1, dim) for k, dim in enumerate(shape))

    def _factor(self, operand: Any, like: Along, axis: int, ndim: int, op: Op) -> Factor | None:
        found = self._get(operand)
        if isinstance(found, Weights):
            is_aligned = _agree(found, like) and found.axis == axis and (not like.system.batch or rank(operand) == ndim)
            return Factor(operand, axis, like.picks, found.steps) if is_aligned else None
        if found is not None or not self._fits_the_values(operand, like.system, axis, ndim):
            return None
        if not self._activity.is_varied(operand):
            return Factor(operand, axis, like.picks, ())
        return Factor(operand, axis, like.picks, None) if op.derived and not like.picks else None

    def _elementwise(self, op: Op) -> Any:
        primitive, known = op.primitive, [self._get(each) for each in op.args]
        tracked, ndim = [each for each in known if each is not None], rank(op.result)
        if tracked and all(isinstance(each, Weights) for each in tracked) and (found := self._weights(op, tracked)):
            return found
        is_scaling = primitive is multiply or (primitive is divide and known[1] is None)
        if primitive in (add, subtract, negative) or (is_scaling and not all(map(rank, op.args))):
            self._terms[op.result] = op
        k = next((k for k, each in enumerate(known) if isinstance(each, Vectors)), None)
        if k is None or (found := known[k]).is_square or (found.system.batch and rank(op.args[k]) != ndim):
            return None
        if primitive is complex_numbers.conjugated:
            sides = tuple(each._replace(is_conjugate=not each.is_conjugate) for each in found.sides)
            factors = tuple(each._replace(is_conjugate=not each.is_conjugate) for each in found.factors)
            return replace(self._then(found, op), sides=sides, factors=factors)
        if primitive is negative or (
            has_unit_slope(primitive) and numeric_type(op.result).dtype == numeric_type(op.args[0]).dtype
        ):
            return self._then(found, op) if primitive is negative else found
        if primitive is arithmetic.square or (
            primitive is arithmetic.power and type(op.args[1]) in (int, float) and op.args[1] == 2
        ):
            return self._paired(found, found, lambda x, y: self._emit(multiply, x, y), found.axis)
        if primitive is not multiply and (primitive is not divide or k):
            return None
        other = op.args[1 - k]
        if isinstance(second := known[1 - k], Vectors):
            is_aligned = (
                primitive is multiply and second.axis == found.axis and (not found.system.batch or rank(other) == ndim)
            )
            return (
                self._paired(found, second, lambda x, y: self._emit(multiply, x, y), found.axis) if is_aligned else None
            )
        if not self._varies_along(other, found.axis):
            return self._then(found, op, k) if second is None else None
        factor = self._factor(other, found, found.axis, ndim, op)
        if factor is None:
            return None
        return replace(
            found,
            factors=(*found.factors, factor._replace(is_divisor=primitive is divide)),
            rebuild=lambda *v: self._padded(found.rebuild(*v), ndim),
        )

    def _padded(self, x: Any, ndim: int) -> Any:
        return self._emit(indexing.view, x, (None,) * (ndim - rank(x))) if rank(x) < ndim else x

    def _weights(self, op: Op, tracked: list[Weights]) -> Weights | None:
        first, ndim = tracked[0], rank(op.result)
        for operand in variables(op.args):
            if self._get(operand) is not None or self._varies_along(operand, first.axis):
                factor = self._factor(operand, first, first.axis, ndim, op)
                if factor is None or factor.steps is None:
                    return None
            elif not self._fits_the_values(operand, first.system, first.axis, ndim):
                return None
        return replace(first, steps=(*dict.fromkeys(step for each in tracked for step in each.steps), op))

    # Sums

    def _paired(self, first: Vectors, second: Vectors, combine: Callable[[Any, Any], Any], axis: int) -> Vectors | None:
        if not _agree(first, second) or len(first.sides + second.sides) != 2:
            return None
        sides, factors = first.sides + second.sides, first.factors + second.factors
        return Vectors(
            first.system, axis, first.picks, sides, factors, lambda x, y: combine(first.rebuild(x), second.rebuild(y))
        )

    def _diagonal(self, matrix: Any) -> Any:
        """The diagonal of a matrix that is known to have nothing else, or None."""
        rw = self._rw
        if (parts := rw.operands(matrix, matrices.diagonal_matrix)) and parts[1] == 0:
            return parts[0]
        for first, second in (parts, parts[::-1]) if (parts := rw.operands(matrix, multiply)) else ():
            if self._is_eye(first) and not rw.is_mutable(first) and rank(second) == 1 and shape_of(second)[0] != 1:
                return second
        if (op := rw.made_by(matrix, *_OF_DIAGONALS)) and (inner := self._diagonal(op.args[0])) is not None:
            result = self._emit(_OF_DIAGONALS[op.primitive], inner)
            if isinstance(found := self._get(inner), Weights):
                self._known[result] = self._then(found, rw.definitions[result])
            return result if found or not self._activity.is_varied(inner) else None
        if not self._is_eye(matrix) or self._activity.is_varied(matrix) or self._activity.aliases.is_exposed(matrix):
            return None
        writes = [op.args[1] for op in self._activity.aliases.writes if op.args[0] is matrix]
        is_diagonal = all(len(index) == 2 and type(index[0]) is int and index[0] == index[1] for index in writes)
        return (
            self._emit(matrices.diagonal_of, matrix, 0)
            if is_diagonal and matrix not in self._activity.aliases.children
            else None
        )

    def _is_eye(self, matrix: Any) -> bool:
        op = self._rw.definition.get(matrix) if isinstance(matrix, Var) else None
        return is_op(op, matrices.ones_on_a_diagonal) and key_of(op.args[:3]) == key_of((op.args[0], op.args[0], 0))

    def _product(self, op: Op) -> Any:
        left, right = map(rank, op.args)
        known = [self._get(each) for each in op.args]
        for k, found in enumerate(known):
            inner = -1 if not k else -min(right, 2)
            if isinstance(found, Vectors) and found.axis == inner and not (found.is_square or found.system.batch):
                if (vector := self._diagonal(op.args[1 - k])) is not None:
                    factor = self._factor(vector, found, -1, 1, op)
                    return factor and replace(found, factors=(*found.factors, factor))
        count = max(left, right, 2) - 2
        stack = tuple(f"s{k}" for k in range(count))
        inputs = (
            (*stack[count - (left - 2) :], "i", "k") if left > 1 else ("k",),
            (*stack[count - (right - 2) :], "k", "j") if right > 1 else ("k",),
        )
        return self._contract(op, op.args, inputs, (*stack, *"i" * (left > 1), *"j" * (right > 1)))

    def _contract(self, op: Op, operands: tuple, inputs: tuple, output: tuple) -> Any:
        """A sum of products, whose axes are labelled as for `einsum`."""
        known = {k: found for k, each in enumerate(operands) if isinstance(found := self._get(each), Vectors)}
        sides = tuple(side for each in known.values() for side in each.sides)
        if not 0 < len(sides) <= 2 or any(each.is_square for each in known.values()):
            return None
        first, labels = next(iter(known.values())), [inputs[k][each.axis] for k, each in known.items()]
        batch, label = first.system.batch, labels[0]
        stack = inputs[next(iter(known))][:batch]
        if not all(
            _agree(first, each) and inputs[k][:batch] == stack and inputs[k].count(inputs[k][each.axis]) == 1
            for k, each in known.items()
        ):
            return None
        factors, kept = tuple(factor for each in known.values() for factor in each.factors), {}
        for k, operand in enumerate(operands):
            if k in known or set(labels).isdisjoint(inputs[k]):
                kept[k] = operand
                continue
            is_aligned = inputs[k] == (label,) and not (batch and self._get(operand)) or inputs[k] == (*stack, label)
            if not is_aligned or (factor := self._factor(operand, first, -1, batch + 1, op)) is None:
                return None
            factors += (factor,)

        def rebuild(*columns: Any) -> Any:
            given = [columns] if len(known) == 1 else [columns[:1], columns[1:]]
            parts = kept | {k: each.rebuild(*own) for (k, each), own in zip(known.items(), given, strict=True)}
            if op.primitive is products.matmul and len(parts) == 2:
                return self._emit(op.primitive, *parts.values())
            letters = {name: chr(ord("a") + k) for k, name in enumerate(dict.fromkeys(sum(inputs, ())))}
            *terms, result = ("".join(map(letters.__getitem__, each)) for each in (*(inputs[k] for k in parts), output))
            return expand_rule(self._rw, perturbation.contracted, (f"{','.join(terms)}->{result}", *parts.values()))

        found = Vectors(first.system, -1, first.picks, sides, factors, rebuild)
        if len(sides) == 2 and set(labels) == {label} and label not in output:
            return self._on_sum(found, op)
        if output[:batch] != stack:
            return None
        if len(set(labels)) == 2:
            return replace(found, is_square=True) if set(output[-2:]) == set(labels) else None
        return replace(found, axis=output.index(label) - len(output)) if label in output else None

    def _sum(self, op: Op) -> Any:
        found, ndim = self._get(op.args[0]), rank(op.args[0])
        if isinstance(found, Vectors) and not found.is_square and found.axis + ndim not in op.axes:
            if min(op.axes, default=ndim) < found.system.batch:
                return None
            later = 0 if op.keepdims else sum(k > found.axis + ndim for k in op.axes)
            return replace(self._then(found, op), axis=found.axis + later)
        return self._sum_of_terms(op.args[0], op)

    def _sum_of_terms(self, operand: Any, op: Op) -> Any:
        """The proxy of the sum `op`, for one of the terms that make up its operand."""
        found, ndim = self._get(operand), rank(op.args[0])
        if isinstance(found, (Weights, Vectors)) and rank(operand) == ndim and found.axis + ndim in op.axes:
            if isinstance(found, Weights):
                return self._on_sum(found, replace(op, args=(operand, *op.args[1:])))
            return self._on_sum(self._then(found, op), op) if len(found.sides) == 2 and not found.is_square else None
        if (
            not isinstance(operand, Var)
            or (made := self._terms.get(operand)) is None
            or self._rw.is_mutable(operand, made.args)
        ):
            return None
        is_scaling = made.primitive in (multiply, divide)
        arrays = [k for k, each in enumerate(made.args) if rank(each) or not is_scaling]
        if made.primitive is divide and arrays != [0]:
            return None
        proxies = {
            k: self._sum_of_terms(made.args[k], op) if shape_of(made.args[k]) == shape_of(operand) else None
            for k in arrays
        }
        if not any(proxies.values()):
            return None

        def plain(term: Any) -> Any:
            whole = self._emit(
                add,
                term,
                self._emit(
                    creation.zeros,
                    tuple(self._emit(shapes.dimension, operand, k) for k in range(ndim)),
                    numeric_type(operand).dtype,
                ),
            )
            return self._emit(op.primitive, whole, *op.args[1:])

        parts = [proxies[k] or plain(each) if k in proxies else each for k, each in enumerate(made.args)]
        return self._emit(made.primitive, *parts)
