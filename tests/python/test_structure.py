"""What the tables of samples cannot say: ties, NaN, long lines, costs and errors."""

import math

import numpy as np
import pytest

import taper
import taper.nn.functional as F
from taper import tensor
from taper.testing import assert_close

nan, inf = math.nan, math.inf


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32", "float64"])
@pytest.mark.parametrize("k", [1, 7, 900, 5000])
def test_long_lines_sort_stably(dtype, k):
    data = np.random.default_rng(k).integers(-99, 99, (3, 5000)).astype(dtype)
    data[1].sort()
    for largest in (False, True):
        order = np.argsort(-data.astype(float) if largest else data, kind="stable")[:, :k]
        assert tensor(data).topk(k, largest=largest).indices.tolist() == order.tolist()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 100])
def test_many_searches(side, length):
    numbers = np.random.default_rng(length).integers(0, 30, length + 5003).astype("float32")
    numbers[numbers == 29] = nan
    line, queries = np.sort(numbers[:length]), numbers[length:]
    found = taper.searchsorted(tensor(line), tensor(queries), side=side)
    assert found.tolist() == np.searchsorted(line, queries, side).tolist()


def test_nan_sorts_last_and_zeros_are_equal():
    x = tensor([nan, 0.0, -inf, -0.0, -nan, inf, 0.0])
    assert x.argsort().tolist() == [2, 1, 3, 6, 5, 0, 4]
    assert x.argsort(descending=True).tolist() == [0, 4, 5, 1, 3, 6, 2]
    assert taper.searchsorted(x.sort().values, tensor([0.0, inf, nan])).tolist() == [1, 4, 5]
    assert x.median().isnan() and x.median(0).indices == 0 and x.quantile(0.1).isnan()


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_scans_over_many_lines(dim):
    data = np.random.default_rng(0).integers(-9, 9, (70, 3, 301))
    assert_close(tensor(data).cumsum(dim), tensor(data.cumsum(dim)))
    assert_close(tensor(data).cummax(dim).values, tensor(np.maximum.accumulate(data, dim)))


def test_cumsum_of_float32_does_not_stall():
    assert tensor([2.0**24, 1, 1, 1, 1]).cumsum(0)[-1] == 2**24 + 4


@pytest.mark.parametrize(
    "product",
    [
        taper.prod,
        lambda x: x.cumprod(0)[-1],
        lambda x: x[:1].scatter_reduce(0, tensor([0, 0]), x[1:], "prod")[0],
    ],
)
def test_products_have_exact_third_derivatives_at_zeros(product):
    x, jacobian = tensor([0.0, 5.0, 0.0]), taper.func.jacrev
    assert taper.func.hessian(product)(x).tolist() == [[0, 0, 5], [0, 0, 0], [5, 0, 0]]
    third = jacobian(taper.func.jacfwd(jacobian(product)))(x)
    assert third[0, 1, 2] == 1 and third.sum() == 6


def test_logcumsumexp_passes_over_masked_elements():
    x = tensor([-inf, 1000.0, -inf, 1000.0], dtype=taper.float64, requires_grad=True)
    y = x.logcumsumexp(0)
    assert y.tolist() == pytest.approx([-inf, 1000, 1000, 1000 + math.log(2)])
    y[1:].sum().backward()
    assert x.grad.tolist() == pytest.approx([0, 2.5, 0, 0.5])


def test_gradients_at_ties():
    grad = taper.func.grad
    assert grad(taper.median)(tensor([1.0, 2, 2, 5])).tolist() == [0, 0.5, 0.5, 0]
    assert grad(lambda x: x.max(0).values)(tensor([3.0, 3])).tolist() == [1, 0]
    assert grad(taper.std)(tensor([3.0, 3])).tolist() == [0, 0]


def test_einsum_avoids_a_huge_intermediate():
    v = taper.ones(300_000, dtype=taper.float64)
    assert taper.einsum("i,j,i,j->", v, v, v, v) == 300_000**2


def test_differences_of_an_empty_tensor_take_no_steps():
    x = taper.empty(0, 2**40, requires_grad=True)
    assert taper.diff(x, 2**40 - 3).shape == (0, 3)
    assert taper.diff(x, 2**41).requires_grad


def test_similarity_to_an_empty_tensor_normalises_nothing():
    assert taper.cosine_similarity(taper.empty(0, 2**40), taper.tensor(2.0)).shape == (0,)
    assert taper.cosine_similarity(taper.empty(2, 0), taper.empty(2, 0)).tolist() == [0, 0]


