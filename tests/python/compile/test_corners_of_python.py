"""Unusual ways to change state between calls. A case yields what eager and compile must share."""

import array
import collections
import contextvars
import functools
import json
import math
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
from compile_helpers import same

import taper
from taper import nn


def snapshot(value):
    if taper.is_tensor(value):
        return value.detach().clone(), value.requires_grad, value.is_leaf, tuple(value.stride())
    if isinstance(value, (list, tuple)):
        return [snapshot(each) for each in value]
    if isinstance(value, dict):
        return {key: snapshot(each) for key, each in value.items()}
    return value


def ramp(start, length=3):
    return taper.arange(length, dtype=taper.float64) + start


CASES = []
case = CASES.append


@case
def returned_view(compile):
    f = compile(lambda x: x[1:])
    for i in range(4):
        w = ramp(i).requires_grad_()
        b = w * 1
        v = f(b)
        v.mul_(3)
        b.sum().backward()
        yield b, w.grad


@case
def returned_view_two(compile):
    def g(x):
        y = x * 2
        return y, y[:2], y.view(1, 3)

    f = compile(g)
    for i in range(4):
        w = ramp(i).requires_grad_()
        a, b, c = f(w)
        b.mul_(3)
        c.sum().backward()
        yield a, b, c, w.grad


@case
def function_view(compile):
    class F(taper.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, g):
            return -g

    f = compile(lambda x: F.apply(x))
    for i in range(4):
        b = ramp(i)
        v = f(b)
        v.add_(1)
        yield b
    for i in range(4):
        w = ramp(i).requires_grad_()
        b = w * 1
        v = f(b)
        v.sum().backward()
        yield w.grad, v.data_ptr() == b.data_ptr()


@case
def expanded_row(compile):
    def g(x):
        x[0].add_(1)
        return x.sum()

    f = compile(g)
    for i in range(4):
        b = ramp(i)
        yield f(b.expand(2, 3)), b


@case
def expanded_whole(compile):
    def g(x):
        x.add_(1)
        return x.sum()

    f = compile(g)
    for i in range(3):
        b = ramp(i)
        try:
            yield f(b.expand(2, 3)), b
        except RuntimeError:
            yield "err", b


