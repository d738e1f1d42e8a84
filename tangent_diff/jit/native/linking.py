"""Compiles LLVM's text for this processor, and links it with Python, NumPy and the support routines."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from . import disk
from .support import POOL_SIZE, ROUTINES, support_text

# Places in NumPy's table of C functions, which its ABI fixes.
_NUMPY = {"Type": 2, "Scalar": 60, "Pack": 65, "NewFromDescr": 94, "EquivTypes": 182, "SetBaseObject": 282}
_LIBRARIES, _LOCK = itertools.count(), threading.RLock()


class Processor(NamedTuple):
    name: str
    features: str
    lanes: int  # of float64
    has_masks: bool  # the last, partial vector of a loop costs no more than the others


@functools.cache
def processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # some systems do not tell
        features = llvm.FeatureMap()
    has_masks = all(features.get(f"avx512{name}") for name in ("f", "vl", "bw", "dq"))
    lanes = 8 if has_masks else 4
    return Processor(llvm.get_host_cpu_name(), features.flatten(), lanes, has_masks)


@functools.cache
def _machine(target: Processor) -> Any:
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(target.name, target.features, opt=2, codemodel="jitdefault", jit=True)


def _machine_code(text: str) -> bytes:
    target = processor()
    key = repr((llvm.llvm_version_info, llvm.get_process_triple(), target, text))
    if (found := disk.load(key)) is None:
        machine = _machine(target)
        with llvm.parse_assembly(text) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            disk.save(key, found := machine.emit_object(module))
    return found


@functools.cache
def _engine() -> Any:
    processor()
    return _forever(llvm.create_lljit_compiler(suppress_errors=True))


def _forever(held: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
    return held


def _address(name: str) -> int:
    if name.startswith("td_"):
        return _support()[name]
    if name.startswith("PyArray_"):
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        table = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        return ctypes.c_size_t.from_address(table + 8 * _NUMPY[name.removeprefix("PyArray_")]).value
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def link(text: str, *exported: str) -> Any:
    """A mapping from the exported names to their addresses. The code is unloaded when it is dropped."""
    with _LOCK:
        builder = llvm.JITLibraryBuilder().add_object_img(_machine_code(text)).add_current_process()
        for name in set(re.findall(r"^(?:declare \w+ )?@((?:td_|_?Py)\w+)", text, re.MULTILINE)).difference(exported):
            builder.import_symbol(name, _address(name))
        for name in exported:
            builder.export_symbol(name)
        return builder.link(_engine(), f"library_{next(_LIBRARIES)}")


@functools.cache
def _support() -> Any:
    """It is never unloaded: threads run in it, and arrays need it to be freed."""
    library = _forever(link(support_text(), "td_pool", *ROUTINES))
    if hasattr(os, "register_at_fork"):  # a child has none of the workers
        os.register_at_fork(after_in_child=functools.partial(ctypes.memset, library["td_pool"], 0, POOL_SIZE))
    return library
