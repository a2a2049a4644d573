"""The samplers' distributions, their seeding and their errors."""

import math

import numpy as np
import pytest

import taper

F = taper.nn.functional
N = 20_000


@pytest.fixture(autouse=True)
def seeded():
    taper.manual_seed(0)


def same(value):
    return taper.full((N,), value, dtype=taper.float64)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda: taper.rand(N), 0.5, 1 / 12),
        (lambda: taper.randn(N, dtype=taper.complex64).real, 0, 0.5),
        (lambda: taper.randint(-3, 4, (N,)), 0, 4),
        (lambda: taper.randint(3 * 2**61, (N,)) / (3 * 2.0**61), 0.5, 1 / 12),
        (lambda: same(0).long().random_(-(2**63), None) / 2.0**63, 0, 1 / 3),
        (lambda: taper.normal(same(2), 3.0), 2, 9),
        (lambda: taper.normal(2, 3, size=(N,)), 2, 9),
        (lambda: taper.bernoulli(same(0.2)), 0.2, 0.16),
        (lambda: same(0).uniform_(1, 3), 2, 1 / 3),
        (lambda: same(0).exponential_(4), 0.25, 1 / 16),
        (lambda: same(0).log_normal_(1, 0.5).log(), 1, 0.25),
        (lambda: same(0).cauchy_().atan(), 0, math.pi**2 / 12),
        (lambda: same(0).geometric_(0.25), 4, 12),
        *[(lambda r=r: taper.poisson(same(r)), r, r) for r in (0.3, 17, 1e3, 1e12)],
        *[(lambda a=a: taper._standard_gamma(same(a)), a, a) for a in (0.5, 1, 30, 1e9)],
        *[
            (lambda n=n, p=p: taper.binomial(same(n), same(p)), n * p, n * p * (1 - p))
            for n, p in ((1, 0.3), (10, 0.9), (100, 0.4), (1e10, 0.01))
        ],
        (lambda: F.dropout(same(1), 0.2), 1, 0.25),
        (lambda: F.alpha_dropout(taper.randn(N), 0.3, True), 0, 1),
        (lambda: F.rrelu(same(-1), 0.0, 1.0, True), -0.5, 1 / 12),
    ],
)
def test_moments(draw, mean, variance):
    drawn = draw().double().numpy()
    assert abs(drawn.mean() - mean) < 4.5 * math.sqrt(variance / N)
    assert drawn.var() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda w: taper.multinomial(w, N, True),
        lambda w: taper.multinomial(w.expand(N, 5), 1)[:, 0],
        lambda w: taper.multinomial(w.expand(N, 5), 3)[:, 0],
        lambda w: F.gumbel_softmax(w.log().expand(N, 5), hard=True).argmax(1),
    ],
)
def test_categories_follow_their_weights(draw):
    counts = np.bincount(draw(taper.tensor([0.0, 1, 3, 6, 0])).numpy(), minlength=5)
    assert counts[0] == counts[4] == 0
    np.testing.assert_allclose(counts / N, [0, 0.1, 0.3, 0.6, 0], atol=0.015)


def test_draws_without_replacement_do_not_repeat():
    for order in taper.randperm(50), taper.multinomial(taper.ones(50), 50):
        assert order.tolist() != sorted(order.tolist()) == list(range(50))


@pytest.mark.parametrize("shape", [0.05, 1.0, 7.0, 1e4])
def test_gamma_gradient_estimates_the_slope_of_the_mean(shape):
    a = same(shape)[:4000].requires_grad_()
    taper._standard_gamma(a).sum().backward()
    assert abs(a.grad.mean().item() - 1) < 4.5 * a.grad.numpy().std() / math.sqrt(len(a))


@pytest.mark.parametrize("dtype", [taper.bfloat16, taper.float16])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert taper.rand(N, dtype=dtype).amax() < 1
    assert taper.empty(N, dtype=dtype).uniform_(2, 3).amax() < 3


def test_a_generator_is_independent_of_the_default_one():
    def draw():
        return taper.poisson(same(30)[:9], generator=taper.Generator().manual_seed(3))

    state = taper.get_rng_state()
    assert taper.equal(draw(), draw())
    assert taper.equal(state, taper.get_rng_state())


def test_channel_dropout_drops_whole_channels():
    y = F.dropout2d(taper.ones(8, 8, 3, 3)).flatten(2)
    assert taper.equal(y.amin(2), y.amax(2))
    assert set(y.flatten().tolist()) == {0, 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: taper.rand(2, dtype=taper.int64), "floating-point"),
        (lambda: taper.randint(3, 3, (1,)), "lower bound"),
        (lambda: taper.randint(300, (1,), dtype=taper.uint8), "within"),
        (lambda: taper.bernoulli(taper.tensor([1.5])), "1.5"),
        (lambda: taper.poisson(taper.tensor([math.nan])), "at least 0"),
        (lambda: taper.normal(0.0, taper.tensor([-1.0])), "std"),
        (lambda: taper.multinomial(taper.zeros(3), 1), "positive weight"),
        (lambda: taper.multinomial(taper.ones(3), 4), "without replacement"),
        (lambda: taper.ones(2).uniform_(1, 0), "in order"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
