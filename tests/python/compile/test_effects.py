"""Writes, aliasing, gradients and random draws of compiled functions are eager's."""

import gc

import pytest
from compile_helpers import agree, normal, same

import taper


def test_writes_to_arguments_views_and_captured_tensors():
    def make():
        total = taper.zeros(4, dtype=taper.float64)

        def f(x, y):
            row = x[1]
            x.t()[2].mul_(3)
            total[::2] += row[1:]
            saved = x[0].clone()
            x[0] = y
            y.copy_(saved)
            return row + 0

        return f, lambda i: (normal(2, 3, seed=i), normal(6, seed=i)[::2]), total

    agree(make)


def test_swapping_two_arguments():
    def f(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)

    agree(lambda: (f, lambda i: (normal(3, seed=i), normal(3, seed=9)), None))


@pytest.mark.parametrize(
    "views",
    [
        lambda m: (m, m),
        lambda m: (m, m.t()),
        lambda m: (m, m.detach()),
        lambda m: (m[:2], m[1:]),
        lambda m: (m[:, 0], m[0]),
        lambda m: (m[0], m[0, :1].expand(3)),
        lambda m: (taper.from_numpy(m.numpy()[:2]), taper.from_numpy(m.numpy()[::-1][:2])),
    ],
)
def test_overlapping_arguments(views):
    def f(a, b):
        a.add_(b * 2)
        return a * b

    fast = taper.compile(f, fullgraph=True)
    for seed in range(2):
        got, want = normal(3, 3, seed=seed), normal(3, 3, seed=seed)
        apart = [view.clone() for view in views(got)]
        same(fast(*apart), f(*[view.clone() for view in views(want)]))
        same((fast(*views(got)), got), (f(*views(want)), want))


def test_outputs_have_eagers_strides_and_aliasing():
    def f(x):
        y = x.t() * 2
        copied = taper.empty_like(x).copy_(x)
        return x, x[1], x.detach().t(), y, y[0], y.detach(), y, x.t() * 2, x.clone(), copied

    fast = taper.compile(f)
    for _ in range(3):
        x, own = normal(2, 3), normal(2, 3)
        got, want = fast(own), f(x)
        assert got[0] is own and got[3] is got[6]
        for a, b in zip(got, want):
            assert (a.stride(), a.storage_offset()) == (b.stride(), b.storage_offset())
            a.add_(1), b.add_(1)
            same(got, want)


def test_as_strided_reaches_around_a_view():
    fast = taper.compile(lambda x: x.as_strided((2,), (2,)) + x.storage_offset())
    for row in (0, 1, 1):
        assert fast(taper.arange(6).view(3, 2)[row]).tolist() == [4 * row, 4 * row + 2]
    assert fast(taper.arange(8)[3:]).tolist() == [6, 8]


def test_constants_are_fresh_on_each_call():
    fast = taper.compile(
        lambda: (taper.tensor([1.0, 2.0]), taper.zeros(2), taper.tensor(1).add_(1))
    )
    for _ in range(3):
        results = fast()
        assert [result.tolist() for result in results] == [[1, 2], [0, 0], 2]
        for result in results:
            result.add_(5)


def test_a_failed_check_leaves_what_eager_leaves():
    log = []

    def f(x, index):
        log.append(x.add_(1).sum())
        return x[index].sum() + x.add_(10)

    fast, x = taper.compile(f), taper.zeros(3)
    for _ in range(2):
        with pytest.raises(IndexError):
            fast(x, taper.tensor([5]))
    assert x.tolist() == [2, 2, 2] and [total.item() for total in log] == [3, 6]
    assert fast(x, taper.tensor([2])).tolist() == [16, 16, 16]


def test_an_exception_in_the_body_leaves_what_eager_leaves():
    kept = []

    def f(x):
        kept.append(x.add_(1) * 2)
        raise KeyError("mine")

    x = taper.zeros(2)
    with pytest.raises(KeyError, match="mine"):
        taper.compile(f)(x)
    assert (x.tolist(), kept[0].tolist()) == ([1, 1], [2, 2])


def training(update, returns_loss=False):
    def make():
        w, state = normal(3, 2).requires_grad_(), {}

        def step(x):
            loss = (x @ w).tanh().square().mean()
            loss.backward()
            update(w, state)
            return loss if returns_loss else loss.detach()

        return lambda x: (step(x), w.grad), lambda i: (normal(4, 3, seed=i),), (w, state)

    return make


def momentum(w, state):
    with taper.no_grad():
        if "m" not in state:
            state["m"] = taper.zeros_like(w)
        w -= 0.1 * state["m"].mul_(0.9).add_(w.grad)
        w.grad.zero_()


def through_data(w, state):
    w.data.sub_(w.grad)
    w.data = w.data * 0.9
    w.grad = None


@pytest.mark.parametrize(
    ("update", "traces"), [(momentum, 2), (through_data, 1), (lambda w, state: None, 2)]
)
def test_a_whole_training_step(update, traces):
    agree(training(update), calls=6, traces=traces, fullgraph=True)


def test_a_returned_loss_has_been_through_backward():
    fast = agree(training(through_data, returns_loss=True))
    loss = fast(normal(4, 3))[0]
    assert loss.requires_grad
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def gradients(function, *leaves):
    leaves = [leaf.clone().requires_grad_() for leaf in leaves]
    result = function(*leaves)
    result.square().sum().backward()
    return result, [leaf.grad for leaf in leaves]


def silent_write(x, y):
    z = x * y
    with taper.no_grad():
        scale = y.sum()
        z[0] = 5
    z.detach().mul_(2)
    return z * x * scale


