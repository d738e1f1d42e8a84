"""The held-out kernels for `jax.jit`: the same algorithms in float64, as a user of JAX would write them.

Loops in time are scans, and independent element loops are vectorised. Where a slice's length changes from step to
step, the port works on the whole array under a mask, since shapes in a scan are fixed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernels.held_out import CX, CY, WEIGHTS


def repeat(steps, step, state):
    return lax.fori_loop(0, steps, lambda _, state: step(state), state)


def squared_modulus(z):
    return z.real**2 + z.imag**2


# ---- stencils


def solitons(u0, delta, dx, dt, steps):
    def rate(u):
        right, left = jnp.roll(u, -1), jnp.roll(u, 1)
        advection = (right + u + left) * (right - left) / (6 * dx)
        dispersion = (jnp.roll(u, -2) - 2 * right + 2 * left - jnp.roll(u, 2)) / (2 * dx**3)
        return -advection - delta**2 * dispersion

    _, u = repeat(steps, lambda s: (s[1], s[0] + 2 * dt * rate(s[1])), (u0, u0 + dt * rate(u0)))
    return dx * jnp.sum(u**4)


def gray_scott(u0, v0, feed, kill, steps):
    def laplacian(field):
        tall = jnp.concatenate([field[:1], field, field[-1:]])
        wide = jnp.concatenate([field[:, :1], field, field[:, -1:]], axis=1)
        return tall[:-2] + tall[2:] + wide[:, :-2] + wide[:, 2:] - 4 * field

    def step(state):
        u, v = state
        reaction = u * v * v
        return (
            u + 0.16 * laplacian(u) - reaction + feed * (1 - u),
            v + 0.08 * laplacian(v) + reaction - (feed + kill) * v,
        )

    return jnp.var(repeat(steps, step, (u0, v0))[1])


def bioheat(conductivity, source, perfusion, steps):
    conductivity, source = conductivity[1:-1, 1:-1, 1:-1], source[1:-1, 1:-1, 1:-1]

    def step(inner):
        T = jnp.pad(inner, 1)
        neighbours = (
            T[2:, 1:-1, 1:-1] + T[:-2, 1:-1, 1:-1]
            + T[1:-1, 2:, 1:-1] + T[1:-1, :-2, 1:-1]
            + T[1:-1, 1:-1, 2:] + T[1:-1, 1:-1, :-2]
        )  # fmt: skip
        return inner + conductivity * (neighbours - 6 * inner) - perfusion * inner + source

    return jnp.mean((jnp.pad(repeat(steps, step, jnp.zeros_like(source)), 1) - 1) ** 2)


def over_relaxation(charge, omega, sweeps):
    charge = charge[1:-1, 1:-1]

    def point(left, known):
        new = known + 0.25 * omega * left
        return new, new

    def row(above, known):
        new = lax.scan(point, 0.0, known + 0.25 * omega * above)[1]
        return new, new

    def sweep(phi):
        padded = jnp.pad(phi, ((0, 1), (0, 1)))
        known = (1 - omega) * phi + 0.25 * omega * (padded[1:, :-1] + padded[:-1, 1:] + charge)
        return lax.scan(row, jnp.zeros(phi.shape[1]), known)[1]

    return 0.5 * jnp.sum(repeat(sweeps, sweep, jnp.zeros_like(charge)) * charge)


def lattice_boltzmann(f0, tau, steps):
    cx, cy, weights = (each[:, None, None] for each in (CX, CY, WEIGHTS))

    def moments(f):
        rho = f.sum(axis=0)
        return rho, (cx * f).sum(axis=0) / rho, (cy * f).sum(axis=0) / rho

    def step(f):
        rho, ux, uy = moments(f)
        cu = 3 * (cx * ux + cy * uy)
        f = f + (weights * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2)) - f) / tau
        return jnp.stack([jnp.roll(f[q], (int(CX[q]), int(CY[q])), axis=(0, 1)) for q in range(9)])

    rho, ux, uy = moments(repeat(steps - 1, step, f0))
    return 0.5 * jnp.sum(rho * (ux**2 + uy**2))


# ---- factorisations and sweeps


def gram_schmidt(A, b):
    # Finished columns are never read again, so they need no mask.
    def step(k, state):
        columns, residual = state
        q = columns[k] / jnp.linalg.norm(columns[k])
        return columns - jnp.outer(columns @ q, q), residual - (q @ residual) * q

    _, residual = lax.fori_loop(0, A.shape[1], step, (A.T, b))
    return residual @ residual


def crout(K, y):
    index = jnp.arange(len(y))

    def column(state, j):
        U, z = state
        s = K[:, j] - U[:, j] @ U
        pivot = jnp.sqrt(s[j])
        z = z.at[j].set((y[j] - U[:, j] @ z) / pivot)
        return (U.at[j].set(jnp.where(index >= j, s / pivot, 0)), z), pivot

    (_, z), pivots = lax.scan(column, (jnp.zeros_like(K), jnp.zeros_like(y)), index)
    return 0.5 * z @ z + jnp.log(pivots).sum()


def levinson(r):
    def step(state, _):
        a, backward, error = state
        backward = jnp.pad(backward[:-1], (1, 0))
        k = -(backward @ r) / error
        return (a + k * backward, backward + k * a, error * (1 - k * k)), None

    first = jnp.zeros_like(r).at[0].set(1.0)
    (a, _, error), _ = lax.scan(step, (first, first, r[0]), length=len(r) - 1)
    return jnp.log(error) + jnp.sum(a**2)


def kalman(F, H, Q, R, observations):
    def step(state, y):
        x, P = state
        x, P = F @ x, F @ P @ F.T + Q
        innovation = y - H @ x
        S = H @ P @ H.T + R
        S_inv = jnp.linalg.inv(S)
        gain = P @ H.T @ S_inv
        nll = 0.5 * (innovation @ S_inv @ innovation + jnp.log(jnp.linalg.det(S)))
        return (x + gain @ innovation, (jnp.eye(len(F)) - gain @ H) @ P), nll

    return lax.scan(step, (jnp.zeros(len(F)), jnp.eye(len(F))), observations)[1].sum()


# ---- particles


def star_cluster(position, velocity, mass, dt, steps):
    def accelerations(position):
        separation = position[:, None, :] - position[:, :, None]
        inverse = lax.rsqrt(jnp.sum(separation**2, axis=0) + 0.05)
        return jnp.sum(separation * (inverse**3 * mass), axis=2)

    def step(state):
        position, velocity, a = state
        velocity = velocity + 0.5 * dt * a
        position = position + dt * velocity
        a = accelerations(position)
        return position, velocity + 0.5 * dt * a, a

    position, _, _ = repeat(steps, step, (position.T, velocity.T, accelerations(position.T)))
    return jnp.sum(mass * jnp.sum(position**2, axis=0))


def particle_in_cell(x, v, cells, dt, steps):
    def step(state, _):
        x, v = state
        left = jnp.floor(x).astype(int)
        share = x - left
        right = (left + 1) % cells
        density = jnp.zeros(cells).at[left].add(1 - share).at[right].add(share)
        field = jnp.cumsum(1 - density * cells / len(x))
        field -= field.mean()
        v = v - dt * (field[left] * (1 - share) + field[right] * share)
        return (jnp.mod(x + dt * v, cells), v), 0.5 * jnp.sum(field**2)

    return lax.scan(step, (x, v), length=steps)[1].sum()


def smoothed_particles(x, y, mass, h):
    same = jnp.eye(len(x), dtype=bool)
    squared = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    q = jnp.where(same, 0, jnp.sqrt(jnp.where(same, 1, squared))) / h
    w = jnp.where(q < 1, 1 - 1.5 * q**2 + 0.75 * q**3, 0.25 * jnp.maximum(2 - q, 0) ** 3)
    density = 10 / (7 * np.pi * h**2) * (w @ mass)
    return jnp.sum(mass * density**0.4) / 0.4


# ---- signals


def equaliser(sections, signal, target):
    def section(signal, coefficients):
        b0, b1, b2, a1, a2 = coefficients

        def sample(state, x):
            y = b0 * x + state[0]
            return (b1 * x - a1 * y + state[1], b2 * x - a2 * y), y

        return lax.scan(sample, (0.0, 0.0), signal)[1], None

    return jnp.mean((lax.scan(section, signal, sections)[0] - target) ** 2)


def optical_fibre(amplitude, phase, beta2, gamma, dz, steps):
    n = len(amplitude)
    t = np.linspace(-10, 10, n, endpoint=False)
    dispersion = jnp.exp(0.5j * beta2 * (2 * np.pi * np.fft.fftfreq(n, 20 / n)) ** 2 * dz)

    def step(field):
        field = jnp.fft.ifft(dispersion * jnp.fft.fft(field))
        return field * jnp.exp(1j * gamma * dz * squared_modulus(field))

    power = squared_modulus(repeat(steps, step, amplitude * jnp.exp(1j * phase)))
    return jnp.sum(t**2 * power) / jnp.sum(power)


def adaptive_filter(in_phase, quadrature, symbols, mu, taps):
    received = lax.complex(in_phase, quadrature)
    windows = received[np.arange(len(received) - taps)[:, None] + np.arange(taps)]
    rates = mu / (1e-3 + squared_modulus(windows).sum(axis=1))

    def step(w, inputs):
        window, rate, symbol = inputs
        error = symbol - jnp.vdot(w, window)
        return w + rate * jnp.conj(error) * window, error

    return squared_modulus(lax.scan(step, jnp.zeros(taps, complex), (windows, rates, symbols[taps:]))[1]).mean()


def antenna_array(x, y, gain, phase, n):
    u, v = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n))
    steering = jnp.exp(2j * np.pi * (u[..., None] * x + v[..., None] * y))
    power = squared_modulus(steering @ (gain * jnp.exp(1j * phase)))
    return jnp.where(u**2 + v**2 > 0.04, power, 0).sum() / power.sum()


# ---- dynamic programming


def soft_dtw(x, y, gamma):
    # The cells of an antidiagonal are independent.
    n, m = len(x), len(y)
    j = np.arange(n + m - 1)[:, None] - np.arange(n)
    costs = (x - y[np.clip(j, 0, m - 1)]) ** 2

    def antidiagonal(state, inputs):
        (older, old), (cost, inside) = state, inputs
        soft = -gamma * jax.nn.logsumexp(jnp.stack([older[:-1], old[:-1], old[1:]]) / -gamma, axis=0)
        return (old, jnp.pad(jnp.where(inside, cost + soft, 1e9), (1, 0), constant_values=1e9)), None

    far = jnp.full(n + 1, 1e9)
    return lax.scan(antidiagonal, (far.at[0].set(0.0), far), (costs, (j >= 0) & (j < m)))[0][1][n]


def hidden_markov(start, transition, emission, symbols):
    def step(prior, likelihood):
        alpha = prior * likelihood
        total = alpha.sum()
        return (alpha / total) @ transition, total

    return jnp.log(lax.scan(step, start, emission.T[symbols])[1]).sum()


def savings(income, transition, beta, rate, assets, iterations):
    consumption = (1 + rate) * assets[None, :, None] + income[:, None, None] - assets[None, None, :]
    utility = jnp.where(consumption > 0, jnp.log(jnp.maximum(consumption, 1e-10)), -1e10)

    def step(value):
        return jnp.max(utility + beta * (transition @ value)[:, None, :], axis=2)

    return repeat(iterations, step, jnp.zeros((len(income), len(assets)))).mean()


# ---- finance


def american_put(spot, strike, rate, volatility, years, steps):
    dt = years / steps
    up = jnp.exp(volatility * jnp.sqrt(dt))
    p = (jnp.exp(rate * dt) - 1 / up) / (up - 1 / up)
    discount = jnp.exp(-rate * dt)
    prices = spot * up ** np.arange(-steps, steps + 1.0, 2)

    def step(state):
        # Nodes beyond the tree's edge never reach the root.
        prices, values = state
        held = discount * (p * jnp.pad(values[1:], (0, 1)) + (1 - p) * values)
        return prices * up, jnp.maximum(held, strike - prices * up)

    return repeat(steps, step, (prices, jnp.maximum(strike - prices, 0)))[1][0]


def heston_asian(v0, kappa, theta, xi, rho, shocks):
    steps, _, paths = shocks.shape
    dt, rate = 1 / steps, 0.03

    def step(state, z):
        log_price, variance, average = state
        positive = jnp.maximum(variance, 1e-8)
        deviation = jnp.sqrt(positive * dt)
        log_price += (rate - 0.5 * positive) * dt + deviation * z[0]
        variance += kappa * (theta - positive) * dt + xi * deviation * (rho * z[0] + jnp.sqrt(1 - rho**2) * z[1])
        return (log_price, variance, average + jnp.exp(log_price) / steps), None

    start = jnp.full(paths, np.log(100.0)), jnp.full(paths, v0), jnp.zeros(paths)
    return np.exp(-rate) * jnp.mean(jnp.maximum(lax.scan(step, start, shocks)[0][2] - 100.0, 0))


# ---- sparse iterations


def rows_of(offsets, entries):
    return jnp.repeat(jnp.arange(len(offsets) - 1), jnp.diff(offsets), total_repeat_length=entries)


def conjugate_gradients(data, b, indices, indptr, iterations):
    rows = rows_of(indptr, len(data))

    def step(state):
        x, r, p, rr = state
        Ap = jax.ops.segment_sum(data * p[indices], rows, len(b), indices_are_sorted=True)
        alpha = rr / (p @ Ap)
        r = r - alpha * Ap
        return x + alpha * p, r, r + (r @ r) / rr * p, r @ r

    return b @ repeat(iterations, step, (jnp.zeros_like(b), b, b, b @ b))[0]


def pagerank(weights, damping, targets, offsets, iterations):
    n, sources = len(offsets) - 1, rows_of(offsets, len(weights))
    shares = damping * weights / jax.ops.segment_sum(weights, sources, n, indices_are_sorted=True)[sources]

    def step(rank):
        return (1 - damping) / n + jax.ops.segment_sum(rank[sources] * shares, targets, n)

    rank = repeat(iterations, step, jnp.ones(n) / n)
    return -jnp.sum(rank * jnp.log(rank))


# ---- small networks


def lenet(filters1, filters2, dense, images, labels):
    h = images
    for filters in filters1, filters2:
        h = jnp.tanh(lax.conv_general_dilated(h, filters, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")))
        batch, height, width, channels = h.shape
        h = h.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
    return jnp.mean(jnp.maximum(0, 1 - labels * (h.reshape(len(h), -1) @ dense)) ** 2)


def message_passing(layers, readout, features, senders, receivers, targets):
    h = features
    for layer in layers:
        messages = jax.nn.silu(jnp.concatenate([h[senders], h[receivers]], axis=1) @ layer["message"])
        inbox = jax.ops.segment_sum(messages, receivers, len(h))
        h = h + jnp.tanh(jnp.hstack([h, inbox]) @ layer["update"] + layer["bias"])
    return jnp.mean((h @ readout - targets) ** 2)
