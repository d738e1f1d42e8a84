"""Records all that can be seen of a value, and tells how two records differ."""

import functools
import types
from typing import Any

import numpy as np

Snapshot = dict[str, tuple[str, Any]]  # {path: (type, contents)}
_NUMBERS = (bool, int, float, complex, np.generic, np.ndarray)


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {f"[{key!r}]": child for key, child in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{k}]": child for k, child in enumerate(value)}
    if isinstance(value, types.MethodType):
        return {".__self__": value.__self__}
    if isinstance(value, functools.partial):
        return {".func": value.func, ".args": value.args}
    if isinstance(value, types.FunctionType):
        return {f".cell{k}": cell.cell_contents for k, cell in enumerate(value.__closure__ or ())}
    return {f".{name}": child for name, child in vars(value).items()} if _is_instance(value) else {}


def _is_instance(value: Any) -> bool:
    return type(value).__module__.startswith("program_")


def _has_identity(value: Any) -> bool:
    return isinstance(value, dict | list | np.ndarray) or _is_instance(value)


def places(value: Any, path: str = "", found: dict | None = None) -> dict[int, tuple[str, Any]]:
    """{id: (first path, object)} for what can change. It keeps the objects alive, so that no id is used again."""
    found = {} if found is None else found
    if id(value) not in found:
        if _has_identity(value):
            found[id(value)] = path, value
        for step, child in _children(value).items():
            places(child, path + step, found)
    return found


def snapshot(root: Any, before: dict[int, tuple[str, Any]] | None = None) -> Snapshot:
    """Given the `places` from before the call, it also records which objects are old and which are the same."""
    found: Snapshot = {}
    visited: dict[int, str] = {}

    def visit(value: Any, path: str) -> None:
        if _has_identity(value) and (before is not None or _is_instance(value)):
            if id(value) in visited:
                found[path] = "identity", f"the same as {visited[id(value)]}"
                return
            visited[id(value)] = path
            if before is not None:
                found[f"id({path})"] = "identity", f"the old {before[id(value)][0]}" if id(value) in before else "new"
        kind, children = type(value).__name__, _children(value)
        if isinstance(value, np.ndarray):
            found[path] = f"array of {value.dtype}", value.copy()
        elif isinstance(value, _NUMBERS):
            found[path] = f"np.{kind}" if isinstance(value, np.generic) else kind, value
        elif isinstance(value, types.GeneratorType):
            found[path] = kind, repr(list(value))
        elif isinstance(value, str | bytes | np.dtype):
            found[path] = kind, repr(value)
        else:
            found[path] = kind, f"{getattr(value, '__name__', '')}({' '.join(children)})"
        for step, child in children.items():
            visit(child, path + step)

    visit(root, "")
    return found


def _equal(got: Any, want: Any, tolerance: float) -> bool:
    if isinstance(got, str) or isinstance(want, str):
        return isinstance(got, str) and isinstance(want, str) and got == want
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return False
    if want.dtype.kind not in "fc" or got.dtype.kind == "O":
        return bool(np.all(got == want))
    tolerance = max(tolerance, 8 * float(np.finfo(want.dtype).eps))
    return bool(np.all(got == want)) or np.allclose(got, want, tolerance, tolerance, equal_nan=True)


def difference(got: Snapshot, want: Snapshot, tolerance: float) -> tuple[str, str] | None:
    """("contents", "identity" or "type", the details). Contents come first, since they matter most."""
    found = {}
    for path, (kind, contents) in want.items():
        got_kind, got_contents = got.get(path, ("nothing", ""))
        if not _equal(got_contents, contents, tolerance):
            aspect = "identity" if "identity" in (kind, got_kind) else "contents"
        elif kind != got_kind:
            aspect = "type"
        else:
            continue
        found.setdefault(aspect, f"{path or 'it'}: got {got_kind} {got_contents}, want {kind} {contents}")
    return min(found.items(), default=None)