def test_a_beta_of_zero_keeps_nan_out():
    assert taper.addmm(tensor([nan]), taper.eye(1), taper.eye(1), beta=0) == 1


def test_embedding_options():
    weight = tensor([[3.0, 4], [6, 8], [0, 1], [30, 40]], requires_grad=True)
    options = {"padding_idx": -2, "max_norm": 5.0, "scale_grad_by_freq": True}
    F.embedding(tensor([1, 1, 2]), weight, **options).sum().backward()
    assert_close(weight.detach(), tensor([[3.0, 4], [3, 4], [0, 1], [30, 40]]))
    assert weight.grad[:, 0].tolist() == [0, 1, 0, 0]
    bags = F.embedding_bag(
        tensor([0, 2, 2, 3]), weight, tensor([0, 2, 3]), include_last_offset=True, padding_idx=2
    )
    assert bags.tolist() == [[3, 4], [0, 0]]


def test_as_strided_is_a_view_of_the_whole_memory():
    base = taper.arange(6.0)
    base[2:4].as_strided((2,), (5,), 0).neg_()
    assert base.tolist() == [0, 1, 2, 3, 4, -5]
    assert base[::2].detach().as_strided((3,), (1,)).tolist() == [0, 1, 2]


def test_forms_of_calls():
    x = tensor([[0, 1], [1, 1]])
    assert [part.tolist() for part in taper.where(x)] == [[0, 1, 1], [1, 0, 1]]
    assert taper.repeat_interleave(tensor([2, 0, 1])).tolist() == [0, 0, 2]
    assert F.one_hot(x).shape == (2, 2, 2)
    assert taper.broadcast_shapes((5, 1)) == (5, 1) and taper.broadcast_shapes(2, (3, 1)) == (3, 2)
    assert (
        len(taper.tensor_split(x, tensor(3))) == 3 and len(taper.tensor_split(x, tensor([3]))) == 2
    )
    assert x.double().var(False) == x.double().var(correction=0) == 3 / 16


def test_data_dependent_sizes_are_bounded_without_data():
    x = taper.empty(4, 5, device="meta")
    assert str(x.unique().shape[0]) == str(x.nonzero().shape[0]) == "<=20"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: taper.einsum("i,j", x), RuntimeError, "for 2 operands"),
        (lambda x: taper.einsum("ij", x), RuntimeError, "do not fit operand 0"),
        (lambda x: taper.einsum("i.", x), RuntimeError, "must be letters"),
        (lambda x: taper.einsum("......", x), RuntimeError, "one ellipsis"),
        (lambda x: taper.einsum("i->ii", x), RuntimeError, "must appear once"),
        (lambda x: taper.einsum("i,i", x, x[1:]), RuntimeError, "subscript i has the size 2"),
        (lambda x: x.dot(x[1:]), RuntimeError, "sizes 3 and 2"),
        (lambda x: x.gather(0, tensor([-1])), RuntimeError, "index -1 is out of bounds"),
        (lambda x: x.index_add_(0, tensor([3]), x[:1]), IndexError, "index 3 is out of bounds"),
        (lambda x: x.scatter(0, tensor([0]), x.long()), RuntimeError, "input's dtype"),
        (lambda x: x.masked_scatter(x > 0, x[1:]), RuntimeError, "fewer elements"),
        (lambda x: x.topk(4), RuntimeError, "k is out of range"),
        (lambda x: x[:0].max(), RuntimeError, "at least one element"),
        (lambda x: x.quantile(1.5), RuntimeError, "got 1.5"),
        (lambda x: (x * inf).histc(), RuntimeError, "finite range"),
        (lambda x: x.long().neg().bincount(), RuntimeError, "got -1"),
        (lambda x: x.repeat_interleave(x.long(), output_size=2), RuntimeError, "which is 3"),
        (lambda x: x.as_strided((4,), (1,)), RuntimeError, "out of bounds"),
        (lambda x: F.one_hot(x.long(), 1), RuntimeError, "smaller than num_classes"),
        (lambda x: F.pad(x[None], (3, 0), "reflect"), RuntimeError, "cannot reflect by 3"),
        (lambda x: F.interpolate(x[None, None]), ValueError, "either a size"),
        (lambda x: F.embedding_bag(x.long(), x[:, None], tensor([1])), RuntimeError, "rise from 0"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(taper.ones(3))
