"""Checkpointing changes nothing but memory, in eager and in graphs."""

import random
import re

import numpy as np
import pytest

import taper
from taper import func, nn
from taper.autograd import grad
from taper.autograd.graph import saved_tensors_hooks
from taper.utils.checkpoint import checkpoint

F = nn.functional


def directly(f, *args):
    return f(*args)


def close(got, want, tolerance=1e-9):
    if isinstance(want, (list, tuple)):
        for a, b in zip(got, want, strict=True):
            close(a, b, tolerance)
    elif want is None:
        assert got is None
    else:
        np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=tolerance, atol=tolerance)


def normal(*shape):
    return taper.randn(*shape, dtype=taper.float64)


class Clipped(taper.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * ctx.saved_tensors[0].clamp(-1, 1)

    generate_vmap_rule = True


def rounded_silently(x):
    y = x * 3
    with taper.no_grad():
        y.round_()
    return y


def filled(x):
    out = taper.zeros_like(x)
    for i in range(len(x)):
        out[i] = (x[i] * (i + 1)).sin()
    return out.cos()


def selected(x):
    kept = x[x > 0].exp()
    return x * kept.sin().mean()


# Each takes the way to run a region, and gives the region.
REGIONS = {
    "parameters": lambda run: nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 3)).double(),
    "dropout": lambda run: lambda x: F.dropout(x.sin()).exp(),
    "norms": lambda run: nn.Sequential(nn.BatchNorm1d(3), nn.Tanh(), nn.LayerNorm(3)).double(),
    "attention": lambda run: lambda x: F.scaled_dot_product_attention(*[x.sin()[None]] * 3)[0],
    "detached": lambda run: lambda x: (x.sin() * x.exp().detach().t().t()).cos(),
    "in place": lambda run: lambda x: (x * x).add_(x).relu_().sin(),
    "silent write": lambda run: rounded_silently,
    "filled": lambda run: filled,
    "selected": lambda run: selected,
    "complex": lambda run: lambda x: run(lambda z: (z * z).exp().real, taper.complex(x, x.sin())),
    "nested": lambda run: lambda x: run(lambda y: (y * x).sin(), x.cos()).tanh(),
    "custom": lambda run: lambda x: Clipped.apply(x.sin()).sin(),
    "inner backward": lambda run: lambda x: func.grad(lambda y: (y * y).sin().sum())(x.cos()).sin(),
}


def gradients(f, parameters):
    return lambda x: grad(f(x), [x, *parameters])


def second_gradient(f):
    return lambda x: grad(grad(f(x), x, create_graph=True)[0].square().sum(), x)


def traced(f):
    return taper.jit.trace(f, taper.ones(4, 3, dtype=taper.float64).requires_grad_(), False)


WAYS = {
    "eager": gradients,
    "second order": lambda f, _: second_gradient(f),
    "compiled": lambda f, parameters: gradients(taper.compile(f), parameters),
    "compiled, second order": lambda f, _: second_gradient(taper.compile(f)),
    "backward inside": lambda f, parameters: taper.compile(gradients(f, parameters)),
    "second order across": lambda f, _: gradients(
        taper.compile(lambda x: grad(f(x), x, create_graph=True)[0].square().sum()), []
    ),
    "traced": lambda f, parameters: gradients(traced(f), parameters),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", REGIONS)
def test_checkpointing_changes_no_result_and_no_state(name, way):
    results = []
    for run in (checkpoint, directly):
        taper.manual_seed(0)
        region = REGIONS[name](run)
        module = region if isinstance(region, nn.Module) else nn.Module()

        def loss(x, run=run, region=region):
            return (run(region, run(region, x)) * x).sum()

        derive = WAYS[way](loss, list(module.parameters()))
        found = [derive(normal(4, 3).requires_grad_()) for _ in range(3)]
        results.append((found, list(module.buffers()), taper.rand(2)))
    close(*results)


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile])
def test_autocast_applies_as_it_did(wrap):
    layers, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), taper.randn(4, 8)

    def slopes(run):
        def loss(x):
            with taper.autocast("cpu", taper.bfloat16):
                return run(layers, x).float().square().sum()

        return grad(wrap(loss)(x), list(layers.parameters()))

    close(slopes(checkpoint), slopes(directly), 1e-6)


