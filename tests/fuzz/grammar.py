"""The language of the generated programs, as templates.

`$V` expands to one of `EXPRESSIONS["V"]`, and `$v` to a variable of kind `v`, defined on demand from
`DEFINITIONS["v"]`. `$+v` makes a variable for the lines that follow, and `$^v` one for the block that the line
opens. Holes that end in the same digit expand alike. A line `$body` is a few statements.

Every vector has four elements and every matrix is 4 x 4, so any expression fits wherever its kind does. Thresholds
are numbers that no expression yields exactly, so a comparison is never a tie.
"""


def options(text: str) -> list[str]:
    """Templates are separated by ` | ` or a new line. One that is listed twice is twice as likely."""
    return [option for line in text.strip().splitlines() for option in line.strip().split(" | ")]


def paragraphs(text: str) -> list[str]:
    """Templates of several lines, separated by an empty one."""
    return text.strip().split("\n\n")


# The first of each kind leads to no other of that kind, so it ends the recursion.
EXPRESSIONS = {
    # Scalars
    "S": options("""
        $s | $s | $s | $v[$K] | $v[$K] | $VIEW[$K] | $m[$K, $K] | $m[$K][$K] | $CONSTANT | $CONSTANT
        np.sin($S) | math.cos($S) | ($S * $S) | ($S * $S) | ($S + $S) | ($S - $S) | (-$S) | ($S / (2.0 + $s**2))
        np.mean($V) | $V.sum() | ($V @ $V) | np.max($V) | max($S, $S) | abs($S) | float($S) | $v[$K].item()
        ($S if $TEST else $S) | ($K * $S) | $SLOT | $SLOT | np.sum($U) | np.mean($z) | sum($floats) | $H[1]
        sum(np.sin(e * $s) for e in $V) | fold($V) | $box.energy | scaled($s, np.cos($S)) | $function($V)[$K]
        $pair.second | sum($queue) | min($floats) | sorted($V)[1] | math.prod(map(np.cos, $floats))
    """),
    "CONSTANT": options("0.5 | -0.75 | 1.25 | 0.0 | 1.0"),
    "SLOT": options("""
        $floats[0] | $floats[-1] | $floats[$K % 2] | $table['s'] | $box.level | $queue[-1] | $nest['inner'][0]
    """),
    "THRESHOLD": options("0.137 | -0.291 | 0.613"),
    # Vectors. A VIEW is, or may be, memory that something else can reach.
    "V": options("""
        $v | $v | $v | $v | $v | $v | $VIEW | $VIEW | $VIEW | $VIEW | $VIEW | $VIEW | $FRESH | $FRESH | $FRESH
        $FRESH | $FRESH | $FRESH | $FRESH | $FRESH | $CALL | $CALL
    """),
    "VIEW": options("""
        $v | $v | $v | $v | $v | $v | $v | $v | $v | $v[::-1] | $VIEW[::-1] | $v[:] | $v[...] | $v[None][0]
        $MATRIX[$K] | $MATRIX[:, $K] | $m[$K, ::-1] | $MATRIX.ravel()[::5] | $MATRIX.reshape(-1)[2:6]
        $SQUARE.ravel() | $SQUARE.reshape(4) | np.asarray($v) | np.ascontiguousarray($VIEW) | np.flip($v)
        ($v if $TEST else $VIEW) | ($v, $v)[$K % 2] | $HOLDER | $HOLDER | $HOLDER | $HOLDER | SCRATCH
        backwards($VIEW) | $function($v) | $v.astype(float, copy=False) | $box.tail | $pair[0] | $pair.first
    """),
    "HOLDER": options("""
        $vectors[0] | $vectors[-1] | $vectors[$K % 2] | $table['a'] | $table[$KEY] | $box.data | $nest['box'].data
    """),
    "KEY": options("'a' | 'b' | 'ab'[$K % 2]"),
    "FRESH": options("""
        np.sin($v) | np.sin($V) | np.tanh($V) | np.exp(np.cos($V)) | ($V * $V) | ($V * $V) | ($V + $V) | ($V - $V)
        ($S * $V) | ($V + $S) | (-$V) | (+$V) | ($V * 1.0) | ($V + 0.0) | ($V / (2.0 + $v**2)) | $V.copy()
        np.array($V) | np.zeros(4) | np.ones(4) | np.zeros_like($v) | np.full(4, $S) | np.arange(4.0)
        $V[$INDEX] | np.where($MASK, $V, $V) | np.maximum($V, $THRESHOLD) | np.tanh($M @ $V) | $M.mean(axis=0)
        np.concatenate([$H, $H]) | np.array([$S, $s, $CONSTANT, $s]) | np.cumsum($V) | np.roll($V, 1)
        np.array([np.sin(e) * $s for e in $V]) | $SQUARE.flatten() | sum($vectors) | np.stack($vectors).mean(axis=0)
        ($V * $MASK) | ($V * $v[:1]) | ($V * rng.uniform(size=4)) | ($V * $index)
    """),
    "CALL": options("""
        $function($V) | $function($VIEW) | $function($v) | $procedure($VIEW, $S) | $procedure($v, $s) | $box($V)
        scaled($VIEW, np.cos($S)) | add_then_multiply($VIEW, $VIEW) | $FUNCTION($V) | $recursive($VIEW, $K % 3)
        functools.reduce(add_then_multiply, $vectors[:2]) | ($box * $box).data
        grad(lambda e: np.sin(e * $s) @ $v)($V) | $callbacks[$K % 2]($V)
    """),
    "FUNCTION": options("""
        np.sin | backwards | squash | $function | $function | ($function if $TEST else $function) | $box
        ($function, $function, np.cos)[$K % 3] | CALLEES[$K] | $box.absorb | functools.partial($procedure, gain=$S)
    """),
    # Two elements, 2 x 2, 4 x 4, and any length from one up
    "H": options("$v[:2] | $VIEW[2:] | $VIEW[1:3] | $VIEW[::2] | $VIEW[::-2] | $SQUARE[$K % 2] | $h | $h"),
    "SQUARE": options("$v.reshape(2, 2) | $VIEW.reshape(2, 2).T | $MATRIX[1:3, ::2] | $m[:2, :2]"),
    "MATRIX": options("$m | $m | $m | $m | $m.T | $m[::-1] | $m[:, ::-1] | $m.reshape(4, 4) | np.swapaxes($m, 0, 1)"),
    "M": options("""
        $m | $MATRIX | $MATRIX | np.sin($M) | np.outer($V, $V) | ($V[:, None] * $V) | ($M * $V) | ($M + $M)
        np.tanh($M @ $M) | np.zeros((4, 4)) | $MATRIX.copy() | np.stack([$V, $v, $v, $v]) | $M[$INDEX]
    """),
    "U": options("""
        $v[: $K + 1] | $u | $u | $VIEW[$K :] | np.sin($U) | ($U * $S) | ($U * $u[:1]) | $u[::2] | $u[::-1]
        np.concatenate([$u[-3:], $H]) | np.append($V[$MASK], $S) | np.array($floats) | ($u1 * np.cos($u1))
    """),
    # Integers from 0 to 3, arrays of them, masks and conditions
    "K": options("0 | 1 | 2 | 3 | $k | $k | $k | $k | (($k + 1) % 4) | (3 - $k) | $index[$K] | np.argmax($v + TILT)"),
    "INDEX": options("[0, 2, 2, -4] | np.array([3, 1, 0, 2]) | $index | $index | $index[::-1] | [$k, 1, $k, 3]"),
    "MASK": options("($v > $THRESHOLD) | ($V < $THRESHOLD) | $mask | $mask | (~$mask) | ($index > 1)"),
    "TEST": options("""
        $s > $THRESHOLD | $S > $THRESHOLD | $v[$K] < $THRESHOLD | $v[$K] > $THRESHOLD | $k % 2 | $k == 1 | $k > 0
        flag | not flag | ($TEST and $TEST) | ($TEST or $TEST) | $MASK.any() | $mask[$K] | len($floats) > 2
        -0.291 < $S < 0.613
    """),
    "UPDATE": options("+= | += | -= | *="),
}

