"""Gives each sum over eigenvalues or singular values a proxy: its series in a change of the matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

from ....frontend.interpreter import expand_rule
from ....ir.cloning import instantiate
from ....ir.nodes import Function, Node, Op, Var, free_variables, numeric_type, operations, uses
from ....ir.primitive import Effect
from ....ir.types import Tape
from ....rules.arguments import adjoint
from ....rules.core import arithmetic, complex_numbers, indexing
from ....rules.numpy.linalg import eigensystems, factorisations, perturbation
from ...rewriter import Rewriter
from ..activity import Activity
from ..careful import Care
from ..terms import is_complex, rank
from .matching import VALUES, VECTORS, Factor, Matcher, System, Vectors, Weights, system_of

_ALL = slice(None)
_CARE = Care(True, pins=False, order=None)


class _Series:
    def __init__(self, rw: Rewriter, activity: Activity, order: int, reverse: Callable[..., Any]) -> None:
        self._rw, self._emit, self._activity, self._order, self._reverse = rw, rw.emit, activity, order, reverse
        self._blocks = [list(block) for block in rw.blocks()]
        self._step = lambda body, *args: expand_rule(rw, body, args)

    def _slope(self, function: Function, seed: Var, d: Any) -> Any:
        """Extend a function with its derivative."""
        found = self._reverse(function, [seed], d, self._rw.device, care=_CARE)
        function.body += found.nodes
        return found.gradients[0]

    def _keep(self, nodes: list[Node]) -> None:
        for op in operations(nodes):
            op.derived, op.may_fail = self._rw.derived, False
        self._rw.nodes += nodes

    def _lane(self, x: Any, axis: int, batch: int) -> Any:
        """Without the axes of length 1 that line it up with the vectors."""
        ndim = rank(x)
        index = tuple(_ALL if k - ndim == axis or (k < batch and ndim + axis >= batch) else 0 for k in range(ndim))
        return self._emit(indexing.view, x, index)

    def _slice(self, factor: Factor, system: System, use: Op) -> tuple[Function, Var] | None:
        """The code that makes a factor from the values, as a function of them; and one of their variables."""
        aliases = self._activity.aliases
        block = next(block for block in self._blocks if use in block)
        before = block[: block.index(use)]
        sources = [op for op in before if isinstance(op, Op) and op.primitive in VALUES and system_of(op) == system]
        if not sources or any(aliases.is_mutable(op.result) for op in sources):
            return None
        needed, nodes = {factor.var}, list[Node]()
        for node in reversed(before[before.index(sources[0]) :]):
            memory = set().union(*map(aliases.storage, needed))
            writes = [
                op for op in operations([node]) if op in aliases.writes and not memory.isdisjoint(aliases.hit_by(op))
            ]
            if node not in sources and (writes or not needed.isdisjoint(node.results)):
                nodes.insert(0, node)
                needed.update(uses([node]))
        outside = free_variables(nodes, factor.var)
        is_plain = all(op.primitive.effect in (Effect.PURE, Effect.WRITE) for op in operations(nodes))
        if not is_plain or any(aliases.is_mutable(var) or isinstance(var.type, Tape) for var in outside):
            return None
        return Function(nodes, factor.var, [op.result for op in sources]), sources[0].result

    def _linearised(self, factor: Factor, system: System, use: Op) -> Callable[[Var], Any] | None:
        """For the gradient of a symmetric function: a function of each value alone that parts as it does."""
        if self._order > 1 or is_complex(factor.var) or (found := self._slice(factor, system, use)) is None:
            return None
        (code, values), emit, slopes = found, self._emit, []
        held = emit(arithmetic.constant_copy, values)
        for d in (self._step(perturbation.positions, held), 1.0):
            copy = instantiate(code, [held] * len(code.params))
            with self._rw.into(copy.body):
                copy.result = self._lane(copy.result, factor.axis, system.batch)
            slope = self._slope(copy, held, d)
            self._keep(copy.body)
            slopes.append(self._step(perturbation.like, slope, held))
        slope, lane = emit(perturbation.slopes_apart, held, *slopes), self._lane(factor.var, factor.axis, system.batch)
        return lambda seed: emit(
            arithmetic.add, lane, emit(arithmetic.multiply, slope, emit(arithmetic.subtract, seed, values))
        )

    def _replayed(self, factor: Factor, system: System, seed: Var) -> Any:
        steps = factor.steps or ()
        starts = [op.result for op in steps if op.primitive in VALUES]
        copy = instantiate(
            Function([op for op in steps if op.primitive not in VALUES], factor.var, starts), [seed] * len(starts)
        )
        self._rw.nodes += copy.body
        return self._lane(copy.result, factor.axis, system.batch)

    def _weights(self, factors: tuple[Factor, ...], found: Vectors | Weights, values: Var, use: Op) -> tuple | None:
        """The product of the factors for each value, 0 where it is not picked, and its derivatives."""
        emit, system, function = self._emit, found.system, Function([], None)
        unknown = {k: self._linearised(each, system, use) for k, each in enumerate(factors) if each.steps is None}
        if not all(unknown.values()):
            return None

        def places(picks: tuple) -> Any:
            everywhere = self._step(perturbation.indices, values)
            return functools.reduce(lambda x, part: emit(indexing.read((part,), x), x, (part,)), picks, everywhere)

        with self._rw.into(function.body):
            total = self._step(perturbation.like, 1.0, values)
            for k, factor in enumerate(factors):
                lane = unknown[k](values) if k in unknown else self._replayed(factor, system, values)  # type: ignore[misc]
                lane = emit(complex_numbers.conjugated, lane) if factor.is_conjugate and is_complex(lane) else lane
                lane = self._step(perturbation.placed, lane, places(factor.picks), values) if factor.picks else lane
                total = emit(arithmetic.divide if factor.is_divisor else arithmetic.multiply, total, lane)
            total = self._step(perturbation.picked, total, places(found.picks)) if found.picks else total
        weights = [total]
        for _ in range(self._order):
            function.result = last = weights[-1]
            parts = [self._slope(function, values, d) for d in (1.0, 1j)[: 1 + is_complex(last)]]
            with self._rw.into(function.body):
                slope = (
                    emit(arithmetic.add, parts[0], emit(arithmetic.multiply, 1j, parts[1])) if parts[1:] else parts[0]
                )
                weights.append(self._step(perturbation.like, slope, values))
        self._keep(function.body)
        return tuple(weights)

    def _singular(self, source: Op, is_right: bool) -> tuple:
        """The matrix, its vectors and its values, as constants. For the right vectors, those of its adjoint."""
        (u, s, vh), a = source.args[:2]
        s, v = self._step(perturbation.above_zero, s), self._step(adjoint, vh)
        return (self._step(adjoint, a), v, s, u) if is_right else (a, u, s, v)

    def _factors(self, sources: tuple[Op, Op], factors: tuple, found: Vectors | Weights, use: Op) -> Any:
        first, second = sources
        if found.system.lower is not None:
            (w, v), a, lower = first.args
            weights = self._weights(factors, found, w, use)
            return weights and self._step(perturbation.eigen_factors, a, w, v, lower, weights)
        a, u, s, v = self._singular(first, first.primitive is factorisations.right_vectors)
        weights = self._weights(factors, found, s, use)
        return weights and self._step(
            perturbation.singular_factors, a, u, s, v, first.primitive is not second.primitive, weights
        )

    def of_sum(self, found: Vectors | Weights, use: Op) -> Any:
        if isinstance(found, Weights):
            return self._of_values(found, use) if self._order > 1 else None
        sides = found.sides
        if sides[0].source.args[0] != sides[1].source.args[0]:
            return None  # the vectors come from two calls
        if is_complex(found.system.matrix) and sides[0].is_conjugate == sides[1].is_conjugate:
            return None
        step = -1 if sides[0].is_conjugate else 1
        first, second = (side.source for side in sides[::step])
        columns = self._factors((first, second), found.factors, found, use)
        return columns and found.rebuild(*columns[::step])

    def _of_values(self, found: Weights, use: Op) -> Any:
        """The trace of the function. At first order the chain rule is right as it is."""
        (a, lower), term = found.system, use.args[0]
        if lower is None:
            source = Op(factorisations.left_vectors, (self._emit(factorisations.plain_svd, a, False), a), [])
        else:
            source = Op(
                eigensystems.eigenvectors, (self._emit(eigensystems.hermitian, a, "L" if lower else "U"), a, lower), []
            )
        columns = self._factors((source, source), (Factor(term, found.axis, found.picks, found.steps),), found, use)
        lane, ndim = self._step(perturbation.diagonal_of_product, *columns, is_complex(term)), rank(term)
        index = tuple(_ALL if k - ndim == found.axis or k < found.system.batch else None for k in range(ndim))
        return self._emit(use.primitive, self._emit(indexing.view, lane, index), *use.args[1:])

    def of_vectors(self, op: Op) -> Any:
        if op.primitive is eigensystems.eigenvectors:
            (w, v), a, lower = op.args
            return self._step(perturbation.eigenvectors_to_second_order, a, w, v, lower)
        is_right = op.primitive is factorisations.right_vectors
        columns = self._step(perturbation.left_vectors_to_second_order, *self._singular(op, is_right))
        return self._step(adjoint, columns) if is_right else columns


def spectral_proxies(
    function: Function, seeds: Collection[Var], care: Care, device: bool, reverse: Callable[..., Any]
) -> dict[Op, Var]:
    """Beyond second order there are none, and the rules of the vectors refuse tied values."""
    rw, found = Rewriter(function, separate=seeds), {}
    if care.order not in (1, 2) or not rw.has(*VECTORS, *VALUES * (care.order == 2)):
        return {}
    rw.device, activity = device, Activity(function, seeds)
    series = _Series(rw, activity, care.order, reverse)
    matcher = Matcher(rw, activity, series.of_sum)
    for op in rw.walk():
        if not isinstance(op, Op) or op.tried:
            continue
        proxy = matcher.visit(op)
        if care.order == 2 and op.primitive in VECTORS and activity.is_active(op.result) and not is_complex(op.result):
            proxy = series.of_vectors(op)
        if proxy is not None:
            wanted = numeric_type(op.result)
            proxy = (
                proxy if numeric_type(proxy).dtype == wanted.dtype else rw.emit(arithmetic.cast, proxy, wanted.dtype)
            )
            found[op] = rw.emit(arithmetic.identity, proxy, type_=wanted)
    return found
