"""Decides which loops of a kernel are vectorised, and which are shared among threads."""

from __future__ import annotations

from ..analysis.aliases import Aliases
from ..analysis.fusion import require
from ..analysis.sizes import Sizes, shape_of
from ..ir.nodes import Carry, If, Loop, Node, Op, Var, is_op, variables, walk
from ..ir.types import Numeric
from ..rules.core import shapes
from .forwarding import forward_stores, separate_additions
from .independence import LoopBody, independence, is_uneven
from .instructions import CALLBACKS, INT, Instructions, Program, Schedule, compute, dtype_of, load, scalar, store

_FEWEST_LANES, _FEWEST_TRIPS = 5, 8  # in a nest, and in a loop of the user's, which needs two versions
_MOST_IN_A_VECTOR_LOOP = 400  # instructions
_MOST_SEPARATED = 2048  # iterations, whose terms stay in the cache and are too few for threads
_OUTLINED, SHARED = 400, 60_000  # cycles from which a call costs little, and from which threads gain
_SLOW = {"divide": 4, "sqrt": 6, **dict.fromkeys(("exp", "log", "tanh", "sin", "cos", "power"), 20)}


def _coarse(number: float) -> int:
    """Round an estimate, so that similar sizes give the same machine code."""
    return 1 << max(int(number).bit_length() - 1, 0)


class _Scheduler:
    def __init__(
        self, program: Program, aliases: Aliases, sizes: Sizes, vectors: set[Loop], ordered: set[Loop]
    ) -> None:
        self._program, self._aliases, self._sizes = program, aliases, sizes
        self._vectors, self._ordered = vectors, ordered

    def _trips(self, loop: Loop) -> int:
        return self._program.trips.get(loop, 1)

    def _work(self, nodes: list[Node]) -> float:
        """Roughly, the cycles that the nodes take."""
        total = 0.0
        for node in nodes:
            if isinstance(node, Loop):
                total += 5 + self._trips(node) * self._iteration(node)
            elif isinstance(node, If):
                total += 1 + sum(map(self._work, node.blocks)) / 2
            else:
                total += _SLOW.get(node.args[0], 0.5) if node.primitive is compute else 1
        return total

    def _iteration(self, loop: Loop) -> float:
        found = self._program.schedules.get(loop)
        return (self._work(loop.body) + len(loop.records) + len(loop.reads)) / (4 if found and found.lanes else 1)

    def _fits_lanes(self, loop: Loop) -> bool:
        if loop in self._program.nests:
            return loop in self._vectors and self._trips(loop) >= _FEWEST_LANES
        nodes = walk(loop.body)
        handed = variables([(node.transfers, node.params) for node in (loop, *nodes)])
        are_numbers = all(isinstance(t := getattr(v.type, "item", v.type), Numeric) and not t.ndim for v in handed)
        simple = compute, load, store, require, shapes.dimension
        is_simple = all(isinstance(node, If) or (isinstance(node, Op) and node.primitive in simple) for node in nodes)
        return are_numbers and is_simple and len(nodes) <= _MOST_IN_A_VECTOR_LOOP and self._trips(loop) >= _FEWEST_TRIPS

    def _add_later(self, body: LoopBody) -> list[Node]:
        """Keep in a register what every iteration adds to one element. Returns the code that stores it."""
        loop, code, after = body.loop, Instructions(derived=1), list[Node]()
        seen = [each.array for each in body.accesses if not each.adds]
        for access in list(body.accesses):
            op, array = access.op, access.op.args[0]
            if not (access.adds and op.derived and op in loop.body and dtype_of(array).kind in "fc"):
                continue
            if not body.is_outside(array) or not all(map(body.is_invariant, op.args[1])):
                continue
            if any(body.may_overlap(array, other) for other in seen):
                continue
            param, result = (Var(scalar(dtype_of(array)), "total") for _ in range(2))
            place = loop.body.index(op)
            with code.into([]) as step:
                loop.carries.append(Carry(dtype_of(array).type(0), param, code.apply("add", param, op.args[3]), result))
            loop.body[place : place + 1] = step
            body.accesses.remove(access)
            with code.into(after):
                code.emit(store, array, tuple(body.ahead(code, part) for part in op.args[1]), op.args[2], result, True)
        if not after:
            return []
        assert loop.bounds is not None
        ends = [code.cast(bound, INT) for bound in loop.bounds[:2]]
        has_run = code.apply("less" if loop.bounds[2] > 0 else "greater", *ends)
        return [*code.nodes, If(has_run, after, [], [])]

    def vectorise(self, nodes: list[Node]) -> None:
        """Test each loop, from the inside out."""
        rebuilt: list[Node] = []
        for node in nodes:
            for block in node.blocks:
                self.vectorise(block)
            rebuilt += self._tested(node) if isinstance(node, Loop) and node not in self._ordered else [node]
        nodes[:] = rebuilt

    def _tested(self, loop: Loop) -> list[Node]:
        if not (loop.bounds and type(loop.bounds[2]) is int and loop.enter is loop.go_on is True):
            return [loop]
        body, is_nest = LoopBody(loop, self._aliases), loop in self._program.nests
        is_opaque = any(is_op(each, *CALLBACKS) for each in walk(loop.body))
        after = [] if is_nest or is_opaque else self._add_later(body)
        fits = self._fits_lanes(loop)
        is_wanted = fits or self._trips(loop) * self._iteration(loop) >= (_OUTLINED if is_nest else SHARED)
        if not is_wanted or (found := independence(body, is_nest)) is None:
            return [*([] if is_nest or is_opaque else forward_stores(body)), loop, *after]
        self._program.schedules[loop] = found[0]
        found[0].lanes = _coarse(self._trips(loop)) if fits else 0
        is_short = fits and not is_nest and self._trips(loop) <= _MOST_SEPARATED
        before, loops = separate_additions(body, found[0].sums) if is_short else ([], {})
        for each, array in loops.items():
            self._program.trips[each] = self._trips(loop)
            self._program.schedules[each] = Schedule(True, {}, [array], found[0].lanes)
        return [*found[1], *before, loop, *loops, *after]

    def share(self, nodes: list[Node], is_shared: bool, is_outlined: bool) -> None:
        """Give threads the outermost loops that are worth it."""
        for node in nodes:
            shares = outlines = False
            if isinstance(node, Loop) and (found := self._program.schedules.get(node)):
                each, trips = self._iteration(node), self._trips(node)
                copied = sum(map(self._sizes.elements, found.sums))
                are_floats = all(dtype_of(var).kind in "fc" and shape_of(var) for var in found.sums)
                shares = not is_shared and are_floats and trips > 1 and each * trips >= SHARED / 2 + 8 * copied
                outlines = shares or (not is_outlined and node in self._program.nests and each * trips >= _OUTLINED)
                found.work, found.is_uneven = _coarse(16 * each) if shares else 0, shares and is_uneven(node)
                self._program.outlined.update([node] * outlines)
                if found.lanes:
                    continue
            for block in node.blocks:
                self.share(block, is_shared or shares, is_outlined or outlines)


def schedule(program: Program, aliases: Aliases, sizes: Sizes, vectors: set[Loop], ordered: set[Loop]) -> None:
    scheduler = _Scheduler(program, aliases, sizes, vectors, ordered)
    scheduler.vectorise(program.function.body)
    scheduler.share(program.function.body, False, False)
