"""Whole programs, written the way their fields write them, with no concession to differentiation."""

import functools
import io
import itertools
import math
import operator
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from case import Case
from numpy.linalg import inv, norm
from scipy import special, stats

LOG = io.StringIO()


def normal(*shapes, scale=1.0):
    return lambda rng: tuple(scale * rng.normal(size=shape) for shape in shapes)


# Statistics


class KalmanFilter:
    def __init__(self, dt, q, r):
        self.F = np.array([[1, dt], [0, 1]])
        self.H = np.array([[1.0, 0.0]])
        self.Q = q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        self.R = np.eye(1) * r
        self.x = np.zeros((2, 1))
        self.P = np.eye(2)
        self.log_likelihood = 0.0

    def predict(self):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q

    def update(self, z):
        y = z - self.H @ self.x
        S = self.H @ self.P @ self.H.T + self.R
        K = self.P @ self.H.T @ inv(S)
        self.x += K @ y
        self.P -= K @ self.H @ self.P
        self.log_likelihood -= 0.5 * (np.log(np.linalg.det(2 * np.pi * S)) + (y.T @ inv(S) @ y).item())


def kalman_filter(theta, measurements):
    kf = KalmanFilter(*np.exp(theta))
    for z in measurements:
        kf.predict()
        if np.isnan(z):
            continue
        kf.update(z)
    return -kf.log_likelihood


def gp_marginal_likelihood(hyper, X, y):
    def kernel(A, B):
        A, B = A / np.exp(hyper["log_length"]), B / np.exp(hyper["log_length"])
        sqdist = np.sum(A**2, 1).reshape(-1, 1) + np.sum(B**2, 1) - 2 * A.dot(B.T)
        return hyper["amplitude"] ** 2 * np.exp(-0.5 * sqdist)

    K = kernel(X, X)
    K[np.diag_indices_from(K)] += hyper["noise"] ** 2
    L = np.linalg.cholesky(K)
    alpha = scipy.linalg.cho_solve((L, True), y)
    return 0.5 * y @ alpha + np.log(np.diag(L)).sum() + len(y) / 2 * np.log(2 * np.pi)


def hmm_forward(transition_logits, means, observations):
    log_A = transition_logits - special.logsumexp(transition_logits, axis=1, keepdims=True)
    T, K = len(observations), len(means)
    log_B = stats.norm.logpdf(observations[:, None], loc=means, scale=0.8)
    log_alpha = np.empty((T, K))
    log_alpha[0] = log_B[0] - np.log(K)
    for t in range(1, T):
        for j in range(K):
            log_alpha[t, j] = special.logsumexp(log_alpha[t - 1] + log_A[:, j]) + log_B[t, j]
    return special.logsumexp(log_alpha[-1])


Mixture = namedtuple("Mixture", "logits means factors")


def gaussian_mixture(model, data):
    n, d = data.shape
    columns = []
    for log_weight, mean, factor in zip(special.log_softmax(model.logits), model.means, model.factors):
        cov = factor @ factor.T + 0.5 * np.identity(d)
        _, logdet = np.linalg.slogdet(cov)
        centred = data - mean
        mahalanobis = np.einsum("ni,in->n", centred, np.linalg.solve(cov, centred.T))
        columns.append(log_weight - 0.5 * (mahalanobis + logdet + d * math.log(math.tau)))
    return -np.logaddexp.reduce(np.column_stack(columns), axis=1).sum() / n


def negative_binomial_regression(params, X, counts):
    *beta, log_dispersion = params
    r = np.exp(log_dispersion)
    mu = np.exp(np.c_[np.ones(len(X)), X] @ np.asarray(beta))
    p = r / (r + mu)
    loglik = special.gammaln(counts + r) - special.gammaln(r) - special.gammaln(counts + 1)
    loglik += r * np.log(p) + special.xlog1py(counts, -p)
    prior = stats.gamma.logpdf(r, a=2.0, scale=1.5)
    return -(loglik.sum() + prior)


