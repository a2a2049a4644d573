"""A compiled function is never silently stale, and does not trace more than it must."""

import array as arrays
import collections
import contextvars
import dataclasses
import functools
import gc
import math
import os
import random
import threading
import types
import weakref

import numpy as np
import pytest
from compile_helpers import agree, body_count, normal, same

import taper

GAIN = 2.0


def test_shape_dtype_strides_and_modes_are_guarded():
    def f(x):
        return x * x.dim(), x.is_contiguous(), taper.is_grad_enabled(), x.requires_grad, x @ x

    fast, x = taper.compile(f), normal(3, 3)
    for given in (x, x.float(), x.t(), x[0], x.clone().requires_grad_()) * 2:
        same(fast(given), f(given), 1e-5)
    for mode in (taper.no_grad(), taper.autocast("cpu")):
        with mode:
            same(fast(x.float())[:4], f(x.float())[:4])
            assert fast(x.float())[4].dtype == f(x.float())[4].dtype
    assert fast.trace_count() == 7


def test_the_default_device_is_guarded():
    fast = taper.compile(lambda: taper.ones(2) + 1)
    for device in ("cpu", "meta", "lazy", "cpu", "meta"):
        with taper.device(device):
            assert fast().device.type == device


def test_trees_keywords_and_plain_arguments():
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass
    class Batch:
        x: taper.Tensor
        name: str

    def f(batch, pair, *, options):
        total = batch.x * len(batch.name) + pair.a * options["n"]
        return {"total": Pair(total, None), "shape": total.shape, "list": [pair.b, batch.x.dtype]}

    fast = taper.compile(f)
    for seed, (name, n) in enumerate([("a", 1), ("a", 1), ("bb", 1), ("a", True), ("a", 1)]):
        args = Batch(normal(2, seed=seed), name), Pair(normal(2), 3)
        same(fast(*args, options={"n": n}), f(*args, options={"n": n}))
    assert fast.trace_count() == 3
    made = taper.compile(lambda x: Batch(x + 1, "b"))
    assert [made(taper.ones(1) * i).x.item() for i in range(3)] == [1, 2, 3]


def test_globals_attributes_and_containers_are_seen(monkeypatch):
    class Config:
        __slots__ = ("power",)
        shift = 1

    config, table, sizes, array = Config(), {"k": 1}, [1, 2], np.ones(3)
    config.power, nested = 2, types.SimpleNamespace(inner=types.SimpleNamespace(scale=3))

    def helper(options, x):
        return x**options.power + options.shift

    def f(x):
        total = helper(config, x) * GAIN * nested.inner.scale + table["k"] + sum(sizes)
        return total + taper.tensor(array)

    fast, x = taper.compile(functools.partial(f)), normal(3)
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "GAIN", 7),
        lambda: setattr(config, "power", 3),
        lambda: setattr(Config, "shift", 5),
        lambda: setattr(nested.inner, "scale", 4),
        lambda: table.update(k=9),
        lambda: sizes.append(4),
        lambda: array.fill(2),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            same(fast(x), f(x))
        assert fast.trace_count() == count
    table["unread"] = 1
    fast(x)
    assert fast.trace_count() == len(changes)


def test_counters_and_logs_are_replayed():
    calls, seen, stats = 0, [], {"calls": 0, "gain": 2}

    counter = types.SimpleNamespace(calls=0)

    @taper.compile
    def f(x):
        nonlocal calls
        calls += 1
        counter.calls += 1
        stats["calls"] += 1
        seen.append(1)
        return x * stats["gain"]

    for _ in range(5):
        f(normal(2))
    assert (calls, len(seen), stats["calls"], counter.calls) == (5, 5, 5, 5)
    assert f.trace_count() == 2 and body_count(f) == 0


def test_state_that_the_function_reads_and_changes_stays_right():
    def make():
        state = {"t": 0, "h": taper.zeros(3, dtype=taper.float64)}

        def step(x):
            state["t"] += 1
            state["h"] = state["h"] * 0.5 + x / state["t"]
            return state["h"]

        return step, lambda i: (normal(3, seed=i),), state

    assert body_count(agree(make, calls=20, traces=2)) == 0


def test_a_changed_container_argument_is_changed_on_every_call():
    def f(items):
        items[0] = items[0] + 1

    fast, items = taper.compile(f), [taper.zeros(1)]
    for _ in range(12):
        fast(items)
    assert items[0].item() == 12


def test_a_returned_object_is_made_on_every_call():
    fast = taper.compile(lambda x: types.SimpleNamespace(y=x + 1))
    assert [fast(taper.ones(1) * i).y.item() for i in range(3)] == [1, 2, 3]


def test_an_iterator_is_advanced_on_every_call():
    numbers = iter(range(9))
    fast = taper.compile(lambda x: x + next(numbers))
    assert [fast(taper.zeros(1)).item() for _ in range(3)] == [0, 1, 2]


