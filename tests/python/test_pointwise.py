"""Pointwise operators and losses at the edges: infinities, zeros, extremes and bad input."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import taper
from taper.func import grad, jacfwd, jacrev

F = taper.nn.functional
S = taper.special
INF = math.inf


def double(data):
    return taper.tensor(data, dtype=taper.float64)


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_impossible_terms_get_no_gradient(jacobian):
    x = double([[-INF, -INF], [0.0, -INF]])
    for total in (lambda v: v.logsumexp(1), lambda v: taper.logaddexp(v[:, 0], v[:, 1])):
        assert total(x).tolist() == [-INF, 0]
        assert jacobian(lambda v, f=total: f(v).sum())(x).tolist() == [[0, 0], [1, 0]]


def test_masked_classes_cost_nothing():
    logits = double([[0.0, -INF, 0.0]])
    for target in taper.tensor([2]), double([[0.0, 0, 1]]):
        assert F.cross_entropy(logits, target).item() == pytest.approx(math.log(2))
        assert_allclose(grad(F.cross_entropy)(logits, target).numpy(), [[0.5, 0, -0.5]])
    assert F.kl_div(logits.log_softmax(1), logits.softmax(1)).item() == pytest.approx(0)
    assert F.binary_cross_entropy_with_logits(double([INF, -INF]), double([1.0, 0])).item() == 0


@pytest.mark.parametrize(
    ("f", "derivatives"),
    [
        (taper.sinc, [1, 0, -(math.pi**2) / 3, 0, math.pi**4 / 5]),
        (taper.i0, [1, 0, 0.5, 0, 3 / 8]),
        (S.bessel_j1, [0, 0.5, 0, -3 / 8]),
        (F.softplus, [math.log(2), 0.5, 0.25, 0]),
        (lambda x: taper.logaddexp(x, 0 * x.detach()), [math.log(2), 0.5, 0.25, 0]),
        (lambda x: F.binary_cross_entropy_with_logits(x, double(1.0)), [math.log(2), -0.5, 0.25]),
        (lambda x: taper.igamma(double(1.0), x), [0, 1]),
        (F.relu, [0, 0, 0]),
    ],
)
def test_derivatives_at_zero(f, derivatives):
    for want in derivatives:
        assert f(double(0.0)).item() == pytest.approx(want, abs=1e-13)
        f = grad(f)


@pytest.mark.parametrize(
    ("f", "args", "want"),
    [
        (S.ndtri, [1e-300], -37.0470962993612),
        (S.log_ndtr, [-1e3], -500007.82669481216),
        (S.erfcx, [1e8], 1e-8 / math.sqrt(math.pi)),
        (grad(S.erfcx), [1e8], -1e-16 / math.sqrt(math.pi)),
        (S.airy_ai, [-10.0], 0.04024123848644319),
        (S.zeta, [2.0, -0.5], 4 + math.pi**2 / 2),
        (S.chebyshev_polynomial_t, [0.5, 600.0], 1),
        (taper.igammac, [1.0, 700.0], math.exp(-700)),
        (taper.igamma, [1e9, 1e9], 0.5 + 1 / (3 * math.sqrt(2e9 * math.pi))),
        (taper.igamma, [1e12, 1e12], 0.5 + 1 / (3 * math.sqrt(2e12 * math.pi))),
        (taper.digamma, [0.0], -INF),
        (taper.erfinv, [1.0], INF),
        (taper.xlogy, [0.0, 0.0], 0),
    ],
)
def test_special_functions_far_out(f, args, want):
    assert f(*map(double, args)).item() == pytest.approx(want, rel=1e-10, abs=0)


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
def test_powers_are_exact(dtype):
    exponents = taper.arange(-120, 120, dtype=dtype)
    assert taper.equal(exponents.exp2().log2(), exponents)
    assert taper.tensor([10.0**k for k in range(11)], dtype=dtype).log10().tolist() == [*range(11)]


def test_frexp_and_ldexp_reach_the_ends_of_the_range():
    x = double([5e-324, 1.7e308, -0.75, 0, INF])
    mantissa, exponent = x.frexp()
    assert [mantissa.tolist(), exponent.tolist()] == [a.tolist() for a in np.frexp(x.numpy())]
    assert taper.equal(taper.ldexp(mantissa, exponent), x)


def test_integer_bounds_do_not_wrap():
    assert taper.tensor([0, 200], dtype=taper.uint8).clamp(-5, 300).tolist() == [0, 200]


def test_batch_norm_tracks_the_unbiased_variance():
    mean, var = double([0.0]), double([1.0])
    F.batch_norm(double([[1.0], [5.0]]).requires_grad_(), mean, var, training=True, momentum=0.25)
    assert (mean.item(), var.item(), var.requires_grad) == (0.75, 2.75, False)


def test_ctc_forms_agree_and_impossible_targets_can_be_dropped():
    log_probs = taper.randn(5, 2, 4).log_softmax(2).requires_grad_()
    rows = F.ctc_loss(log_probs, taper.tensor([[1, 1], [3, -9]]), [5, 4], [2, 1], reduction="none")
    flat = taper.tensor([1, 1, 3])
    assert taper.equal(rows, F.ctc_loss(log_probs, flat, [5, 4], [2, 1], reduction="none"))
    assert taper.allclose(rows[0], F.ctc_loss(log_probs[:, 0], flat[:2], 5, 2, reduction="sum"))
    assert F.ctc_loss(log_probs, flat, [2, 4], [2, 1]).item() == INF
    F.ctc_loss(log_probs, flat, [2, 4], [2, 1], zero_infinity=True).backward()
    assert not log_probs.grad[:, 0].any() and log_probs.grad[:, 1].sum() < 0


def test_in_place_forms_write_to_their_input():
    x = taper.tensor([-1.0, 2.0], requires_grad=True)
    y = x * 1
    assert F.relu(y, inplace=True) is y and y.clamp_(max=5).tolist() == [0, 2]
    y.sum().backward()
    assert x.grad.tolist() == [0, 1]


def test_the_older_flags_choose_the_reduction():
    x, y = taper.ones(3), taper.zeros(3)
    assert F.mse_loss(x, y, size_average=False).item() == 3
    assert F.mse_loss(x, y, reduce=False).shape == (3,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.cross_entropy(x, taper.tensor([0, 3])), IndexError, "3"),
        (lambda x: F.cross_entropy(x, taper.tensor([0, -1])), IndexError, "-1"),
        (lambda x: F.cross_entropy(x, taper.tensor([0])), ValueError, "target of shape"),
        (lambda x: F.mse_loss(x, x, reduction="max"), ValueError, "reduction"),
        (lambda x: F.binary_cross_entropy(x * 2, x), RuntimeError, r"\[0, 1\]"),
        (lambda x: F.gaussian_nll_loss(x, x, -x), ValueError, "var"),
        (lambda x: F.ctc_loss(x, taper.tensor([1]), 3, 1), RuntimeError, "input_lengths"),
        (lambda x: F.layer_norm(x, (2,)), RuntimeError, "normalized_shape"),
        (lambda x: F.batch_norm(x[:1], None, None, training=True), ValueError, "more than one"),
        (lambda x: F.linear(x, x.t()), RuntimeError, "weight of shape"),
        (lambda x: F.dropout(x, 1.5), ValueError, "probability"),
        (lambda x: x.clamp(), RuntimeError, "at least one"),
        (lambda x: x.long().softmax(0), RuntimeError, "floating-point"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(taper.ones(2, 3))


def test_zeta_of_an_infinite_exponent_is_its_first_term():
    s = taper.full((3,), math.inf, requires_grad=True)
    result = S.zeta(s, taper.tensor([0.5, 1, 7]))
    assert result.tolist() == [math.inf, 1, 0]
    assert taper.autograd.grad(result.sum(), s)[0].tolist() == [math.inf, 0, 0]
