"""Source-to-source differentiation of Python, NumPy and CuPy code."""

import importlib
from types import ModuleType

from .api import (
    adjoint,
    checkpoint,
    checkpointed,
    debug_nans,
    elementwise_grad,
    export,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    laplacian,
    on_grad,
    source,
    sparsity,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from .checking import check_grads
from .runtime.errors import DifferentiationError
from .solvers.theorem import implicit

__version__ = "0.2.0"

__all__ = [
    "DifferentiationError",
    "adjoint",
    "check_grads",
    "checkpoint",
    "checkpointed",
    "debug_nans",
    "elementwise_grad",
    "export",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "jacobian",
    "jvp",
    "laplacian",
    "on_grad",
    "source",
    "sparsity",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

_SUBMODULES = ("nn", "optim", "parallel", "tree")
# What other libraries' names become here.
_INSTEAD = {
    "jit": "Write grad(f, jit=True).",
    "jacfwd": 'Write jacobian(f, mode="forward").',
    "jacrev": 'Write jacobian(f, mode="reverse").',
    "numpy": "Use NumPy itself.",
    "custom_vjp": "Use @adjoint.",
    "custom_jvp": "Use @adjoint.",
}


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}. {_INSTEAD.get(name, '')}".removesuffix(". "))
