"""The workloads in JAX, and the sparse ones in asdex. They keep their own array types."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from matrices.workloads import over


def from_bcoo(a):
    return scipy.sparse.coo_array((np.array(a.data), np.array(a.indices).T), a.shape)


def ports(name, w, tool):
    lib, m, (x, *rest) = importlib.import_module(tool), over(jnp), jax.device_put(w.args)

    def port(df, *args, unwrap=None):
        compiled = jax.jit(df)
        return lambda: (lambda: jax.block_until_ready(compiled(*args)), unwrap)

    def columns(p, forces):  # one at a time: XLA runs this loop much faster than that of jacfwd
        def path(p):
            return jax.lax.scan(lambda s, f: (s := m.duffing_step(*s, f, p), s[0]), (1.0, 0.0), forces)[1]

        return jax.lax.map(lambda unit: jax.jvp(path, (p,), (unit,))[1], jnp.eye(6)).T

    def blocks(x, where):  # told the structure: a 2 x 12 block for each observation, and no matrix
        return jax.vmap(jax.jacrev(lambda a: jnp.stack(m.project(a[:9], a[9:]))))(x[where])

    def lagrangian(z, multipliers):
        return jnp.sum(jax.vmap(m.stage)(z.reshape(-1, 5)[:-1], z.reshape(-1, 5)[1:], multipliers))

    if tool == "jax" and name == "per_example":
        yield "", port(jax.vmap(jax.grad(m.example_loss), (None, 0, 0)), x, *rest)
    elif tool == "jax" and name == "pinn":
        yield "", port(jax.grad(m.pinn(jax.vmap(jax.grad(jax.grad(m.network, 1), 1), (None, 0)))), x, *rest)
    elif tool == "jax" and w.kind == "batched":
        ports = {"curve_fit": jax.jacfwd(m.curve_fit), "dense_hessian": jax.hessian(m.dense_hessian)}
        yield "", port(ports.get(name, columns), x, *rest)
    elif tool == "jax" and name == "bundle":
        where = np.hstack([9 * w.args[1][:, None] + np.arange(9), 144 + 3 * w.args[2][:, None] + np.arange(3)])
        layout = np.repeat(where, 2, axis=0).ravel(), 12 * np.arange(4001)
        yield (
            ":blocks",
            port(blocks, x, jnp.array(where), unwrap=lambda a: scipy.sparse.csr_array((np.ravel(a), *layout))),
        )
    elif tool == "asdex" and w.kind == "sparse":  # indices must be constants to it; multipliers must not
        f, args = (lagrangian, (x, *rest)) if name == "trajectory" else (lambda x: vars(m)[name](x, *w.args[1:]), (x,))
        yield "", lambda: port(getattr(lib, w.derivative)(f, *args), *args, unwrap=from_bcoo)()