def sinkhorn(x, y, epsilon=0.8, max_iter=200):
    cost = ((x[:, None] - y[None]) ** 2).sum(axis=2)
    K = np.exp(-cost / epsilon)
    a, b = np.full(len(x), 1 / len(x)), np.full(len(y), 1 / len(y))
    u = np.ones_like(a)
    for iteration in range(max_iter):
        v = b / (K.T @ u)
        u = a / (K @ v)
        if iteration % 10 == 9 and np.allclose(v * (K.T @ u), b, rtol=0, atol=1e-12):
            break
    else:
        print(f"no convergence after {max_iter} iterations")
    return np.sum(np.diag(u) @ K @ np.diag(v) * cost)


def mutual_information(logits, allowed):
    joint = np.exp(logits) * allowed
    joint /= joint.sum()
    independent = np.outer(joint.sum(1), joint.sum(0))
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(joint > 0, joint * np.log2(joint / independent), 0.0)
    return float(terms.sum())


# Physics and engineering


def heat_equation(u0, diffusivity, steps=6):
    u = u0.copy()
    dx, dt = 0.25, 0.01
    assert diffusivity * dt / dx**2 <= 0.25, "unstable time step"
    for _ in range(steps):
        u[1:-1, 1:-1] += (
            diffusivity * dt / dx**2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        )
        u[0, :] = u[1, :]
        u[-1, :] = 0
        u[:, 0] = u[:, -1] = 1.0
    return np.var(u)


def waveform_inversion(velocity, observed):
    n, dt = velocity.size, 0.3
    previous, current, following = np.zeros(n), np.zeros(n), np.zeros(n)
    courant2 = (velocity * dt) ** 2
    trace = []
    for step in range(len(observed)):
        following[1:-1] = 2 * current[1:-1] - previous[1:-1] + courant2[1:-1] * np.diff(current, 2)
        following[2] += math.exp(-((step - 2) ** 2))
        following[-1] = current[-2]
        previous, current, following = current, following, previous
        trace.append(current[-3])
    return 0.5 * norm(np.array(trace) - observed) ** 2


def truss_compliance(nodes, areas):
    bars = [(0, 2), (1, 2), (1, 3), (2, 3), (0, 3), (2, 4), (3, 4)]
    K = np.zeros((2 * len(nodes), 2 * len(nodes)))
    for e, (i, j) in enumerate(bars):
        delta = nodes[j] - nodes[i]
        length = np.hypot(*delta)
        c, s = delta / length
        k = np.array([[c * c, c * s], [c * s, s * s]])
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += areas[e] / length * np.block([[k, -k], [-k, k]])
    force = np.zeros(len(K))
    force[-1] = -0.1
    free = np.setdiff1d(np.arange(len(K)), [0, 1, 2, 3])
    u = np.zeros_like(force)
    u[free] = np.linalg.solve(K[free][:, free], force[free])
    return force @ u


def accelerations(pos, mass):
    separation = pos[np.newaxis] - pos[:, np.newaxis]
    r2 = np.sum(separation**2, axis=-1)
    np.fill_diagonal(r2, np.inf)
    return np.einsum("ijk,ij,j->ik", separation, r2**-1.5, mass)


def n_body(pos, vel, mass, dt=0.02):
    pos, vel = np.array(pos), np.array(vel)
    vel -= np.average(vel, axis=0, weights=mass)
    for _ in range(4):
        vel += 0.5 * dt * accelerations(pos, mass)
        pos += dt * vel
        vel += 0.5 * dt * accelerations(pos, mass)
    return sum(m * np.dot(v, v) / 2 for m, v in zip(mass, vel)) + norm(pos[0] - pos[1])


def newton(residual, jacobian, x0, tol=1e-13, max_iter=50):
    x = np.array(x0, dtype=float)
    iterations = 0
    while True:
        r = residual(x)
        if norm(r, np.inf) < tol:
            break
        if iterations >= max_iter:
            raise RuntimeError(f"Newton stalled at residual {norm(r):.2e}")
        x -= np.linalg.solve(jacobian(x), r)
        iterations += 1
    return x, iterations


