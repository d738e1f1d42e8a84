"""The grammar. `$NAME` is one of `HOLES[NAME]`, `$NAME1` is the same text each time, and `#` numbers the statement.

A program adds to the scalar `s` and appends what it observes to `seen`. inputs.py has the other free names.
Every differentiated value starts between 0.3 and 1.3, and is compared with nothing that it could equal.
"""


def _each(text: str) -> list[str]:
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" | ")]


def _blocks(text: str) -> list[str]:
    return text.strip().split("\n\n")


HOLES = {
    "IF": _each("n > 0 | n == 0 | n > 1 | flag | not flag | k < 0 | len(x) > 3 | np.sum(x) > 2.4"),
    "NEVER": _each("n > 50 | n % 100 == 99 | k < -9 | len(x) > 99 | np.sum(x) < -1"),
    "DEPTH": _each("n | n | 2"),
    "Z": _each("0.5 | t | np.tanh(np.sum(x))"),
    # Numbers.
    "INT": _each("k | k | n | -n | 2 | -3 | 0 | 1 | len(x) | True | flag | 10**20 | np.int8(100) | np.int64(3)"),
    "FLOAT": _each("rate | rate | 0.5 | -1.5 | 2.0 | 1e-50 | 0.1 | np.float32(0.1) | np.float64(-2.0) | GAIN"),
    "ATOM": _each("$INT | $INT | $FLOAT | $FLOAT | q | q | q | 2j | np.float16(0.5) | np.uint8(3)"),
    "BASE": _each("2 | 10 | -2 | k | n | rate | -1.5 | 2.0 | q | np.float64(2.0) | np.int64(2) | rate - 1.0"),
    "EXPONENT": _each("k | k | -k | -n | n | -1 | 2 | 0 | 0.5 | -0.5 | rate | 2.0 | (20 * n)"),
    "NUMBER": _each("""
        $ATOM | ($BASE) ** $EXPONENT | ($BASE) ** $EXPONENT | pow($BASE, $EXPONENT) | $ATOM + $ATOM | $ATOM * $ATOM
        $ATOM - $ATOM | $ATOM / $ATOM | $INT // $INT | $FLOAT // $INT | $INT % $FLOAT | -($ATOM) | +($ATOM)
        abs($ATOM) | $ATOM * 1 | $ATOM + 0.0 | $ATOM + 0 | $ATOM * 1.0 | $ATOM / 1 | ($ATOM) ** 1 | $ATOM * 0
        max($INT, $FLOAT) | min($FLOAT, $INT) | ($INT or $FLOAT) | ($FLOAT and $INT) | round($FLOAT) | int($FLOAT)
        ($ATOM if $IF else $ATOM) | sum([$ATOM, $ATOM]) | math.floor($FLOAT) | math.factorial(8 * n)
        echo($ATOM, $DEPTH) | 1 << 30 * n | sum(0.5 for _ in range(n)) | math.prod([$INT, $ATOM])
    """),
    "USE": _each("""
        seen.append(v) | seen.append(v) | s = s + np.sum(np.tanh(np.real(v * x)))
        seen.append(np.asarray(v).dtype.kind)
        s = s + np.sum(1 / (1 + np.abs(1j + v * x) ** 2)) | seen.append(v * x) | seen.append(type(v).__name__)
        s = s + np.sum(x) * (2.0 if isinstance(v, $SCALAR) else 3.0) | seen.append(str(v)[:4]) | seen.append(v == 0)
    """),
    "SCALAR": _each("int | float | float | bool | complex | np.floating | np.generic | numbers.Integral"),
    # Reflection.
    "ARRAY": _each("""
        x | x | data | x * 1 | x + 0.0 | x[:] | x[::-1] | x.T | +x | x / 1 | x ** 1 | x - 0 | 1.0 * x | -(-x) | x.copy()
        np.asarray(x) | np.array(x) | x.astype(float) | x.astype(x.dtype, copy=False) | x.reshape(-1) | x.ravel()
        x.flatten() | x.real | x * data | data * 1 | data + 0.0 | x * q | x > 0 | x[None] | np.asarray(t) | same_x
        (x if $IF else data) | (x if $IF else 2.0 * x) | np.zeros_like(data) | np.full(2, $ATOM) | np.sum(x)
    """),
    "OBJECT": _each("""
        $ARRAY | $ARRAY | $ATOM | $ATOM | t | t * 1 | t * 2.0 | float(t) | math.sin(t) | np.sin(t) | thing | thing
        [t, 1] | (x, 2) | {'a': x} | items | state | record | model | layer | None | 'text' | range(n) | {1, 2}
        square | np.sin | len | (lambda z: z * t) | functools.partial(square, x) | model.affine | layer.apply | Derived
        (z for z in x) | countdown(n) | stream | zip(x, x) | state.keys() | x.shape | ($ATOM if $IF else None)
        (t if $IF else $INT) | ([t] if $IF else (t,)) | echo(t, n) | features | ACTIVATION
    """),
    "CLASS": _each("""
        $SCALAR | $SCALAR | np.ndarray | list | tuple | dict | (int, float) | numbers.Number | numbers.Real | Base
        collections.abc.Sequence | collections.abc.Iterable | collections.abc.Callable | collections.abc.Mapping | type
        collections.abc.Iterator | collections.abc.Hashable | types.FunctionType | types.GeneratorType
        types.MethodType | functools.partial
    """),
    "NAME": _each("""
        '__call__' | '__name__' | '__dict__' | '__len__' | '__iter__' | '__next__' | '__getitem__' | '__float__'
        '__index__' | '__array__' | '__self__' | '__mul__' | 'shape' | 'dtype' | 'ndim' | 'real' | 'append' | 'keys'
        'func' | 'w' | 'is_integer' | 'bit_length' | 'send' | 'item'
    """),
    "TEST": _each("""
        isinstance(v, $CLASS) | isinstance(v, $CLASS) | hasattr(v, $NAME) | hasattr(v, $NAME) | callable(v)
        type(v) is $CLASS | type(v) in (int, float, list) | getattr(v, $NAME, None) is None | v is None | v is x
        np.isscalar(v) | v is True | v.__class__ is float | issubclass(type(v), $CLASS) | getattr(v, 'ndim', -1) == 0
    """),
    "ARRAYTEST": _each("""
        np.shares_memory(v, x) | np.may_share_memory(v, x) | v is x | v.dtype == np.float32 | v.dtype.kind == 'f'
        v.ndim == 1 | np.ndim(v) == 0 | v.size == 0 | np.iscomplexobj(v) | np.issubdtype(v.dtype, np.integer)
        v.itemsize == 8 | np.result_type(v, 1.0) == np.float64 | v.flags.c_contiguous | isinstance(v, np.ndarray)
    """),
    "PATTERN": _each("""
        int() | float() | bool() | complex() | np.ndarray() | np.floating() | [_, _] | [*_] | {'a': _} | dict() | None
        True | str() | tuple() | Record(w=_) | functools.partial() | np.ndarray(ndim=1)
    """),
    # Objects. Every write stores a new value, so that an initial one can be told by its identity.
    "MODELWRITE": _each("""
        model.out = 2.0 * model.w | model.step($Z) | model.b = model.b * $Z | model.calls += 1 | advance(model, $DEPTH)
        monitor.model.step($Z) | CURRENT.out = model.w * $Z | twin.out = model.w * $Z | model.w = np.sin(model.w)
        model.extra = 0.5 * model.w | model.out = np.tanh(model.forward($Z) * model.w) | advance(CURRENT, $DEPTH)
    """),
    "MODELREAD": _each("""
        model.forward($Z) | model.forward($Z) | monitor.activity() | CURRENT.affine($Z) | twin.out * model.w
        unroll(model, $Z, $DEPTH) | read_current($DEPTH) | model.out * model.b | twin.w * twin.calls
    """),
    "STATEWRITE": _each("""
        state['w'] = state['w'] * $Z | state['calls'] += 1 | update(state, $DEPTH) | SHARED['w'] = state['w'] * $Z
        same_state['b'] = state['b'] * $Z | state['new'] = 2.0 * x | SHARED['calls'] += 1
        state.update(b=np.sum(state['w']))
    """),
    "STATEREAD": _each("""
        state['w'] * state['b'] | SHARED['w'] * state['b'] | same_state['w'] * same_state['b'] | read_shared($DEPTH)
        state['w'] * SHARED['calls'] | state['b'] * len(same_state)
    """),
    "LISTWRITE": _each("""
        items.append(items[0] * $Z) | items[0] = items[1] * $Z | extend(items, $DEPTH) | items += [2.0 * items[0]]
        same_items.append(items[1] * $Z) | same_items[1] = items[0] * $Z
    """),
    "LISTREAD": _each("items[-1] * items[0] | same_items[-1] * items[0] | items[0] * len(same_items) | sum(items)"),
    "SAME": _each("""
        monitor.model is model | CURRENT is model | twin is model | SHARED is state | same_state is state
        same_items is items | same_record is record | getattr(model.forward, '__self__', None) is model
        model in [CURRENT] | id(state) == id(SHARED) | echo(model, n) is model
    """),
    # Exceptions and side effects.
    "RISKY": _each("""
        np.linalg.cholesky(matrix) | np.linalg.inv(matrix) | np.linalg.solve(matrix * t, np.ones(2)) | x[n + 1] | x[k]
        items[n] | (1, 2)[k] | 1 / n | 1.0 / rate | t / n | 5 % n | 2 // k | 0.0 ** k | math.log(rate) | math.sqrt(k)
        math.log(t - n) | math.exp(400.0 * n) | x + np.ones(3) | x @ np.ones(4) | x.reshape(3) | np.max(x) | min(x)
        np.stack([x, work]) | state['b' if flag else 'missing'] | {0: 1.0, 1: t}[n] | x[np.array([0, n + 1])]
        thing.shape | len(thing) | float(q) | int(upper[2]) | [1, 2].index(n) | np.zeros(k) | 2.0 ** (600 * n)
        np.arange(3) ** k | float(10 ** (200 * n)) | $FLOATING | $FLOATING
    """),
    "FLOATING": _each("""
        np.log(x * n) | x / n | np.sqrt(x - n) | np.exp(1000.0 * n * x) | np.exp(-1000.0 * n * x) | upper - upper
        np.sum(x) / n | np.float64(1e200) ** n
    """),
    "CAUGHT": _each("Exception | ArithmeticError | LookupError | ValueError | (IndexError, ZeroDivisionError)"),
    "EFFECT": _each("""
        LOG.append(n) | LOG.append(np.sum(x)) | print('step', n) | print(f'{np.sum(x):.2f}') | tick() | work[0] += 1.0
        work[1] = np.sum(x) | state['calls'] += 1 | model.calls += 1 | items.append(1.5) | next(stream, None)
        state['w'] = 2.0 * state['w'] | model.step(0.5) | update(state, $DEPTH) | x *= 0.5 | $FILE
    """),
    # The oracles run each program in an empty folder.
    "FILE": _each("""
        np.save('a.npy', 2.0 * x) | np.savetxt('a.txt', work) | work.tofile('a.bin')
        scipy.io.savemat('a.mat', {'y': 2.0 * x}) | pathlib.Path('note').write_text(str(n))
        np.lib.format.open_memmap('b.npy', mode='w+', shape=(4,)) | work.dump('a.pickle')
        scipy.io.wavfile.write('a.wav', 8000, work) | scipy.io.mmwrite('a.mtx', matrix)
        np.memmap('a.map', float, 'w+', shape=(2,)) | pathlib.Path('mark').touch()
    """),
    "KEY": _each("0.5 | 0.5 | 2 | rate | n | 0.25 * 2 | float(n)"),
    "CONSTANT": _each("3.0 | 3 | t | rate | 2.0 * x"),
}

