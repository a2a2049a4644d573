"""Calls whose body runs every time, with its work deferred. They must be eager in every way."""

import copy
import io
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compile_helpers import normal, same

import taper
from taper import nn
from taper._C import _DeferredCalls
from taper.nn import functional as F
from taper.utils.checkpoint import checkpoint

N = 128  # A square of this size is large enough to be deferred.


def large(seed=0):
    return normal(N, N, seed=seed)


def chain(x):
    return ((x * 2 + 1).tanh() * x - 0.5).sin()


def agree(body, fused=True):
    """The body gives what it gives in eager, and some of it was fused."""
    taper.manual_seed(0)
    want = body()
    calls = _DeferredCalls()
    taper.manual_seed(0)
    same(calls.run(body), want)
    assert not fused or calls.program_count() > 0, calls.explain()


def test_a_changing_number_builds_no_new_program():
    calls, x = _DeferredCalls(), normal(4 * N, N)
    for step in range(1, 20):

        def body(scale=0.1 * step):
            return chain(x * scale) + taper.full_like(x, scale)

        same(calls.run(body), body())
    assert calls.program_count() == 1
    assert "fused" in calls.explain() and "1 kernels" in calls.explain()


def test_small_work_stays_in_eager_until_it_grows():
    calls, small, x = _DeferredCalls(), normal(4), normal(4 * N, N)
    for _ in range(50):
        same(calls.run(lambda: chain(small)), chain(small), 0)
    assert calls.program_count() == 0 and "runs in eager" in calls.explain()
    for _ in range(64):
        calls.run(lambda: chain(x))
    assert calls.program_count() == 1 and "runs in eager" not in calls.explain()


def test_a_structure_that_never_repeats_stops_building():
    calls, x = _DeferredCalls(), normal(3 * N + 300, N)
    for extra in range(300):
        calls.run(lambda rows=3 * N + extra: chain(x[:rows]))
    assert calls.program_count() < 20
    assert "keep changing" in calls.explain()


def test_an_error_comes_at_its_operator():
    def body():
        y, caught = chain(large()), []
        zero = (y * 0).long()
        for bad in (
            lambda: y[(y[0] * 0).long() + N],
            lambda: zero // zero,
            lambda: zero % zero,
            lambda: y + y[:, :3],
            lambda: taper.linalg.cholesky(y * 0 - 1),
            lambda: F.cross_entropy(y * 2, zero[0] + N),
            lambda: taper.zeros(1 << 24, 1 << 24),
        ):
            with pytest.raises((RuntimeError, IndexError, MemoryError)) as error:
                bad()
            caught.append((error.type, str(error.value)))
        return y, caught

    agree(body)


def test_what_a_raising_body_left_has_its_elements():
    calls, kept = _DeferredCalls(), []

    def body():
        kept.append(chain(large()))
        raise KeyError("stop")

    with pytest.raises(KeyError):
        calls.run(body)
    same(kept[0], chain(large()))
    assert calls.program_count() == 1


def test_numpy_memory_is_read_and_written_when_eager_would():
    def body():
        array = np.ones((N, N))
        shared = taper.from_numpy(array)
        first = chain(shared)
        array[:] = 3
        shared.add_(chain(first))
        seen = array.sum()
        x = large()
        second = chain(x)
        x.numpy()[:] = 0
        third = chain(second)
        view = third.numpy()
        fourth = chain(third)
        view[:] = 1
        third.mul_(5)
        return first, round(float(seen), 6), second, fourth, view.tolist()

    agree(body)


@pytest.mark.parametrize(
    "use",
    [
        repr,
        lambda y: y.tolist(),
        lambda y: y.data_ptr() != 0,
        lambda y: y.untyped_storage().nbytes(),
        lambda y: taper.from_dlpack(y),
        lambda y: pickle.loads(pickle.dumps(y[1:])).storage_offset(),
        lambda y: copy.deepcopy([y, y[3]])[1].storage_offset(),
        lambda y: y[2:4, ::2].detach().as_strided((5,), (3,), 1),
        lambda y: y.view(taper.int64) >> 52,
        lambda y: y[y.argmax() % N].storage_offset(),
        lambda y: y[(y > 0).sum() % N].storage_offset(),
        lambda y: y[y > 0],
        lambda y: y.to("lazy").sum().cpu(),
        lambda y: y.to("meta").shape,
        lambda y: taper.capture(lambda z: z + y, y)(y),
        lambda y: taper.compile(lambda z: z.cos() * y)(y),
        lambda y: taper.func.vmap(chain)(y),
        lambda y: taper.func.grad(lambda z: chain(z).sum())(y),
        lambda y: F.scaled_dot_product_attention(y[None], y[None] * 2, y[None]),
        lambda y: F.dropout(y) + taper.randn_like(y),
    ],
)
def test_a_pending_tensor_is_an_ordinary_one(use):
    agree(lambda: use(chain(large())))


