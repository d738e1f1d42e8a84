"""The callable that `grad` returns."""

from __future__ import annotations

import importlib
import inspect
import operator
import sys
import types
import warnings
from typing import Any

from ..codegen.entry import MISS, what_changed
from ..frontend.values import Transformed
from ..runtime.errors import DifferentiationError, annotate, bare
from . import sessions
from .cache import Variants, callee_key, variants
from .compilation import Program, compile_derivative, inputs_changed
from .locking import compiling
from .options import Options, as_given

_WHAT = {
    "grad": "gradient",
    "value_and_grad": "value and gradient",
    "elementwise_grad": "gradient of the sum",
    "jacobian": "Jacobian",
    "hessian": "Hessian",
    "laplacian": "Laplacian",
    "vmap": "mapped form",
    "hvp": "Hessian-vector product",
    "vjp": "value and pullback",
    "jvp": "value and tangent",
}
_ZERO = """{} is zero: the result depends on the arguments only through comparisons or rounding, such as
{}
  Use a smooth stand-in for that step, or give the function a rule with @adjoint."""
_TOO_OFTEN = 16
_KEEPS_COMPILING = """{} has been compiled {} times because `{}` keeps changing.
  Its class, its structure, or a value that selects code differs from call to call. Keep data in arrays, and define
  functions and classes once."""


class Derivative(Transformed):
    """Compiles at the first call with each signature."""

    def __init__(self, primal: Any, options: Options) -> None:
        self.primal = primal
        self._choose(options)
        sessions.follow_autoreload()
        name = str(getattr(primal, "__name__", type(primal).__name__))
        self.__name__ = f"{'mapped' if options.kind == 'vmap' else 'd'}_{name.strip('<>')}"
        self.__qualname__ = str(getattr(primal, "__qualname__", name)).removesuffix(name) + self.__name__
        self.__module__ = getattr(primal, "__module__", None) or __name__
        self.__doc__ = f"The {_WHAT[options.kind]} of {name}."

    def _choose(self, options: Options) -> None:
        vars(self).pop("_call", None)
        self._options = options
        self._programs: Variants[Program] = variants(callee_key(self))

    # When one program serves two calls in a row, its method replaces `_dispatch` in `_call`.
    __call__: Any = property(operator.attrgetter("_call"))

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            for program in self._programs.all:
                result = MISS if program.is_outdated else program.entry(self.primal, args, kwargs)
                if result is not MISS:
                    if program is self._latest and not program.is_outdated:
                        self._call = types.MethodType(program.method, self)
                    self._latest = program
                    return result
            self._note_cause(args, kwargs)
            program = self._program(args, kwargs)
            if program.first_step and not self._programs.has_warned:
                self._programs.has_warned = True
                warnings.warn(_ZERO.format(self.__name__, program.first_step.render()), stacklevel=2)
            result = program.entry(self.primal, args, kwargs)
        except DifferentiationError as error:
            raise bare(error) from None
        except Exception:
            annotate()
            raise
        if result is MISS:
            raise inputs_changed()
        return result

    _call: Any = _dispatch
    _latest: Program | None = None

    def _note_cause(self, args: tuple, kwargs: dict) -> None:
        """Warn, once, if the same input has led to many compilations."""
        known, causes = self._programs.all, self._programs.causes
        if known and max(causes.values(), default=0) < _TOO_OFTEN:
            if name := what_changed(known[0].guard, self.primal, args, kwargs):
                causes[name] += 1
                if causes[name] == _TOO_OFTEN:
                    warnings.warn(_KEEPS_COMPILING.format(self.__name__, _TOO_OFTEN, name), stacklevel=3)

    def _program(self, args: tuple, kwargs: dict) -> Program:
        with compiling():
            known = next((each for each in self._programs.all if each.accepts(self.primal, args, kwargs)), None)
            if known is not None and not known.is_outdated:
                return known
            program = compile_derivative(self, self.__name__, args, kwargs, known)
            self._programs.add(program, instead_of=known)
            return program

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        # A bound method pickles as the attribute that has its function's name.
        if not hasattr(owner, self.__name__):
            setattr(owner, self.__name__, self)

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.primal).parameters.values())
        if self._options.kind == "hvp" and parameters and parameters[0].kind <= parameters[0].POSITIONAL_OR_KEYWORD:
            name = "v" if all(each.name != "v" for each in parameters) else "v_"
            parameters.insert(1, parameters[0].replace(name=name))
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        options = self._options
        chooser = "argnames" if isinstance(options.targets[0], str) else "argnums"
        chosen = options.targets[0] if options.is_single else options.targets
        name = (
            repr(self.primal)
            if isinstance(self.primal, Derivative)
            else getattr(self.primal, "__name__", repr(self.primal))
        )
        given = f", {chooser}={chosen!r}" * (options.kind not in ("hvp", "vmap")) + ", has_aux=True" * options.has_aux
        if options.kind == "vmap":
            given += f", in_axes={as_given(options.in_axes)!r}, out_axes={as_given(options.out_axes)!r}"
        given += f", mode={options.mode!r}" * (options.mode != "auto") + ", sparse=True" * bool(options.sparse)
        given += ", jit=True" * options.jit
        return f"{options.kind}({name}{given})"

    def __reduce__(self) -> Any:
        if sessions.pickles_by_value() and (texts := sessions.texts_of(self.primal)):
            return _with_texts, (self.primal, self._options, texts)
        # Used as a decorator, the derivative has taken the name under which pickle would look for the function.
        innermost = self.primal
        while isinstance(innermost, Derivative):
            innermost = innermost.primal
        path = getattr(innermost, "__qualname__", "")
        holder, depth = _look_up(self.__module__, path, 0) if self.__module__ in sys.modules else None, 0
        while isinstance(holder, Derivative) and holder is not self and holder.primal is not self.primal:
            holder, depth = holder.primal, depth + 1
        if holder is self:
            return _look_up, (self.__module__, path, depth)
        return Derivative, (
            _Primal(self.__module__, path, depth + 1) if isinstance(holder, Derivative) else self.primal,
            self._options,
        )


def _with_texts(primal: Any, options: Options, texts: list) -> Derivative:
    sessions.adopt(texts)
    return Derivative(primal, options)


class _Primal:
    """Pickles as the undecorated function."""

    def __init__(self, *place: Any) -> None:
        self._place = place

    def __reduce__(self) -> Any:
        return _look_up, self._place


def _look_up(module: str, path: str, depth: int) -> Any:
    found: Any = sys.modules.get(module) or importlib.import_module(module)
    for name in [*path.split("."), *["primal"] * depth]:
        found = getattr(found, name, None)
    return found
