"""The workloads ported to autograd, PyTorch (eager) and JAX (jit), in the same dtypes.

`PEERS[tool](name, args)` returns a call of no arguments that computes the gradient.
Arguments are converted to the tool's own arrays beforehand, outside the timing.

What could not stay as written in workloads.py:

    workload        autograd                  torch               jax
    lstm, lotka     -                         -                   lax.scan
    gmm             gather, not assignment    -                   .at[].set
    transformer     swapaxes, not transpose   -                   -
    burgers         slices, not elements      slices              slices + fori_loop
    lennard_jones   all pairs at once         all pairs at once   all pairs at once
    garch           list, then vectorised     the same            lax.scan, then vectorised

The torch ports use its fused operators (losses, layer norm, attention, GELU), but keep
the LSTM cell written out. The JAX ports use jax.nn for softmax and logsumexp.
"""

import functools
import importlib.util
import types

import numpy as np
from workloads import WORKLOADS


def workloads_with(**replacements):
    """Load a private copy of workloads.py with some of its globals replaced."""
    spec = importlib.util.find_spec("workloads")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(replacements)
    return module


def shared_ports(xp, erf, **replacements):
    """Return the workloads over the NumPy-like module `xp`, with element loops removed."""
    w = workloads_with(np=xp, **replacements)
    scalar_math = types.SimpleNamespace(sqrt=xp.sqrt, log=xp.log, exp=xp.exp, erf=erf)
    w.black_scholes = workloads_with(math=scalar_math).black_scholes

    def burgers_step(u, nu, dt, dx):
        left, mid, right = u[:-2], u[1:-1], u[2:]
        change = nu * dt / dx**2 * (right - 2 * mid + left) - dt / (2 * dx) * mid * (right - left)
        return xp.concatenate([u[:1], mid + change, u[-1:]])

    def burgers(u, nu, target, steps, dt, dx):
        for _ in range(steps):
            u = burgers_step(u, nu, dt, dx)
        return xp.sum((u - target) ** 2)

    def lennard_jones(pos):
        eye = xp.eye(len(pos), dtype=pos.dtype)
        r2 = eye + sum((pos[:, k, None] - pos[:, k]) ** 2 for k in range(3))
        s6 = 1 / (r2 * r2 * r2)
        return 2 * xp.sum(s6 * s6 - s6)  # the diagonal has r2 = 1 and adds nothing

    def garch_nll(var, returns):
        return 0.5 * xp.sum(xp.log(var) + returns[1:] ** 2 / var)

    def garch(omega, alpha, beta, returns):
        var = [omega / (1 - alpha - beta)]
        for drive in omega + alpha * returns[:-1] ** 2:
            var.append(drive + beta * var[-1])
        return garch_nll(xp.stack(var[1:]), returns)

    for port in [burgers_step, burgers, lennard_jones, garch_nll, garch]:
        setattr(w, port.__name__, port)
    return w


def overlay(w, *ports):
    return {name: getattr(w, name) for name in WORKLOADS} | {f.__name__: f for f in ports}


@functools.cache
def autograd_ports():
    import autograd.numpy as anp
    from autograd.scipy.special import erf

    w = shared_ports(anp, erf)

    def gmm(alpha, mu, q, low, x, gamma, m):
        k, d = mu.shape
        cols, rows = np.triu_indices(d, 1)
        source = np.diag(np.arange(1, d + 1))
        source[rows, cols] = 1 + d + np.arange(len(rows))
        factor = anp.concatenate([np.zeros((k, 1)), anp.exp(q), low], axis=1)[:, source]
        return w.gmm_posterior(alpha, mu, q, factor, x, gamma, m)

    def garch(omega, alpha, beta, returns):
        var = [omega / (1 - alpha - beta)]
        for shock in returns[:-1] ** 2:  # cheaper here than indexing a traced array
            var.append(omega + alpha * shock + beta * var[-1])
        return w.garch_nll(anp.array(var[1:]), returns)

    def split_heads(x, heads):
        return anp.swapaxes(x.reshape(*x.shape[:2], heads, -1), 1, 2)

    def transformer(p, x, target, heads):
        h = w.layer_norm(x, p["gain1"], p["bias1"])
        q, k, v = (split_heads(h @ p[name], heads) for name in ["wq", "wk", "wv"])
        weights = w.softmax(q @ anp.swapaxes(k, 2, 3) / q.shape[-1] ** 0.5)
        x = x + anp.swapaxes(weights @ v, 1, 2).reshape(x.shape) @ p["wo"]
        h = w.layer_norm(x, p["gain2"], p["bias2"])
        x = x + w.gelu(h @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]
        return anp.mean((x - target) ** 2)

    return overlay(w, gmm, transformer, garch)


