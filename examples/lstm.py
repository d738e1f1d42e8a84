"""A two-layer bidirectional LSTM learns to tell whether each symbol of a sequence comes again, before or after it."""

import numpy as np
from common import figure, is_due, weights

from tangent_diff import nn, optim, value_and_grad

SYMBOLS, LONGEST, PADDING, NO_LABEL = 6, 10, 0, -100
TAGS = ["unique", "comes again", "came before", "both"]


def sequences(rng, count):
    """Symbols of shape `(count, LONGEST)`, padded at the end, and their tags."""
    is_real = np.arange(LONGEST) < rng.integers(3, LONGEST + 1, (count, 1))
    symbols = np.where(is_real, rng.integers(1, SYMBOLS + 1, is_real.shape), PADDING)
    same = symbols[:, :, None] == symbols[:, None, :]
    return symbols, np.where(is_real, np.triu(same, 1).any(2) + 2 * np.tril(same, -1).any(2), NO_LABEL)


def initial(rng, hidden):
    def layer(inputs):
        bias = np.repeat(np.float32([0, 0.5, 0, 0]), hidden)  # the forget gates start open
        return *[weights(rng, 4 * hidden, n, gain=1.0) for n in (inputs, hidden)], bias, bias.copy()

    table = weights(rng, SYMBOLS + 1, 8, gain=8.0)
    table[PADDING] = 0
    layers = [layer(inputs) for inputs in (8, 8, 2 * hidden, 2 * hidden)]
    return {"table": table, "layers": layers, "head": weights(rng, len(TAGS), 2 * hidden)}


def predict(params, symbols):
    x = nn.embedding(symbols, params["table"], padding_idx=PADDING)
    h, _ = nn.lstm(x, None, params["layers"], bidirectional=True, batch_first=True)
    return nn.linear(h, params["head"])


def loss(params, symbols, tags):
    """The mean over real symbols. Padding has the label that `cross_entropy` ignores."""
    return np.sum(nn.cross_entropy(predict(params, symbols), tags, dim=-1)) / np.count_nonzero(tags != NO_LABEL)


def run(steps=400, hidden=32):
    rng = np.random.default_rng(0)
    params, optimizer, d_loss = initial(rng, hidden), optim.adam(0.01), value_and_grad(loss)
    moments, (symbols, tags), history = optimizer.init(params), sequences(rng, 300), {}
    for step in range(steps + 1):
        value, gradient = d_loss(params, *sequences(rng, 32))
        params, moments = optimizer.step(params, optim.clip_by_global_norm(gradient, 1.0), moments)
        if is_due(step, steps):
            guesses = predict(params, symbols).argmax(-1)
            history[step] = np.mean((guesses == tags)[tags != NO_LABEL])
            print(f"step {step:4}  loss {value:.3f}  test accuracy {history[step]:.3f}")
    return history, symbols, guesses


def draw(history, symbols, guesses):
    with figure("lstm", 2) as (left, right):
        left.plot(list(history), list(history.values()), "o-")
        left.set(xlabel="step", ylabel="test accuracy")
        cells = right.imshow(np.ma.masked_where(symbols == PADDING, guesses)[:10], "Set3", vmin=-0.5, vmax=11.5)
        for row, column in zip(*np.nonzero(symbols[:10]), strict=True):
            right.text(column, row, chr(96 + symbols[row, column]), ha="center", va="center")
        bar = right.figure.colorbar(cells, boundaries=np.arange(5) - 0.5)
        bar.set_ticks(range(4), labels=TAGS)
        right.set(title="predicted tags", xticks=[], yticks=[])


if __name__ == "__main__":
    draw(*run())