def test_no_side_effect_or_draw_is_repeated():
    def slope_and_state(run):
        calls, own = [], taper.Generator().manual_seed(1)
        numbers, arrays = random.Random(2), np.random.default_rng(3)

        def region(x):
            calls.append(numbers.random())
            noise = taper.rand(3, generator=own) + taper.from_numpy(arrays.random(3))
            return (x * noise * calls[-1]).sin()

        x = taper.ones(3, dtype=taper.float64, requires_grad=True)
        return grad(run(region, x).sum(), x), taper.tensor(calls), taper.rand(2, generator=own)

    close(slope_and_state(checkpoint), slope_and_state(directly))


def test_numpy_memory_is_read_as_it_was():
    def slope(run):
        scratch = np.ones(3)

        def region(x):
            for _ in range(3):
                x = (x + taper.from_numpy(scratch)).sin()
                scratch[:] *= 2
            return x

        x = taper.ones(3, dtype=taper.float64, requires_grad=True)
        return grad(run(region, x).sum(), x)

    close(slope(checkpoint), slope(directly))


def test_a_function_in_a_region_may_keep_a_graph_of_its_own():
    class Sine(taper.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with taper.enable_grad():
                ctx.start = x.detach().requires_grad_()
                ctx.end = ctx.start.sin()
            return ctx.end.detach()

        @staticmethod
        def backward(ctx, cotangent):
            return grad(ctx.end, ctx.start, cotangent)[0]

    x = normal(3).requires_grad_()
    close(grad(checkpoint(lambda x: Sine.apply(x * 2).sum(), x), x), [2 * (2 * x).cos()])


def test_backward_inside_a_region():
    def region(x):
        (slope,) = grad((x * 2).sin().exp().sum(), x, create_graph=True)
        return slope.sin().sum()

    x = normal(3).requires_grad_()
    close(grad(checkpoint(region, x), x), grad(region(x), x))


def test_backward_repeats_only_what_it_needs_inside_the_second_context():
    class Names(taper.DispatchMode):
        def __torch_dispatch__(self, primitive, types, args=(), kwargs=None):
            seen.append(str(primitive))
            return primitive(*args)

    seen, x = [], normal(3).requires_grad_()
    contexts = saved_tensors_hooks(lambda t: t, lambda t: t), Names()
    y = checkpoint(lambda x: x.exp().sin() + 1, x, context_fn=lambda: contexts)
    assert not seen
    y.sum().backward()
    assert len(seen) == 1 and "exp" in seen[0]


@pytest.mark.parametrize("make", [taper.sin, lambda x: (x * 2).sin_()])
def test_results_of_one_compiled_region_keep_their_places(make):
    def region(x):
        features = make(x)
        return features, features.exp().sum()

    x = normal(3).requires_grad_()
    features, score = taper.compile(lambda x: checkpoint(region, x))(x)
    close(grad(score, features), [features.exp()])


WEIGHTS = [taper.eye(160).requires_grad_() for _ in range(36)]


def deep_loss(run):
    def block(x, weights):
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    def loss(x):
        for i in range(0, len(WEIGHTS), 6):
            x = run(block, x, WEIGHTS[i : i + 6])
        return x.sum()

    return loss


@pytest.mark.parametrize("derive", [func.grad, lambda f: lambda x: grad(f(x), WEIGHTS)])
def test_a_compiled_gradient_takes_less_memory(derive):
    def working_memory(run):
        fast = taper.compile(derive(deep_loss(run)))
        with taper.set_grad_enabled(derive is not func.grad):
            fast(taper.ones(1024, 160))
        return int(re.search(r"(\d+) bytes of working memory", fast.explain())[1])

    assert 2 * working_memory(checkpoint) < working_memory(directly)


@pytest.mark.parametrize("wrap", [taper.compile, lambda f: taper.jit.trace(f, taper.ones(99, 160))])
def test_a_graph_keeps_only_the_inputs_of_its_regions(wrap):
    f, sizes = wrap(deep_loss(checkpoint)), []
    with saved_tensors_hooks(lambda t: sizes.append(len(t) if t.dim() else 0) or t, lambda t: t):
        f(taper.ones(99, 160))
    assert sizes.count(99) == 6