# What a variable `#` of each kind adds to the result. Linear scores send broadcast cotangents backward.
SCORES = {
    "s": options("np.sin(#) | #"),
    "v": options("np.sin(#) @ WEIGHTS | np.sin(#) @ WEIGHTS | np.sum(np.cos(# + WEIGHTS)) | np.sum(#) | #[1] * #[2]"),
    "m": options("WEIGHTS @ np.sin(#) @ TILT | np.sum(np.sin(#) @ WEIGHTS) | np.mean(#)"),
    "h": options("np.sin(#[0]) * #[1]"),
    "u": options("np.sum(np.sin(#)) * #[0]"),
    "z": options("np.mean(np.sin(#))"),
    "floats": options("np.sin(#[0]) * #[-1] | sum(np.sin(e) for e in #)"),
    "vectors": options("np.sin(#[0]) @ #[-1] | np.sum(np.sin(np.stack(#)) @ WEIGHTS)"),
    "table": options("np.sin(#['a']) @ #['b'] + np.sin(#['s'])"),
    "pair": options("np.sin(#.first) @ WEIGHTS * #.second"),
    "queue": options("np.sin(#[0]) * #[-1]"),
    "nest": options("np.sin(#['box'].data) @ WEIGHTS + np.sin(#['inner'][0]) * #['inner'][-1]"),
    "box": options("np.sin(#.data) @ WEIGHTS + np.sin(#.level)"),
}

