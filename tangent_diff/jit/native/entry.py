"""Makes a kernel into a function that Python can call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir.nodes import Carry
from ..instructions import Callback, Program
from ..records import Layout
from .arrays import layout_of
from .assembly import POINTER, Assembly, Value
from .boxing import Boxing
from .linking import link, processor
from .operations import Operations
from .support import MOST_THREADS
from .threads import finish
from .translation import Translator

_FAST_CALL = 0x80


class Native(NamedTuple):
    """`call` gives a tuple of results. It gives `NotImplemented` if it has not started, and None if it bailed out."""

    call: Callable[..., Any]
    results: list[Layout]
    may_bail_out: bool  # for another reason than a lack of memory


class _MethodDefinition(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


class _Attempt:
    def __init__(
        self, program: Program, inputs: Sequence[Layout], bind: Callable[[Callback], Any], threads: int, carried: dict
    ) -> None:
        function, code = program.function, Assembly()
        procedure, params = code.begin(POINTER, POINTER)
        self.boxing = boxing = Boxing(code, params[0])
        steps = Operations(code, program, boxing, bind)
        self.translator = Translator(steps, processor(), min(threads, MOST_THREADS), carried)
        with code.inside(procedure.prologue):
            for k, (var, layout) in enumerate(zip(function.params, inputs, strict=True)):
                given = code.load(params[1] + 8 * k, POINTER)
                steps.define(var, boxing.take(given, layout, var in program.kept, code.require))
            state = code.stack(8)
            with code.inside(code.nested(True)) as body:
                code.store(state, code.call("PyEval_SaveThread", POINTER))
                self.translator.block(function.body)
                results = [steps.number(each) for each in function.result]
        self.results = list(map(layout_of, results))

        def resume() -> None:
            code.call("PyEval_RestoreThread", None, code.load(state, POINTER))

        def succeed() -> Value:
            resume()
            return boxing.pack(results, program.result_types)

        def give(name: str) -> Value:
            code.call("Py_IncRef", None, found := code.symbol(name))
            return found

        def refuse() -> Value:
            code.call("PyErr_Clear", None)
            return give("_Py_NotImplementedStruct")

        def fail() -> Value:
            resume()
            has_raised = code.call("PyErr_Occurred", POINTER) != 0  # as Ctrl-C does in a call of NumPy
            return code.branch(has_raised, lambda: [code.constant(0, POINTER)], lambda: [give("_Py_NoneStruct")])[0]

        lines = [*code.lines(procedure.prologue), *code.lines(body)]
        for label, ending in (("done", succeed), ("refused", refuse), ("failed", fail)):
            lines += finish(code, procedure, label, ending)
        code.define("kernel", POINTER, params, procedure, lines)
        self.text, self.may_bail_out = code.text(), code.may_bail_out


def compile_kernel(program: Program, inputs: Sequence[Layout], bind: Callable[[Callback], Any], threads: int) -> Native:
    """`bind` gives the Python function for a callback."""
    carried: dict[Carry, Layout] = {}
    while not (attempt := _Attempt(program, inputs, bind, threads, carried)).translator.is_consistent:
        pass
    library = link(attempt.text, "kernel")
    definition = _MethodDefinition(b"kernel", library["kernel"], _FAST_CALL, None)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    held = (*attempt.boxing.constants, library, definition)
    call = make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), held, None)
    return Native(call, attempt.results, attempt.may_bail_out)
