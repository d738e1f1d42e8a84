"""Each tool yields (spelling, build). `build()` gives the call to time, and what unwraps its result."""

import functools
import importlib

import numpy as np
from scipy.optimize._numdiff import approx_derivative, group_columns

import tangent_diff as td
from matrices.checking import plain
from matrices.workloads import network, pinn

OURS = ["tangent_diff", "tangent_diff_jit"]
PEERS = ["jax", "asdex", "casadi", "casadi_c"]


def ours(name, w, jit):
    def build():
        if name == "pinn":
            df = td.grad(pinn(td.vmap(td.grad(td.grad(network, 1), 1), in_axes=(None, 0))), jit=jit)
        elif name == "per_example":
            df = td.vmap(td.grad(w.fn), in_axes=(None, 0, 0), jit=jit)
        else:
            df = getattr(td, w.derivative)(w.fn, jit=jit, sparse=w.kind == "sparse")
        if w.kind == "sparse":  # zeros in the first call would show a pattern that is read off values
            df(w.args[0] * (abs(np.linspace(-3, 3, w.args[0].size)) > 1), *w.args[1:])
        return functools.partial(df, *w.args), None

    yield "", build


def differences(name, w):
    """SciPy's one-sided differences, given the pattern, its colours and the value. A Hessian's are of our gradient."""

    def build():
        x, *rest = w.args
        f, pattern = td.grad(w.fn) if w.derivative == "hessian" else w.fn, getattr(td, w.derivative)(w.fn)
        pattern = td.sparsity(pattern, *w.args)
        options = {"method": "2-point", "f0": f(*w.args), "sparsity": (pattern, group_columns(pattern)), "args": rest}
        return functools.partial(approx_derivative, f, x, **options), None

    if w.kind == "sparse":
        yield "", build


def peer(module, **options):
    return lambda name, w: importlib.import_module(f"matrices.{module}").ports(name, w, **options)


TOOLS = {
    "primal": lambda name, w: [("", lambda: (functools.partial(plain(w), w.args[0]), None))],
    **{tool: functools.partial(ours, jit=tool.endswith("jit")) for tool in OURS},
    "scipy": differences,
    **{tool: peer("jax_ports", tool=tool) for tool in ["jax", "asdex"]},
    **{tool: peer("casadi_ports", in_c=tool == "casadi_c") for tool in ["casadi", "casadi_c"]},
}
