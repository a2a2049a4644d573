"""Embeddings with sparse gradients, and the optimisers' steps on those."""

import copy

import pytest

import taper
from taper import nn, optim
from taper.testing import assert_close

BATCHES = [taper.tensor(words) for words in ([[1, 4], [4, 2]], [[0, 1], [1, 7]], [[2, 2], [4, 1]])]


def pair(kind=nn.Embedding, **options):
    dense = kind(8, 3, dtype=taper.float64, **options)
    sparse = copy.deepcopy(dense)
    sparse.sparse = True
    return dense, sparse


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 4}, {"max_norm": 0.5}, {"scale_grad_by_freq": True}]
)
def test_the_gradient_has_the_rows_that_were_read(kind, options):
    dense, sparse = pair(kind, **options)
    for layer in (dense, sparse):
        for words in BATCHES:
            layer(words).sin().sum().backward()
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)
    rows = sorted({0, 1, 2, 4, 7} - {options.get("padding_idx")})
    assert sparse.weight.grad.coalesce().indices().tolist() == [rows]


@pytest.mark.parametrize("use", ["tied", "hook", "grad", "inputs", "twice", "transform"])
def test_other_uses_get_a_dense_gradient(use):
    def gradient(layer):
        weight = layer.weight
        if use == "hook":
            weight.register_hook(lambda g: g * 2)
        loss = layer(BATCHES[0]).pow(3).sum()
        if use == "grad":
            (found,) = taper.autograd.grad(loss, weight)
            assert weight.grad is None
            return found
        if use == "transform":
            call = taper.func.functional_call
            return taper.func.grad(lambda w: call(layer, {"weight": w}, BATCHES[0]).sum())(weight)
        if use == "twice":
            loss = taper.autograd.grad(loss, weight, create_graph=True)[0].sum() + weight.sum()
        loss = loss + weight.square().sum() if use == "tied" else loss
        loss.backward(inputs=[weight] if use == "inputs" else None)
        return weight.grad

    assert_close(*map(gradient, pair()))


def train(layer, optimizer, wrap=lambda step: step, set_to_none=True):
    @wrap
    def step(words):
        optimizer.zero_grad(set_to_none)
        layer(words).sin().sum().backward()
        optimizer.step()

    for words in BATCHES:
        step(words)
    return layer.weight


@pytest.mark.parametrize(
    ("kind", "options"),
    [(optim.SGD, {}), (optim.SGD, {"momentum": 0.9}), (optim.Adagrad, {}), (optim.Adam, {})],
)
def test_optimisers_take_the_dense_step(kind, options):
    assert_close(*(train(x, kind(x.parameters(), lr=0.1, **options)) for x in pair()))


@pytest.mark.parametrize("wrap", [lambda step: step, taper.compile])
@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_sparse_adam_moves_only_the_rows_that_were_read(wrap, set_to_none, is_sparse):
    layer = pair()[is_sparse]
    want = layer.weight.detach().clone()
    mean, square = taper.zeros_like(want), taper.zeros_like(want)
    for count, words in enumerate(BATCHES, 1):
        rows, uses = words.unique(return_counts=True)
        gradient = want[rows].cos() * uses[:, None]
        mean[rows] = 0.9 * mean[rows] + 0.1 * gradient
        square[rows] = 0.999 * square[rows] + 0.001 * gradient**2
        rate = 0.1 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        want[rows] -= rate * mean[rows] / (square[rows].sqrt() + 0.01)
    optimizer = optim.SparseAdam(layer.parameters(), lr=0.1, eps=0.01)
    assert_close(train(layer, optimizer, wrap, set_to_none), want)


def test_clipping_and_conversion_keep_it_sparse():
    dense, sparse = pair()
    for layer in (dense, sparse):
        (layer(BATCHES[0]).sum() + layer(BATCHES[2]).sum()).backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        layer.float()
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)
