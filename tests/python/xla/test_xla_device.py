import copy
import io
import subprocess
import sys
import threading

import pytest
from xla_helpers import agrees, counted, same

import taper
from taper import func, nn
from taper.nn import functional as F


def python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_names():
    assert taper.xla.is_available() and taper.xla.platform()
    x = taper.ones(2, device="xla")
    assert x.is_xla and x.device == taper.device("xla", 0)
    assert repr(x) == "tensor([1., 1.], device='xla:0')"
    with pytest.raises(RuntimeError, match="got the device 200, and there are"):
        taper.ones(2, device="xla:200")
    with pytest.raises(RuntimeError, match="same device"):
        x + taper.ones(2)


def test_without_jax_it_says_what_to_install():
    assert "taper-autodiff[xla]" in python("""
import sys, taper
sys.modules["jax"] = None
assert not taper.xla.is_available()
try: taper.ones(3).to("xla")
except RuntimeError as error: print(error)""")


def test_jax_is_imported_late_and_keeps_its_settings():
    python("""
import sys, taper, taper.xla
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
x = taper.tensor([1 + 2.0**-40] * 3, dtype=taper.float64).to("xla")
assert (x - 1).tolist() == [2.0**-40] * 3
assert (taper.full((3,), 2**60).to("xla") + 1).tolist() == [2**60 + 1] * 3
assert jax.config.values == before and jax.numpy.ones(1).dtype == "float32"
""")


def test_two_devices():
    python("""
import os
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
import taper
last = f"xla:{taper.xla.device_count() - 1}"
x = taper.arange(9.0, device="xla").requires_grad_()
y = x.to(last).square()
y.sum().backward()
assert str(y.device) == last and x.grad.tolist() == list(range(0, 18, 2))
assert taper.xla.statistics(last).launches > 0
""")


@pytest.mark.parametrize("dtype", taper._types.DTYPES, ids=str)
def test_every_dtype_goes_there_and_back(dtype):
    x = (taper.arange(24) % 5).view(2, 3, 4).to(dtype)
    agrees(lambda x: (x, x.mT, x[1, ::2], x + x, x[:0], x.sum(), x.float()), x, tolerance=0)


def test_a_tensor_shares_no_memory_with_its_copies():
    x = taper.zeros(100)
    y = x.to("xla")
    x += 1
    y.cpu().add_(5)
    assert y.sum().item() == 0


def test_views_see_writes_from_step_to_step():
    def f(x):
        x = x.clone()
        views = [x[1:, ::2], x.T, x.view(-1)[3:9], x.diagonal(), x.as_strided((2, 2), (5, 2), 1)]
        for i, view in enumerate(views):
            taper.xla.mark_step()
            view.mul_(i + 2)
        return [x, *views, x.unfold(1, 3, 1), x.view(taper.int32)]

    agrees(f, taper.arange(20.0).view(4, 5))


def test_numbers_and_positions_that_change_compile_nothing():
    data = taper.randn(40, 3)

    def f(data):
        total, log, compiles = data.new_zeros(3), data.new_zeros(10, 3), []
        half = data.bfloat16()
        for step, batch in enumerate(data.split(4)):
            total += batch.sum(0) * 0.9**step + (half[step] * (step + 0.5)).float()
            log[step] = total
            taper.xla.mark_step()
            compiles.append(taper.xla.compile_count())
        assert compiles[3] == compiles[-1]
        return total, log

    agrees(f, data)


OPTIMIZERS = ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam"]


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_training_step_is_one_launch_of_one_module(name, compiles):
    def train(device):
        taper.manual_seed(0)
        layers = nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 5)
        model, counts = nn.Sequential(*layers).to(device), []
        optimizer = getattr(taper.optim, name)(model.parameters(), 0.01)
        scheduler = taper.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step(x, labels):
            F.cross_entropy(model(x), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()

        step = taper.compile(step) if compiles else step
        for _ in range(9):
            batch = taper.randn(6, 5).to(device), taper.randint(5, (6,)).to(device)
            with counted() as count:
                step(*batch)
                scheduler.step()
                taper.xla.mark_step()
            counts.append(count)
        return list(model.state_dict().values()), counts[-1]

    got, last = train("xla")
    same(got, train("cpu")[0], 1e-4)
    assert last["launches"] == 1 and last["donations"] >= len(got)
    assert last["compiles"] == last["uploads"] == last["downloads"] == 0


def test_a_compiled_function_is_one_cached_executable():
    def f(x, w):
        y = (x @ w).tanh().T
        return y, y[1], x.T, y.sum()

    fast, w = taper.compile(f), taper.randn(4, 5)
    there = w.to("xla")
    for call in range(3):
        x = taper.randn(6, 4)
        with counted() as counts:
            got = fast(x.to("xla"), there)
        assert counts["launches"] == 1 and counts["compiles"] == (call == 0)
        same(got, f(x, w))
        assert [y.stride() for y in got] == [y.stride() for y in f(x, w)]
    got[1].zero_()
    assert not got[0][1].any()


def test_compiled_functions_differentiate_map_branch_and_take_other_sizes():
    fast = taper.compile(lambda x: (x.sin() * x.sum()).cumsum(0) * (2 if x[0] > 0 else 3))
    smooth = taper.compile(lambda x: (x.sin() * x.sum())[x > 0].sum())
    for size, sign in ((5, 1), (5, -1), (6, 1), (7, 1)):
        x = taper.rand(size) * sign
        agrees(lambda x: (fast(x), func.grad(smooth)(x)), x)
    agrees(func.vmap(func.jacrev(taper.compile(taper.cos))), taper.randn(3, 4))


def test_random_numbers_equal_the_cpus():
    def f(x):
        device = x.device
        uniform = taper.rand(101, device=device), taper.rand(7, device=device, dtype=taper.float64)
        return *uniform, taper.randint(99, (9,), device=device), taper.randperm(9, device=device)

    agrees(f, taper.ones(1), tolerance=0)
    agrees(lambda x: (taper.randn_like(x), x.bernoulli()), taper.rand(33))


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64], ids=str)
@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["deferred", "compiled"])
def test_arithmetic_before_a_jump_rounds_as_on_the_cpu(wrap, dtype):
    def jumps(x):
        place = (x + 0.5) * (5 / 3) - 0.5
        return (x / 49).floor(), (x * 0.1 * 10).long(), place.floor(), x * 0.1 + 0.2 > (x + 2) / 10

    agrees(wrap(jumps), taper.arange(999, dtype=dtype), tolerance=0)
    for before, after in ((3, 7), (5, 3)):

        def resized(x, after=after):
            return F.interpolate(x, after, mode="linear")

        both = wrap(lambda x, f=resized: (f(x), func.grad(lambda x: f(x).sin().sum())(x)))
        agrees(both, taper.randn(1, 2, before, dtype=dtype))


