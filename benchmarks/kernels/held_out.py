"""Numerical kernels in plain NumPy and Python, written and sized without a look at how they compile.

Do not respell one to make it faster: they stand for other people's code. Each takes 1 to 20 ms at scale 1, and none
writes into its arguments.
"""

import math

import numpy as np
from workloads import Workload, sampler


def sized(n, scale, power=1):
    """The length that multiplies the work by `scale`, if the work grows as this power of it."""
    return max(3, round(n * scale ** (1 / power)))


# ---- stencils


def solitons(u0, delta, dx, dt, steps):
    """The Korteweg-de Vries equation on a ring, by Zabusky and Kruskal's leapfrog scheme."""

    def rate(u):
        right, left = np.roll(u, -1), np.roll(u, 1)
        advection = (right + u + left) * (right - left) / (6 * dx)
        dispersion = (np.roll(u, -2) - 2 * right + 2 * left - np.roll(u, 2)) / (2 * dx**3)
        return -advection - delta**2 * dispersion

    previous, u = u0, u0 + dt * rate(u0)
    for _ in range(steps):
        previous, u = u, previous + 2 * dt * rate(u)
    return dx * np.sum(u**4)


def solitons_args(scale=1):
    x = np.arange(256) / 128
    return np.cos(np.pi * x) + 0.5 * np.sin(4 * np.pi * x), 0.022, 1 / 128, 2e-4, sized(200, scale)


def laplacian(field):
    padded = np.pad(field, 1, mode="edge")
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * field


def gray_scott(u0, v0, feed, kill, steps):
    """Two reacting chemicals in a closed dish."""
    u, v = u0.copy(), v0.copy()
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
    return np.var(v)


def gray_scott_args(scale=1):
    normal, n = sampler(), sized(96, scale, 2)
    return 0.5 + normal(n, n, std=0.05), 0.25 + normal(n, n, std=0.05), 0.035, 0.06, 40


def bioheat(conductivity, source, perfusion, steps):
    """Pennes' equation for the temperature of a block of tissue."""
    T = np.zeros_like(source)
    inner = (slice(1, -1),) * 3
    for _ in range(steps):
        neighbours = (
            T[2:, 1:-1, 1:-1] + T[:-2, 1:-1, 1:-1]
            + T[1:-1, 2:, 1:-1] + T[1:-1, :-2, 1:-1]
            + T[1:-1, 1:-1, 2:] + T[1:-1, 1:-1, :-2]
        )  # fmt: skip
        T[inner] += conductivity[inner] * (neighbours - 6 * T[inner]) - perfusion * T[inner] + source[inner]
    return np.mean((T - 1) ** 2)


def bioheat_args(scale=1):
    normal, n = sampler(), sized(36, scale, 3)
    return 0.1 + normal(n, n, n, std=0.01), 0.1 + normal(n, n, n, std=0.03), 0.02, 20


def over_relaxation(charge, omega, sweeps):
    """Successive over-relaxation for Poisson's equation."""
    ny, nx = charge.shape
    phi = np.zeros((ny, nx))
    for _ in range(sweeps):
        for j in range(1, ny - 1):
            for i in range(1, nx - 1):
                average = 0.25 * (phi[j, i - 1] + phi[j, i + 1] + phi[j - 1, i] + phi[j + 1, i] + charge[j, i])
                phi[j, i] += omega * (average - phi[j, i])
    return 0.5 * np.sum(phi * charge)


def over_relaxation_args(scale=1):
    n = sized(34, scale, 2)
    return sampler()(n, n), 1.6, 10


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def lattice_boltzmann(f0, tau, steps):
    """The kinetic energy left in a periodic D2Q9 flow."""
    f = f0.copy()
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = np.tensordot(CX, f, axes=1) / rho
        uy = np.tensordot(CY, f, axes=1) / rho
        for q in range(9):
            cu = 3 * (CX[q] * ux + CY[q] * uy)
            equilibrium = WEIGHTS[q] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            f[q] = np.roll(f[q] + (equilibrium - f[q]) / tau, (CX[q], CY[q]), axis=(0, 1))
    return 0.5 * np.sum(rho * (ux**2 + uy**2))


def lattice_boltzmann_args(scale=1):
    n = sized(48, scale, 2)
    return WEIGHTS[:, None, None] * (1 + sampler()(9, n, n, std=0.1)), 0.8, 15


# ---- factorisations and sweeps


