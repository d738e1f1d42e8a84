"""Two other ways to write each workload, as other people would. A gradient's speed should not depend on which."""

import math

import numpy as np
import workloads
from workloads import WORKLOADS, layer_norm, logsumexp, sigmoid, softmax

RESPELLINGS = {}


def respells(name, *extra, arguments=lambda *args: args, argnums=None):
    """The function takes the workload's own arguments, as `arguments` rearranges them, and then `extra`."""
    original = WORKLOADS[name]

    def register(fn):
        def make_args(scale=1):
            return *arguments(*original.make_args(scale)), *extra

        spelled = original._replace(fn=fn, make_args=make_args, argnums=argnums or original.argnums)
        RESPELLINGS[f"{name}/{fn.__name__}"] = spelled
        return fn

    return register


def normal_cdf(x):
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@respells("black_scholes")
def with_helper(s, k, r, sigma, t):
    d1 = (math.log(s / k) + (r + sigma * sigma / 2) * t) / (sigma * t**0.5)
    d2 = d1 - sigma * t**0.5
    return s * normal_cdf(d1) - k * math.exp(-r * t) * normal_cdf(d2)


@respells("black_scholes", "call")
def call_or_put(spot, strike, rate, vol, years, kind):
    sign = 1 if kind == "call" else -1
    forward, spread = spot * math.exp(rate * years), vol * math.sqrt(years)
    d1 = math.log(forward / strike) / spread + spread / 2
    price = forward * normal_cdf(sign * d1) - strike * normal_cdf(sign * (d1 - spread))
    return sign * price * math.exp(-rate * years)


@respells("rosenbrock", 1.0, 100.0)
def with_constants(x, a, b):
    head, tail = x[:-1], x[1:]
    return (b * np.square(tail - np.square(head)) + np.square(a - head)).sum()


@respells("rosenbrock")
def by_residuals(x):
    curve = 10 * (x[1:] - x[:-1] * x[:-1])
    line = 1 - x[:-1]
    return np.dot(curve, curve) + np.dot(line, line)


@respells("logistic", 0.01)
def with_methods(w, b, x, y, decay):
    p = 1.0 / (1.0 + np.exp(-(x.dot(w) + b)))
    losses = -y * np.log(p) - (1 - y) * np.log(1 - p)
    return losses.mean() + decay * w.dot(w)


@respells("logistic")
def from_logits(w, b, x, y):
    z = np.dot(x, w) + b
    return np.sum(np.logaddexp(0, z) - y * z) / len(y) + 0.01 * np.linalg.norm(w) ** 2


@respells("lstm")
def split_gates(params, xs, ys):
    h = c = np.zeros(params["wh"].shape[1])
    loss = 0
    for x, y in zip(xs, ys, strict=True):
        i, f, o, g = np.split(params["wx"].dot(x) + params["wh"].dot(h) + params["b"], 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        loss = loss + (np.dot(params["out"], h) - y) ** 2
    return loss / len(ys)


def lstm_cell(params, x, h, c):
    n = len(h)
    z = params["wx"] @ x + params["wh"] @ h + params["b"]
    gates = sigmoid(z[: 3 * n])
    c = gates[n : 2 * n] * c + gates[:n] * np.tanh(z[3 * n :])
    return gates[2 * n :] * np.tanh(c), c


@respells("lstm")
def collected_outputs(params, xs, ys):
    h, c = np.zeros_like(params["out"]), np.zeros_like(params["out"])
    outputs = []
    for x in xs:
        h, c = lstm_cell(params, x, h, c)
        outputs.append(h @ params["out"])
    return np.mean((np.array(outputs) - ys) ** 2)


def filled_rhs(u, p):
    du = np.empty(2)
    du[0] = p[0] * u[0] - p[1] * u[0] * u[1]
    du[1] = p[2] * u[0] * u[1] - p[3] * u[1]
    return du


@respells("lotka")
def filled_vector(p, u0, observed, dt):
    u, loss = u0, 0.0
    for target in observed:
        u = workloads.rk4_step(filled_rhs, u, p, dt)
        error = u - target
        loss += error @ error
    return loss


def unpacked_rhs(u, p):
    prey, predators = u
    a, b, c, d = p
    du = np.zeros_like(u)
    du[0] = prey * (a - b * predators)
    du[1] = predators * (c * prey - d)
    return du


@respells("lotka")
def updated_in_place(p, u0, observed, dt):
    u, loss = u0.copy(), 0.0
    for t in range(observed.shape[0]):
        k1 = unpacked_rhs(u, p)
        k2 = unpacked_rhs(u + dt / 2 * k1, p)
        k3 = unpacked_rhs(u + dt / 2 * k2, p)
        k4 = unpacked_rhs(u + dt * k3, p)
        u += dt * (k1 + 2 * k2 + 2 * k3 + k4) / 6
        loss += np.square(u - observed[t]).sum()
    return loss


def as_layers(params, *rest):
    return [[params[f"w{k}"], params[f"b{k}"]] for k in (1, 2, 3)], *rest


@respells("mlp", arguments=as_layers)
def list_of_layers(layers, x, labels):
    for w, b in layers[:-1]:
        x = np.dot(x, w) + b
        x = x * (x > 0)
    w, b = layers[-1]
    probabilities = softmax(np.dot(x, w) + b)
    return -np.log(probabilities[np.arange(len(x)), labels]).mean()


def relu(x):
    return np.where(x > 0, x, 0)


@respells("mlp")
def one_hot(params, x, labels):
    h = relu(relu(x @ params["w1"] + params["b1"]) @ params["w2"] + params["b2"])
    logits = h @ params["w3"] + params["b3"]
    targets = np.eye(logits.shape[1], dtype=logits.dtype)[labels]
    return -np.sum(targets * (logits - logsumexp(logits, -1))) / len(x)


@respells("masked_chain", 1.0)
def with_threshold(x, slope, target, delta):
    error = np.where(x >= 0, x, x * slope) - target
    losses = np.where(np.abs(error) < delta, error * error / 2, delta * (np.abs(error) - delta / 2))
    return losses.mean()


@respells("masked_chain")
def by_extremes(x, slope, target):
    size = np.abs(np.maximum(x, 0) + slope * np.minimum(x, 0) - target)
    quadratic = np.minimum(size, 1)
    return np.mean(0.5 * quadratic**2 + (size - quadratic))


def precision_factors(q, low):
    k, d = q.shape
    factors = np.exp(q)[:, :, None] * np.eye(d)
    cols, rows = np.triu_indices(d, 1)
    factors[:, rows, cols] = low
    return factors


@respells("gmm")
def with_einsum(alpha, mu, q, low, x, gamma, m):
    factors = precision_factors(q, low)
    z = np.einsum("kij,knj->kni", factors, x[None] - mu[:, None])
    beta = (alpha + q.sum(1))[:, None] - np.einsum("kni,kni->kn", z, z) / 2
    likelihood = logsumexp(beta, 0).sum() - x.shape[0] * logsumexp(alpha, 0).sum()
    return likelihood - gamma**2 / 2 * np.square(factors).sum() + m * q.sum()


@respells("gmm")
def points_first(alpha, mu, q, low, x, gamma, m):
    factors = precision_factors(q, low)
    z = np.matmul(x - mu[:, np.newaxis], factors.swapaxes(1, 2))
    log_weights = alpha - np.log(np.exp(alpha).sum())
    joint = log_weights + q.sum(axis=-1) - 0.5 * (z * z).sum(axis=-1).T
    return np.sum(logsumexp(joint, 1)) - 0.5 * gamma * gamma * np.sum(factors * factors) + m * np.sum(q)


def normalised(x, gain, bias, eps=1e-5):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) + bias


