"""Losses that take derivatives themselves, so differentiating them goes to second order and beyond."""

import numpy as np
from case import Case

from tangent_diff import grad, stop_gradient, value_and_grad


def normal(*shapes):
    return lambda rng: tuple(rng.normal(size=shape) for shape in shapes)


def init_mlp(rng, *sizes):
    return [(rng.normal(size=(m, n)) / np.sqrt(m), 0.3 * rng.normal(size=n)) for m, n in zip(sizes, sizes[1:])]


def mlp(layers, x, activation=np.tanh):
    for w, b in layers[:-1]:
        x = activation(x @ w + b)
    w, b = layers[-1]
    return x @ w + b


def leaky_relu(x):
    return np.where(x > 0, x, 0.2 * x)


def softplus(x):
    return np.logaddexp(0.0, x)


# Gradient penalties


def wgan_gp(critic, real, fake, mix):
    def score(x):
        return np.sum(mlp(critic, x, leaky_relu))

    slopes = grad(score)(mix * real + (1 - mix) * fake)
    penalty = np.mean((np.sqrt(np.sum(slopes**2, axis=1)) - 1) ** 2)
    return (score(fake) - score(real)) / len(real) + 10 * penalty


def residual_discriminator(params, images):
    h = np.einsum("nchw,cd->ndhw", images, params["stem"])
    normed = (h - h.mean(axis=(0, 2, 3), keepdims=True)) / np.sqrt(h.var(axis=(0, 2, 3), keepdims=True) + 1e-3)
    h = h + np.maximum(normed, 0) + params["slope"].reshape(1, -1, 1, 1) * np.minimum(normed, 0)
    return np.sum(softplus(-h.mean(axis=(2, 3)) @ params["head"]))


def r1_penalty(params, images, gamma=5.0):
    loss, slopes = value_and_grad(residual_discriminator, argnums=1)(params, images)
    return loss + gamma / 2 * np.mean(np.sum(slopes.reshape(len(images), -1) ** 2, axis=1))


def path_length_regulariser(generator, latents, running_mean, decay=0.1):
    noise = np.random.default_rng(5).normal(size=(len(latents), 6)) / np.sqrt(6)
    slopes = grad(lambda w: np.sum(mlp(generator, w) * noise))(latents)
    lengths = np.sqrt((slopes**2).sum(axis=1))
    running_mean = running_mean + decay * (lengths.mean() - running_mean)
    return 2 * np.mean((lengths - running_mean) ** 2)


def dropout_network(x, w, keep, rate):
    h = x @ w
    h = np.where(h > 0, h, np.exp(h) - 1) * keep / (1 - rate)
    error = np.abs(h - 0.3)
    return np.sum(np.where(error < 1, error**2, 2 * error - 1))


def dropout_double_backward(x, w, keep):
    dx, dw = grad(dropout_network, (0, 1))(x, w, keep, rate=0.25)
    return np.sum(dx * dx) + np.sum(np.sin(dw))


# Meta-learning and influence


def regression_loss(params, x, y):
    return np.mean((np.tanh(x @ params["w1"] + params["b1"]) @ params["w2"] - y) ** 2)


def maml(params, inner_rate, tasks):
    losses = []
    for x_support, y_support, x_query, y_query in tasks:
        fast = dict(params)
        for _ in range(2):
            gradients = grad(regression_loss)(fast, x_support, y_support)
            for key in fast:
                fast[key] = fast[key] - inner_rate * gradients[key]
        losses.append(regression_loss(fast, x_query, y_query))
    return sum(losses) / len(losses)


def squared_error(w, x, y):
    return 0.5 * np.sum((x @ w - y) ** 2)


def first_order_maml(w, support, query):
    for _ in range(2):
        w = w - 0.25 * stop_gradient(grad(squared_error)(w, *support))
    return squared_error(w, *query)


def logistic_loss(w, x, y):
    return np.mean(softplus(-y * (x @ w))) + 0.05 * w @ w


def influence(w, x, y, x_test, y_test):
    def hvp(v):
        return grad(lambda w: np.dot(grad(logistic_loss)(w, x, y), v))(w)

    test_gradient = grad(logistic_loss)(w, x_test, y_test)
    estimate = test_gradient
    for _ in range(3):
        estimate = test_gradient + estimate - hvp(estimate) / 2
    return -np.dot(estimate, grad(logistic_loss)(w, x[:1], y[:1]))


def laplace_evidence(w, x, y):
    slope = grad(logistic_loss)
    hessian = np.stack([grad(lambda w, i=i: slope(w, x, y)[i])(w) for i in range(len(w))])
    return logistic_loss(w, x, y) + 0.5 * np.linalg.slogdet(hessian)[1]


# Implicit surfaces


def sdf(layers, points):
    return np.linalg.norm(points, axis=-1) - 1 + 0.1 * mlp(layers, points, softplus)[..., 0]


def sdf_gradient(layers, points):
    return grad(lambda p: sdf(layers, p).sum())(points)


def eikonal_loss(layers, surface, free_space):
    slopes = sdf_gradient(layers, np.concatenate([surface, free_space]))
    return np.abs(sdf(layers, surface)).mean() + np.mean((np.linalg.norm(slopes, axis=1) - 1) ** 2)