def gram_schmidt(A, b):
    """The squared residual of a least-squares problem, by modified Gram-Schmidt."""
    Q, residual = A.copy(), b.copy()
    for k in range(A.shape[1]):
        Q[:, k] /= np.linalg.norm(Q[:, k])
        Q[:, k + 1 :] -= np.outer(Q[:, k], Q[:, k] @ Q[:, k + 1 :])
        residual -= np.dot(Q[:, k], residual) * Q[:, k]
    return np.dot(residual, residual)


def gram_schmidt_args(scale=1):
    normal, n = sampler(), sized(80, scale, 3)
    return normal(3 * n, n), normal(3 * n)


def crout(K, y):
    """A Gaussian's negative log-likelihood, by Cholesky's method and forward substitution."""
    n = len(y)
    L, z = np.zeros((n, n)), np.zeros(n)
    for i in range(n):
        for j in range(i + 1):
            s = K[i, j] - np.dot(L[i, :j], L[j, :j])
            if i == j:
                L[i, i] = math.sqrt(s)
            else:
                L[i, j] = s / L[j, j]
        z[i] = (y[i] - np.dot(L[i, :i], z[:i])) / L[i, i]
    return 0.5 * np.dot(z, z) + np.log(np.diag(L)).sum()


def crout_args(scale=1):
    n = sized(80, scale, 2)
    t = np.linspace(0, 10, n)
    return np.exp(-0.5 * (t[:, None] - t) ** 2) + 0.3 * np.eye(n), sampler()(n)


def levinson(r):
    """The Levinson-Durbin recursion, from autocorrelations to a linear predictor."""
    a = np.zeros(len(r))
    a[0], error = 1.0, r[0]
    for m in range(1, len(r)):
        k = -np.dot(a[:m], r[m:0:-1]) / error
        a[: m + 1] = a[: m + 1] + k * a[: m + 1][::-1]
        error *= 1 - k * k
    return np.log(error) + np.sum(a**2)


def levinson_args(scale=1):
    n = sized(500, scale)
    x = np.convolve(sampler()(8 * n), [1.0, 0.6, 0.3])
    return (np.array([x[k:] @ x[: len(x) - k] for k in range(n)]) / len(x),)


def kalman(F, H, Q, R, observations):
    """The negative log-likelihood of a linear state-space model."""
    x, P = np.zeros(len(F)), np.eye(len(F))
    nll = 0.0
    for y in observations:
        x = F @ x
        P = F @ P @ F.T + Q
        innovation = y - H @ x
        S = H @ P @ H.T + R
        S_inv = np.linalg.inv(S)
        gain = P @ H.T @ S_inv
        x = x + gain @ innovation
        P = (np.eye(len(F)) - gain @ H) @ P
        nll += 0.5 * (innovation @ S_inv @ innovation + np.log(np.linalg.det(S)))
    return nll


def kalman_args(scale=1):
    normal = sampler()
    F = 0.8 * np.eye(6) + normal(6, 6, std=0.05)
    return F, normal(3, 6), 0.1 * np.eye(6), 0.5 * np.eye(3), normal(sized(200, scale), 3)


# ---- particles


def accelerations(position, mass):
    separation = position[np.newaxis, :, :] - position[:, np.newaxis, :]
    inverse_cube = (np.sum(separation**2, axis=-1) + 0.05) ** -1.5
    return np.einsum("ijk,ij,j->ik", separation, inverse_cube, mass)


def star_cluster(position, velocity, mass, dt, steps):
    """Softened gravity, by kick, drift and kick. Returns the moment of inertia."""
    a = accelerations(position, mass)
    for _ in range(steps):
        velocity = velocity + 0.5 * dt * a
        position = position + dt * velocity
        a = accelerations(position, mass)
        velocity = velocity + 0.5 * dt * a
    return np.sum(mass * np.sum(position**2, axis=1))


def star_cluster_args(scale=1):
    normal, n = sampler(), sized(100, scale, 2)
    return normal(n, 3), normal(n, 3, std=0.3), (1 + normal(n, std=0.1)) / n, 0.05, 12


def particle_in_cell(x, v, cells, dt, steps):
    """The field energy of a periodic plasma in one dimension, with cloud-in-cell weights and cells of width 1."""
    energy = 0.0
    for _ in range(steps):
        left = np.floor(x).astype(int)
        share = x - left
        right = (left + 1) % cells
        density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        field = np.cumsum(1 - density * cells / len(x))
        field -= field.mean()
        v = v - dt * (field[left] * (1 - share) + field[right] * share)
        x = np.mod(x + dt * v, cells)
        energy += 0.5 * np.sum(field**2)
    return energy


