"""What a long-lived process relies on: recovery from errors, Ctrl-C, flat memory and threads.

TAPER_TEST_STEPS sets how many steps the test of memory takes.
"""

import concurrent.futures
import contextlib
import gc
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import taper
from taper import func
from taper.autograd import forward_ad
from taper.nn import functional as F
from taper.utils.checkpoint import checkpoint


@contextlib.contextmanager
def child_running(source):
    package = str(pathlib.Path(taper.__file__).parents[1])
    with subprocess.Popen(
        [sys.executable, "-c", "import taper\n" + textwrap.dedent(source)],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": package},
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def thread_count(count):
    previous = taper.get_num_threads()
    taper.set_num_threads(count)
    try:
        yield
    finally:
        taper.set_num_threads(previous)


def assert_back_to_normal():
    assert taper._C._internal._is_plain_eager()
    assert not taper.is_inference_mode_enabled() and not taper.is_autocast_enabled("cpu")
    x = taper.tensor([1.0, 2.0], requires_grad=True)
    (x @ x).backward()
    assert x.grad.tolist() == [2, 4]
    assert func.vmap(func.grad(taper.square))(x).tolist() == [2, 4]
    assert taper.compile(lambda y: y + 1)(x).tolist() == [2, 3]


def vast(x):
    return x[:1].expand(2**50).exp().cumsum(0)[-2:]


@pytest.mark.parametrize(
    "run",
    [
        vast,
        func.jacrev(vast),
        lambda x: func.vmap(vast)(x.expand(2, 2)),
        taper.compile(vast),
        lambda x: vast(x.to("lazy")).tolist(),
        lambda x: x[:1].requires_grad_().expand(2**50)[:2].sum().backward(),
        lambda x: x.resize_(2**50),
        lambda x: x[:1].expand(2**50).tolist(),
        lambda x: x[:1].expand(2**50).unbind(),
        lambda x: x[:1].expand(2**50).split(1),
        lambda x: taper.combinations(x, 2**24, with_replacement=True),
        lambda x: taper.combinations(x[:1], 2**50, with_replacement=True),
    ],
)
def test_an_allocation_that_cannot_succeed_raises(run):
    x = taper.ones(2)
    with pytest.raises((taper.OutOfMemoryError, MemoryError)):
        run(x)
    assert x.tolist() == [1, 1] and (x.to("lazy") + 1).tolist() == [2, 2]
    assert_back_to_normal()


def test_the_process_goes_on_after_the_system_refuses_memory():
    source = """
        import resource
        taper.set_num_threads(2)
        taper.ones(1 << 18).exp()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (160 << 20), resource.RLIM_INFINITY))
        for make in (taper.exp, taper.compile(taper.exp)):
            held = []
            try:
                while True:
                    held.append(make(taper.zeros(1).expand(1 << 22).contiguous()))
            except taper.OutOfMemoryError:
                print(len(held) > 2, held[-1][-1].item())
        # This fits only if the allocator gives back the blocks that it has kept.
        count = len(held)
        del held
        print(taper.ones((count - 1) << 22)[-1].item())
        """
    with child_running(source) as child:
        assert child.stdout.read() == "True 1.0\nTrue 1.0\n1.0\n"


class Stop(Exception):
    pass


def stop(*args):
    raise Stop


def custom_function_stopping_in(rule):
    rules = {
        "forward": lambda x: 2 * x,
        "setup_context": lambda ctx, inputs, output: None,
        "backward": lambda ctx, grad: 2 * grad,
        "jvp": lambda ctx, tangent: 2 * tangent,
        "vmap": lambda info, in_dims, x: (rules["forward"](x), in_dims[0]),
        rule: stop,
    }
    members = {name: staticmethod(function) for name, function in rules.items()}
    return type("Double", (taper.autograd.Function,), members).apply


def stop_in_a_hook(x):
    y = x * 2
    y.register_hook(stop)
    return y


def stop_in_saved_tensor_hooks(pack, unpack):
    with taper.autograd.graph.saved_tensors_hooks(pack, unpack):
        y = taper.ones(2, requires_grad=True).exp()
    y.sum().backward()


FAULTS = {
    "body": stop,
    "forward": custom_function_stopping_in("forward"),
    "setup_context": custom_function_stopping_in("setup_context"),
    "backward": func.jacrev(custom_function_stopping_in("backward")),
    "jvp": func.jacfwd(custom_function_stopping_in("jvp")),
    "vmap": lambda x: func.vmap(custom_function_stopping_in("vmap"))(x[None]),
    "hook": func.jacrev(stop_in_a_hook),
    "checkpoint": lambda x: checkpoint(stop, x, use_reentrant=False),
    "no_grad": taper.no_grad()(stop),
    "inference_mode": taper.inference_mode()(stop),
    "autocast": taper.autocast("cpu")(stop),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        func.vmap,
        func.jacfwd,
        taper.compile,
        lambda f: taper.compile(func.vmap(func.jacrev(f))),
        lambda f: func.jacrev(taper.compile(f)),
        forward_ad.dual_level(),
    ],
)
def test_an_exception_at_any_depth_leaves_nothing_active(fault, around):
    with pytest.raises(Stop):
        around(FAULTS[fault])(taper.ones(2, 2))
    assert_back_to_normal()


