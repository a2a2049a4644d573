"""Saved-tensor hooks and checkpointing."""

import numpy as np
import pytest

import taper
from taper import func, nn
from taper.autograd.graph import saved_tensors_hooks
from taper.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def close(got, want):
    np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=1e-10, atol=1e-12)


def test_hooks_choose_the_form_of_saved_tensors():
    x = taper.tensor([1.0, 2.0], requires_grad=True)
    with saved_tensors_hooks(lambda t: t.tolist(), lambda items: taper.tensor(items) * 0):
        y = x.sin().sum()
        pulled = func.vmap(func.grad(taper.sin))(x.detach())
    y.backward()
    assert x.grad.tolist() == pulled.tolist() == [1, 1]


def test_hooks_cannot_hide_a_write_or_a_wrong_shape():
    x = taper.ones(2, requires_grad=True)
    with saved_tensors_hooks(lambda t: t, lambda t: t):
        y = x.exp()
    with pytest.raises(RuntimeError, match="inplace"):
        y.add_(1).sum().backward()
    with saved_tensors_hooks(lambda t: t, lambda t: t[:1]):
        y = x.exp()
    with pytest.raises(RuntimeError, match=r"f32\[2\].*f32\[1\]"):
        y.sum().backward()


class Model(nn.Module):
    def __init__(self, run):
        super().__init__()
        taper.manual_seed(0)
        self.run = run
        layers = nn.Linear(3, 5), nn.LayerNorm(5), nn.Dropout(), nn.ELU(inplace=True)
        self.block = nn.Sequential(*layers, nn.Linear(5, 3)).double()

    def forward(self, x):
        return self.run(lambda y: self.run(self.block, y.sin()).tanh() * y, x).square().sum()


def loss_of(model, x):
    return lambda weight: func.functional_call(model, {"block.0.weight": weight}, x)


def eager(model, x, weight):
    model(x).backward()
    return weight.grad


def second_order(model, x, weight):
    (slope,) = taper.autograd.grad(model(x), weight, create_graph=True)
    return taper.autograd.grad(slope.square().sum(), weight)[0]


def substituted(model, x, weight):
    return taper.autograd.grad(loss_of(model, x)(weight * 2), weight)[0]


def per_example(model, x, weight):
    return func.vmap(lambda row: func.grad(loss_of(model, row))(weight), randomness="different")(x)


def over_vmap(model, x, weight):
    def total(w):
        return func.vmap(lambda row: loss_of(model, row)(w), randomness="different")(x).sum()

    return func.grad(total)(weight)


def forward_over_reverse(model, x, weight):
    return func.jvp(func.grad(loss_of(model, x)), (weight,), (weight,))[1]


def compiled(model, x, weight):
    return eager(taper.compile(model), x, weight)


@pytest.mark.parametrize(
    "derive",
    [eager, second_order, substituted, per_example, over_vmap, forward_over_reverse, compiled],
)
def test_checkpointing_changes_no_derivative_and_no_later_draw(derive):
    results = []
    for model in map(Model, (checkpoint, lambda f, x: f(x))):
        x = taper.randn(4, 3, dtype=taper.float64)
        results.append((derive(model, x, model.block[0].weight), taper.rand(2)))
    for got, want in zip(*results):
        close(got, want)


def test_checkpointing_saves_memory():
    def peak(run):
        with taper.FakeTensorMode() as mode:
            layers = nn.Sequential(*(nn.Tanh() for _ in range(64)))
            run(layers, taper.ones(1000, requires_grad=True)).sum().backward()
        return mode.peak_memory

    assert 3 * peak(lambda f, x: checkpoint_sequential(f, 8, x)) < peak(lambda f, x: f(x))


def test_a_changed_input_is_an_error():
    x = taper.ones(2, requires_grad=True) * 1
    y = checkpoint(lambda t: (t * 2).sin(), x)
    x.detach().add_(1)
    with pytest.raises(CheckpointError, match="inplace"):
        y.sum().backward()


def test_a_region_may_write_to_what_it_has_read():
    state = taper.ones(2)

    def region(x):
        return (x + state).sin().sum() + state.add_(1).sum()

    slope = func.grad(lambda x: checkpoint(region, x))(taper.ones(2))
    close(slope, taper.full((2,), 2.0).cos())
    assert state.tolist() == [2, 2]