def test_saving_keeps_what_is_shared():
    def body():
        y, file = chain(large()), io.BytesIO()
        taper.save([y, y[1]], file)
        whole, row = taper.load(io.BytesIO(file.getvalue()))
        row.zero_()
        return whole

    agree(body)


def test_a_traced_function_writes_to_a_pending_tensor():
    def body():
        y = chain(large())
        traced = taper.jit.trace(lambda x: y.add_(x) * 2, large(1))
        return traced(large(2)), y

    agree(body)


def test_a_write_through_an_overlapping_view():
    def body():
        y = chain(large())
        y.unfold(0, 3, 1)[0].add_(1)
        y.expand(2, N, N)[1].mul_(2)
        return y

    agree(body)


@pytest.mark.parametrize("optimizer", [taper.optim.SGD, taper.optim.AdamW])
def test_training_with_hooks_and_a_custom_function(optimizer):
    class Scale(taper.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            assert ctx.needs_input_grad == (True, False)
            ctx.save_for_backward(factor)
            return chain(x) * factor

        @staticmethod
        def backward(ctx, grad):
            return taper.from_numpy(grad.numpy() * 2) * ctx.saved_tensors[0], None

    def body():
        model = nn.Sequential(nn.Linear(N, N), nn.GELU(), nn.LayerNorm(N)).double()
        step, seen = optimizer(model.parameters(), 0.1).step, []
        for seed in range(3):
            hidden = checkpoint(model, large(seed), use_reentrant=False)
            hidden.register_hook(lambda grad: seen.append(grad * 1))
            seen.append(chain(model[0].weight.detach()))
            Scale.apply(hidden, large(9)).square().mean().backward()
            step()
        return seen, [(p, p.grad, p._version) for p in model.parameters()]

    agree(body)


def test_anomaly_detection_sees_pending_gradients():
    def body():
        x = large().requires_grad_()
        with taper.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="nan") as error:
            (chain(x) * 0).sqrt().sum().backward()
        return str(error.value)

    agree(body, fused=False)


def test_a_mode_may_outlast_the_call():
    class Counting(taper.DispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += 1
            return func(*args)

    mode, x = Counting(), large()

    def body():
        y = chain(x)
        mode.__enter__()
        return y + 1

    y = _DeferredCalls().run(body) + 1
    mode.__exit__(None, None, None)
    assert mode.count == 2
    same(y, chain(x) + 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y: y + 1,
        lambda x, y: repr(y),
        lambda x, y: float(y.numpy()[0, 0].round(9)),
        lambda x, y: y.add_(1),
        lambda x, y: F.gelu(y).softmax(0),
        lambda x, y: x.add_(1),
        lambda x, y: x.tanh_(),
        lambda x, y: x.__setitem__(0, 1),
        lambda x, y: x.numpy().fill(0),
        lambda x, y: _DeferredCalls().run(lambda: chain(y) + x.mul_(2)),
    ],
)
def test_another_thread_uses_a_result_or_changes_an_operand(use):
    def body():
        x = normal(2 * N, 2 * N)
        y = chain(x)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(use, x, y).result(), x, y

    agree(body)


def collate(rows):
    return chain(taper.stack([row for (row,) in rows]).repeat(4, 1))