@functools.cache
def torch_ports():
    import torch
    import torch.nn.functional as F

    w = shared_ports(torch, torch.erf)

    def black_scholes(spot, strike, rate, vol, years):
        spread = vol * years.sqrt()
        d1 = ((spot / strike).log() + (rate + 0.5 * vol**2) * years) / spread
        cdf = torch.special.ndtr
        return spot * cdf(d1) - strike * (-rate * years).exp() * cdf(d1 - spread)

    def logistic(weights, b, x, y):
        return F.binary_cross_entropy_with_logits(x @ weights + b, y) + 0.01 * (weights @ weights)

    def lstm(p, xs, ys):
        h = c = xs.new_zeros(p["wh"].shape[1])
        loss = 0.0
        for x, y in zip(xs, ys, strict=True):
            i, f, o, g = (p["wx"] @ x + p["wh"] @ h + p["b"]).chunk(4)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            loss = loss + (p["out"] @ h - y) ** 2
        return loss / len(xs)

    def lotka_rhs(u, p):
        x, y = u.unbind()
        return torch.stack([p[0] * x - p[1] * x * y, p[2] * x * y - p[3] * y])

    def lotka(p, u, observed, dt):
        path, p = [u], p.unbind()
        for _ in range(len(observed)):
            path.append(w.rk4_step(lotka_rhs, path[-1], p, dt))
        return F.mse_loss(torch.stack(path[1:]), observed, reduction="sum")

    def mlp(p, x, labels):
        h1 = torch.addmm(p["b1"], x, p["w1"]).relu()
        h2 = torch.addmm(p["b2"], h1, p["w2"]).relu()
        return F.cross_entropy(torch.addmm(p["b3"], h2, p["w3"]), labels)

    def masked_chain(x, slope, target):
        return F.huber_loss(F.prelu(x, slope), target)

    def gmm(alpha, mu, q, low, x, gamma, m):
        cols, rows = torch.triu_indices(mu.shape[1], mu.shape[1], 1)
        factor = torch.diag_embed(q.exp())
        factor[:, rows, cols] = low
        z = (x - mu[:, None]) @ factor.mT
        beta = (alpha + q.sum(1))[:, None] - 0.5 * z.square().sum(2)
        likelihood = beta.logsumexp(0).sum() - len(x) * alpha.logsumexp(0)
        return likelihood - 0.5 * gamma**2 * factor.square().sum() + m * q.sum()

    def transformer(p, x, target, heads):
        h = F.layer_norm(x, x.shape[-1:], p["gain1"], p["bias1"])
        qkv = [(h @ p[k]).unflatten(-1, (heads, -1)).transpose(1, 2) for k in ["wq", "wk", "wv"]]
        x = x + F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2) @ p["wo"]
        h = F.layer_norm(x, x.shape[-1:], p["gain2"], p["bias2"])
        x = x + F.gelu(h @ p["w1"] + p["b1"], approximate="tanh") @ p["w2"] + p["b2"]
        return F.mse_loss(x, target)

    return overlay(w, black_scholes, logistic, lstm, lotka, mlp, masked_chain, gmm, transformer)