@respells("transformer")
def by_variance(params, x, target, heads):
    batch, length, width = x.shape
    h = normalised(x, params["gain1"], params["bias1"])
    q, k, v = [(h @ params[name]).reshape(batch, length, heads, -1).swapaxes(1, 2) for name in ("wq", "wk", "wv")]
    scores = np.matmul(q, k.swapaxes(-1, -2)) * (width // heads) ** -0.5
    x = x + np.matmul(softmax(scores), v).swapaxes(1, 2).reshape(batch, length, width) @ params["wo"]
    h = normalised(x, params["gain2"], params["bias2"]) @ params["w1"] + params["b1"]
    h = h * 0.5 * (1.0 + np.tanh(0.7978845608 * h * (1.0 + 0.044715 * h * h)))
    return np.square(x + h @ params["w2"] + params["b2"] - target).mean()


@respells("transformer")
def einsum_attention(params, x, target, heads):
    h = layer_norm(x, params["gain1"], params["bias1"])
    q, k, v = (np.reshape(h @ params[name], (*x.shape[:2], heads, -1)) for name in ("wq", "wk", "wv"))
    weights = softmax(np.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(q.shape[-1]))
    x = x + np.einsum("bhij,bjhd->bihd", weights, v).reshape(x.shape) @ params["wo"]
    h = layer_norm(x, params["gain2"], params["bias2"])
    error = x + workloads.gelu(h @ params["w1"] + params["b1"]) @ params["w2"] + params["b2"] - target
    return np.sum(error * error) / error.size


@respells("burgers")
def copied_each_step(u0, nu, target, steps, dt, dx):
    u = u0.copy()
    for _ in range(steps):
        old = u.copy()
        for i in range(1, len(u) - 1):
            left, here, right = old[i - 1], old[i], old[i + 1]
            u[i] = here - here * dt / (2 * dx) * (right - left) + nu * dt / dx**2 * (right - 2 * here + left)
    return ((u - target) ** 2).sum()


@respells("burgers")
def by_rates(u0, nu, target, steps, dt, dx):
    u = np.array(u0)
    for _ in range(steps):
        rate = np.zeros_like(u)
        for i in range(1, u.size - 1):
            rate[i] = nu * (u[i - 1] - 2 * u[i] + u[i + 1]) / (dx * dx) - 0.5 * u[i] * (u[i + 1] - u[i - 1]) / dx
        u = u + dt * rate
    return np.dot(u - target, u - target)


@respells("lennard_jones", 1.0, 1.0)
def later_partners(pos, epsilon, sigma):
    n, energy = pos.shape[0], 0
    for i in range(n - 1):
        for j in range(i + 1, n):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            s2 = sigma**2 / (dx * dx + dy * dy + dz * dz)
            s6 = s2 * s2 * s2
            energy += 4 * epsilon * s6 * (s6 - 1)
    return energy


@respells("lennard_jones")
def by_rows(pos):
    energy = 0.0
    for i in range(len(pos)):
        for j in range(i):
            r = np.linalg.norm(pos[i] - pos[j])
            energy += 4 * (r**-12 - r**-6)
    return energy


@respells("garch")
def running_variance(omega, alpha, beta, returns):
    var, previous, nll = omega / (1 - alpha - beta), returns[0], 0
    for r in returns[1:]:
        var = omega + alpha * previous * previous + beta * var
        nll += (math.log(var) + r * r / var) / 2
        previous = r
    return nll


@respells("garch")
def appended_variances(omega, alpha, beta, returns):
    variances = [omega / (1 - alpha - beta)]
    for r in returns[:-1]:
        variances.append(omega + alpha * r**2 + beta * variances[-1])
    var = np.array(variances)[1:]
    return 0.5 * np.sum(np.log(var) + returns[1:] ** 2 / var)