def particle_in_cell_args(scale=1):
    rng, n = np.random.default_rng(0), sized(5000, scale)
    return rng.uniform(0, 64, n), rng.choice([-3.0, 3.0], n) + rng.normal(0, 0.3, n), 64, 0.1, 30


def cubic_spline(q):
    if q < 1:
        return 1 - 1.5 * q**2 + 0.75 * q**3
    if q < 2:
        return 0.25 * (2 - q) ** 3
    return 0.0


def smoothed_particles(x, y, mass, h):
    """The internal energy of a polytropic gas, from SPH densities in two dimensions."""
    n = len(x)
    norm = 10 / (7 * math.pi * h**2)
    density = norm * mass
    for i in range(n):
        for j in range(i + 1, n):
            w = norm * cubic_spline(math.hypot(x[i] - x[j], y[i] - y[j]) / h)
            density[i] += mass[j] * w
            density[j] += mass[i] * w
    return np.sum(mass * density**0.4) / 0.4


def smoothed_particles_args(scale=1):
    rng, n = np.random.default_rng(0), sized(130, scale, 2)
    return rng.random(n), rng.random(n), rng.uniform(0.5, 1.5, n) / n, 0.15


# ---- signals


def equaliser(sections, signal, target):
    """A cascade of biquads in transposed direct form II."""
    y = signal.copy()
    for b0, b1, b2, a1, a2 in sections:
        z1 = z2 = 0.0
        for n in range(len(y)):
            x = y[n]
            y[n] = b0 * x + z1
            z1 = b1 * x - a1 * y[n] + z2
            z2 = b2 * x - a2 * y[n]
    return np.mean((y - target) ** 2)


def equaliser_args(scale=1):
    normal, n = sampler(), sized(2000, scale)
    return np.array([0.8, 0.3, 0.1, -0.4, 0.2]) + normal(4, 5, std=0.05), normal(n), normal(n)


def optical_fibre(amplitude, phase, beta2, gamma, dz, steps):
    """The squared width of a pulse after a nonlinear fibre, by the split-step Fourier method."""
    n = len(amplitude)
    t = np.linspace(-10, 10, n, endpoint=False)
    omega = 2 * np.pi * np.fft.fftfreq(n, 20 / n)
    dispersion = np.exp(0.5j * beta2 * omega**2 * dz)
    field = amplitude * np.exp(1j * phase)
    for _ in range(steps):
        field = np.fft.ifft(dispersion * np.fft.fft(field))
        field *= np.exp(1j * gamma * dz * np.abs(field) ** 2)
    power = np.abs(field) ** 2
    return np.sum(t**2 * power) / np.sum(power)


def optical_fibre_args(scale=1):
    t = np.linspace(-10, 10, 1024, endpoint=False)
    return 1.5 / np.cosh(t), 0.05 * t**2, -1.0, 1.0, 0.01, sized(80, scale)


def adaptive_filter(in_phase, quadrature, symbols, mu, taps):
    """The mean squared error of a complex, normalised LMS filter while it learns."""
    received = in_phase + 1j * quadrature
    w = np.zeros(taps, dtype=complex)
    errors = []
    for n in range(taps, len(received)):
        window = received[n - taps : n]
        error = symbols[n] - np.vdot(w, window)
        w += mu * np.conj(error) * window / (1e-3 + np.vdot(window, window).real)
        errors.append(abs(error) ** 2)
    return np.mean(errors)


def adaptive_filter_args(scale=1):
    normal, n = sampler(), 16 + sized(1000, scale)
    symbols = np.sign(normal(n)) + 1j * np.sign(normal(n))
    received = np.convolve(symbols, [0.2j, 1, 0.3 - 0.2j])[2:]
    return received.real + normal(n, std=0.05), received.imag + normal(n, std=0.05), symbols, 0.3, 16


def antenna_array(x, y, gain, phase, n):
    """The share of a planar array's power that falls outside its main lobe."""
    u, v = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n))
    steering = np.exp(2j * np.pi * (u[..., None] * x + v[..., None] * y))
    power = np.abs(steering @ (gain * np.exp(1j * phase))) ** 2
    return power[u**2 + v**2 > 0.04].sum() / power.sum()


def antenna_array_args(scale=1):
    normal = sampler()
    return normal(32), normal(32), 1 + normal(32, std=0.1), normal(32, std=0.1), sized(64, scale, 2)


# ---- dynamic programming