FAMILIES = {
    "reflection": _blocks("""
v = $OBJECT
seen.append($TEST)

v = $OBJECT
s = s + (np.sum(x) if $TEST else np.sum(x**2))

v = $OBJECT
seen.append((type(v).__name__, $TEST, $TEST))

v = $OBJECT
seen.append((hasattr(v, $NAME), hasattr(v, $NAME), hasattr(v, $NAME), hasattr(v, $NAME)))

v = $ARRAY
s = s + np.sum(x**2) * (3.0 if $ARRAYTEST else 2.0)

v = $ARRAY
seen.append((v, v.dtype, np.shares_memory(v, x), $ARRAYTEST))

match $OBJECT:
    case $PATTERN:
        s = s + np.sum(x)
    case $PATTERN:
        s = s * 0.5

match $ATOM:
    case 0 | 1:
        s = s + np.sum(x)
    case int(v) | float(v):
        $USE

seen.append(($ATOM in (0, 2.0, True), $INT in range(3), $ATOM in data, 'w' in state))
"""),
    "numbers": _blocks("""
v = $NUMBER
$USE

v = $NUMBER
seen.append(v)
$USE

v = ($BASE) ** $EXPONENT
$USE

if $IF:
    v = $ATOM
else:
    v = $ATOM
$USE

v = $ATOM
for i in range(n):
    v = v + $ATOM
$USE

v = $ATOM
for i in range(min(n, len(x))):
    v = v + x[i]
seen.append((v, v != 0))

keep = 0.5 if $IF else 2
if isinstance(keep, float):
    keep = int(keep * len(x))
s = s + np.sum(x[:keep] ** 2)

values = [$ATOM, $ATOM]
for i in range(n):
    values.append($ATOM)
v = values[k % 2 - 1]
$USE

seen.append([t * 1, t + 0.0, t * $ATOM, t + $ATOM, t ** $EXPONENT])

s = s + abs((t - n) ** $EXPONENT) / 100
"""),
    "arrays": _blocks("""
w = np.array([($BASE) ** -i for i in range(len(x) % 5)])
s = s + np.sum(np.tanh(np.real(w * x[: len(w)])))

w = np.full(len(x), $NUMBER)
seen.append(w)

w = np.full(2, ($BASE) ** $EXPONENT)
s = s + np.sum(np.tanh(np.abs(w) * np.sum(x)))

w = np.array([$NUMBER, $ATOM])
w[0] = 2.5
seen.append(w)

w = np.array([$INT, 0.5 if $IF else 2])
w[1] = 2.5 * t
s = s + np.tanh(float(w[1]))

w = np.array([math.factorial(i) for i in range(8 * n + 1)], float)
s = s + np.sum(t ** np.arange(len(w)) / w)

w = $ARRAY
w *= 2
s = s + np.sum(x**2)

w = np.ones(2, np.float32) * $ATOM
w += 1
seen.append(w)

rows = []
for i in range(n):
    rows.append(np.array([t * i, t]))
w = np.array(rows)
s = s + (np.sum(x**2) if w.ndim == 1 else np.sum(w))

seen.append(np.array([$ATOM for i in range(n)]))
"""),
    "objects": _blocks("""
s = s + np.sum(np.sin($MODELREAD))

$MODELWRITE
s = s + np.sum(np.sin($MODELREAD))

$MODELWRITE
$MODELWRITE
s = s + np.sum(np.sin($MODELREAD))

$STATEWRITE
s = s + np.sum(np.sin($STATEREAD))

s = s + np.sum(np.sin($STATEREAD))
$STATEWRITE

$LISTWRITE
s = s + np.sin($LISTREAD)

record.w = record.w * $Z
s = s + np.sum(same_record.w * same_record.b * record.b)

same_record.b = record.b * $Z
s = s + np.sum(record.w * record.b)

s = s + np.sum(same_x * np.sin(x))

seen.append($SAME)

own = Model(model.w * $Z, np.ones(3), t, 'method' if flag else 'back reference')
own.step(0.5)
s = s + np.sum(np.sin(own.forward(0.5)))
"""),
    "caches": _blocks("""
s = s + np.sum(np.cos(features($KEY) * $Z))

s = s + np.sum(features($KEY1) * $Z) * np.sum(features($KEY1)) / 100

seen.append(features($KEY1) is features($KEY1))
"""),
    "errors": _blocks("""
_ = $RISKY

$RISKY

$EFFECT
unused = $RISKY
$EFFECT

$EFFECT
s = s + np.sum(np.tanh(np.real(np.linalg.solve(matrix, np.ones(2) * t))))

s = s + 0.1 * np.size($RISKY)

s = s + np.sum(np.isfinite($FLOATING))

s = s + (np.sum(x), $RISKY)[0]

try:
    $EFFECT
    _ = $RISKY
    s = s * 0.5
except $CAUGHT as error:
    seen.append(type(error).__name__)

$EFFECT
assert $IF

$EFFECT
if $IF:
    raise KeyError(n)

$EFFECT
if $IF:
    log_then_fail(n)
"""),
    "unset": _blocks("""
if n == 1:
    u# = $CONSTANT1
elif n == 2:
    u# = $CONSTANT1
s = s + np.sum(u# * x)

if $IF:
    u# = $CONSTANT
$EFFECT
_ = u#

for u# in range(n):
    pass
s = s + u#

for i in range(n):
    u# = $CONSTANT
s = s + np.sum(u#)

u# = $CONSTANT
if $IF:
    del u#
seen.append(u#)

if $IF:
    u# = $CONSTANT
try:
    s = s + np.sum(u# * x)
except NameError:
    s = s * 0.5

if $IF:
    u# = $CONSTANT
s = s + np.sum((lambda: u#)())
"""),
    "effects": _blocks("""
if $NEVER:
    $FILE

if $NEVER:
    $EFFECT

if $IF:
    $FILE

for i in range(n):
    $EFFECT

$EFFECT
"""),
    "errstate": _blocks("""
s = s + np.sum(np.where(x > n, np.sqrt(np.maximum(x - n, 0)), 0))

h = np.sum(x) + 1.5
for i in range(10 * n):
    h = h * h + 0.5
s = s * (0.5 if h > 1e9 else 2.0)

with np.errstate(all='ignore'):
    seen.append(np.isfinite($FLOATING))

with np.errstate(all='raise'):
    _ = $FLOATING

try:
    s = s + np.sum(np.isfinite($FLOATING))
except FloatingPointError:
    s = s * 0.5

s = s + np.sum(np.tanh(400.0 * x) + np.logaddexp(0.0, -x))
"""),
    # What a derivative might wrongly remember from its first call.
    "history": _blocks("""
s = s + np.sum(np.log(1 - np.exp(-t * upper)))

s = s + np.sum(np.tanh(t * upper) + t / upper)

for i in range(5, len(x)):
    s = s + 0.1 * x[i] * x[4]

for i in range(1, len(x)):
    s = s + 0.1 * (x[i] - x[i - 1]) * x[k]

for i in range(len(x) - 1):
    s = s + 0.1 * x[i] / n

s = s + np.sum(np.sin(layer(x)) + layer.apply(x))

s = s + np.sum(layer(x) if layer else x)

s = s + np.sum(layer * x if hasattr(layer, '__mul__') else layer(x))

try:
    s = s + np.sum(layer[x])
except TypeError:
    s = s * 0.5

s = s + np.sum(ACTIVATION(GAIN * x))

s = s + np.sum(np.tanh(np.abs(x * data))) + np.sum(x[:k] ** 2)

s = s + np.sum(x**k) / 10 + t**k
"""),
}
WRAPPERS = _blocks("""
if $IF:
    $BODY

for _ in range(n):
    $BODY

try:
    $BODY
finally:
    $EFFECT

try:
    $BODY
except $CAUGHT:
    s = s * 0.5
""")
