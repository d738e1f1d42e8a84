"""Trains a small PReLU network under a Huber loss on scikit-learn's diabetes data, then prints the derivative."""

import numpy as np
from sklearn.datasets import load_diabetes

from tangent_diff import nn, source, value_and_grad

HIDDEN, BATCH, EPOCHS, RATE = 16, 32, 60, 0.03


def predict(params, x):
    h = nn.prelu(x @ params["W1"] + params["b1"], params["slope"])
    return h @ params["w2"] + params["b2"]


def loss(params, x, y):
    return np.mean(nn.huber(predict(params, x), y))


d_loss = value_and_grad(loss)


def load(rng):
    """The (x, y) of a training and a test set, standardised by the training set."""
    x, y = load_diabetes(return_X_y=True)
    train, test = np.split(rng.permutation(len(y)), [int(0.8 * len(y))])
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    y = (y - y[train].mean()) / y[train].std()
    return (x[train], y[train]), (x[test], y[test])


def initial_params(rng, features):
    return {
        "W1": rng.normal(size=(features, HIDDEN)) / np.sqrt(features),
        "b1": np.zeros(HIDDEN),
        "slope": np.full(HIDDEN, 0.25),
        "w2": rng.normal(size=HIDDEN) / np.sqrt(HIDDEN),
        "b2": np.float64(0.0),
    }


def train_epoch(params, x, y, rng):
    """One pass of stochastic gradient descent. Returns the new parameters and the mean loss."""
    losses = []
    for batch in np.array_split(rng.permutation(len(y)), len(y) // BATCH):
        value, gradient = d_loss(params, x[batch], y[batch])
        params = {name: params[name] - RATE * gradient[name] for name in params}
        losses.append(value)
    return params, np.mean(losses)


def main():
    rng = np.random.default_rng(0)
    (x, y), (x_test, y_test) = load(rng)
    params = initial_params(rng, x.shape[1])
    print(f"Diabetes progression: {len(y)} patients to train on, {len(y_test)} to test on\n")
    print("epoch  training loss  test loss")
    print(f"{0:5}  {loss(params, x, y):13.4f}  {loss(params, x_test, y_test):9.4f}")
    for epoch in range(1, EPOCHS + 1):
        params, mean_loss = train_epoch(params, x, y, rng)
        if epoch % 10 == 0:
            print(f"{epoch:5}  {mean_loss:13.4f}  {loss(params, x_test, y_test):9.4f}")
    explained = 1 - np.mean((predict(params, x_test) - y_test) ** 2) / np.var(y_test)
    print(f"\nR^2 on the test set: {explained:.2f}")
    print(f"\nThe derivative that ran:\n\n{source(d_loss)}")


if __name__ == "__main__":
    main()
