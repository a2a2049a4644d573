"""Attention, convolutions and pools at sizes and edges that the operator table does not reach."""

import numpy as np
import pytest

import taper
import taper.nn.functional as F


def normal(*shape, seed=0):
    return taper.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape))


def close(got, want, tolerance=1e-10):
    np.testing.assert_allclose(got.detach().numpy(), want, rtol=tolerance, atol=tolerance)


def plain_attention(q, k, v, allowed):
    weights = taper.exp(q @ k.mT / q.shape[-1] ** 0.5) * taper.from_numpy(allowed)
    total = weights.sum(-1, keepdim=True)
    return weights / taper.where(total == 0, 1, total) @ v


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
@pytest.mark.parametrize("kind", ["full", "causal", "masked"])
@pytest.mark.parametrize(("heads", "queries", "keys"), [(3, 70, 205), (1, 290, 101)])
def test_attention_over_many_blocks_agrees_with_its_definition(dtype, kind, heads, queries, keys):
    q, k = normal(queries, heads, 9).transpose(0, 1), normal(heads, 9, keys).mT
    v, cotangent = normal(heads, keys, 21), normal(heads, queries, 21)
    allowed, options = np.ones((queries, keys), bool), {}
    if kind == "causal":
        allowed, options = np.tril(allowed), {"is_causal": True}
    if kind == "masked":
        allowed = normal(queries, keys).numpy() > 0
        allowed[3] = allowed[5, :100] = False
        options = {"attn_mask": taper.from_numpy(allowed)}
    want, pull_plain = taper.func.vjp(lambda *x: plain_attention(*x, allowed), q, k, v)
    got, pull = taper.func.vjp(
        lambda *x: F.scaled_dot_product_attention(*x, **options), *(x.to(dtype) for x in (q, k, v))
    )
    for a, b in zip((got, *pull(cotangent.to(dtype))), (want, *pull_plain(cotangent))):
        close(a, b.numpy(), 2e-5 if dtype == taper.float32 else 1e-10)


def test_attention_gradient_is_right_where_a_large_finite_mask_hides_every_key():
    q, mask = normal(4, 3).float(), taper.full((4, 4), -1e30)
    gradient = taper.func.grad(lambda v: F.scaled_dot_product_attention(q, q, v, mask).sum())(q)
    close(gradient, np.ones((4, 3)), 1e-6)


def test_attention_dropout_keeps_the_expected_value():
    taper.manual_seed(0)
    q, v = taper.zeros(200, 1), taper.eye(200)
    weights = F.scaled_dot_product_attention(q, q, v, dropout_p=0.25).numpy()
    assert abs((weights == 0).mean() - 0.25) < 0.01
    np.testing.assert_allclose(weights[weights != 0], 1 / 150, rtol=1e-6)
    assert not F.scaled_dot_product_attention(q, q, v, dropout_p=1.0).any()


def test_attention_over_no_keys_gives_zeros():
    out = F.scaled_dot_product_attention(normal(4, 3), normal(0, 3), normal(0, 2))
    close(out, np.zeros((4, 2)))


@pytest.mark.parametrize("dtype", [taper.float32, taper.bfloat16])
def test_max_pool_takes_the_first_of_equals_and_keeps_nan(dtype):
    x = taper.tensor([[-np.inf, -np.inf, 2, 2, 1, np.nan, np.nan, np.nan]], dtype=dtype)
    values, indices = F.max_pool1d(x, 2, return_indices=True)
    close(values.float(), [[-np.inf, 2, np.nan, np.nan]])
    assert indices.tolist() == [[0, 2, 5, 6]]


def test_max_pool_of_a_window_that_misses_the_input_is_minus_infinity():
    close(F.max_pool1d(taper.ones(1, 1), 2, 1, 1, 2), [[-np.inf]])


def test_fractional_max_pool_steps_as_its_samples_say():
    x, samples = taper.arange(70.0).reshape(1, 1, 7, 10), taper.tensor([[[0.1, 0.9]]])
    out = F.fractional_max_pool2d(x, 2, output_ratio=0.6, _random_samples=samples)
    close(out[0, 0], np.add.outer([10, 30, 40, 60], [1, 2, 4, 5, 7, 9]))


def test_adaptive_average_keeps_an_infinity_in_its_own_windows():
    close(F.adaptive_avg_pool1d(taper.tensor([[1, 3, 5, 7, np.inf]]), 3), [[2, 5, np.inf]])


def test_lp_pool_has_a_zero_gradient_at_a_window_of_zeros():
    gradient = taper.func.grad(lambda x: F.lp_pool1d(x, 2, 2).sum())
    close(gradient(taper.tensor([[0.0, 0, 3, 4]])), [[0, 0, 0.6, 0.8]], 1e-6)


X, W = taper.ones(1, 4, 5), taper.ones(2, 4, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.conv1d(X, W, groups=2), "8 channels"),
        (lambda: F.conv1d(X, W, taper.ones(3)), "bias"),
        (lambda: F.conv1d(X, W.double()), "dtype"),
        (lambda: F.conv1d(X, W, stride=0), "stride"),
        (lambda: F.conv1d(X, W, padding=-1), "padding"),
        (lambda: F.conv1d(X, W, padding="full"), "'same'"),
        (lambda: F.conv1d(X, W, stride=2, padding="same"), "stride of 1"),
        (lambda: F.conv1d(X, W, dilation=3), "does not fit"),
        (lambda: F.conv3d(X, W), "5 dimensions"),
        (lambda: F.conv_transpose1d(X, W.transpose(0, 1), output_padding=1), "output_padding"),
        (lambda: F.max_pool1d(X, 2, padding=2), "half"),
        (lambda: F.max_pool2d(X, (1, 2, 3)), "kernel_size"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), "zero"),
        (lambda: F.adaptive_avg_pool1d(X, -1), "negative"),
        (lambda: F.max_unpool1d(X, X.long() * 10, 2), "index 10"),
        (lambda: F.fold(X, (3, 3), 2), "need an input"),
        (lambda: F.scaled_dot_product_attention(X, W, W), "a key of"),
        (lambda: F.scaled_dot_product_attention(X, X, X, W), "attn_mask"),
        (lambda: F.scaled_dot_product_attention(X, X, X, dropout_p=2), "dropout_p"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