# A `def` marked `module` sees none of the variables around it, and is moved to the top level.
DEFINITIONS = {
    "s": options("$+s = $v[$K] | $+s = $v[0] * $v[3] | $+s = $CONSTANT | $+s = np.array($v[2]) | $+s = $v[1, ...]"),
    "v": options("$+v = $FRESH | $+v = $FRESH | $+v = np.sin($v) | $+v = $v.copy() | $+v = $VIEW | $+v = $CALL"),
    "m": options("$+m = np.outer($v, $V) | $+m = np.zeros((4, 4)) | $+m = np.sin($v[:, None] + $v)"),
    "h": options("$+h = $v[:2] | $+h = $VIEW[1::2] | $+h = np.sin($v[2:])"),
    "u": options("$+u = $v | $+u = $V[: $K + 1] | $+u = np.ones(1)"),
    "z": options("$+z = 0.0 | $+z = 1 | $+z = $S | $+z = $V"),  # a scalar, vector or matrix, as the run goes
    "k": options("$+k = 1 | $+k = 2 | $+k = int($v[0] > $THRESHOLD) | $+k = int(np.argmin($v + TILT))"),
    "index": options("$+index = np.array([1, 1, 3, 0]) | $+index = np.arange(4) | $+index = np.argsort($v + TILT)"),
    "mask": options("$+mask = $v > $THRESHOLD | $+mask = np.array([True, False, True, True])"),
    "floats": options("""
        $+floats = [$s, $S] | $+floats = list($V) | $+floats = [$S] * 2 | $+floats = [e * $s for e in $v]
        $+floats = $V.tolist()
    """),
    "vectors": options("""
        $+vectors = [$v, $V] | $+vectors = [$V] * 2 | $+vectors = list($MATRIX)
        $+vectors = [np.sin($v + e) for e in range(2)]
    """),
    "table": options("$+table = {'a': $v, 'b': $V, 's': $S} | $+table = dict(a=$V, b=$v, s=$s)"),
    "box": options("$+box = Box($v, $s) | $+box = Box($V, $S) | $+box = LeakyBox($V, $S) | $+box = Record($V, $S)"),
    "pair": options("$+pair = Pair($v, $s) | $+pair = Pair(second=$S, first=$V)"),
    "queue": options("$+queue = collections.deque([$s], maxlen=3) | $+queue = collections.deque($V)"),
    "nest": options("$+nest = {'box': $box, 'inner': $floats}"),
    "callbacks": options("""
        $+callbacks = [$function, np.sin] | $+callbacks = [lambda e, c=c: np.sin(e * c) for c in $H]
        $+callbacks = [lambda e: e * c for c in ($S, $S)]
    """),
    "function": paragraphs("""
$+function = lambda e: np.sin(e * $s) + $v

$+function = lambda e, held=$v: e * held

$+function = make_accumulator($V)

$+function = CALLEES[$K]

def $+function($^v):
    $body
    return $V

def $+function($^v):
    $body
    return $VIEW

module def $+name1($^v):
    $body
    return $V
$+function = $name1
"""),
    "procedure": paragraphs("""
def $+procedure($^v1, gain):
    $+s = gain
    $body
    return $V

module def $+procedure($^v1, gain):
    $+s = gain
    $body
    return $V
"""),
    "recursive": paragraphs("""
module def $+recursive1($^v2, depth):
    if depth == 0:
        return $VIEW
    $body
    $+v = $recursive1($VIEW, depth - 1)
    return $V

def $+recursive1($^v2, depth):
    if depth > 0:
        $recursive1($V, depth - 1)
    $body
    return $V
"""),
    "stream": paragraphs("""
$+stream = running_products($V)

$+stream = (np.sin(e) * $s for e in $VIEW)

$+stream = iter($VIEW)

def $+name1($^v):
    for $^k in range(3):
        yield $S
        $body
    yield $S
$+stream = $name1($V)
"""),
}

