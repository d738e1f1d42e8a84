"""The last passes, which choose among equivalent forms of the code by the sizes of the first call."""

from __future__ import annotations

import importlib.util

from ..analysis.sizes import LARGE, FirstCall
from ..codegen.device import fit_to_cupy
from ..codegen.lifetimes import large_arrays
from ..codegen.module import Tuning
from ..codegen.namespace import Namespace
from ..frontend.inputs import Inputs
from ..runtime.errors import MissingExtra
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from .allocator import reserve_room


def first_call(inputs: Inputs, jit: bool) -> FirstCall:
    questions = inputs.example, inputs.is_between, inputs.are_equal
    return FirstCall(*questions, pipeline.settings.magnify, inputs.prologue.device, jit)


def tune(rw: Rewriter, namespace: Namespace) -> Tuning:
    assert rw.first_call is not None
    device, tuning = rw.first_call.device, Tuning()
    pipeline.run(rw, pipeline.Stage.TUNE)
    if device:
        fit_to_cupy(rw)
    if rw.first_call.jit and device:
        from ..jit.cuda.outlining import outline_for_device

        tuning = outline_for_device(rw, namespace)
    elif rw.first_call.jit:
        _require_llvmlite()
        from ..jit.outlining import outline

        tuning = outline(rw, namespace)
    pipeline.run(rw, pipeline.Stage.SPELL)
    if rw.sizes.most >= LARGE and "buffers" not in pipeline.settings.disabled:
        tuning.large = large_arrays(rw.function, rw.sizes)
    if not device and (rw.sizes.most >= LARGE or tuning.definitions):  # a kernel's tapes come from the same heap
        reserve_room()
    return tuning


def _require_llvmlite() -> None:
    try:
        importlib.import_module("llvmlite.binding")
    except (ImportError, OSError) as error:
        raise MissingExtra(
            f"jit=True needs llvmlite, which could not be imported ({error})",
            remedy="Install it with `pip install llvmlite` (the extra tangent-diff[jit]), or leave jit=True out.",
        ) from None
