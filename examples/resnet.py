"""Trains a small ResNet with batch norm on digits, then takes the gradient of its gradient's norm."""

import numpy as np
from common import batches, digits, figure, weights

from tangent_diff import grad, nn, optim, tree, value_and_grad


def initial(rng, width, blocks):
    """The parameters, and the running mean and variance of each batch norm."""
    ones, zeros = np.ones(width, np.float32), np.zeros(width, np.float32)
    units = [(weights(rng, width, n, 3, 3), ones.copy(), zeros.copy()) for n in [1] + [width] * (2 * blocks)]
    return {"units": units, "head": weights(rng, 10, 4 * width)}, [(zeros, ones)] * len(units)


def predict(params, state, x, training):
    """The logits, and the next state."""
    updated = []

    def unit(k, h):
        kernel, gain, bias = params["units"][k]
        h, mean, var = nn.batch_norm(nn.conv2d(h, kernel, padding=1), *state[k], gain, bias, training)
        updated.append((mean, var))
        return h

    h = nn.relu(unit(0, x.reshape(len(x), 1, 8, 8) / 16))
    for k in range(1, len(state), 2):
        h = nn.relu(h + unit(k + 1, nn.relu(unit(k, h))))
    return nn.linear(nn.avg_pool2d(h, 4).reshape(len(x), -1), params["head"]), updated


def loss(params, state, x, y):
    logits, state = predict(params, state, x, training=True)
    return np.mean(nn.cross_entropy(logits, y)), state


def gradient_norm(params, state, x, y):
    gradient, _ = grad(loss, has_aux=True)(params, state, x, y)
    return np.sqrt(sum(np.sum(leaf**2) for leaf in tree.leaves(gradient)))


def run(epochs=10, width=16, blocks=2):
    rng = np.random.default_rng(0)
    (x, y), (x_test, y_test) = digits(rng)
    params, state = initial(rng, width, blocks)
    d_loss, moments, accuracies = grad(loss, has_aux=True), optim.adam().init(params), []
    for epoch in range(1, epochs + 1):
        optimizer = optim.adam(5e-3 * (1 - (epoch - 1) / epochs))
        for batch in batches(rng, len(y), 50):
            gradient, state = d_loss(params, state, x[batch], y[batch])
            params, moments = optimizer.step(params, gradient, moments)
        accuracies.append(np.mean(predict(params, state, x_test, training=False)[0].argmax(1) == y_test))
        print(f"epoch {epoch:2}  test accuracy {accuracies[-1]:.3f}")

    # Second order: walk down the gradient of the norm, and compare the norm with its tangent.
    norm, downhill = value_and_grad(gradient_norm)(params, state, x[:100], y[:100])
    slope = np.linalg.norm(tree.ravel(downhill)[0])
    steps = np.linspace(0, 0.5 * norm / slope, 11)
    moved = [tree.map(lambda p, d, step=step: p - np.float32(step / slope) * d, params, downhill) for step in steps]
    norms = np.array([gradient_norm(each, state, x[:100], y[:100]) for each in moved])
    print(f"gradient norm {norm:.4f}; a step of {steps[2]:.4f} should give {0.9 * norm:.4f}, and gives {norms[2]:.4f}")
    return accuracies, steps, norms, norm - slope * steps


def draw(accuracies, steps, norms, tangent):
    with figure("resnet", 2) as (left, right):
        left.plot(range(1, len(accuracies) + 1), accuracies, "o-")
        left.set(xlabel="epoch", ylabel="test accuracy")
        right.plot(steps, norms, "o", label="measured")
        right.plot(steps, tangent, label="predicted by the second derivative")
        right.set(xlabel="step against the gradient of the norm", ylabel="norm of the gradient")
        right.legend()


if __name__ == "__main__":
    draw(*run())
