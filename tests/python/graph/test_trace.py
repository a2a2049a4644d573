"""A traced function does what the function does."""

import threading
import warnings

import numpy as np
import pytest

import taper
from taper import nn
from taper.autograd import grad

SCENARIOS = []
scenario = SCENARIOS.append


def at(start=1):
    return taper.arange(3.0) + start


def leaf(start=1):
    return at(start).requires_grad_()


def listed(tree):
    if isinstance(tree, (list, tuple)):
        return [listed(item) for item in tree]
    return tree.tolist() if taper.is_tensor(tree) else tree


def accumulate_in_a_fresh_array(x):
    return taper.from_numpy(np.zeros(3, "float32")).add_(x) * 1


def return_a_fresh_array(x):
    return taper.from_numpy(np.zeros(3, "float32"))


def refill_an_array(x):
    weights = np.ones(3, "float32")
    first = x * taper.from_numpy(weights)
    weights *= 2
    return first + taper.from_numpy(weights)


def hook_an_argument(x):
    x.register_hook(lambda g: g * 10)
    return x * 2


REFUSED = [accumulate_in_a_fresh_array, return_a_fresh_array, refill_an_array, hook_an_argument]


@pytest.mark.parametrize("f", REFUSED)
def test_what_capture_refuses_still_runs(f):
    with pytest.raises(RuntimeError, match="cannot be one graph"):
        taper.capture(f, leaf())
    assert listed(taper.jit.trace(f, leaf())(leaf(2))) == listed(f(leaf(2)))


def test_python_state_is_read_and_changed_on_each_call():
    calls, array, layer = [], np.ones(3, "float32"), nn.Linear(3, 3)

    def f(x):
        calls.append(1)
        return layer(x * taper.from_numpy(array)).relu_()[1:]

    traced = taper.jit.trace(f, at())
    array[:], count = 3, len(calls)
    got = [traced(at(2)), traced(leaf(2))]
    assert len(calls) == count + 2
    assert listed(got) == listed([f(at(2))] * 2)


def test_tracing_leaves_examples_and_generators_alone():
    example, own = at(), taper.Generator().manual_seed(1)
    taper.jit.trace(lambda x: x.add_(1), example)
    taper.jit.trace(lambda x: x + taper.rand(3, generator=own), example)
    assert (example.tolist(), own.get_offset()) == ([1, 2, 3], 0)


def test_the_two_zeros_are_different_arguments():
    with pytest.raises(RuntimeError, match="-0.0"):
        taper.capture(taper.div, at(), 0.0)(at(), -0.0)


def test_concurrent_calls_lose_no_update():
    count, x = taper.zeros(()), taper.ones(100_000)
    traced = taper.jit.trace(lambda x: count.add_(1) * x, x)
    threads = [threading.Thread(target=lambda: [traced(x) for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.item() == 200


@scenario
def overlapping_arguments(trace):
    def bump(table, column):
        table.add_(1)
        return column * 1

    example, table = taper.zeros(2, 2), taper.zeros(2, 2)
    return trace(bump, example, example[0])(table, table[0])


@scenario
def a_view_that_a_tensor_selects(trace):
    table = taper.zeros(3, 2)
    trace(lambda t, i: t[i], taper.zeros(3, 2), taper.tensor(0))(table, taper.tensor(1)).add_(1)
    return table


@scenario
def a_returned_view_keeps_its_place(trace):
    def view_and_score(x):
        view = x.view(1, 3)
        return view, view.square().sum()

    view, score = trace(view_and_score, leaf())(leaf())
    return grad(score, view)


@scenario
def other_strides(trace):
    x = taper.zeros(2, 2).t()
    trace(lambda x: x.contiguous().add_(1), taper.zeros(2, 2))(x)
    return x


@scenario
def numpy_sees_a_write(trace):
    array = np.zeros(3, "float32")
    shared = taper.from_numpy(array)
    return trace(lambda x: shared.copy_(x) * float(array.sum()), at())(at(2))


@scenario
def a_hook_only_if_grad_is_required(trace):
    def f(x):
        y = x * 2
        if y.requires_grad:
            y.register_hook(lambda g: g * 10)
        return y.sum()

    x = leaf()
    return grad(trace(f, at())(x), x)


@scenario
def module_hooks_come_and_go(trace):
    module, seen = nn.Sequential(nn.Tanh()), []
    before = trace(module, at())
    handle = module[0].register_forward_hook(lambda _, args, y: seen.append(y) or y * 2)
    during = trace(lambda x: module(x), at())
    results = [before(at(2)), during(at(3)), seen[-2:]]
    handle.remove()
    return results, before(at()), during(at())


@scenario
def a_backward_hook_of_a_module(trace):
    module, x = nn.Tanh(), leaf()
    module.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 10,))
    return grad(trace(module, at())(x).sum(), x)


@scenario
def a_module_that_stores_a_tensor(trace):
    class Vae(nn.Module):
        def forward(self, x):
            self.kl = x.sum()
            return x + 1

    module = Vae()
    trace(module, at())(at(5))
    return module.kl


@scenario
def a_module_that_changes_after_the_trace(trace):
    dropout, layers = nn.Dropout(1.0), nn.Sequential(nn.Tanh())
    first, second = trace(dropout.forward, at()), trace(layers, at())
    dropout.eval()
    layers[0] = nn.Sigmoid()
    return first(at()), second(at())


@scenario
def a_backward_that_closes_over_a_tensor(trace):
    def f(x):
        scale = x.detach() * 2

        class Scaled(taper.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 1)
            backward = staticmethod(lambda ctx, g: g * scale)

        return Scaled.apply(x).sum()

    x = leaf(5)
    return grad(trace(f, leaf())(x), x)


@scenario
def backward_into_an_earlier_history(trace):
    hidden = leaf() * 3
    slope = trace(lambda square, hidden: grad((square + hidden).sum(), hidden), leaf(), leaf())
    return slope(hidden * hidden, hidden)


@scenario
def a_seed(trace):
    traced = trace(lambda x: (taper.manual_seed(3), x + 1)[1], at())
    taper.manual_seed(0)
    return traced(at()), taper.rand(1)


@scenario
def autocast_around_the_call(trace):
    traced = trace(lambda x: x[None] @ x[:, None], at())
    with taper.autocast("cpu", taper.bfloat16):
        return traced(at()).dtype


@scenario
def a_changed_list(trace):
    def advance(state):
        state[0] = state[0] + 1

    state = [at()]
    trace(advance, [at()])(state)
    return state


@scenario
def an_array_as_an_argument(trace):
    array = np.ones(3, "float32")
    traced = trace(lambda x, array: x * taper.tensor(array), at(), array)
    array[:] = 2
    return traced(at(), array)


@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_a_traced_function_does_what_eager_does(run):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        got = run(lambda f, *examples: taper.jit.trace(f, examples))
    assert listed(got) == listed(run(lambda f, *examples: f))
