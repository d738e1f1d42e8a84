"""The last passes, which only choose how the work is spelled. The first call's sizes guide them."""

from __future__ import annotations

import importlib.util
from typing import Any

from ..codegen.blocks import run_in_blocks
from ..codegen.buffers import LARGE, measure_inputs, reuse_buffers
from ..codegen.contractions import contract
from ..codegen.device import fit_to_cupy
from ..codegen.lifetimes import large_arrays
from ..codegen.masks import spell_large_masks
from ..codegen.module import Tuning
from ..codegen.namespace import Namespace
from ..codegen.python_floats import use_python_floats
from ..frontend.inputs import Inputs
from ..ir.nodes import Function, Loop, Var, operations, walk
from ..jit.interrupts import deferring_interrupt
from ..runtime.errors import MissingExtra
from ..transforms.invariants import hoist_invariants, postpone_results
from ..transforms.optimise import run_pass, run_passes, settings
from ..transforms.sizes import Sizes
from ..transforms.updates import merge_updates
from .heap import reserve_room


def tune(inputs: Inputs, jit: bool, function: Function, namespace: Namespace) -> Tuning:
    if any(isinstance(node, Loop) for node in walk(function.body)):
        run_pass("invariants", hoist_invariants, function)
        run_passes(function, ["dead_code", "simplify", "dead_code"])
    run_pass("updates", merge_updates, function)
    if inputs.prologue.device:
        fit_to_cupy(function)
    sizes, tuning = sizes_of(function, inputs), Tuning()
    has_large = any(sizes.elements(var) >= LARGE for op in operations(function.body) for var in op.results)
    if has_large:
        run_pass("buffers", measure_inputs, function, sizes)
        run_pass("invariants", postpone_results, function)
    if jit and inputs.prologue.device:
        from ..jit.cuda.outlining import outline_for_device

        tuning = outline_for_device(function, sizes, namespace)
    elif jit:
        _require_numba()
        from ..jit.outlining import outline

        tuning = outline(function, sizes, namespace)
    run_pass("blocks", run_in_blocks, function, sizes)
    run_pass("contractions", contract, function, sizes)
    run_pass("masks", spell_large_masks, function, sizes)
    if has_large:
        run_passes(function, ["dead_code"])
        run_pass("buffers", reuse_buffers, function, sizes)
        tuning.large = run_pass("buffers", large_arrays, function, sizes) or {}
    run_pass("floats", use_python_floats, function, sizes)
    if has_large and not inputs.prologue.device:
        reserve_room()
    return tuning


def sizes_of(function: Function, inputs: Inputs) -> Sizes:
    def example(key: Any) -> Any:
        return ((inputs.known.get(key) if isinstance(key, Var) else inputs.length(key)) or ("", None))[1]

    return Sizes(function, example, settings.magnify)


def _require_numba() -> None:
    try:
        with deferring_interrupt():
            importlib.import_module("numba")
    except ImportError as error:
        raise MissingExtra(
            f"jit=True needs Numba, which could not be imported ({error})",
            remedy="Install it with `pip install numba` (the extra tangent-diff[jit]), or leave jit=True out.",
        ) from None