def diode_circuit(supply, r1, r2):
    def currents(v):
        diode = 0.01 * np.expm1(4 * (v[0] - v[1]))
        return np.array([(v[0] - supply) / r1 + diode, v[1] / r2 - diode])

    def conductances(v):
        g = 0.04 * np.exp(4 * (v[0] - v[1]))
        return [[1 / r1 + g, -g], [-g, 1 / r2 + g]]

    (_, output), _ = newton(currents, conductances, [1, 0])
    return output**2 / r2


def integrate(f, y, t_end, *args, tol=1e-3):
    """Bogacki-Shampine steps with error control."""
    t, h = 0.0, 0.5
    while t < t_end:
        h = min(h, t_end - t)
        k1 = f(y, *args)
        k2 = f(y + h / 2 * k1, *args)
        k3 = f(y + 3 * h / 4 * k2, *args)
        proposal = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = f(proposal, *args)
        error = h * norm(-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8)
        if error <= tol:
            t, y = t + h, proposal
        h *= min(2.0, max(0.2, 0.8 * (tol / (error + 1e-16)) ** (1 / 3)))
    return y


def predator_prey(y, birth, predation, death):
    prey, predators = y
    return np.array([prey * (birth - predation * predators), predators * (predation * prey - death)])


def adaptive_ode(rates, y0):
    return integrate(predator_prey, y0, 1.5, *rates).prod()


def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    b, d = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        w = lower[i - 1] / b[i - 1]
        b[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - upper[i] * x[i + 1]) / b[i]
    return x


def cubic_spline(knots, values, queries):
    h = np.diff(knots)
    slopes = np.diff(values) / h
    m = np.r_[0, thomas(h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1], 6 * np.diff(slopes)), 0]
    i = np.clip(np.searchsorted(knots, queries) - 1, 0, len(h) - 1)
    t = queries - knots[i]
    b = slopes[i] - h[i] * (2 * m[i] + m[i + 1]) / 6
    curve = values[i] + t * (b + t * (m[i] / 2 + t * (m[i + 1] - m[i]) / (6 * h[i])))
    return np.square(curve).mean()


def phase_retrieval(phase, measured):
    n = phase.shape[0]
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    pupil = (x**2 + y**2 <= 1.2) * np.exp(1j * phase)
    padded = np.zeros((2 * n, 2 * n), dtype=complex)
    padded[:n, :n] = pupil
    psf = np.abs(np.fft.fftshift(np.fft.fft2(padded))) ** 2
    psf /= psf.max()
    return np.sum((psf - measured) ** 2)


def spin_chain_ground_state(couplings, field):
    sx, sz, one = np.array([[0, 1], [1, 0]]), np.diag([1, -1]), np.eye(2)
    n = len(couplings) + 1

    def embed(ops):
        return functools.reduce(np.kron, [ops.get(site, one) for site in range(n)])

    H = sum(-J * embed({i: sz, i + 1: sz}) for i, J in enumerate(couplings))
    H -= field * sum(embed({i: sx}) for i in range(n))
    energies, states = np.linalg.eigh(H)
    ground = states[:, 0]
    return energies[0] + ground @ embed({0: sz, n - 1: sz}) @ ground


def particle_in_cell(x, v, cells=6, dt=0.1):
    for _ in range(3):
        left = np.floor(x).astype(int)
        fraction = x - left
        density = np.zeros(cells)
        np.add.at(density, left, 1 - fraction)
        np.add.at(density, (left + 1) % cells, fraction)
        field = np.cumsum(density - density.mean())
        v = v + dt * ((1 - fraction) * field[left] + fraction * np.roll(field, -1)[left])
        x = (x + dt * v) % cells
    return 0.5 * (v @ v + field @ field)


# Finance


@dataclass
class Market:
    spot: float
    rate: float
    volatility: float
    days: int = 8

    @property
    def maturity(self):
        return self.days / 12

    def discount(self, amount):
        return amount * math.exp(-self.rate * self.maturity)


