"""Calls a program on fresh arguments, and records all that the call did."""

import ast
import contextlib
import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .inputs import GLOBALS, HOLDING
from .snapshots import Snapshot, places, snapshot

# (step, how well two estimates must agree, tolerance). The second is for programs that compute in float32.
_PRECISIONS = (1e-4, 1e-8, 1e-6), (2.0**-7, 1e-3, 1e-2)
_LARGEST_TAME_VALUE = 1e3


@dataclass
class Outcome:
    result: Any
    error: Exception | None
    effects: Snapshot


class _Holding(ast.NodeTransformer):
    """Passes what is read through a second reference to `held`."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.BinOp):  # a bare name is left alone elsewhere, where its identity may be tested
            node.left, node.right = (self._held(side, side) for side in (node.left, node.right))
        is_read = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
        return self._held(node, node.value) if is_read else node

    def _held(self, node: ast.expr, root: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("held"), [node], []) if getattr(root, "id", None) in HOLDING else node


def with_held_reads(text: str) -> str:
    """The program whose differences are its derivative: second references give initial values unperturbed."""
    return ast.unparse(_Holding().visit(ast.parse(text)))


def _take_files(folder: Path) -> dict[str, bytes]:
    """Reads the files, and removes them."""
    found = {}
    for path in sorted(folder.iterdir()):
        found[path.name] = path.read_bytes()[128 if path.suffix == ".mat" else 0 :]  # that header holds the time
        path.unlink()
    return found


class Call:
    """One setting of a program's inputs. `moving` names the parameters that the derivative is taken for."""

    def __init__(self, program: ModuleType, settings: dict[str, str], moving: tuple[str, ...]) -> None:
        self.program, self.settings, self.moving = program, settings, moving
        self.direction: dict[str, np.ndarray] = {}  # by the path of each moving leaf
        self._initial: dict[int, tuple[Any, Any]] = {}
        self._code = compile(f"dict({', '.join(f'{k}={v}' for k, v in settings.items())})", "settings", "eval")
        self._drawn: dict[str, np.ndarray] = {}

    def _arguments(self, program: ModuleType, step: float = 0.0) -> tuple[list, str]:
        def leaf(path: str, length: int | None = None, dtype: type = np.float64) -> Any:
            if path not in self._drawn:
                rng = random.Random(path)
                pairs = [(rng.uniform(0.3, 1.3), rng.uniform(0.3, 1) * rng.choice([-1, 1])) for _ in range(length or 1)]
                self._drawn[path] = (np.array(pairs)[0] if length is None else np.array(pairs)[:length]).T
            start, direction = self._drawn[path]
            if path.partition(".")[0].partition("[")[0] not in self.moving:
                direction = 0.0
            else:
                self.direction[path] = direction
            make = float if length is None else lambda values: values.astype(dtype)
            value = make(start + step * direction)
            self._initial[id(value)] = value, make(start)
            return value

        self._initial.clear()
        program.held = lambda value: self._initial.get(id(value), (None, value))[1]
        c = SimpleNamespace(**eval(self._code, {"np": np}))
        return program.arguments(c, leaf), c.errors

    def arguments(self) -> list:
        return self._arguments(self.program)[0]

    def run(self, function: Callable) -> Outcome:
        args, errors = self._arguments(self.program)
        scope, result, error = vars(self.program), None, None

        def reachable() -> dict:
            return {"args": tuple(args), **{name: scope[name] for name in GLOBALS if name in scope}}

        _take_files(scope["FOLDER"])
        before = places(reachable())
        with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all=errors):
            try:
                result = function(*args)
            except Exception as raised:
                error = raised
        effects = reachable() | {"printed": printed.getvalue(), "files": _take_files(scope["FOLDER"])}
        return Outcome(result, error, snapshot(effects, before))

    def slope(self, function: Callable, program: ModuleType) -> tuple[float, float] | None:
        """(slope along `direction`, tolerance) by central differences. None near a kink, a jump or a blow-up."""

        def at(step: float) -> float:
            args, errors = self._arguments(program, step)
            with np.errstate(all=errors):
                result = function(*args)
            return float(result[0] if isinstance(result, tuple) else result)

        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Exception):
            if not abs(at(0.0)) < _LARGEST_TAME_VALUE:
                return None
            for step, settled, tolerance in _PRECISIONS["np.float32" in self.settings.values() :]:
                wide, middle, narrow = ((at(h) - at(-h)) / (2 * h) for h in (2 * step, step, step / 2))
                coarse, fine = (4 * middle - wide) / 3, (4 * narrow - middle) / 3
                scale = max(abs(fine), 1.0)
                # Rounding to float32 can fool one comparison, so the plain estimates must be close too.
                if abs(coarse - fine) <= settled * scale and abs(wide - narrow) <= 5 * tolerance * scale:
                    return (fine, tolerance * scale) if scale < _LARGEST_TAME_VALUE else None
        return None