def test_an_argument_that_is_also_captured():
    w = normal(3)
    fast = taper.compile(lambda x: x + 2 * w)
    for x in (w, normal(3, seed=1), w):
        same(fast(x), x + 2 * w)


def test_a_replaced_tensor_becomes_an_input():
    w = normal(3)
    fast = taper.compile(lambda x: x * w)
    for seed in range(12):
        w = normal(3, seed=seed)
        same(fast(normal(3)), normal(3) * w)
    assert fast.trace_count() == 2


def test_a_changing_batch_size_traces_twice():
    w = normal(4, 3)

    def f(x):
        y = (x @ w).tanh()
        return y.mean(0), y.reshape(-1)[1:] / x.shape[0], x.shape[0], taper.arange(x.size(0))

    fast = taper.compile(f)
    for n in (5, 6, 2, 40, *range(7, 60)):
        same(fast(normal(n, 4)), f(normal(n, 4)))
    assert fast.trace_count() == 2
    same(fast(normal(1, 4)), f(normal(1, 4)))


def test_a_branch_on_a_size_is_guarded():
    def f(x):
        return x[1:] + taper.ones(4) if len(x.shape) and x.shape[0] in (2, 5) else x * 2

    fast = taper.compile(f, dynamic=True)
    for n in (3, 2, 5, 4, 2, 7, 5):
        same(fast(normal(n)), f(normal(n)))
    assert fast.trace_count() == 3


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_changing_float_traces_twice(dtype):
    config = types.SimpleNamespace(decay=0.5)

    def f(x, rate):
        assert isinstance(rate, float)
        y = x * (1 - config.decay) + rate**2 - x.sum() / (rate + 1)
        return y.add(y, alpha=-rate) if rate > 0 else -y

    fast, x = taper.compile(f, fullgraph=True), normal(3, dtype=dtype)
    for i in range(1, 30):
        config.decay = 1 / (i + 2)
        same(fast(x, i / 8), f(x, i / 8), 1e-5)
    assert fast.trace_count() == 2
    same(fast(x, -0.5), f(x, -0.5), 1e-5)
    assert type(config.decay) is float


def test_a_float_whose_value_is_needed_is_guarded():
    def f(x, t):
        return x * math.sqrt(t) + int(t), t + 1, f"{t:.1f}"

    fast = taper.compile(f)
    for t in (1.0, 2.0, 3.5, 2.0, *np.linspace(4, 9, 20).tolist()):
        same(fast(normal(2), t), f(normal(2), t))
    assert fast.trace_count() < 12


def test_a_value_read_picks_the_program_and_holds_back_writes():
    def make():
        count = taper.zeros(1)

        def f(x):
            count.add_(1)
            if x.sum() > 0:
                return x[x.argmax() + 0] * count
            return -x

        return f, lambda i: (normal(3).abs() * (-1) ** i,), count

    agree(make, calls=8, traces=2)


def test_a_branch_keeps_an_error_in_its_other_side_from_happening():
    def f(x, i):
        return x[i.reshape(1)] if i < 3 else x[:1] * 0

    fast = taper.compile(f)
    for i in (1, 7, 2, 9):
        same(fast(normal(3), taper.tensor(i)), f(normal(3), taper.tensor(i)))


def test_values_that_always_change_end_in_eager_with_one_run_for_each_call():
    runs = []

    def f(x):
        runs.append(1)
        while x.abs().amax() > 0.1:
            x = x / 2
        return x.sum().item(), x.tolist()

    fast = taper.compile(f)
    for seed in range(20):
        want, before = f(normal(3, seed=seed)), len(runs)
        same(fast(normal(3, seed=seed)), want)
        assert len(runs) == before + 1
    assert fast.trace_count() == 8