def detached_alias(x, y):
    z = x * 2
    alias = z.detach()
    alias += y.sin()
    with taper.no_grad():
        z[0] = 1
    return alias[1:] * 3 + z[:2]


def inner_gradient(x, y):
    (slope,) = taper.autograd.grad((x * y).sin().sum(), x, create_graph=True)
    return slope * y


def hooked(x, y):
    z = x * y
    z.register_hook(lambda gradient: gradient * 3)
    return z


@pytest.mark.parametrize(
    "f", [silent_write, detached_alias, inner_gradient, hooked, lambda x, y: x[1:]]
)
def test_backward_through_a_compiled_function(f):
    fast = taper.compile(f)
    for seed in range(3):
        leaves = normal(3, seed=seed), normal(3, seed=7)
        same(gradients(fast, *leaves), gradients(f, *leaves))


def test_a_write_to_an_argument_joins_its_history():
    def f(h, w):
        return h.mul_(w).sin()

    def outer(g):
        return lambda x, w: (lambda h: g(h[1:], w[1:]).sum() + h)(x * 2)

    fast = taper.compile(f)
    for seed in range(3):
        leaves = normal(3, seed=seed), normal(3, seed=7)
        same(gradients(outer(fast), *leaves), gradients(outer(f), *leaves))
    assert fast.trace_count() == 1


def test_backward_inside_goes_on_into_an_arguments_history():
    fast, w = taper.compile(lambda h: h.sum().backward()), normal(2).requires_grad_()
    for gain in (1, 2, 4):
        w.grad = None
        fast(w * gain)
        assert w.grad.tolist() == [gain, gain]


def test_a_hook_on_a_leaf_runs_when_backward_is_inside():
    w, seen = normal(2).requires_grad_(), []
    fast = taper.compile(lambda: taper.autograd.grad((w * 2).sum(), w)[0])
    assert fast().tolist() == [2, 2]
    handle = w.register_hook(lambda gradient: seen.append(1) or gradient * 3)
    assert [fast().tolist(), fast().tolist(), seen] == [[6, 6], [6, 6], [1, 1]]
    handle.remove()
    assert fast().tolist() == [2, 2]


def test_a_finaliser_of_other_garbage_is_no_part_of_the_body():
    class Garbage:
        def __del__(self):
            log.append("freed")

    log, garbage = [], Garbage()
    garbage.cycle = garbage
    fast = taper.compile(lambda x: x + len([[] for _ in range(100_000)]))
    del garbage
    fast(normal(2)), fast(normal(2))
    gc.collect()
    assert log == ["freed"] and gc.isenabled()


def test_requires_grad_inside_and_a_gradient_for_captured_weights():
    def make():
        w = normal(3).requires_grad_()

        def f(x):
            return taper.autograd.grad((x.requires_grad_() * w).sin().sum(), x, create_graph=True)

        return w, f

    (w, f), (own_w, own_f) = make(), make()
    fast = taper.compile(own_f)
    for seed in range(3):
        for function in (f, fast):
            function(normal(3, seed=seed))[0].sum().backward()
        same(own_w.grad, w.grad)
    assert fast.trace_count() == 1


def test_only_outputs_that_depend_on_a_leaf_require_grad():
    fast = taper.compile(lambda x, y: (x * 2, y * 2, x.detach() * 2, x.log()))
    for _ in range(2):
        x = taper.zeros(2).requires_grad_()
        outputs = fast(x, taper.ones(2))
        assert [output.requires_grad for output in outputs] == [True, False, False, True]
        outputs[0].sum().backward()
        assert x.grad.tolist() == [2, 2]


def test_random_draws_are_eagers():
    def f(x):
        noise = taper.randn_like(x)
        return noise + taper.rand(3) if x[0] > 0 else noise

    def sequence(function):
        taper.manual_seed(3)
        return [function(taper.ones(3) * (-1) ** (i // 2)) for i in range(6)], taper.rand(1)

    same(sequence(taper.compile(f)), sequence(f), 1e-6)


def test_seeding_inside_is_honoured():
    def f():
        taper.manual_seed(1)
        return taper.rand(2)

    fast = taper.compile(f)
    same([fast(), fast(), fast()], [f()] * 3)


def test_sizes_that_depend_on_data_do_not_trace_again():
    def f(x, y):
        picked = x[x > 0] * y[x > 0]
        return picked.cos() / picked.shape[0], (x > 0).nonzero()

    fast = taper.compile(f, fullgraph=True)
    for x in [normal(6, seed=seed) for seed in range(8)] * 2 + [-normal(6).abs()]:
        same(fast(x, normal(6)), f(x, normal(6)))
    assert fast.trace_count() == 1
    for seed in range(4):
        leaves = normal(6, seed=seed), normal(6)
        same(gradients(lambda *a: fast(*a)[0], *leaves), gradients(lambda *a: f(*a)[0], *leaves))


def test_a_size_that_depends_on_data_broadcasts_if_it_is_one():
    fast = taper.compile(lambda a, b: a[a > 0] + b[b > 0])
    assert fast(taper.tensor([1, 0, 0]), taper.tensor([1, 2, 0])).tolist() == [2, 3]
    with pytest.raises(RuntimeError, match=r"add.*\[3\] and \[2\]"):
        fast(taper.tensor([1, 1, 1]), taper.tensor([1, 2, 0]))


def test_a_branch_on_a_size_that_depends_on_data():
    def f(x):
        picked = x[x > 0]
        return picked.sum() if picked.shape[0] > 2 else picked * len(picked)

    agree(lambda: (f, lambda i: (normal(5, seed=i),), None), calls=12, traces=None)