def configure_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every call is waited for


@functools.cache
def jax_ports():
    import jax
    import jax.numpy as jnp
    from jax import lax, nn

    configure_jax()
    logsumexp = functools.partial(nn.logsumexp, keepdims=True)
    w = shared_ports(jnp, lax.erf, sigmoid=nn.sigmoid, softmax=nn.softmax, logsumexp=logsumexp)

    def lstm(p, xs, ys):
        def step(state, x):
            h, c = state
            i, f, o, g = jnp.split(p["wx"] @ x + p["wh"] @ h + p["b"], 4)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
            h = nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), p["out"] @ h

        zeros = jnp.zeros(p["wh"].shape[1])
        return jnp.mean((lax.scan(step, (zeros, zeros), xs)[1] - ys) ** 2)

    def lotka(p, u0, observed, dt):
        def step(u, seen):
            u = w.rk4_step(w.lotka_rhs, u, p, dt)
            return u, jnp.sum((u - seen) ** 2)

        return lax.scan(step, u0, observed)[1].sum()

    def gmm(alpha, mu, q, low, x, gamma, m):
        cols, rows = np.triu_indices(mu.shape[1], 1)
        factor = jax.vmap(jnp.diag)(jnp.exp(q)).at[:, rows, cols].set(low)
        return w.gmm_posterior(alpha, mu, q, factor, x, gamma, m)

    def burgers(u0, nu, target, steps, dt, dx):
        u = lax.fori_loop(0, steps, lambda _, u: w.burgers_step(u, nu, dt, dx), u0)
        return jnp.sum((u - target) ** 2)

    def garch(omega, alpha, beta, returns):
        def step(var, shock):
            var = omega + alpha * shock + beta * var
            return var, var

        var = lax.scan(step, omega / (1 - alpha - beta), returns[:-1] ** 2)[1]
        return w.garch_nll(var, returns)

    return overlay(w, lstm, lotka, gmm, burgers, garch)


def convert(argnums, args, to_array):
    """Apply `to_array(value, is_differentiated)` to all but the constant Python numbers."""

    def one(arg, active):
        if isinstance(arg, dict):
            return {key: to_array(value, active) for key, value in arg.items()}
        if isinstance(arg, list):
            return [one(item, active) for item in arg]
        return to_array(np.asarray(arg), active) if active or np.ndim(arg) else arg

    return [one(arg, i in argnums) for i, arg in enumerate(args)]


def autograd_gradient(name, args):
    import autograd

    return functools.partial(autograd.grad(autograd_ports()[name], WORKLOADS[name].argnums), *args)


def torch_gradient(name, args):
    import torch

    fn = torch_ports()[name]
    args = convert(WORKLOADS[name].argnums, args, lambda a, active: torch.tensor(a, requires_grad=active))
    inputs = []
    for arg in (args[i] for i in WORKLOADS[name].argnums):
        inputs += [arg[key] for key in sorted(arg)] if isinstance(arg, dict) else [arg]
    return lambda: torch.autograd.grad(fn(*args), inputs)


def jax_gradient(name, args):
    return jitted(jax_ports()[name], WORKLOADS[name].argnums, args)


def jitted(port, argnums, args):
    import jax

    configure_jax()
    gradient = jax.grad(port, argnums)
    args = convert(argnums, args, lambda a, _: jax.numpy.asarray(a))
    static = [i for i, arg in enumerate(args) if isinstance(arg, (int, float))]
    compiled = jax.jit(gradient, static_argnums=static)

    def call():
        result = compiled(*args)
        first = result[0]  # all outputs of one computation become ready together
        while isinstance(first, (dict, list)):
            first = next(iter(first.values())) if isinstance(first, dict) else first[0]
        first.block_until_ready()
        return result

    return call


PEERS = {"autograd": autograd_gradient, "torch": torch_gradient, "jax": jax_gradient}