@case
def class_swap(compile):
    class A:
        def k(s):
            return 2

    class B:
        def k(s):
            return 5

    o = A()
    f = compile(lambda x: x * o.k())
    for i in range(6):
        o.__class__ = (A, B)[i // 2 % 2]
        yield f(ramp(i))


@case
def bases_swap(compile):
    class P:
        k = 1

    class Q:
        k = 7

    class A(P):
        pass

    f = compile(lambda x: x * A.k * A().k)
    for i in range(6):
        A.__bases__ = ((P, Q)[i // 2 % 2],)
        yield f(ramp(i))


@case
def shadow_builtin(compile):
    g = {}
    exec("def f(x): return x*abs(-2)", g)
    f = compile(g["f"])
    for i in range(6):
        if i == 3:
            g["abs"] = lambda v: 9
        yield f(ramp(i))


@case
def kwdefaults(compile):
    def h(x, *, k=2):
        return x * k

    f = compile(lambda x: h(x))
    for i in range(6):
        if i == 3:
            h.__kwdefaults__["k"] = 5
        yield f(ramp(i))


@case
def partial_keywords(compile):
    p = functools.partial(lambda x, k: x * k, k=2)
    f = compile(lambda x: p(x))
    for i in range(6):
        if i == 3:
            p.keywords["k"] = 5
        yield f(ramp(i))


@case
def slots_del(compile):
    class A:
        __slots__ = ("a",)

    o = A()
    f = compile(lambda x: x * getattr(o, "a", 3))
    for i in range(8):
        if i == 2:
            o.a = 4
        if i == 5:
            del o.a
        yield f(ramp(i))


@case
def dict_order(compile):
    d = {"a": 1.0, "b": 2.0}
    f = compile(lambda x: taper.stack([x * v for v in d.values()]))
    for i in range(6):
        if i == 3:
            d["a"] = d.pop("a")
        yield f(ramp(i))


@case
def ordered_move(compile):
    d = collections.OrderedDict(a=1.0, b=2.0)
    f = compile(lambda x: taper.stack([x * v for v in d.values()]))
    for i in range(6):
        if i == 3:
            d.move_to_end("a")
        yield f(ramp(i))


@case
def neg_zero(compile):
    s = [0.0]
    f = compile(
        lambda x: 1 / (x * 0 + 1) * math.copysign(1, s[0]) + taper.copysign(x, taper.tensor(s[0]))
    )
    for i in range(8):
        s[0] = (0.0, -0.0)[i // 2 % 2]
        yield f(ramp(i))


@case
def int_to_bool(compile):
    f = compile(lambda x, k: (x.long() * k, type(k).__name__))
    for k in (1, 2, 3, True, 1.0, 1, np.float32(2), np.int64(3), 2**40, -1):
        yield f(ramp(1), k)


@case
def nan_number(compile):
    f = compile(lambda x, k: (x * k).nan_to_num(7, 8, 9) if k == k else x)
    for k in (1.0, 2.0, 3.0, math.nan, math.inf, 4.0):
        yield f(ramp(1), k)


@case
def zero_div(compile):
    log = []

    def g(x, k):
        log.append(1)
        x.add_(1)
        return x * (1 / k)

    f = compile(g)
    for k in (1.0, 2.0, 3.0, 0.0, 4.0):
        x = ramp(0)
        try:
            yield f(x, k), x, len(log)
        except ZeroDivisionError:
            yield "z", x, len(log)


@case
def index_error_midway(compile):
    log = []
    w = taper.zeros(3)

    def g(x, i):
        log.append(1)
        w.add_(1)
        y = x[i]
        log.append(2)
        w.add_(10)
        return y + 1

    f = compile(g)
    for k in (0, 1, 2, 7, 1):
        try:
            yield f(ramp(0), taper.tensor([k])), w, log
        except IndexError:
            yield "i", w, log


@case
def bytearray_read(compile):
    b = bytearray(b"ab")
    f = compile(lambda x: x * b[0] * len(b))
    for i in range(6):
        b[0] = i // 2
        yield f(ramp(i))


@case
def array_module(compile):
    b = array.array("d", [1, 2, 3])
    f = compile(lambda x: x * taper.tensor(b))
    for i in range(6):
        b[0] = i // 2
        yield f(ramp(i))


@case
def weak(compile):
    class A:
        k = 2

    o = [A()]
    r = weakref.ref(o[0])
    f = compile(lambda x: x * (r().k if r() else 5))
    for i in range(6):
        if i == 3:
            o.clear()
        yield f(ramp(i))


@case
def contextvar(compile):
    v = contextvars.ContextVar("v", default=1)
    f = compile(lambda x: x * v.get())
    for i in range(6):
        v.set(i // 2)
        yield f(ramp(i))


@case
def tlocal(compile):
    own = threading.local()
    own.k = 1
    f = compile(lambda x: x * own.k)
    out = []

    def w(k):
        own.k = k
        out.append(f(ramp(1)))
        out.append(f(ramp(1)))

    for k in (2, 3, 4):
        th = threading.Thread(target=w, args=(k,))
        th.start()
        th.join()
    yield out


@case
def warns(compile):
    def g(x):
        warnings.warn("hi", stacklevel=1)
        return x + 1

    f = compile(g)
    for i in range(4):
        with warnings.catch_warnings(record=True) as w:
            warnings.simplefilter("always")
            yield f(ramp(i)), len(w)


@case
def finalizer(compile):
    log = []

    class A:
        def __del__(s):
            log.append(1)

    def g(x):
        A()
        return x + 1

    f = compile(g)
    for i in range(4):
        yield f(ramp(i)), len(log)


@case
def replaced_finalizer(compile):
    log = []

    class A:
        def __del__(s):
            log.append(1)

    h = types.SimpleNamespace(a=None)

    def g(x):
        h.a = A()
        return x + 1

    f = compile(g)
    for i in range(4):
        yield f(ramp(i)), len(log)


@case
def tensor_attr(compile):
    w = ramp(0)
    w.scale = 2

    def g(x):
        x.tag = w.scale
        y = x * w.scale
        y.name_ = "k"
        return y

    f = compile(g)
    for i in range(6):
        w.scale = i // 2
        x = ramp(i)
        y = f(x)
        yield y, x.tag, y.name_


@case
def identity(compile):
    f = compile(lambda a, b: a + b if a is b else a - b)
    for i in range(6):
        a = ramp(i)
        yield f(a, a if i % 2 else a.detach())


@case
def list_alias(compile):
    def g(x, a, b):
        a.append(1)
        return x * len(b)

    f = compile(g)
    for i in range(6):
        a = []
        yield f(ramp(1), a, a if i > 2 else []), a


@case
def counter(compile):
    c = collections.Counter()
    d = collections.defaultdict(list)

    def g(x, k):
        c[k] += 1
        d[k].append(x.sum())
        return x * c["a"]

    f = compile(g)
    for k in "aaabbaacc":
        yield f(ramp(1), k), dict(c), dict(d)


@case
def generator_state(compile):
    g1 = taper.Generator().manual_seed(1)
    f = compile(lambda x: x + taper.randn(3, generator=g1))
    for i in range(6):
        if i == 3:
            g1.manual_seed(5)
        yield f(ramp(i))


@case
def stored_size(compile):
    s = types.SimpleNamespace()

    def g(x):
        s.n = x.shape[0]
        s.sh = x.shape
        s.h = x.shape[0] / 2
        return x + 1

    f = compile(g)
    for n in (3, 4, 5, 6):
        yield f(ramp(0, n)), s.n, type(s.n).__name__, tuple(s.sh), s.h, json.dumps(s.n)


@case
def size_key(compile):
    tab = {3: 1.0, 4: 2.0, 5: 7.0, 6: 1.0}
    f = compile(lambda x: x * tab[x.shape[0]] * isinstance(x.size(0), int) * len(f"{x.numel()}"))
    for n in (3, 4, 5, 6):
        yield f(ramp(0, n))


@case
def version(compile):
    f = compile(lambda x: x.add_(1) * 1)
    for i in range(4):
        w = ramp(i).requires_grad_()
        c = ramp(1)
        y = (w * c).sum()
        f(c)
        try:
            y.backward()
            yield "ok"
        except RuntimeError:
            yield "err"


@case
def exc_object(compile):
    def g(x, k):
        try:
            raise KeyError(k)
        except KeyError as e:
            return x * e.args[0], str(e)

    f = compile(g)
    for k in (1.0, 2.0, 3.0, 4.0):
        yield f(ramp(1), k)


@case
def np_seed(compile):
    f = compile(lambda x: x * np.random.rand())
    np.random.seed(0)
    for i in range(4):
        yield f(ramp(i))


@case
def lr_round(compile):
    f = compile(
        lambda x, k: (
            x * round(k, 1) * int(k) * (k // 1) * (k % 2) * divmod(k, 2)[1],
            k**0.5,
            k.is_integer(),
            max(k, 2),
            sorted([k, 2.5]),
        )
    )
    for k in (1.26, 2.0, 3.75, 4.0, -1.0):
        r = f(ramp(1), k)
        yield r[0], str(r[1:])


@case
def train_flag(compile):
    taper.manual_seed(0)
    m = nn.Sequential(nn.BatchNorm1d(3, momentum=None), nn.Dropout(0.5)).double()
    f = compile(m)
    for i in range(8):
        m.train(i % 4 < 3)
        yield f(taper.stack([ramp(i), ramp(2 * i + 1)])), m[0].running_mean


@case
def old_norm(compile):
    taper.manual_seed(0)
    m = nn.utils.spectral_norm(nn.Linear(3, 3).double())
    f = compile(m)
    for i in range(6):
        f(ramp(i)).sum().backward()
        yield m.weight, m.weight_orig.grad, m.weight_u


@case
def late_hook(compile):
    taper.manual_seed(0)
    m = nn.Linear(3, 3).double()
    f = compile(lambda x: m(x).sum().backward())
    for i in range(8):
        if i == 2:
            h = m.weight.register_hook(lambda g: g * 0)
        if i == 4:
            h.remove()
            h = nn.modules.module.register_module_forward_hook(lambda m, a, o: o * 2)
        if i == 6:
            h.remove()
        f(ramp(i))
        yield m.weight.grad


@case
def stride_read(compile):
    f = compile(
        lambda x: (
            x.storage_offset(),
            x.is_contiguous(),
            x.as_strided((1,), (1,), 0) * 1,
            x._base is None,
        )
    )
    b = ramp(0, 9)
    for i in range(5):
        yield f(b[i : i + 3])
    yield f(ramp(4))


@pytest.mark.parametrize("steps", CASES, ids=lambda steps: steps.__name__)
def test_compile_agrees_with_eager(steps):
    eager = [snapshot(each) for each in steps(lambda f: f)]
    same([snapshot(each) for each in steps(taper.compile)], eager)