@pytest.mark.parametrize("hooks", [(stop, lambda x: x), (lambda x: x, stop)])
def test_an_exception_in_a_saved_tensor_hook_removes_it(hooks):
    with pytest.raises(Stop):
        stop_in_saved_tensor_hooks(*hooks)
    assert_back_to_normal()


@pytest.mark.parametrize("kind", ["backward", "compiled"])
def test_ctrl_c_interrupts_a_long_call(kind):
    # The work is cheap to set up and long to run: it is batched, or traced at a small size.
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        w, ended, reached = taper.eye(1024), taper.zeros(1), []

        def chain(y):
            for _ in range(50):
                y = (y @ w).tanh()
            return y

        x, many = taper.ones(1024, requires_grad=True), taper.ones(4096, 1024)
        if "{kind}" == "backward":
            # A builtin, since Python code would notice the signal before it left a mark.
            x.register_hook(reached.append)
            y = chain(x)
            run = lambda: taper.autograd.grad(y, x, many, is_grads_batched=True)
        else:
            fast = taper.compile(lambda y: ended.add_(chain(y).sum()), dynamic=True)
            fast(many[:3].clone())
            ended.zero_()
            run = lambda: fast(many)
        try:
            print("running", flush=True)
            run()
        except KeyboardInterrupt:
            print("interrupted", not ended and not reached, taper._C._internal._is_plain_eager())
        print(taper.func.grad(taper.square)(taper.tensor(3.0)).item())
        """
    with child_running(source) as child:
        assert child.stdout.readline() == "running\n"
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "interrupted True True\n6.0\n"


def resident_bytes():
    gc.collect()
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize("mode", ["eager", "transforms", "compiled", "lazy"])
def test_memory_is_flat(mode):
    device = "lazy" if mode == "lazy" else "cpu"
    w = taper.ones(8, 16).to(device).requires_grad_()

    def loss(w, x):
        return (x @ w).tanh().mean()

    def step(x, rate):
        if mode == "transforms":
            w.grad = func.vmap(func.grad(loss), (None, 0))(w.detach(), x).mean(0)
        else:
            loss(w, x).backward()
        with taper.no_grad():
            w.sub_(w.grad * rate)
        w.grad = None

    def train(steps, run=taper.compile(step) if mode == "compiled" else step):  # noqa: B008
        for i in range(steps):
            run(taper.ones(2 + i % 5, 8).to(device), 1 / (i + 1))
            taper.lazy.mark_step()
        return resident_bytes(), sys.getallocatedblocks()

    before = train(200)
    after = train(int(os.environ.get("TAPER_TEST_STEPS", "2000")))
    print(mode, "grew by", after[0] - before[0], "bytes and", after[1] - before[1], "objects")
    assert after[0] - before[0] < 256 << 10 and after[1] - before[1] < 200


def test_eight_threads_share_a_compiled_function_and_run_transforms():
    taper.manual_seed(0)
    w, start = taper.randn(96, 96, dtype=taper.float64) / 10, threading.Barrier(8)

    def f(x):
        return (x @ w).tanh().square().sum(-1)

    fast = taper.compile(f)

    def backward(x):
        fast(x := x.clone().requires_grad_()).sum().backward()
        return x.grad

    def work(seed):
        start.wait()
        for i in range(6):
            x = taper.full((200 + (seed + i) % 3, 96), 0.1 * seed + i, dtype=w.dtype).sin()
            slope = func.grad(lambda y: f(y).sum())(x)
            taper.testing.assert_close(fast(x), f(x))
            taper.testing.assert_close(backward(x), slope)
            taper.testing.assert_close(func.vmap(func.grad(fast))(x), slope)
            taper.testing.assert_close(func.jvp(fast, (x,), (x,))[1], (slope * x).sum(1))
        assert_back_to_normal()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with thread_count(2), concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])
def test_results_repeat_bit_for_bit(threads, wrap):
    def loss(images, filters, table, index):
        features = F.max_pool2d(F.conv2d(F.dropout(images), filters, padding=1), 2).flatten(1)
        rows = F.layer_norm(table[index], (64,)).view(4, 4, -1, 64)
        attended = F.scaled_dot_product_attention(rows, rows, rows)
        return (features.T @ features[:, :64]).logsumexp(0).sum() + attended.cumsum(2).var()

    run = wrap(func.grad_and_value(loss, (0, 1, 2)))

    def outcome():
        taper.manual_seed(1)
        arrays = [taper.randn(shape) for shape in [(16, 8, 32, 32), (8, 8, 3, 3), (50, 64)]]
        gradients, value = run(*arrays, taper.randint(50, (2048,)))
        return [x.numpy().tobytes() for x in (*gradients, value)]

    with thread_count(threads):
        outcome()
        assert outcome() == outcome() == outcome()


@pytest.mark.parametrize("size", [lambda x: x, lambda x: x[x[:, 0] > 0]], ids=["input", "data"])
@pytest.mark.parametrize("hooked", [False, True])
def test_a_history_with_symbolic_sizes_outlives_its_trace(size, hooked):
    def f(x):
        y = size(x).exp().sum(0, keepdim=True).expand(size(x).shape).T.reshape(-1) * 2
        if hooked:
            y.register_hook(lambda grad: 3 * grad)
        kept.append(y.sin()[1:])
        return y, taper.zeros_like(y, requires_grad=True)

    def outcome(run, rows):
        x = taper.linspace(-1, 1, 2 * rows).view(rows, 2).requires_grad_()
        y, leaf = run(x)
        assert all(type(size) is int for size in (*y.shape, *leaf.shape))
        taper.autograd.backward([y, leaf], [taper.ones_like(y), taper.ones_like(leaf)], True)
        kept[-1].backward(taper.ones_like(kept[-1]))
        return y, leaf.grad, x.grad, kept[-1]

    kept, fast = [], taper.compile(f, dynamic=True)
    for rows in (6, 8, 6):
        taper.testing.assert_close(outcome(fast, rows), outcome(f, rows))


def test_an_empty_tensor_costs_nothing_however_long_its_other_axis():
    for x in (taper.ones(0, 2**50), taper.ones(2**50, 0)):
        assert taper.bernoulli(x).shape == x.shape
        assert x.fill_diagonal_(1, wrap=True) is x
        assert taper.linalg.svd(x, full_matrices=False).S.shape == (0,)
    assert taper.unique(taper.ones(0, 2**50), dim=0).shape == (0, 2**50)
