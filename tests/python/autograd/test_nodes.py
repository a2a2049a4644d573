"""Hooks on nodes, the rest of `autograd.graph`, and writes through `.data`."""

import gc
import random
import weakref

import pytest

import taper
from taper.autograd import Function, graph


def leaf(*values):
    return taper.tensor(values, dtype=taper.float64, requires_grad=True)


def test_hooks_on_a_node_change_what_enters_and_leaves_it():
    a, b, seen = leaf(2), leaf(5), []
    y = a * b
    y.register_hook(lambda grad: grad + 1)
    before = y.grad_fn.register_prehook(lambda grads: (grads[0] * 10,))
    y.grad_fn.register_hook(lambda given, outputs: seen.append(outputs[0].item()))
    y.grad_fn.register_hook(lambda given, outputs: (given[0] + 1, given[1]))
    assert [g.item() for g in taper.autograd.grad(y, (a, b), retain_graph=True)] == [101, 40]
    before.remove()
    assert taper.autograd.grad(y, a)[0].item() == 11 and seen == [20, 2]


def test_a_hook_sees_the_gradient_of_a_slice_and_of_a_broadcast_operand():
    x, seen = leaf(1, 2, 3), []
    part, scaled = x[:1], x * taper.ones(2, 3)
    for result in (part, scaled):
        result.grad_fn.register_hook(lambda given, _: seen.append(given[0].tolist()))
    (part.sum() + scaled.sum() + x.sum()).backward()
    assert seen == [[2, 2, 2], [1, 0, 0]] and x.grad.tolist() == [4, 3, 3]


def test_hooks_on_a_leafs_node_run_around_accumulation():
    x, seen = leaf(1), []
    node = graph.get_gradient_edge(x).node
    node.register_prehook(lambda grads: (grads[0] * 2,))
    node.register_hook(lambda *_: seen.append(x.grad.item()))
    (x * 3).backward()
    assert seen == [6]


@pytest.mark.parametrize("result", [(), (1.0,), (taper.ones(3),)])
def test_a_hook_that_returns_something_else_is_refused(result):
    y = leaf(1) * 2
    y.grad_fn.register_prehook(lambda grads: result)
    with pytest.raises((RuntimeError, TypeError), match="hook"):
        y.backward()


def test_a_hook_that_holds_its_own_tensor_is_collected():
    y = leaf(1) * 2
    y.grad_fn.register_prehook(lambda grads, held=y: None)
    reference = weakref.ref(y)
    del y
    gc.collect()
    assert reference() is None


def test_a_functions_node_shows_its_saved_tensors_until_backward():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, None)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    y = Square.apply(leaf(3))
    assert y.grad_fn.saved_tensors[0].item() == 3 and y.grad_fn.saved_tensors[1] is None
    y.backward()
    with pytest.raises(RuntimeError, match="freed"):
        _ = y.grad_fn.saved_tensors


def test_an_edge_stays_where_the_tensor_was():
    x = leaf(2)
    y = x * 3
    edge = graph.get_gradient_edge(y)
    assert taper.autograd.grad(y.mul_(5), [edge], retain_graph=True)[0].item() == 5
    assert taper.autograd.grad(edge, graph.get_gradient_edge(x), leaf(2))[0].item() == 6


def test_a_multi_grad_hook_runs_once_a_pass_with_none_for_what_is_unused():
    a, b, every, first = leaf(2), leaf(3), [], []
    handle = graph.register_multi_grad_hook([a, b, taper.ones(1)], every.append)
    graph.register_multi_grad_hook([a, b], first.append, mode="any")
    (a * b).backward()
    taper.autograd.grad(a * b, a)
    handle.remove()
    (a * 7).backward()
    numbers = [[None if g is None else g.item() for g in grads] for grads in every]
    assert numbers == [[3, 2, None], [3, None, None]] and len(first) == 3


def test_saved_tensors_may_be_copied_or_marked_as_changed():
    x = leaf(0)
    with graph.allow_mutation_on_saved_tensors():
        y = x.clone()
        loss = y.sin()
        y.add_(1)
    assert taper.autograd.grad(loss, x)[0].item() == 1
    loss = x.sin()
    graph.increment_version(x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="here"):
        graph.save_on_cpu(True).__enter__()


def test_a_buffer_may_be_filled_through_data_stage_by_stage():
    w, stages, total = leaf(1), taper.zeros(2, 4, dtype=taper.float64), 0
    for i in range(4):
        stages.data[:, i] = i + 1
        total = total + (stages[:, : i + 1] * w).sum()
    assert taper.autograd.grad(total, w)[0].item() == 2 * (1 + 3 + 6 + 10)


def test_a_write_through_data_fails_backward_or_leaves_the_gradient_right():
    draw, outcomes = random.Random(0), set()

    def part(x):
        x = x.permute(draw.sample(range(3), 3))
        steps = (draw.choice([1, 1, 2, -1]) for _ in range(3))
        return x[
            tuple(slice(draw.randrange(n), draw.choice([None, 2]), next(steps)) for n in x.shape)
        ]

    for _ in range(1000):
        memory, w = taper.ones(3, 4, 5), taper.ones((), requires_grad=True)
        saved = part(memory)
        loss = (saved * w).sum()
        for write in draw.sample([taper.Tensor.add_, taper.Tensor.fill_], draw.randint(1, 2)):
            write(part(memory.data), 7)
        try:
            loss.backward()
            assert w.grad == saved.numel()
        except RuntimeError as error:
            assert "inplace" in str(error)
        outcomes.add(w.grad is None)
    assert outcomes == {False, True}