def asian_option(market, strike, paths=64, seed=7):
    rng = np.random.default_rng(seed)
    dt = market.maturity / market.days
    prices = np.zeros((market.days + 1, paths))
    prices[0] = market.spot
    for t in range(1, market.days + 1):
        z = rng.standard_normal(paths // 2)
        shock = market.volatility * np.sqrt(dt) * np.concatenate((z, -z))
        prices[t] = prices[t - 1] * np.exp((market.rate - market.volatility**2 / 2) * dt + shock)
    return market.discount(np.maximum(prices[1:].mean(axis=0) - strike, 0).mean())


def black_scholes(spot, strike, expiry, rate, vol, kind="call"):
    d1 = (np.log(spot / strike) + (rate + vol**2 / 2) * expiry) / (vol * np.sqrt(expiry))
    d2 = d1 - vol * np.sqrt(expiry)
    sign = {"call": 1, "put": -1}[kind.lower()]
    return sign * (spot * stats.norm.cdf(sign * d1) - strike * np.exp(-rate * expiry) * stats.norm.cdf(sign * d2))


def smile_calibration(smile, rate):
    quotes = [(0.9, 0.5, "Put", 0.03), (1.0, 0.5, "call", 0.07), (1.1, 1.0, "call", 0.06)]
    price = functools.partial(black_scholes, 1.0, rate=rate)
    errors = [
        price(strike, expiry, vol=np.polyval(smile, math.log(strike)), kind=kind) / quote - 1
        for strike, expiry, kind, quote in quotes
    ]
    return math.fsum(map(lambda e: e * e, errors))


def american_put(spot, vol, rate, steps=7):
    dt = 1 / steps
    up = math.exp(vol * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    values = [max(1.05 - spot * up ** (2 * j - steps), 0) for j in range(steps + 1)]
    for i in range(steps - 1, -1, -1):
        for j in range(i + 1):
            hold = math.exp(-rate * dt) * (p * values[j + 1] + (1 - p) * values[j])
            values[j] = max(hold, 1.05 - spot * up ** (2 * j - i))
        values.pop()
    return values[0]


def portfolio_risk(scores, returns):
    weights = special.softmax(scores)
    pnl = returns @ weights
    wealth = np.cumprod(1 + pnl)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    tail = np.sort(pnl)[: int(0.25 * len(pnl))]
    volatility = np.sqrt(weights @ np.cov(returns, rowvar=False) @ weights)
    return drawdown.max() - tail.mean() - pnl.mean() / volatility


# Robotics and graphics


class Quaternion:
    def __init__(self, w, xyz):
        self.w, self.xyz = w, np.asarray(xyz)

    @classmethod
    def from_rotation_vector(cls, v):
        angle = norm(v)
        if angle < 1e-12:
            return cls(1.0, v / 2)
        return cls(np.cos(angle / 2), np.sin(angle / 2) * v / angle)

    def __mul__(self, other):
        w = self.w * other.w - self.xyz @ other.xyz
        return Quaternion(w, self.w * other.xyz + other.w * self.xyz + np.cross(self.xyz, other.xyz))

    def __invert__(self):
        return Quaternion(self.w, -self.xyz)

    def rotate(self, v):
        return (self * Quaternion(0.0, v) * ~self).xyz


def gyro_calibration(bias, rates):
    increments = (Quaternion.from_rotation_vector(0.2 * (omega - bias)) for omega in rates)
    attitude = functools.reduce(operator.mul, increments)
    return np.degrees(np.arccos(np.clip(attitude.rotate([0, 0, 1])[2], -1, 1)))


Link = namedtuple("Link", ["a", "alpha", "d"])


def link_transform(theta, link):
    ct, st, ca, sa = np.cos(theta), np.sin(theta), np.cos(link.alpha), np.sin(link.alpha)
    T = np.eye(4)
    T[:3, :3] = [[ct, -st * ca, st * sa], [st, ct * ca, -ct * sa], [0, sa, ca]]
    T[:3, 3] = link.a * ct, link.a * st, link.d
    return T


def inverse_kinematics(angles, links, target):
    frames = list(itertools.accumulate(map(link_transform, angles, links), np.matmul))
    clearance = min(frame[2, 3] for frame in frames)
    return np.sum((frames[-1][:3, -1] - target) ** 2) + np.exp(-clearance)


def lqr_cost(A, B, dt=0.2):
    n, m = B.shape
    discrete = scipy.linalg.expm(dt * np.vstack([np.hstack([A, B]), np.zeros((m, n + m))]))
    Ad, Bd = discrete[:n, :n], discrete[:n, n:]
    P, gains = np.eye(n), []
    for _ in range(5):
        K = scipy.linalg.solve(np.eye(m) + Bd.T @ P @ Bd, Bd.T @ P @ Ad)
        P = np.eye(n) + Ad.T @ P @ (Ad - Bd @ K)
        gains.insert(0, K)
    x, effort = np.ones(n), 0.0
    for K in gains:
        u = -K @ x
        x = Ad @ x + Bd @ u
        effort += u @ u
    return np.trace(P) + effort


def unit(v):
    return v / norm(v)


def hit_distance(origin, direction, sphere):
    offset = origin - sphere["centre"]
    b = direction @ offset
    discriminant = b * b - offset @ offset + sphere["radius"] ** 2
    if discriminant < 0:
        return None
    return -b - math.sqrt(discriminant)


def ray_tracer(spheres, light, size=4):
    image = np.zeros((size, size, 3))
    eye = np.zeros(3)
    for row, col in itertools.product(range(size), repeat=2):
        ray = unit(np.array([col / (size - 1) - 0.5, 0.5 - row / (size - 1), 1.0]))
        hits = [(t, s) for s in spheres if (t := hit_distance(eye, ray, s)) is not None]
        if not hits:
            continue
        t, sphere = min(hits, key=lambda hit: hit[0])
        point = eye + t * ray
        image[row, col] = sphere["colour"] * max(unit(point - sphere["centre"]) @ unit(light - point), 0.05)
    return np.mean(image**2)


def mesh_fairing(vertices, faces):
    v0, v1, v2 = (vertices[faces[:, k]] for k in range(3))
    face_normals = np.cross(v1 - v0, v2 - v0)
    vertex_normals = np.zeros_like(vertices)
    for face, face_normal in zip(faces, face_normals):
        vertex_normals[face] += face_normal
    vertex_normals /= norm(vertex_normals, axis=1, keepdims=True)
    edges = {tuple(sorted(pair)) for face in faces.tolist() for pair in itertools.combinations(face, 2)}
    bending = sum(1 - vertex_normals[i] @ vertex_normals[j] for i, j in sorted(edges))
    return bending + norm(face_normals, axis=1).sum() / 2


# Machine learning


def encode_tree(tree, params):
    if isinstance(tree, str):
        return params["words"][tree]
    left, right = (encode_tree(child, params) for child in tree)
    return np.tanh(params["W"] @ np.concatenate([left, right]) + params.get("b", 0.0))


def recursive_network(params, tree):
    return np.logaddexp(0, -encode_tree(tree, params).sum())


class Module:
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)


class Linear(Module):
    def __init__(self, rng, fan_in, fan_out, bias=True):
        self.weight = rng.normal(size=(fan_in, fan_out)) / math.sqrt(fan_in)
        self.bias = 0.1 * rng.normal(size=fan_out) if bias else None

    def forward(self, x):
        y = x @ self.weight
        if self.bias is not None:
            y += self.bias
        return y


class LayerNorm(Module):
    def __init__(self, width):
        self.gain, self.shift = np.ones(width), np.zeros(width)

    def forward(self, x, eps=1e-5):
        return self.gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) + self.shift


