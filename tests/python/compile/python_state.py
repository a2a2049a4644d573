"""A little world of Python state, with pieces of code that read it and change it."""

WORLD = """
import collections, contextlib, contextvars, copy, dataclasses, enum, functools, itertools, math
import operator, os, queue, random, threading, types, weakref
import numpy as np
import taper
from taper import nn
from taper.utils.checkpoint import checkpoint

def double(*values):
    return taper.tensor(values, dtype=taper.float64)

GAIN, COUNT = 2.0, 0
table = {"a": 1.0, "b": 2, "inner": {"c": 0.5}}
ordered = collections.OrderedDict(first=1.0, second=3.0)
tally, counter = collections.defaultdict(int), collections.Counter()
numbers, log, cell, nested = [1.0, 2.0, 3.0], [], [0], [[1, 2], [3.0]]
recent, tags, pair = collections.deque([1.0], maxlen=3), {"x"}, (0.9, [1.0])
space = types.SimpleNamespace(rate=0.1, mode="up", steps=0, last=None, state=double(0, 0, 0))
view, values = types.MappingProxyType(table), ordered.values()
array, large = np.array([1.0, 2.0, 3.0]), np.ones(100_000)
local, variable = threading.local(), contextvars.ContextVar("variable", default=1.0)
local.scale = 1.0
generator, draws, jobs = random.Random(0), np.random.default_rng(0), queue.Queue()
stream = itertools.count()
environment = os._Environ({}, str, str, str, str)
weight, buffer = double(1, -2, 0.5).requires_grad_(), double(1, 1, 1)
buffer.unit = 2
shared = taper.from_numpy(array)
Point = collections.namedtuple("Point", "x y")
point = Point(1.0, 2.0)

class Base:
    shift, made = 1.0, 0
    def apply(self, value):
        return value + self.shift

class Derived(Base):
    def __init__(self, scale=1.0):
        self.scale, self._hidden = scale * table["a"], 0.5
    def apply(self, value):
        return super().apply(value) * self.scale
    @property
    def hidden(self):
        return self._hidden * GAIN
    @hidden.setter
    def hidden(self, value):
        self._hidden = value / 2
    @classmethod
    def make(cls):
        cls.made += 1
        return cls(cls.shift)
    @functools.cached_property
    def cached(self):
        return self.scale + 1
    def __call__(self, value):
        return value - self.scale
    def __getitem__(self, i):
        return numbers[i] * self.scale
    def __len__(self):
        return len(numbers)
    def __radd__(self, other):
        return other + self.scale
    def __float__(self):
        return float(self.scale)

class Slotted:
    __slots__ = ("power", "spare")

class Delegate:
    def __getattr__(self, name):
        return table.get(name, 7.0)

class Attributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

class Kind(enum.Enum):
    SOFT, HARD = 1, 2
    def gain(self):
        return self.value * GAIN

@dataclasses.dataclass
class Options:
    slope: float = 1.0
    extra: object = None

class Scale(taper.autograd.Function):
    bound = 1.5
    @staticmethod
    def forward(ctx, x, gain):
        space.steps += 1
        ctx.gain = gain
        return x * table["a"]
    @staticmethod
    def backward(ctx, g):
        log.append("backward")
        return (g * ctx.gain).clamp(-Scale.bound, Scale.bound), None

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(double(1, 2, 3))
        self.register_buffer("total", double(0, 0, 0))
        self.act, self.calls = nn.Tanh(), 0
    def forward(self, x):
        self.calls += 1
        self.penalty = (x * self.gain).square().sum()
        if self.training:
            self.total = self.total * 0.5 + x.detach()[0]
        return self.act(x * self.gain) + self.total

def make_closure():
    factor, calls = 1.5, 0
    def read():
        nonlocal calls
        calls += 1
        return factor
    def write(value):
        nonlocal factor
        factor = value
    return read, write, lambda: calls

def helper(value=1.0, *, scale=2.0):
    return value * scale

def produce():
    for number in numbers:
        yield number * GAIN

@contextlib.contextmanager
def doubled():
    table["b"] *= 2
    try:
        yield table["b"]
    finally:
        table["b"] //= 2

def classify(subject):
    match subject:
        case Options(slope, extra=None) if slope > 1:
            return slope
        case {"a": a, **rest}:
            return a + len(rest)
        case [first, *_]:
            return first
        case float(number):
            return number + 1
        case _:
            return 0.25

def imported():
    import math as m
    from math import pi
    return m.tau / pi

def caught():
    try:
        return table["maybe"]
    except KeyError:
        return 1 / space.rate

def keep(module, inputs, output):
    space.last = output.detach()

thing, slotted, delegate, options, net = Derived(), Slotted(), Delegate(), Options(), Net()
slotted.power, attributes, kind = 2, Attributes(size=3.0), Kind.SOFT
read_closure, write_closure, closure_calls = make_closure()
reference, bound, note = weakref.ref(thing), functools.partial(helper, scale=3.0), log.append
handles = []

def state():
    return [
        COUNT, table, ordered, tally, counter, numbers, log, cell, nested, list(recent),
        sorted(tags), vars(space), array.tolist(), buffer, vars(buffer), weight, weight.grad,
        Base.made, Derived.made, vars(thing), slotted.power, getattr(slotted, "spare", None),
        vars(options), dict(attributes), net.calls, net.total, net.gain.grad,
        getattr(net, "penalty", None), closure_calls(), local.scale, jobs.qsize(),
        taper.is_grad_enabled(),
    ]
"""