def test_a_data_loader_with_workers():
    def body():
        rows = taper.utils.data.TensorDataset(chain(large()))
        loader = taper.utils.data.DataLoader(rows, N // 2, num_workers=2, collate_fn=collate)
        return list(loader), rows.tensors

    agree(body)


@pytest.mark.parametrize("transform", [lambda f: lambda x: f(x[0]), taper.func.vmap])
def test_a_loop_of_small_writes_never_copies_the_whole(transform):
    def fill(x):
        out = chain(x)
        for i in range(len(x)):
            out[i] = out[i] + 1
        return out

    x, calls = normal(1, 1024, 16), _DeferredCalls()
    before = taper._C._internal._large_allocations()
    calls.run(lambda: transform(fill)(x))
    assert taper._C._internal._large_allocations() - before < 32
    assert calls.program_count() > 0


def test_threads_share_a_function_and_each_others_results():
    calls, x, mailbox, wrong = _DeferredCalls(), normal(4 * N, N), queue.Queue(), []
    want = chain(chain(x))

    def body():
        mailbox.put(chain(x))
        return chain(mailbox.get())

    def work():
        wrong.extend(1 for _ in range(30) if not taper.allclose(calls.run(body), want))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and mailbox.empty() and calls.program_count() > 0


def random_program(seed, device="cpu", with_numpy=False):
    """Runs random operators on a few tensors. Returns all that can be seen of them."""
    rng = np.random.default_rng(seed)
    leaf = large(1).to(device).requires_grad_()
    pool, seen = [large(2).to(device), chain(large(3).to(device)), leaf * 1], []

    def number():
        return float(rng.uniform(0.5, 1.5))

    def row():
        return int(rng.integers(N))

    def silently(write):
        with taper.no_grad():
            write()

    steps = [
        lambda a, b: chain(a),
        lambda a, b: (a * number() + b).tanh(),
        lambda a, b: (a @ b / N).sin(),
        lambda a, b: a - b.mean(0),
        lambda a, b: a * b.amax(1, keepdim=True).tanh(),
        lambda a, b: taper.where(a > 0.123, a, b * number()),
        lambda a, b: taper.cat([a[: N // 2], b[N // 2 :]]),
        lambda a, b: taper.full_like(a, number()),
        lambda a, b: taper.zeros_like(a),
        lambda a, b: a.softmax(1) + taper.rand_like(b),
        lambda a, b: a.cumsum(0).sin(),
        lambda a, b: a[taper.arange(N, device=device).flip(0)],
        lambda a, b: a.clone(),
        lambda a, b: a.t(),
        lambda a, b: a.t().reshape(N * N).view(N, N),
        lambda a, b: a.detach(),
        lambda a, b: a[row()].expand(N, N),
        lambda a, b: a.add_(b.tanh()),
        lambda a, b: a.mul_(number()).sin_(),
        lambda a, b: a.copy_(b * 1),
        lambda a, b: a.__setitem__(row(), b[row()] * 2),
        lambda a, b: a.__setitem__((slice(None), slice(1, None, 2)), number()),
        lambda a, b: a.__setitem__(b > 0.567, 0),
        lambda a, b: seen.append(a[row()].mul_(number())),
        lambda a, b: seen.append(a.diagonal().add_(1)),
        lambda a, b: silently(lambda: leaf.sub_(b.tanh())),
        lambda a, b: silently(lambda: seen.append(taper.add(b, 1, out=a) * 1)),
        lambda a, b: seen.append(taper.tensor(a.sum().item(), dtype=a.dtype)),
        lambda a, b: (a * b).sum().backward(retain_graph=True),
        lambda a, b: chain(leaf),
    ]
    if with_numpy:
        steps.append(lambda a, b: a.detach().numpy().__setitem__((row(), row()), 0.25))
    for _ in range(30):
        a, b = (pool[i] for i in rng.integers(len(pool), size=2))
        try:
            result = steps[rng.integers(len(steps))](a, b)
        except RuntimeError as error:
            seen.append(str(error).partition(" at version")[0])
            continue
        if result is not None:
            pool.append(result)
        if len(pool) > 5:
            del pool[rng.integers(len(pool))]
    return pool, seen, leaf, leaf.grad


def layouts(tensors):
    memory = [t.untyped_storage().data_ptr() for t in tensors]
    return [
        (t.stride(), t.storage_offset(), t._version, t.requires_grad, memory.index(at))
        for t, at in zip(tensors, memory)
    ]


def test_random_programs_are_eagers():
    built = 0
    for seed in range(60):
        calls = _DeferredCalls()
        taper.manual_seed(seed)
        want = random_program(seed, with_numpy=True)
        taper.manual_seed(seed)
        got = calls.run(lambda seed=seed: random_program(seed, with_numpy=True))
        same(got, want, 1e-7)
        assert layouts(got[0]) == layouts(want[0]), seed
        built += calls.program_count()
    assert built > 60


def test_random_programs_on_the_lazy_device_are_eagers():
    for seed in range(30):
        taper.manual_seed(seed)
        want = random_program(seed)
        taper.manual_seed(seed)
        same(random_program(seed, "lazy"), want, 1e-7)