def sphere_traced_shading(layers, camera, targets):
    rays = targets - camera
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    depth = np.zeros(len(rays))
    for _ in range(8):
        distance = sdf(layers, camera + depth[:, None] * rays)
        marching = (np.abs(distance) > 1e-2) & (depth < 5)
        if not marching.any():
            break
        depth = depth + marching * distance
    normals = sdf_gradient(layers, camera + depth[:, None] * rays)
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    return np.mean((depth < 5) * np.maximum(-np.sum(normals * rays, axis=1), 0))


# Physics


def burgers_pinn(layers, viscosity, xs, ts):
    def u(x, t):
        return mlp(layers, np.array([x, t]))[0]

    u_x, u_t = grad(u, 0), grad(u, 1)
    u_xx = grad(u_x, 0)
    residuals = [u_t(x, t) + u(x, t) * u_x(x, t) - viscosity * u_xx(x, t) for x, t in zip(xs, ts)]
    return sum(r**2 for r in residuals) / len(residuals) + (u(0.5, 0.0) + 1) ** 2


def hamiltonian_network(layers, q, p, observed, dt=0.2):
    def hamiltonian(q, p):
        return mlp(layers, np.concatenate([q, p])).sum() + 0.5 * p @ p

    dH_dq, dH_dp = grad(hamiltonian, 0), grad(hamiltonian, 1)
    loss = 0.0
    for target in observed:
        p = p - dt * dH_dq(q, p)
        q = q + dt * dH_dp(q, p)
        loss += np.sum((q - target) ** 2)
    return loss


# Calculus


def damped_wave(x, decay):
    return np.exp(-decay * x) * np.sin(x) + x / x / x


@grad
def cubic_slope(x):
    return x * x * x - x - x


def third_derivative(x, decay):
    return grad(grad(grad(damped_wave)))(x, decay) + cubic_slope(x)


def perturbation_confusion(x):
    """Each inner derivative is taken in its own variable only, although that variable holds x."""
    one = grad(lambda y: x + y)(x)
    return x * one + x * grad(lambda y: x * y * grad(lambda z: x * y * z * z)(y))(x)


def gan_point(rng):
    return init_mlp(rng, 3, 5, 4, 1), *normal((4, 3), (4, 3))(rng), rng.uniform(size=(4, 1))


def discriminator_point(rng):
    params = dict(zip(("stem", "slope", "head"), normal((2, 3), 3, 3)(rng)))
    return params, rng.normal(size=(3, 2, 2, 2))


def maml_point(rng):
    params = dict(zip(("w1", "b1", "w2"), normal((2, 3), 3, 3)(rng)))
    return params, 0.1, [normal((4, 2), 4, (3, 2), 3)(rng) for _ in range(2)]


def first_order_point(rng):
    support = np.array([[1.0, 0.0], [0.0, 2.0]]), np.array([0.0, 2.0])
    return np.array([4.0, -1.0]), support, (np.array([[1.0, 2.0]]), np.array([0.25]))


def classifier_point(rng):
    return *normal(3, (5, 3))(rng), np.array([1, -1, 1, 1, -1])


def camera_point(rng):
    targets = np.array([[0.1, 0.2, 0.0], [-0.5, 0.3, 0.0], [3.0, 0.0, 0.0]])
    return init_mlp(rng, 3, 4, 1), np.array([0.0, 0.1, -3.0]), targets


CASES = [
    Case(wgan_gp, gan_point),
    Case(r1_penalty, discriminator_point),
    Case(path_length_regulariser, lambda rng: (init_mlp(rng, 2, 4, 6), rng.normal(size=(3, 2)), 0.4), (0, 1)),
    Case(dropout_double_backward, lambda rng: (*normal((4, 3), (3, 5))(rng), rng.random((4, 5)) > 0.25), (0, 1)),
    Case(maml, maml_point, (0, 1)),
    # Two steps take w to (2.25, 1); the query's residual there is 4.
    Case(first_order_maml, first_order_point, expect=(np.array([4.0, 8.0]),)),
    Case(influence, lambda rng: (*classifier_point(rng), rng.normal(size=(2, 3)), np.array([1, -1])), (0, 1)),
    Case(laplace_evidence, classifier_point, (0, 1)),
    Case(eikonal_loss, lambda rng: (init_mlp(rng, 3, 4, 4, 1), *normal((3, 3), (4, 3))(rng))),
    Case(sphere_traced_shading, camera_point, (0, 1)),
    Case(burgers_pinn, lambda rng: (init_mlp(rng, 2, 4, 4, 1), 0.1, *normal(3, 3)(rng)), (0, 1)),
    Case(hamiltonian_network, lambda rng: (init_mlp(rng, 4, 5, 1), *normal(2, 2, (3, 2))(rng)), (0, 1, 2)),
    Case(third_derivative, lambda rng: (1.3, 0.4), (0, 1)),
    Case(perturbation_confusion, lambda rng: (0.8,)),
    # The function is x + 6 x**5. Differences alone would miss an inner derivative that is smoothly wrong.
    Case(perturbation_confusion, lambda rng: (2.0,), expect=(481.0,), name="perturbation_confusion_by_hand"),
]
