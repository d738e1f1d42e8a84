"""The sparse workloads in CasADi: on its virtual machine, or as C through gcc. Both are called on ready buffers."""

import contextlib
import functools
import tempfile
import types

import casadi as ca
import numpy as np
import scipy.sparse

from matrices.workloads import over


def ports(name, w, in_c):
    xp = types.SimpleNamespace(array=ca.vcat, sum=ca.sum1, sin=ca.sin, cos=ca.cos, sqrt=ca.sqrt)
    m, rest = over(xp), w.args[1:]
    flags = {"flags": ["-O3", "-march=native"], "cleanup": False}
    gcc = {"jit": in_c, "compiler": "shell", "jit_cleanup": False, "jit_options": flags}

    def small(f, *sizes):
        symbols = [ca.SX.sym(f"a{k}", size) for k, size in enumerate(sizes)]
        return ca.Function("f", symbols, [f(*symbols)])

    def model(x, data):
        if name == "brusselator":
            u, v, cells = x[:2500], x[2500:], np.arange(2500).reshape(50, 50)
            near = [np.roll(cells, k, axis).ravel().tolist() for axis in (0, 1) for k in (1, -1)]
            du, dv = (5.0 * (sum(a[k] for k in near) - 4 * a) for a in (u, v))
            return ca.vertcat(1.0 + u * u * v - 4.4 * u + du, 3.4 * u - u * u * v + dv)
        if name == "bundle":
            cameras, points = x[:144].reshape((9, -1))[:, rest[0]], x[144:].reshape((3, -1))[:, rest[1]]
            return ca.vec(small(lambda c, p: ca.vcat(m.project(c, p)), 9, 3).map(2000)(cameras, points) - rest[2].T)
        knots = x.reshape((5, -1))
        return ca.sum2(small(m.stage, 5, 5, 4).map(100)(knots[:, :-1], knots[:, 1:], data.reshape((4, -1))))

    def build():
        inputs = [w.args[0], np.ravel(rest[0]).astype(float) if rest else np.zeros(1)]
        x, data = (ca.MX.sym(f"x{k}", len(each)) for k, each in enumerate(inputs))
        d = model(x, data)
        if not in_c:  # one flat graph of scalars suits the virtual machine
            f, x, data = ca.Function("f", [x, data], [d]), ca.SX.sym("x", x.numel()), ca.SX.sym("d", data.numel())
            d = f.expand()(x, data)
        d = ca.hessian(d, x)[0] if w.derivative == "hessian" else ca.jacobian(d, x)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            df = ca.Function("df", [x, data], [d], gcc)
        (buffer, run), values = df.buffer(), np.zeros(d.nnz())
        for k, each in enumerate(inputs):
            buffer.set_arg(k, memoryview(each))
        buffer.set_res(0, memoryview(values))
        call = functools.partial(run)
        call.kept = df, buffer, inputs, values  # CasADi holds only their addresses
        return call, lambda _: scipy.sparse.csr_array(ca.DM(d.sparsity(), values).sparse())

    if w.kind == "sparse":
        yield "", build