class Block(Module):
    def __init__(self, rng, width, heads):
        self.heads = heads
        self.norms = [LayerNorm(width), LayerNorm(width)]
        self.qkv, self.mix = Linear(rng, width, 3 * width, bias=False), Linear(rng, width, width)
        self.up, self.down = Linear(rng, width, 2 * width), Linear(rng, 2 * width, width)

    @staticmethod
    def gelu(x):
        return 0.5 * x * (1 + special.erf(x / math.sqrt(2)))

    def attend(self, x):
        B, T, C = x.shape
        q, k, v = [z.reshape(B, T, self.heads, -1).swapaxes(1, 2) for z in np.split(self.qkv(x), 3, axis=-1)]
        scores = q @ k.swapaxes(-1, -2) * k.shape[-1] ** -0.5
        scores[..., np.triu(np.ones((T, T), dtype=bool), k=1)] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return self.mix((weights @ v).transpose(0, 2, 1, 3).reshape(B, T, C))

    def forward(self, x):
        x = x + self.attend(self.norms[0](x))
        return x + self.down(self.gelu(self.up(self.norms[1](x))))


class GPT(Module):
    def __init__(self, rng, vocab=6, context=4, width=4):
        self.tokens, self.positions = rng.normal(size=(vocab, width)), rng.normal(size=(context, width))
        self.blocks = [Block(rng, width, heads=2) for _ in range(2)]
        self.norm = LayerNorm(width)

    def forward(self, ids):
        x = self.tokens[ids] + self.positions[: ids.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.norm(x) @ self.tokens.T


def micro_gpt(model, text):
    log_probs = special.log_softmax(model(text[:, :-1]), axis=-1)
    return -np.take_along_axis(log_probs, text[:, 1:, None], axis=-1).mean()


def convolve_images(x, filters, pad=1):
    n, _, h, w = x.shape
    f, _, kh, kw = filters.shape
    x = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    out = np.zeros((n, f, h, w))
    for i, j in np.ndindex(h, w):
        out[:, :, i, j] = np.tensordot(x[:, :, i : i + kh, j : j + kw], filters, axes=([1, 2, 3], [1, 2, 3]))
    return out


def convnet(params, images, labels):
    h = convolve_images(images, params["conv"])
    h[h < 0] = 0
    h = h.reshape(*h.shape[:2], 2, 2, 2, 2).max(axis=3).max(axis=4)
    scores = h.reshape(len(h), -1).dot(params["dense"])
    margins = np.maximum(0, scores - scores[range(len(labels)), labels][:, None] + 1)
    margins[range(len(labels)), labels] = 0
    loss = margins.sum() / len(labels)
    for name, value in params.items():
        if not name.startswith("conv"):
            loss += 1e-2 * np.sum(value * value)
    print(f"loss {loss:.3f}, accuracy {np.mean(scores.argmax(1) == labels):.0%}", file=LOG)
    return loss


def character_lstm(W, readout, text):
    size, vocab = readout.shape
    hs, cs = {-1: np.zeros(size)}, {-1: np.zeros(size)}
    loss = 0
    for t, (char, target) in enumerate(zip(text, text[1:])):
        onehot = np.zeros(vocab)
        onehot[ord(char) - ord("a")] = 1
        gates = np.hstack((1, onehot, hs[t - 1])) @ W
        gates[: 3 * size] = special.expit(gates[: 3 * size])
        gates[3 * size :] = np.tanh(gates[3 * size :])
        i, f, o, g = gates.reshape(4, size)
        cs[t] = f * cs[t - 1] + i * g
        hs[t] = o * np.tanh(cs[t])
        loss += -np.log(special.softmax(hs[t] @ readout)[ord(target) - ord("a")])
    return loss


def soft_dtw(a, b, gamma=0.5):
    R = np.full((len(a) + 1, len(b) + 1), np.inf)
    R[0, 0] = 0
    for i, x in enumerate(a, start=1):
        for j, y in enumerate(b, start=1):
            options = np.array([R[i - 1, j], R[i, j - 1], R[i - 1, j - 1]])
            best = options.min()
            R[i, j] = (x - y) ** 2 + best - gamma * np.log(np.exp((best - options) / gamma).sum())
    return R[-1, -1]


# Points


def gp_point(rng):
    hyper = {"log_length": rng.normal(size=2) / 3, "amplitude": 1.2, "noise": 0.4}
    return hyper, rng.normal(size=(6, 2)), rng.normal(size=6)


def truss_point(rng):
    nodes = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 0.5]]) + 0.05 * rng.normal(size=(5, 2))
    return nodes, rng.uniform(0.5, 1.5, 7)