def test_the_last_assignment_to_a_place_stands():
    index = taper.randint(3, (500,))
    agrees(lambda x, i: x.new_zeros(3, 2).index_put((i,), x), taper.randn(500, 2), index)


def test_loops_and_branches_stay_on_the_device_and_compile_once():
    def f(xs):
        def step(state, x):
            state = taper.cond(x[0] > 0, lambda s: s.sin() + x, lambda s: s * x, (state,))
            return state + taper.rand_like(state), state.sum()

        last, sums = taper.scan(step, xs[0], xs, reverse=True)
        (root,) = taper.while_loop(lambda s: s.abs().max() > 0.1, lambda s: (s.sin() / 2,), (last,))
        return root.sum() + sums.sum()

    xs = taper.randn(20, 3, dtype=taper.float64)
    for function in (f, func.grad(f), func.vmap(lambda x: f(x * xs.to(x)), randomness="same")):
        agrees(function, xs, tolerance=1e-9)
        assert agrees(function, xs, tolerance=1e-9)["compiles"] == 0
    assert agrees(f, xs)["downloads"] == 0


def test_a_recurrent_layer():
    lstm = nn.LSTM(3, 4)
    agrees(func.grad(lambda x: copy.deepcopy(lstm).to(x.device)(x)[0].sum()), taper.randn(50, 2, 3))


def test_what_stablehlo_cannot_express_is_counted():
    a = taper.randn(4, 4, dtype=taper.float64)

    def f(a):
        in_loop = taper.scan(
            lambda s, x: (s + taper.linalg.eigvals(x).real.sum(), ()), a[0, 0], a[None]
        )
        return taper.linalg.eigvals(a), in_loop[0]

    with counted() as counts:
        same(f(a.to("xla")), f(a))
    assert counts["round_trips"] == {"eig": 2}


def test_large_matrices():
    root = taper.randn(2, 130, 130, dtype=taper.float64)
    a = root @ root.mT + taper.eye(130)
    a[1, 70, 70] = -1
    linalg = taper.linalg
    agrees(lambda a: (linalg.cholesky(a[0], upper=True), linalg.cholesky_ex(a).info), a)
    agrees(lambda a: linalg.cholesky(a[0].tril()), a)
    with counted() as counts:
        same(linalg.solve(a.to("xla"), root.to("xla")), linalg.solve(a, root))
    assert counts["round_trips"] == {"lu": 1}


def test_products_keep_their_precision_unless_asked(monkeypatch):
    from taper.xla import _client

    modules, compile = [], _client.compile
    monkeypatch.setattr(_client, "compile", lambda *a: (modules.append(a[0]), compile(*a))[1])
    x = taper.ones(13, 13).to("xla")
    (x @ x).cpu()
    taper.set_float32_matmul_precision("high")
    try:
        (x @ x).cpu()
    finally:
        taper.set_float32_matmul_precision("highest")
    assert "precision HIGHEST>" in modules[-2] and "precision HIGH>" in modules[-1]


def test_autocast():
    def f(x):
        x = x.clone().requires_grad_()
        with taper.autocast(x.device.type, taper.bfloat16):
            y = x @ x
        assert y.dtype == taper.bfloat16
        return y.detach(), *taper.autograd.grad(y.float().sum(), x), x.detach().bfloat16().float()

    agrees(f, taper.randint(99, (8, 8)) / 7, tolerance=1e-2)
    agrees(lambda x: x.bfloat16().float(), taper.randn(9), tolerance=0)


def test_checkpoints_of_both_kinds():
    model = nn.Linear(5, 5).to("xla")
    taper.save(model.state_dict(), file := io.BytesIO())
    file.seek(0)
    same(list(taper.load(file).values()), [p.detach().cpu() for p in model.parameters()])

    def f(x):
        x = x.clone().requires_grad_()
        y = taper.utils.checkpoint.checkpoint(lambda x: F.dropout(x.sin()).exp(), x)
        return taper.autograd.grad(y.sum(), x)

    agrees(f, taper.randn(9))


def test_threads_lose_no_update():
    total = taper.zeros(8).to("xla")

    def work(total):
        for _ in range(20):
            total += 1
            taper.xla.mark_step()

    threads = [threading.Thread(target=work, args=(total,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.tolist() == [60] * 8
