import threading
import weakref

import numpy as np
import pytest

import taper
from taper import func
from taper.autograd import forward_ad, grad


def leaf(*numbers):
    return taper.tensor(numbers, requires_grad=True)


def test_misuse_of_backward_is_refused():
    x, unused = leaf(1.0, 2.0), leaf(1.0)
    for run, message in [
        (lambda: (x * 2).backward(), "scalar"),
        (lambda: (x * 2).backward(taper.ones(3)), r"\[2\].*\[3\]"),
        (lambda: taper.ones(()).backward(), "does not require grad"),
        (lambda: grad(x.sum(), unused), "allow_unused"),
        (lambda: x.add_(1), "leaf"),
        (lambda: x[0].add_(1), "view of a leaf"),
        (lambda: taper.arange(2).requires_grad_(), "floating-point"),
        (lambda: setattr(x, "grad", taper.ones(3)), "gradient like it"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run()


def test_options_of_grad():
    x, unused = leaf(1.0, 2.0), leaf(1.0)
    assert grad(x.sum(), (x, unused), allow_unused=True)[1] is None
    assert grad(x.sum(), unused, materialize_grads=True)[0].tolist() == [0]
    assert grad(x * x, x, taper.eye(2), is_grads_batched=True)[0].tolist() == [[2, 0], [0, 4]]
    assert [g.tolist() for g in grad((x.sum(), x.sum()), (x, x))] == [[2, 2], [2, 2]]
    assert not grad(x + 1, x, x * 2)[0].requires_grad
    (x.sum() * unused).backward(inputs=[unused])
    assert x.grad is None and unused.grad.item() == 3


def test_gradients_share_no_memory():
    x, y, given = leaf(1.0, 2.0), leaf(1.0, 2.0), taper.ones(2)
    for _ in range(2):
        (x + y).backward(given)
    assert x.grad.tolist() == y.grad.tolist() == [2, 2] and given.tolist() == [1, 1]
    dx, dy = func.grad(lambda a, b: ((a + b) ** 2).sum(), (0, 1))(x.detach(), y.detach())
    dx.zero_()
    assert dy.tolist() == [4, 8]


def test_a_gradient_takes_its_input_s_dtype_and_layout():
    x = taper.ones(2, 3).t().requires_grad_()
    (x.double() * taper.ones(3, 2)).sum().backward()
    assert (x.grad.dtype, x.grad.stride()) == (taper.float32, x.stride())


def test_saved_values_are_freed_as_backward_passes_them():
    array = np.ones(2, "float32")
    watched, x, alive = weakref.ref(array), leaf(1.0, 2.0), []
    early = x + 1
    early.register_hook(lambda _: alive.append(watched() is not None))
    loss = (early * taper.from_numpy(array)).sum()
    del array
    loss.backward(retain_graph=True)
    loss.backward()
    assert alive == [True, False]
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_write_to_a_saved_value_is_refused_or_harmless():
    def f(x):
        y = x.exp()
        y += 1
        return y.sum()

    with pytest.raises(RuntimeError, match="ExpBackward.*inplace"):
        f(leaf(0.0)).backward()
    assert func.grad(f)(leaf(0.0)).item() == 1


def fill_row_by_row(x):
    out = taper.zeros_like(x)
    for i in range(len(x)):
        out[i] = x[i].sin()
    return out.sum()


@pytest.mark.parametrize(
    "run",
    [
        fill_row_by_row,
        lambda x: fill_row_by_row(x.requires_grad_()).backward(),
        func.grad(fill_row_by_row),
        lambda x: func.jvp(fill_row_by_row, (x,), (x,)),
        lambda x: func.vmap(fill_row_by_row)(x.expand(2, -1, -1)),
        lambda x: func.vmap(func.grad(fill_row_by_row))(x.expand(2, -1, -1)),
        lambda x: func.grad(lambda y: func.vmap(fill_row_by_row)(y).sum())(x.expand(2, -1, -1)),
    ],
)
def test_a_loop_of_writes_makes_no_copy_of_the_whole_at_each_step(run):
    # A row is too small to be counted, and the whole is not.
    def allocated(rows):
        x = taper.ones(rows, 8)
        before = taper._C._internal._large_allocations()
        run(x)
        return taper._C._internal._large_allocations() - before

    assert 0 < allocated(128) == allocated(32) < 16


class Stop(Exception):
    pass


def stop(*_):
    with taper.no_grad():
        raise Stop


def stop_in_backward(x):
    y = x.requires_grad_() * 2
    y.register_hook(stop)
    y.sum().backward()


@pytest.mark.parametrize(
    "run",
    [
        *(func.grad(stop), func.vmap(stop), func.hessian(stop), func.vmap(func.jacrev(stop))),
        *(forward_ad.dual_level()(stop), stop_in_backward, taper.compile(stop)),
    ],
)
def test_an_exception_leaves_no_level_active(run):
    with pytest.raises(Stop):
        run(taper.ones(2))
    assert taper._C._internal._is_plain_eager() and taper.is_grad_enabled()
    assert (leaf(1.0) * taper.rand(1)).requires_grad


def test_a_transformed_value_cannot_leak_into_an_outside_tensor():
    outside = taper.zeros(())
    for transform in (func.vmap, func.jacrev, func.jacfwd):
        with pytest.raises(RuntimeError, match="made outside"):
            transform(lambda x: outside.add_(x.sum()))(taper.ones(2))
    assert outside.item() == 0


def test_a_write_to_an_argument_reaches_the_caller():
    x = taper.ones(2, 3)
    func.vmap(lambda column: column[0].add_(1), in_dims=1)(x)
    assert x.tolist() == [[2, 2, 2], [1, 1, 1]]


def test_a_transform_s_result_does_not_alias_its_argument_in_secret():
    for run in (func.vmap(lambda x: x), lambda x: func.vjp(lambda v: v[:], x)[0]):
        x = leaf(1.0, 2.0)
        y = x * 1
        run(y).mul_(3)
        # Either the write reached y and its gradient, or it reached neither.
        assert grad(y.sum(), x)[0].tolist() == (y / x).tolist()


def test_no_grad_outside_and_inside_a_transform():
    weight = leaf(2.0)
    with taper.no_grad():
        slope = func.grad(lambda x: (x * weight).sum())(taper.ones(1))
    assert slope.item() == 2 and not slope.requires_grad
    silent_square = taper.no_grad()(taper.square)
    assert func.grad(lambda x: x * silent_square(x))(taper.tensor(3.0)).item() == 9


def test_threads_run_transforms_and_backward_at_once():
    weight, results = leaf(1.0), []

    def work():
        for _ in range(20):
            slopes = func.vmap(func.grad(lambda x: (x * x * weight).sum()))(taper.ones(1 << 15))
            slopes.mean().backward()
        results.append(slopes[0].item())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [2, 2, 2] and weight.grad.item() == 120


def test_views_follow_a_base_that_changes_its_shape_in_place():
    def f(x):
        y = x * 1
        first = y[:1]
        y.unsqueeze_(0).t_()
        first.mul_(3)
        y.mul_(2)
        return y.sum() + first.sum()

    x = leaf(1.0, 2.0)
    assert f(x).item() == 16
    assert grad(f(x), x)[0].tolist() == func.grad(f)(x).tolist() == [12, 2]


def test_a_retained_gradient_is_that_of_a_view_s_newest_value():
    view = (leaf(1.0, 2.0) * 1)[:1]
    view.retain_grad()
    (view.mul_(2) * 3).backward()
    assert view.grad.item() == 3


def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient():
    x = leaf(1.0)
    y = x * 2
    x.requires_grad_(False)
    y.backward()
    assert x.grad is None


def test_backward_inside_a_transform_reaches_outside_leaves_or_raises():
    weight = leaf(2.0)

    def f(x):
        y = (x.requires_grad_() * x * weight).sum()
        y.backward()
        return y

    assert func.grad(f)(taper.tensor([3.0])).item() == 12 and weight.grad.item() == 9
    with pytest.raises(RuntimeError, match="inside vmap"):
        func.vmap(f)(taper.ones(2))


def test_another_thread_may_replace_the_data_of_an_operand():
    p, x = taper.ones(1 << 17, requires_grad=True), taper.ones(1 << 17)
    done = threading.Event()

    def replace():
        while not done.is_set():
            p.data = taper.ones(1 << 17)
            taper.zeros(1 << 17)

    other = threading.Thread(target=replace)
    other.start()
    try:
        assert all((x * p).sum().item() == 1 << 17 for _ in range(30))
    finally:
        done.set()
        other.join()