# Each gives a number. `x` is a tensor of three or more rows, and `rate` and `n` change.
READS = """
GAIN
table["a"] + table["inner"]["c"]
table.get("maybe", 4.0) + ("maybe" in table) + len(table)
sum(v for v in table.values() if isinstance(v, float))
sum(dict(table["inner"], d=1.0).values()) + sum({**ordered}.values())
next(iter(ordered.values())) + sum(values) + view["a"]
numbers[0] + numbers[-1] + len(numbers) + max(numbers[1:])
sum(sum(row) for row in nested) + sum(itertools.chain.from_iterable(nested))
sum(map(len, nested)) + sum(map(sum, zip(*nested))) + any(row for row in nested[2:])
sorted(numbers, key=operator.neg)[0] + functools.reduce(operator.mul, numbers)
(2.0 in numbers) + (numbers == [1.0, 2.0, 3.0]) + bool(log) + ("y" in tags)
sum(recent) + pair[0] + pair[1][0] + point.x
len(str(nested)) + len(f"{numbers} {table['a']!r:>{n}}") + len("%s" % (pair,))
space.rate if space.mode == "up" else -space.rate
getattr(space, "bonus", 0.5) + hasattr(Base, "bonus") + len(vars(options))
thing.apply(1.0) + thing.hidden + thing(2.0) + thing[0] + len(thing) + (1 + thing) + float(thing)
Derived(2.0).apply(1.0) + Derived.make().scale
thing.cached + reference().scale + copy.copy(thing).scale
slotted.power + getattr(slotted, "spare", 1)
delegate.a + delegate.maybe + attributes.size
kind.gain() + {Kind.SOFT: 1, Kind.HARD: 5}[kind] + (kind is Kind.HARD)
classify(options) + classify(table) + classify(numbers) + classify(rate)
dataclasses.replace(options, extra=1).slope + (options == Options())
read_closure() + helper() + bound(2.0) + helper(*numbers[:1], **{"scale": rate})
sum(produce()) + imported() + caught()
operator.attrgetter("rate")(space) + operator.itemgetter("a")(table)
array[0] + large[5] + float(np.cos(array).sum()) + np.sqrt(rate)
local.scale + variable.get() + float(environment.get("SCALE", "1"))
buffer.unit + getattr(weight, "unit", 1)
(type(rate) is float) + (type(n) is int) + (type(x.shape[0]) is int) + isinstance(rate, float)
math.sqrt(rate) * 0.9**n + min(rate, 0.3) + n % 3 + n // 2 + abs(-rate)
len(f"{x.shape[0]}{x.shape}") + {3: 1.0, 4: 2.0}.get(x.shape[0], 3.0) + x.shape[0].bit_length()
round(rate, 1) + int(rate * 10) + len(repr(rate)) + rate.is_integer() + len([0] * n)
random.Random(n).random() + tally["seen"] + counter["seen"]
(x.sum() > 0).item() + isinstance(numbers, collections.abc.Sequence)
""".strip().splitlines()

# Each reads something that no guard can see.
IMPURE_READS = """
generator.random()
draws.normal()
next(stream)
jobs.put(1) or jobs.qsize()
float(large.sum())
float(x.detach().numpy().sum())
len(str(x))
sum(map(generator.uniform, numbers, numbers))
collections.defaultdict(generator.random)[0]
eval("GAIN")
""".strip().splitlines()