BINDINGS = options("""
    $+v = $V | $+v = $VIEW | $+v = $VIEW | $+v = $FRESH | $+v = $FRESH | $+v = $CALL | $+s = $S | $+s = $S | $+m = $M
    $+h = $H | $v = $V | $v = $FRESH | $v = $VIEW | $s = $S | $s = $S | $m = $M | $u = $U | $k = $K | $h = $H
    $v1, $v2 = $v2, $v1 | $v1, $v2 = $v2, $v1 | $s, $v = $S, $V | $+v = $v = $V | $+s, *$+floats, $+s = [*$v, $s]
    $z = $z * $V | $z = np.sin($z) + $S | $z = $z + $M | $z $UPDATE $S | $z += $V | $z = np.mean($z) | $+z = $z
    $s $UPDATE $S | $s $UPDATE $S | $s += np.sin($v) @ $V | $mask = $MASK
""")

# Plain names and plain updates, which leave the most to the alias analysis.
ALIASES = options("""
    $+v = $v | $v = $v | $v = $v | $v1, $v2 = $v2, $v1 | $v1 = 0.5 * $v1 | $v = np.sin($v) | $v = $v * $v | $v = $v[:]
    $v = $v[::-1] | $v = $v.copy() | $+v = $v.copy() | $+v = $v + $v | $v *= $v | $v += $v | $v -= np.sin($v)
    $v[$K] = $s | $v[:] = $v | $s = $v[$K] | $s *= $s | $s += $v @ $v | $+s = $s | $s1, $s2 = $s2, $s1
    $v = $v if $TEST else $v
""")

WRITES = options("""
    $VIEW[$K] = $S | $VIEW[$K] = $S | $v[$K] $UPDATE $S | $VIEW[$K] $UPDATE $S | $VIEW[:] = $V | $VIEW[...] = $S
    $v $UPDATE $V | $v $UPDATE $V | $v $UPDATE $S | $VIEW[:] $UPDATE $V | $v /= 2.0 + np.sin($V) | $v **= 2
    $v1[1:] = $v1[:-1] | $v1[:-1] $UPDATE $v1[1:] | $v1[:] = $v1[::-1] | $VIEW[1:] $UPDATE $V[:-1] | $v1 *= $v1
    $H[:] = $H | $h $UPDATE $H | $VIEW[::2] = $S | $VIEW[$K :] = $S | $VIEW[: $k1] $UPDATE $V[: $k1]
    $VIEW[$MASK] = $S | $VIEW[$MASK] $UPDATE $S | $VIEW[$mask1] = $V[$mask1] | $v1[$v1 < $THRESHOLD] *= $S
    $VIEW[$INDEX] = $V | $VIEW[$INDEX] $UPDATE $V | $VIEW[$INDEX] = $S | np.add.at($VIEW, $INDEX, $V)
    np.add.at($m, ($INDEX, $INDEX), $S) | $m[$INDEX, $INDEX] = $V | $m[$INDEX] = $M
    np.sin($V, out=$VIEW) | np.multiply($V, $V, out=$VIEW) | $+v = np.add($V, $S, out=$VIEW) | np.tanh($v1, $v1)
    np.multiply($V, $V, out=$VIEW, where=$MASK) | np.matmul(np.sin($M), $V, out=$VIEW) | np.copyto($VIEW, $V)
    $VIEW.fill($S) | $VIEW.sort() | np.fill_diagonal($m, $S) | np.cumsum($V, out=$VIEW)
    $MATRIX[$K] = $V | $MATRIX[:, $K] $UPDATE $V | $m[$K, $K] = $S | $m $UPDATE $M | $m1 += $m1.T | $m $UPDATE $V
    $MATRIX[1:] = $V | $SQUARE[...] = $SQUARE | $SQUARE[0] $UPDATE $H | $u[-1] = $S | $u $UPDATE $S
    $v1[$K3], $v2[$K4] = $v2[$K4], $v1[$K3] | $m1[0], $m1[$K2] = $m1[$K2], $m1[0] | $v[$K] = $+s = $S
    $index[$K] = $K | $index1[:] = ($index1 + 1) % 4 | rng.shuffle($index) | $mask[$K] = $TEST | $mask &= $MASK
""")