def spline_point(rng):
    return np.cumsum(rng.uniform(0.5, 1, 6)), rng.normal(size=6), rng.uniform(1, 4, 7)


def arm_point(rng):
    return rng.normal(size=3), [Link(0.2, 1.5, 0.4), Link(0.7, 0.1, 0.05), Link(0.5, -1.2, 0.1)], rng.normal(size=3)


def scene_point(rng):
    spheres = [
        {"centre": np.array([-0.4, 0.1, 3.0]), "radius": 1.1, "colour": rng.uniform(size=3)},
        {"centre": np.array([0.9, -0.3, 3.5]), "radius": 1.4, "colour": rng.uniform(size=3)},
    ]
    return spheres, np.array([2.0, 3.0, -1.0])


def mesh_point(rng):
    vertices = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]) + 0.1 * rng.normal(size=(5, 3))
    return vertices, np.array([[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 1]])


def tree_point(rng):
    words = {word: rng.normal(size=3) for word in ("the", "cat", "saw", "dog", "unseen")}
    return {"words": words, "W": rng.normal(size=(3, 6)) / 2}, (("the", "cat"), ("saw", ("the", "dog")))


def convnet_point(rng):
    params = {"conv": rng.normal(size=(2, 1, 3, 3)), "dense": rng.normal(size=(8, 3))}
    return params, rng.normal(size=(3, 1, 4, 4)), [0, 2, 1]


