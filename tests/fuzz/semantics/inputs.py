"""The arguments and globals of a program, and the settings by which they vary from call to call."""

import random
import re

# `arguments(c, leaf)` runs these lines, in order, for the names that a program uses. `c` holds the settings.
# `leaf(path, shape, dtype)` makes a differentiated value, and `path` is Python that reads its gradient.
PARAMETERS = {
    "x": "leaf('x', c.length, c.dtype)",
    "t": "c.scalar(leaf('t'))",
    "model": "Model(leaf('model.w', 3), leaf('model.out', 3), leaf('model.b'), c.binding)",
    "state": "dict(w=leaf('state[\"w\"]', 3), b=leaf('state[\"b\"]'), calls=0)",
    "items": "[leaf('items[0]'), leaf('items[1]')]",
    "record": "Record(leaf('record.w', 3), leaf('record.b'))",
    "monitor": "Monitor(model if c.aliased else Model(np.ones(3), np.ones(3), 0.5, 'nothing'))",
    "twin": "model if c.aliased else Model(np.ones(3), np.ones(3), 0.5, 'nothing')",
    "same_x": "x if c.aliased else np.ones(c.length, c.dtype)",
    "same_state": "state if c.aliased else dict(w=np.ones(3), b=0.5, calls=0)",
    "same_items": "items if c.aliased else [0.5, 0.25]",
    "same_record": "record if c.aliased else Record(np.ones(3), 0.5)",
    "n": "c.n",
    "k": "c.k",
    "q": "c.q",
    "rate": "c.rate",
    "flag": "c.flag",
    "thing": "c.thing",
    "data": "np.arange(1, c.length + 1).astype(c.data_dtype)",
    "upper": "np.array([1.0, 2.0, c.bound])",
    "matrix": "np.eye(2) * c.diagonal",
    "work": "np.zeros(3)",
    "layer": "Derived()",
    "stream": "countdown(3)",
}
DIFFERENTIATED = ("x", "t", "model", "state", "items", "record")
GLOBALS = {
    "LOG": "[]",
    "COUNT": "0",
    "GAIN": "c.gain",
    "ACTIVATION": "[np.sin, np.tanh, square][c.activation]",
    "CURRENT": "model if c.aliased else Model(np.ones(3), np.ones(3), 0.5, 'nothing')",
    "SHARED": "state if c.aliased else dict(w=np.ones(3), b=0.5, calls=0)",
}
PREPARATIONS = {
    "features": "features.cache_clear()\n    if c.warm:\n        features(0.5)",
    "Derived": "patch(c.patched)",
}
# Second references through which the initial values are constants. Later writes carry their derivatives.
HOLDING = frozenset(["twin", "same_x", "same_state", "same_items", "same_record", "SHARED"])

_BINDINGS = "nothing,nothing,method,lambda,partial,partial of a method,partial of a leaf,back reference"
# Each value is Python source, so that a plan can be printed and read back.
SETTINGS = {
    "length": "3 3 3 3 4 6 0 1 2 40 45".split(),
    "dtype": "np.float64 np.float64 np.float64 np.float32".split(),
    "scalar": "float float np.float64 np.float32".split(),
    "binding": [repr(name) for name in _BINDINGS.split(",")],
    "aliased": "True True False".split(),
    "n": "0 0 1 2 2 3".split(),
    "k": "-3 -2 -1 0 1 2 3 np.int64(2) np.int64(-1) True".split(),
    "q": """True False 0 3 -2 10**20 2**63 0.5 -1.5 2.0 1e-50 1+2j np.float64(-0.75) np.float32(1.5) np.float16(0.5)
        np.int8(100) np.uint8(3) np.int64(-2) np.True_ np.complex64(1j)""".split(),
    "rate": "0.5 2.0 -1.5 0.0 np.float64(0.25) np.float64(-2.0)".split(),
    "flag": "True False".split(),
    "thing": "None 1 2.5 True 'a' (1,2.0) [0.5] {'a':1} np.ones(2) np.array(2.0) np.float32(1) np.sin len int".split(),
    "data_dtype": "np.float64 np.float32 np.int64 np.uint8 bool complex".split(),
    "bound": "3.0 np.inf".split(),
    "diagonal": "2.0 0.0 -1.0".split(),
    "gain": "2.0 -0.5 3 np.float32(1.5) np.array([0.25])".split(),
    "activation": "0 1 2".split(),
    "warm": "True False".split(),
    "patched": "None None None '__call__' 'apply' '__mul__' '__getitem__' '__bool__'".split(),
    "errors": "'ignore' 'ignore' 'ignore' 'raise'".split(),  # the caller's np.errstate
}


def draw_calls(choices: random.Random, text: str, count: int) -> tuple[dict[str, str], ...]:
    """Settings for `count` calls. Each differs from the last in only some, since a guard that fails hides the rest."""
    names = sorted({"errors", *re.findall(r"\bc\.(\w+)", text.rpartition("def arguments")[2])})
    calls = [{name: choices.choice(SETTINGS[name]) for name in names}]
    if count > 1 and choices.random() < 0.3:
        calls[0]["length"] = "40"  # the first call's lengths decide how the code is tuned
    while len(calls) < count:
        changed = {name: choices.choice(SETTINGS[name]) for name in names if choices.random() < 0.5}
        if calls[-1] | changed != calls[-1]:
            calls.append(calls[-1] | changed)
    return tuple(calls)