def soft_dtw(x, y, gamma):
    """Dynamic time warping with a soft minimum."""
    n, m = len(x), len(y)
    R = np.full((n + 1, m + 1), 1e9)
    R[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            a, b, c = R[i - 1, j - 1], R[i - 1, j], R[i, j - 1]
            least = min(a, b, c)
            total = math.exp((least - a) / gamma) + math.exp((least - b) / gamma) + math.exp((least - c) / gamma)
            R[i, j] = (x[i - 1] - y[j - 1]) ** 2 + least - gamma * math.log(total)
    return R[n, m]


def soft_dtw_args(scale=1):
    normal = sampler()
    return normal(sized(70, scale, 2)), normal(sized(80, scale, 2)), 0.5


def hidden_markov(start, transition, emission, symbols):
    """The log-likelihood of a sequence, by the scaled forward algorithm."""
    alpha = np.empty((len(symbols), len(start)))
    scales = np.empty(len(symbols))
    for t, symbol in enumerate(symbols):
        prior = start if t == 0 else alpha[t - 1].dot(transition)
        alpha[t] = prior * emission[:, symbol]
        scales[t] = alpha[t].sum()
        alpha[t] /= scales[t]
    return np.log(scales).sum()


def hidden_markov_args(scale=1):
    rng = np.random.default_rng(0)
    start, transition, emission = rng.dirichlet([5] * 12), rng.dirichlet([5] * 12, 12), rng.dirichlet([5] * 20, 12)
    return start, transition, emission, rng.integers(20, size=sized(1500, scale))


def savings(income, transition, beta, rate, assets, iterations):
    """Value iteration for a household that saves against a random income."""
    consumption = (1 + rate) * assets[None, :, None] + income[:, None, None] - assets[None, None, :]
    utility = np.where(consumption > 0, np.log(np.maximum(consumption, 1e-10)), -1e10)
    value = np.zeros((len(income), len(assets)))
    for _ in range(iterations):
        expected = transition @ value
        value = np.max(utility + beta * expected[:, None, :], axis=2)
    return value.mean()


def savings_args(scale=1):
    transition = np.random.default_rng(0).dirichlet([3] * 5, 5)
    return np.array([0.53, 0.77, 1.0, 1.31, 1.73]), transition, 0.95, 0.03, np.linspace(0, 8, sized(100, scale, 2)), 60


# ---- finance


def american_put(spot, strike, rate, volatility, years, steps):
    """The Cox-Ross-Rubinstein tree."""
    dt = years / steps
    up = np.exp(volatility * np.sqrt(dt))
    p = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    discount = np.exp(-rate * dt)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = discount * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(values, strike - prices)
    return values[0]


def american_put_args(scale=1):
    return 100.0, 103.0, 0.04, 0.25, 1.0, sized(600, scale, 2)


def heston_asian(v0, kappa, theta, xi, rho, shocks):
    """An Asian call under stochastic volatility, by Euler's scheme with full truncation."""
    steps, _, paths = shocks.shape
    dt, rate = 1 / steps, 0.03
    log_price, variance = np.full(paths, np.log(100.0)), np.full(paths, v0)
    average = np.zeros(paths)
    for z1, z2 in shocks:
        positive = np.maximum(variance, 1e-8)
        deviation = np.sqrt(positive * dt)
        log_price += (rate - 0.5 * positive) * dt + deviation * z1
        variance += kappa * (theta - positive) * dt + xi * deviation * (rho * z1 + np.sqrt(1 - rho**2) * z2)
        average += np.exp(log_price) / steps
    return np.exp(-rate) * np.mean(np.clip(average - 100.0, 0, None))


def heston_asian_args(scale=1):
    return 0.04, 2.0, 0.05, 0.2, -0.6, sampler()(50, 2, sized(5000, scale))


# ---- sparse iterations


def conjugate_gradients(data, b, indices, indptr, iterations):
    """The compliance `b @ x` of a CSR system, after a fixed number of steps."""
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    rr = r @ r
    for _ in range(iterations):
        Ap = np.add.reduceat(data * p[indices], indptr[:-1])
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, rr_old = r @ r, rr
        p = r + rr / rr_old * p
    return b @ x


def conjugate_gradients_args(scale=1):
    side = sized(60, scale, 2)
    n = side * side
    columns = np.arange(n)[:, None] + [-side, -1, 0, 1, side]
    inside = (columns >= 0) & (columns < n)
    data = np.broadcast_to([-1, -1, 4.1, -1, -1], (n, 5))[inside]
    return data, sampler()(n), columns[inside], np.r_[0, np.cumsum(inside.sum(axis=1))], side // 2


def pagerank(weights, damping, targets, offsets, iterations):
    """The entropy of the ranks of a weighted graph, whose edges are listed node by node."""
    n = len(offsets) - 1
    rank = np.ones(n) / n
    for _ in range(iterations):
        new_rank = np.full(n, (1 - damping) / n)
        for node in range(n):
            first, last = offsets[node], offsets[node + 1]
            outflow = damping * rank[node] / weights[first:last].sum()
            for edge in range(first, last):
                new_rank[targets[edge]] += outflow * weights[edge]
        rank = new_rank
    return -np.sum(rank * np.log(rank))


def pagerank_args(scale=1):
    rng, n = np.random.default_rng(0), sized(250, scale)
    offsets = np.r_[0, np.cumsum(rng.integers(2, 12, n))]
    return rng.uniform(0.5, 2, offsets[-1]), 0.85, rng.integers(n, size=offsets[-1]), offsets, 10


# ---- small networks


def convolve(images, filters):
    _, height, width, _ = images.shape
    size = len(filters)
    out = 0.0
    for i in range(size):
        for j in range(size):
            out = out + images[:, i : height - size + 1 + i, j : width - size + 1 + j] @ filters[i, j]
    return out


def pool(images):
    batch, height, width, channels = images.shape
    return images.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def lenet(filters1, filters2, dense, images, labels):
    """Two convolutions with pooling, and a hinge loss."""
    h = pool(np.tanh(convolve(images, filters1)))
    h = pool(np.tanh(convolve(h, filters2)))
    scores = h.reshape(len(h), -1) @ dense
    return np.mean(np.maximum(0, 1 - labels * scores) ** 2)


def lenet_args(scale=1):
    normal, batch = sampler(), sized(32, scale)
    weights = normal(3, 3, 3, 8, std=0.2), normal(3, 3, 8, 16, std=0.1), normal(144, std=0.1)
    return *weights, normal(batch, 18, 18, 3), np.sign(normal(batch))


def message_passing(layers, readout, features, senders, receivers, targets):
    """A graph network with gated messages and residual updates."""
    h = features
    for layer in layers:
        pairs = np.concatenate([h[senders], h[receivers]], axis=1)
        z = pairs @ layer["message"]
        inbox = np.zeros_like(h)
        np.add.at(inbox, receivers, z / (1 + np.exp(-z)))
        h = h + np.tanh(np.hstack([h, inbox]) @ layer["update"] + layer["bias"])
    return np.mean((h @ readout - targets) ** 2)


def message_passing_args(scale=1):
    normal, n = sampler(), sized(400, scale)
    layers = [
        {"message": normal(32, 16, std=0.2), "update": normal(32, 16, std=0.1), "bias": normal(16, std=0.1)}
        for _ in range(3)
    ]
    senders, receivers = np.random.default_rng(1).integers(n, size=(2, 6 * n))
    return layers, normal(16, std=0.3), normal(n, 16), senders, receivers, normal(n)


HELD_OUT = {
    fn.__name__: Workload(fn, make_args, tuple(range(differentiated)), "held_out")
    for fn, make_args, differentiated in [
        (solitons, solitons_args, 2),
        (gray_scott, gray_scott_args, 4),
        (bioheat, bioheat_args, 3),
        (over_relaxation, over_relaxation_args, 2),
        (lattice_boltzmann, lattice_boltzmann_args, 2),
        (gram_schmidt, gram_schmidt_args, 2),
        (crout, crout_args, 2),
        (levinson, levinson_args, 1),
        (kalman, kalman_args, 4),
        (star_cluster, star_cluster_args, 3),
        (particle_in_cell, particle_in_cell_args, 2),
        (smoothed_particles, smoothed_particles_args, 4),
        (equaliser, equaliser_args, 2),
        (optical_fibre, optical_fibre_args, 4),
        (adaptive_filter, adaptive_filter_args, 2),
        (antenna_array, antenna_array_args, 4),
        (soft_dtw, soft_dtw_args, 2),
        (hidden_markov, hidden_markov_args, 3),
        (savings, savings_args, 4),
        (american_put, american_put_args, 5),
        (heston_asian, heston_asian_args, 5),
        (conjugate_gradients, conjugate_gradients_args, 2),
        (pagerank, pagerank_args, 2),
        (lenet, lenet_args, 3),
        (message_passing, message_passing_args, 2),
    ]
}