# Lists keep at least two items.
CONTAINERS = options("""
    $floats.append($S) | $floats.append($S) | $floats.insert(1, $S) | $floats += [$S] | $floats.extend($H)
    $floats.reverse() | $floats1.append($floats1.pop(0) * $S) | $+floats = $floats | $floats = $floats[-2:] + [$S]
    $SLOT = $S | $SLOT $UPDATE $S | $SLOT $UPDATE $S | $floats[:1] = [$S, $s] | $floats.sort()
    $vectors.append($V) | $vectors.append($v) | $vectors1.append($vectors1.pop(0)) | $vectors = $vectors[::-1]
    $HOLDER = $V | $HOLDER = $VIEW | $HOLDER $UPDATE $V | $HOLDER $UPDATE $V | $HOLDER[$K] = $S | $+v = $HOLDER
    $HOLDER1, $HOLDER2 = $HOLDER2, $HOLDER1 | $+vectors = list($vectors) | $+vectors = $vectors
    $table.update(a=$V) | $+table = dict($table) | $+table = $table | $table = {**$table, 'b': $V}
    $table1['s'] = $table1.pop('s') * $S | $table[$k] = $S | $s = $table.get($k, $S) | $s += $table.setdefault($k, $S)
    $box.absorb($V) | $+box = $box | $box = $box if $TEST else $box | $box = Box($V, $S) | $+box = copy.copy($box)
    $+vectors = copy.deepcopy($vectors) | $+table = copy.deepcopy($table)
    $nest['box'] = $box | $nest['inner'] = $floats | $callbacks.reverse()
    $pair = Pair($V, $S) | $pair = $pair._replace(second=$S) | $v, $s = $pair | $queue.append($S) | $queue.rotate()
    $queue1.append($queue1.popleft() * $S) | $queue.appendleft($S) | $callbacks.append($function)
    $floats1, $floats2 = $floats2, $floats1 | $floats = $floats | $vectors = $vectors | $table = $table
""") + paragraphs("""
if len($floats1) > 2:
    $s = $floats1.pop()

if len($vectors1) > 2:
    del $vectors1[0]
""")

CALLS = options("""
    $CALL | $+v = $CALL | $v = $CALL | $v $UPDATE $CALL | $CALL[$K] = $S | relax($VIEW, $S) | relax(rate=$S, u=$v)
    $+function = $FUNCTION | $function = CALLEES[$K] | $function($VIEW) | $procedure(*($VIEW, $S)) | stash($V)
""")

# Calls into code that the compiler cannot see. None lets a derivative escape.
EFFECTS = options("""
    rng.shuffle($index) | rng.shuffle($index) | $s += rng.random() | $k = int(rng.integers(4)) | rng.shuffle($mask)
    $VIEW[:] = rng.uniform(size=4) | LOG.debug('%s', $V) | LOG.debug(f'{$s}') | assert np.isfinite($V).all()
    print($S, $v, file=io.StringIO()) | print($vectors, $table, file=io.StringIO())
""")