# Statements, with ` | ` between lines. `v` is a number, and they may replace the tensor `y`.
EFFECTS = """
y = y * v
y = (y + weight * rate).tanh() - buffer
y = y.add(buffer, alpha=rate).clamp(min=-v * v - 1) / (1 + rate)
y = y * shared + taper.tensor(array) + double(*numbers[:1])
COUNT += 1
cell[0] += 1 | numbers[-1] = v
log.append(y.detach().sum()) | note(n)
log.extend(i * rate for i in range(2)) | log.append({"rate": rate, "rows": x.shape})
numbers.append(numbers.pop(0)) | list(map(log.append, numbers))
nested[1] += [rate] | del nested[1][1:]
table["a"] = table["a"] * 0.5 + 1 | table.setdefault("maybe", 3.0)
table.pop("maybe", None) | ordered.move_to_end(next(iter(ordered)))
table["inner"].update(c=rate) | tally["seen"] += 1 | counter["seen"] += 2
recent.append(rate) | tags.add(space.mode)
space.state = space.state * 0.5 + y.detach()[0] | y = y + space.state
space.last = Options(rate, [y, y.shape]) | space.steps += 1
thing.hidden = rate | slotted.spare = n | attributes.size = rate | local.scale = rate
setattr(options, "slope", rate * 4) | Base.made += 1 | write_closure(rate)
space.bonus = 1.0 | del space.bonus
buffer.mul_(0.5).add_(rate) | buffer.unit = n
with doubled() as b, taper.no_grad(): buffer.add_(y[0] * b / 10)
y = net(y)
y = taper.func.functional_call(net, {"gain": weight * 2}, (y,))
y = Scale.apply(y * weight, rate)
y = checkpoint(lambda z: (z * weight).sin() * GAIN, y, use_reentrant=False)
y = y + taper.func.vmap(taper.func.grad(lambda z: (z * v).sin().sum()))(y)
(y.detach() * weight).square().mean().backward()
y = y + taper.rand(3, dtype=y.dtype)
y = y if y.sum() > 0 else -y
""".strip().splitlines()

IMPURE_EFFECTS = """
array[1] += 1
y = y + taper.from_numpy(array) | array[0] *= 0.5
y = y * weight | y.register_hook(lambda g: g * space.rate)
y = y.detach().clone() | y.numpy()[0] = rate
try: y = y + buffer[taper.tensor([n - 1])] | except IndexError: log.append("out of range")
space.last = lambda: 1 | space.last = None | jobs.put(y)
list(map(jobs.put, numbers))
""".strip().splitlines()

# What happens between calls. `r` is a float, and `k` an integer.
CHANGES = """
GAIN = r
table["a"] = r
table["inner"] = {"c": r}
table["inner"]["c"] = r
table["maybe"] = r
table.pop("maybe", None)
ordered.move_to_end(next(iter(ordered)))
ordered["second"] = r
numbers[0] = r
numbers.append(r)
numbers = [r, 2.0, 1.0]
nested[0][0] = k
nested.append([k] * (k % 2))
log.clear()
recent.append(r)
tags ^= {"y"}
pair[1][0] = r
pair, point = (r, [r]), Point(r, r)
space.rate = r
space.mode = ["up", "down"][k % 2]
space.bonus = r
Base.bonus = r
Base.shift = r
Derived.shift = r
Base.apply = lambda self, value: value * r
Derived.__float__ = lambda self: r
Derived.__len__ = lambda self: k
thing.scale = r
thing.apply = lambda value: r
thing = Derived(r) | reference = weakref.ref(thing)
slotted.power = k
slotted.spare = r
attributes["size"] = r
kind = Kind(1 + k % 2)
options.slope = r * 4
options = Options(r, k % 2 or None)
write_closure(r)
helper.__defaults__ = (r,)
helper.__kwdefaults__["scale"] = r
helper.__code__ = (lambda value=1.0, *, scale=2.0: value + scale).__code__
bound.keywords["scale"] = r
array[:] = r
large[5] = r
local.scale = r
variable.set(r)
environment._data["SCALE"] = str(r)
buffer.unit = k
weight.unit = k
buffer = double(r, 1, 2) | buffer.unit = 1
weight.grad = None
weight.data.mul_(r)
tally["seen"] = counter["seen"] = k
Scale.bound = r
net.train(k % 2 == 0)
net.act = [nn.Tanh(), nn.Sigmoid()][k % 2]
handles.append(net.act.register_forward_hook(keep))
handles.append(net.register_forward_pre_hook(lambda module, args: args[0] * GAIN))
handles and handles.pop().remove()
max = min
""".strip().splitlines()