CASES = [
    Case(kalman_filter, lambda rng: (rng.normal(size=3) / 2, np.array([0.1, 0.5, np.nan, 1.4, 2.2]))),
    Case(gp_marginal_likelihood, gp_point, (0, 1)),
    Case(hmm_forward, normal((3, 3), 3, 5), (0, 1)),
    Case(gaussian_mixture, lambda rng: (Mixture(*normal(3, (3, 2), (3, 2, 2))(rng)), rng.normal(size=(6, 2)))),
    Case(negative_binomial_regression, lambda rng: (*normal(4, (7, 2), scale=0.5)(rng), rng.poisson(2, 7))),
    Case(sinkhorn, normal((4, 2), (3, 2), scale=0.5), (0, 1)),
    Case(mutual_information, lambda rng: (rng.normal(size=(3, 3)), np.tri(3, dtype=bool))),
    Case(heat_equation, lambda rng: (rng.normal(size=(5, 6)), 0.9), (0, 1)),
    Case(waveform_inversion, lambda rng: (rng.uniform(1.5, 2.5, 8), rng.normal(size=12))),
    Case(truss_compliance, truss_point, (0, 1)),
    Case(n_body, lambda rng: (*normal((4, 3), (4, 3))(rng), rng.uniform(0.5, 2, 4)), (0, 1, 2)),
    Case(diode_circuit, lambda rng: (2.0, 1.5, 2.5), (0, 1, 2)),
    Case(adaptive_ode, lambda rng: ([1.1, 0.6, 0.9], np.array([2.5, 1.0])), (0, 1)),
    Case(cubic_spline, spline_point, (0, 1, 2)),
    Case(phase_retrieval, lambda rng: (rng.normal(size=(4, 4)), rng.uniform(size=(8, 8)))),
    Case(spin_chain_ground_state, lambda rng: (rng.uniform(0.5, 1.5, 2), 0.7), (0, 1)),
    Case(particle_in_cell, lambda rng: (rng.uniform(0, 6, 10), rng.normal(size=10)), (0, 1)),
    Case(asian_option, lambda rng: (Market(1.0, 0.03, 0.25), 0.98), (0, 1)),
    Case(smile_calibration, lambda rng: (np.array([0.5, -0.1, 0.22]), 0.02), (0, 1)),
    Case(american_put, lambda rng: (1.0, 0.3, 0.06), (0, 1, 2)),
    Case(portfolio_risk, lambda rng: (rng.normal(size=3), 0.1 * rng.normal(size=(12, 3))), (0, 1)),
    Case(gyro_calibration, normal(3, (4, 3)), (0, 1)),
    Case(inverse_kinematics, arm_point, (0, 1)),
    Case(lqr_cost, normal((3, 3), (3, 2)), (0, 1)),
    Case(ray_tracer, scene_point, (0, 1)),
    Case(mesh_fairing, mesh_point),
    Case(recursive_network, tree_point),
    Case(micro_gpt, lambda rng: (GPT(rng), rng.integers(6, size=(2, 5)))),
    Case(convnet, convnet_point, (0, 1)),
    Case(character_lstm, lambda rng: (*normal((8, 12), (3, 4))(rng), "abcadb"), (0, 1)),
    Case(soft_dtw, normal(4, 5), (0, 1)),
]