CONTROL = paragraphs("""
if $TEST:
    $body

if $TEST:
    $body
else:
    $body

if $TEST:
    $body
elif $TEST:
    $body
else:
    $body

if $TEST:
    $v = $VIEW
    $body

if $TEST:
    $+name1 = $V
else:
    $body
    $name1 = $V
$+v = $name1

for $^k in range(3):
    $body

for $^k in range(2):
    $body

for $^k in range($K):
    $body

for $^k in range(3, 0, -1):
    $body
else:
    $body

for $^s in $VIEW:
    $body

for $^k, $^s in enumerate($VIEW):
    $body

for $^s, $^s in zip($V, reversed($floats[:3])):
    $body

for $^v in $MATRIX:
    $body

for $^v in $vectors[:3]:
    $body

for $^v in ($VIEW, $VIEW):
    $body

for $v in ($V, $V):
    $body

for $^function in ($FUNCTION, $FUNCTION):
    $v = $CALL

for $^k in range(3):
    $body
    $v1, $v2 = $v2, $v1

$+name1 = 0
while $name1 < 3 and $TEST:
    $name1 += 1
    $body

$+name1 = 0
while $name1 < 2:
    $name1 += 1
    $body
else:
    $body

$+name1 = 0
while True:
    $name1 += 1
    if $name1 > 2:
        break
    $body

$+name1 = None
for $^k in range(3):
    if $name1 is not None:
        $v $UPDATE $name1
    $name1 = $V
""")

# Loops in which what a name refers to, and whether that depends on the arguments, changes late.
CAROUSELS = paragraphs("""
$+v1 = $V
for $^k in range(3):
    $body
    $v1 = $V

$+v1 = np.ones(4)
$+v2 = $v
for $^k in range(3):
    $body
    $v1, $v2 = $v2, $V

$+s1 = $CONSTANT
$+s2 = $CONSTANT
for $^k in range(4):
    $body
    $s1, $s2 = $s2, $S

$+v1 = $v
for $^k in range($K):
    $v1 = $FRESH
    $body
""")

EARLY_RETURNS = paragraphs("""
if $TEST:
    return $RESULT
""")

LOOP_EXITS = paragraphs("""
if $TEST:
    break

if $TEST:
    continue

if $TEST:
    $body
    break

if $TEST:
    $body
    continue
""")

EXCEPTIONS = paragraphs("""
try:
    $body
    $s = checked($S)
    $body
except ValueError:
    $body

try:
    $VIEW[$K + 2] = $S
    $body
except IndexError:
    $body
else:
    $body

try:
    $body
finally:
    $body

try:
    $body
    if $TEST:
        raise Stop($V)
    $body
except Stop as $+name1:
    $v = $name1.args[0]
finally:
    $body

try:
    $s = $table[$k] * $S
except (KeyError, IndexError):
    $body

try:
    for $^k in range(3):
        $body
        $VIEW[$K] = checked($S)
except ValueError:
    $body

try:
    $v = write_then_check($VIEW, $S)
except ValueError:
    pass
""")

CONTEXTS = paragraphs("""
with np.errstate(all='ignore'):
    $body

with contextlib.suppress(ValueError):
    $body
    $s = checked($S)
    $body

with halved($VIEW) as $^v:
    $body

with Restoring($VIEW) as $^v:
    $body
    $s = checked($S)
""")

MATCHES = paragraphs("""
match $K:
    case 0:
        $body
    case 1 | 2 if $TEST:
        $body

match ($K, $V):
    case (1, $^v):
        $body
    case (_, $^v):
        $body

match $floats:
    case [$^s, $^s]:
        $body
    case [$^s, *_, $^s]:
        $body

match ($box, $table, $S)[$K % 3]:
    case Box(data=$^v, level=$^s):
        $body
    case {'a': $^v}:
        $body
    case _:
        $body
""")

GENERATORS = options("""
    $+s = next($stream, 0.5) | $s $UPDATE next($stream, $S) | $VIEW[$K] = next($stream, 0.5) | $s += sum($stream)
    $floats.extend($stream)
""") + paragraphs("""
for $^s in $stream:
    $body
""")

# name: (weight, templates)
FAMILIES = {
    "bindings": (5, BINDINGS),
    "aliases": (5, ALIASES),
    "writes": (8, WRITES),
    "containers": (5, CONTAINERS),
    "calls": (2, CALLS),
    "effects": (2, EFFECTS),
    "control": (7, CONTROL),
    "carousels": (2, CAROUSELS),
    "returns": (1, EARLY_RETURNS),
    "exits": (4, LOOP_EXITS),
    "exceptions": (1, EXCEPTIONS),
    "contexts": (1, CONTEXTS),
    "matches": (1, MATCHES),
    "generators": (1, GENERATORS),
}