def test_fullgraph_names_the_line():
    def f(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(RuntimeError, match=r"(?s)fullgraph.*test_guards.py:\d+.*x.sum\(\) > 0"):
        taper.compile(f, fullgraph=True)(normal(3))


def test_check_runs_each_write_once():
    checked = taper.compile(lambda x: x.add_(1).sin(), check=True)
    x = normal(3)
    for _ in range(3):
        same(checked(x), x.sin())
    same(x, normal(3) + 3)


def test_the_environment_is_guarded(monkeypatch):
    fast = taper.compile(lambda x: x * int(os.environ.get("SCALE", "1")))
    for scale in (2, 2, 3):
        monkeypatch.setenv("SCALE", str(scale))
        assert fast(taper.ones(())).item() == scale
    assert body_count(fast) == 0


def test_explain_says_why_it_traced_again(capsys):
    config = types.SimpleNamespace(mode="a")
    fast = taper.compile(lambda x: x.sin() * len(config.mode))
    assert "not compiled" in fast.explain()
    fast(normal(2))
    config.mode = "bb"
    fast(normal(2))
    report = fast.explain()
    assert "config.mode changed from 'a' to 'bb'" in report and "sin" in report
    assert report in capsys.readouterr().out


def test_the_cache_is_bounded():
    fast = taper.compile(lambda x, digits: x + int(digits))
    for n in range(100):
        for _ in range(2):
            assert fast(taper.zeros(1), str(n)).item() == n
    assert "cached programs: 64" in fast.explain()


def test_methods_compile_and_cycles_are_collected():
    class Model:
        def __init__(self, w):
            self.w = w
            self.fast = taper.compile(self.slow)

        def slow(self, x):
            return x * self.w

        @taper.compile
        def decorated(self, x):
            return x + self.w

    assert [Model(w).decorated(taper.ones(1)).item() for w in (1, 2)] == [2, 3]
    Model.decorated.reset()
    model = Model(normal(2))
    same(model.fast(normal(2)), model.slow(normal(2)))
    watched = weakref.ref(model)
    del model
    gc.collect()
    assert watched() is None


def test_threads_share_one_function():
    w, failures = normal(200, 200), []
    fast = taper.compile(lambda x: (x @ w).tanh().sum(1))

    def work(seed):
        for n in range(100, 106):
            x = normal(n, 200, seed=seed)
            if (fast(x) - (x @ w).tanh().sum(1)).abs().amax() > 1e-9:
                failures.append(n)
        failures.append(None)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == [None] * 4


def test_bad_arguments():
    with pytest.raises(TypeError, match="compile"):
        taper.compile(3)
    endless = []
    endless.append(endless)
    assert taper.compile(len)(endless) == 1


def test_attributes_of_tensors_are_guarded():
    w, x = taper.ones(2), taper.ones(2)
    w.scale, x.shift = 2, 1
    fast = taper.compile(lambda x: x * w * w.scale + x.shift)
    assert fast(x).tolist() == fast(x).tolist() == [3, 3] and fast.trace_count() == 1
    w.scale = 3
    assert fast(x).tolist() == [4, 4]
    for shift in range(3):
        x.shift = shift
        assert fast(x).tolist() == [3 + shift] * 2
    for scale in range(4):
        w = taper.ones(2)
        w.scale = scale
        assert fast(x).tolist() == [2 + scale] * 2


def test_a_result_keeps_its_attributes():
    def tagged(x):
        y = x * 2
        y.unit = "m"
        return y

    fast = taper.compile(tagged)
    assert [fast(taper.ones(1)).unit for _ in range(3)] == ["m"] * 3


def test_draws_from_other_generators_are_not_repeated():
    own, modern = random.Random(0), np.random.default_rng(0)
    uniform = random.uniform
    for f in (
        lambda x: x + random.random(),
        lambda x: x + uniform(0, 1),
        lambda x: x + own.random(),
        lambda x: x + np.random.rand(),
        lambda x: x + modern.normal(),
    ):
        fast = taper.compile(f)
        assert len({fast(taper.zeros((), dtype=taper.float64)).item() for _ in range(4)}) == 4
    fixed = taper.compile(lambda x: x + random.Random(0).random())
    assert fixed(taper.zeros(())) == fixed(taper.zeros(())) and fixed.trace_count() == 1


def test_a_size_that_has_changed_is_still_an_int():
    fast = taper.compile(lambda x: x + 1 if isinstance(x.shape[0], int) else x)
    assert [fast(taper.zeros(n)).sum().item() for n in (2, 3, 4)] == [2, 3, 4]
    assert fast.trace_count() == 2


def test_state_behind_the_standard_librarys_wrappers_is_seen():
    class Config:
        scale = 1

    config, table, local = Config(), {"scale": 1}, threading.local()
    reference, proxy, values = weakref.ref(config), types.MappingProxyType(table), table.values()
    numbers, variable = arrays.array("i", [1]), contextvars.ContextVar("scale")
    readers = [
        lambda x: x * reference().scale,
        lambda x: x * proxy["scale"],
        lambda x: x * sum(values),
        lambda x: x * local.scale,
        lambda x: x * numbers[0],
        lambda x: x * variable.get(),
    ]
    compiled = [taper.compile(reader) for reader in readers]
    for scale in (1, 1, 2):
        config.scale = table["scale"] = local.scale = numbers[0] = scale
        variable.set(scale)
        assert [fast(taper.ones(())).item() for fast in compiled] == [scale] * len(readers)


def test_a_subclass_can_come_to_hide_a_setting_of_its_base():
    class Base:
        scale = 1

    class Derived(Base):
        pass

    config = Derived()
    fast = taper.compile(lambda x: x * config.scale)
    assert fast(taper.ones(())) == 1
    Derived.scale = 2
    assert fast(taper.ones(())) == 2
