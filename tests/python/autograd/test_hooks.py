import gc
import weakref

import pytest

import taper
from taper import func


def leaf(*numbers):
    return taper.tensor(numbers, requires_grad=True)


def test_hooks_run_in_order_on_the_complete_gradient_until_removed():
    x, seen = leaf(1.0), []
    handle = x.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: seen.append(grad.item()))
    (x * 2 + x * 3).backward()
    handle.remove()
    assert taper.autograd.grad(x * 2, x)[0].item() == 2
    assert seen == [50, 2] and x.grad.item() == 50


def test_a_hook_changes_what_flows_on_and_what_is_retained():
    x = leaf(1.0)
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda grad: -grad)
    y.backward()
    assert (y.grad.item(), x.grad.item()) == (-1, -2)


def test_a_hook_works_inside_transforms():
    def f(x):
        y = x * x
        y.register_hook(lambda grad: grad * 3)
        return y

    assert func.vmap(func.grad(f))(taper.tensor([1.0, 2.0])).tolist() == [6, 12]


def test_hooks_are_checked():
    with pytest.raises(RuntimeError, match="requires grad"):
        taper.ones(1).register_hook(print)
    with pytest.raises(RuntimeError, match="leaf"):
        (leaf(1.0) * 2).register_post_accumulate_grad_hook(print)
    x = leaf(1.0)
    x.register_hook(lambda grad: taper.ones(3))
    with pytest.raises(RuntimeError, match=r"\[1\].*\[3\]"):
        x.backward()


def test_a_post_accumulate_hook_gets_the_leaf():
    x, seen = leaf(1.0), []
    x.register_post_accumulate_grad_hook(lambda p: seen.append((p is x, p.grad.item())))
    (x * 2).backward()
    (x * 2).backward(inputs=[x])
    taper.autograd.grad(x * 2, x)
    assert seen == [(True, 2), (True, 4)]


@pytest.mark.parametrize("is_leaf", [True, False])
def test_a_hook_that_holds_its_tensor_is_collected(is_leaf):
    x = leaf(1.0) if is_leaf else leaf(1.0) * 2
    x.register_hook(x.mul)
    watched = weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None


def test_the_collector_leaves_a_hook_that_a_graph_still_needs():
    x = leaf(1.0)
    y = x * 2
    y.register_hook(y.mul)
    z = y + 1
    del y
    gc.collect()
    z.backward()
    assert x.grad.item() == 4


def test_grad_fn_leads_to_the_leaves():
    x = leaf(1.0)
    y = x.sin() * 2
    assert x.grad_fn is None and y.grad_fn is y.grad_fn and y.grad_fn.name() == "MulBackward"
    (sine, _), (constant, _) = y.grad_fn.next_functions
    assert type(sine).__name__ == "SinBackward" and constant is None
    assert sine.next_functions[0][0].variable is x


def test_anomaly_detection_names_the_forward_operator():
    def backward():
        (leaf(0.0).sqrt() * 0).backward()

    backward()
    with taper.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="nan values.*sqrt"):
        backward()
    with taper.autograd.set_detect_anomaly(True):
        assert taper.is_anomaly_enabled()
    assert not taper.is_anomaly_enabled()


def test_hooks_survive_freezing_and_a_change_of_dtype():
    x, seen = leaf(1.0), []
    x.register_hook(lambda grad: grad * 2)
    x.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.item()))
    x.requires_grad_(False).requires_grad_(True)
    x.data = x.data.double()
    (x * 3).backward()
    assert seen == [6]


def test_a_cycle_through_a_hook_far_back_in_a_branching_graph_is_collected():
    class Holder:
        pass

    holder = Holder()
    y = taper.ones(2, requires_grad=True) * 2
    y.register_hook(lambda grad, holder=holder: None)
    for _ in range(200):
        y = y + y.sin()
    holder.loss, alive = y, weakref.ref(holder)
    del holder, y
    gc.collect()
    assert alive() is None


def test_a_gradient_keeps_its_attributes():
    p = taper.ones(2, requires_grad=True)
    p.sum().backward()
    p.grad.owner = p
    p.sum().backward()
    gc.collect()
    assert p.grad.owner is p
    alive = weakref.ref(p)
    del p
    gc.collect()
    assert alive() is None
