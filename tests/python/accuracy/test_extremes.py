"""Results that the dtype can hold survive the steps that lead to them, eager and compiled."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import taper
from taper import distributions as D
from taper.nn import functional as F

HALVES = pytest.mark.parametrize("dtype", [taper.float16, taper.bfloat16], ids=str)
WAYS = pytest.mark.parametrize("way", [lambda f: f, taper.compile], ids=["eager", "compiled"])


def close(got, want, rtol=1e-5, atol=0):
    assert_allclose(got.detach().double().numpy(), want, rtol=rtol, atol=atol, equal_nan=False)


def slope(function, x, order=1):
    y = function(x := x.clone().requires_grad_())
    for _ in range(order):
        (y,) = taper.autograd.grad(y.sum(), x, create_graph=True)
    return y


# Each is homogeneous of the given degree.
HOMOGENEOUS = {
    "norm": (lambda x: x.norm(dim=1), 1),
    "norm of all": (lambda x: x.norm(), 1),
    "norm of order 3": (lambda x: x.norm(3, 0), 1),
    "complex norm": (lambda x: taper.complex(x, x).norm(dim=1), 1),
    "std": (lambda x: x.std(1), 1),
    "complex std": (lambda x: taper.complex(x, x.flip(1)).std(0), 1),
    "pairwise_distance": (lambda x: F.pairwise_distance(x, -x, eps=0), 1),
    "cosine_similarity": (lambda x: F.cosine_similarity(x, x.flip(1), eps=0), 0),
    "layer_norm": (lambda x: F.layer_norm(x, x.shape[1:], eps=0)[:, 0], 0),
    "rms_norm": (lambda x: F.rms_norm(x, x.shape[1:], eps=0)[:, 0], 0),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True, eps=0)[0], 0),
    "corrcoef": (lambda x: taper.corrcoef(x[:3])[0], 0),
}


@WAYS
@pytest.mark.parametrize("shape", [(4, 5), (300, 256)], ids=["small", "fused"])
@pytest.mark.parametrize(("dtype", "far"), [(taper.float32, 80), (taper.float64, 700)], ids=str)
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_scale_does_not_matter(name, dtype, far, shape, way):
    function, degree = HOMOGENEOUS[name]
    both = way(lambda x: (function(x), taper.func.grad(lambda x: function(x).sum())(x)))
    x = taper.randn(shape, dtype=dtype)
    value, gradient = (part.double().numpy() for part in both(x))
    for scale in 2.0**far, 2.0**-far:
        got = both(x * scale)
        close(got[0].double() / scale**degree, value, atol=1e-6)
        close(got[1].double() / scale ** (degree - 1), gradient, atol=1e-5 * abs(gradient).max())


@WAYS
def test_spread_beside_a_large_mean(way):
    x = taper.tensor([[1e8, 1e8 + 8, 1e8 + 16, 1e8 + 24], [0.1] * 4, [1e30] * 4, [1, 2, 3, 4]])
    close(way(lambda x: x.var(1))(x), [320 / 3, 0, 0, 5 / 3])
    close(way(taper.func.grad(lambda x: x.var()))(x[0]), [-8, -8 / 3, 8 / 3, 8])
    assert way(taper.std)(taper.full((1000,), 0.1)).item() == 0


def test_statistics_near_the_largest_number():
    x = taper.tensor([3e38, 3e38, 2e38, 2e38])
    close(x.mean(), 2.5e38)
    close(x.std(correction=0), 0.5e38)
    close(F.layer_norm(x, (4,)), [1, 1, -1, -1])
    close(taper.tensor([1.5e19, -1.5e19] * 50).var(correction=0), 2.25e38)
    assert taper.tensor([math.inf, 1]).mean().item() == math.inf


def test_statistics_may_be_written_to_before_backward():
    x = taper.tensor([1.0, 3.0], requires_grad=True)
    spread, mean = taper.std_mean(x, correction=0)
    (spread.add_(1) + mean.mul_(2)).backward()
    close(x.grad, [0.5, 1.5])


@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [(taper.float32, 1e25), (taper.float32, 1e38), (taper.float16, 6e4), (taper.float64, 1e200)],
)
def test_clipping_keeps_the_direction_of_a_huge_gradient(dtype, size, order):
    weights = [taper.zeros(32, dtype=dtype, requires_grad=True) for _ in range(2)]
    for weight in weights:
        weight.grad = taper.full_like(weight, size)
    assert taper.nn.utils.clip_grad_norm_(weights, 1.0, order).dtype == dtype
    close(weights[1].grad, [64 ** (-1 / order)] * 32, rtol=1e-3)


@WAYS
@pytest.mark.parametrize("others", [5, 100])
def test_cdist_of_close_points_far_from_the_origin(way, others):
    x = taper.randn(100, 8) + 1000
    y = x[:others] + taper.randn(others, 8) * taper.logspace(-3, 0, others)[:, None]
    want = (x.double()[:, None] - y.double()).norm(dim=-1).numpy()
    close(way(taper.cdist)(x, y), want, rtol=1e-4)
    assert not way(taper.cdist)(x, x).diagonal().any()


def test_high_powers_of_ordinary_numbers():
    x = taper.tensor([[400.0, -3.5, 1.0], [0.002, 0.001, -0.003]])
    close(F.pdist(x, 120), [399.998])
    close(F.lp_pool1d(x.abs(), 40, 3), [[400], [0.003]])
    close(F.local_response_norm(taper.full((1, 1, 1), 1e24), 1, alpha=1), [[[1e-12]]])
    close(F.embedding(taper.tensor([0]), x, max_norm=1, norm_type=120)[0, 0], 1)


@WAYS
@pytest.mark.parametrize("dims", [(0, 1, 2), (0, 2), (1, 2)])
def test_logsumexp_over_several_axes_at_a_large_offset(way, dims):
    x = taper.randint(3, (2, 3, 4)).float()
    shares = taper.func.grad(lambda x: x.logsumexp(dims).sum())
    close(way(shares)(x + 4e6), (x.exp() / x.exp().sum(dims, True)).numpy())


@WAYS
@pytest.mark.parametrize("classes", [3, 3000])
def test_confident_rows_among_ordinary_ones(way, classes):
    x = taper.randn(40, classes)
    x[::3, 1] += 45

    def loss(x):
        return F.cross_entropy(x, taper.ones(40, dtype=taper.int64), reduction="none")

    odds = (x.double() - x[:, 1:2]).exp().index_fill(1, taper.tensor([1]), 0).sum(1).numpy()
    close(way(loss)(x), np.log1p(odds))
    close(way(taper.func.grad(lambda x: loss(x).sum()))(x)[:, 1], -odds / (1 + odds))
    close(slope(loss, x)[:, 1], -odds / (1 + odds))
    close(
        taper.func.jvp(loss, (x,), ((taper.arange(classes) == 1).to(x).expand_as(x),))[1],
        -odds / (1 + odds),
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -F.logsigmoid(x),
        lambda x: F.softplus(x, threshold=100),
        lambda x: taper.logaddexp(x, x.new_zeros(())),
        lambda x: F.soft_margin_loss(x, x.new_ones(5), reduction="sum"),
        lambda x: F.binary_cross_entropy_with_logits(x, x.new_ones(5), reduction="sum"),
        lambda x: F.binary_cross_entropy_with_logits(x, x.new_zeros(5), reduction="sum"),
    ],
)
def test_logistic_curvature_in_both_tails(function):
    x = np.array([-60.0, -20, 0, 20, 60])
    close(slope(function, taper.tensor(x).float(), 2), 1 / (2 + 2 * np.cosh(x)))


@WAYS
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_has_a_slope_at_huge_arguments(way, approximate):
    gradient = taper.func.grad(lambda x: F.gelu(x, approximate=approximate).sum())
    close(way(gradient)(taper.tensor([-1e30, 1e30])), [0, 1])


SAME = taper.zeros(4096, dtype=taper.int64)


@HALVES
@pytest.mark.parametrize("size", [2, 100_000])
def test_16_bit_scatters_accumulate_in_float32(dtype, size):
    ones, base = taper.ones(4096, dtype=dtype), taper.full((size,), 32, dtype=dtype)
    for total in (
        base.scatter_add(0, SAME, ones),
        base.clone().index_add_(0, SAME, ones),
        base.index_put((SAME,), ones, accumulate=True),
        slope(lambda x: x[SAME], base) + 32,
    ):
        assert total[0] == 4128 and (total[1:] == 32).all()
    factors = taper.full((256,), 1 + 2**-7, dtype=dtype)
    close(base.scatter_reduce(0, SAME[:256], factors, "prod")[0], 32 * (1 + 2**-7) ** 256, 2**-8)
    with pytest.raises(IndexError):
        base.index_add_(0, taper.tensor([0, size]), ones[:2])
    assert base[0] == 32


@HALVES
def test_16_bit_windows_and_counts_accumulate_in_float32(dtype):
    x = taper.ones(70_000, dtype=dtype)
    assert slope(lambda x: x.as_strided((4096,), (0,)), x[:1]).item() == 4096
    assert slope(lambda x: x.unfold(0, 1024, 1), x[:2047])[1023] == 1024
    close(slope(lambda x: x.amax() * 1024, x)[0], 1024 / 70_000, 2**-8)
    indices = taper.zeros(65_536, dtype=taper.int64)
    table = x[:2].reshape(2, 1)
    close(slope(lambda w: F.embedding(indices, w, scale_grad_by_freq=True), table), [[1], [0]])


def test_float16_is_scaled_before_it_is_rounded():
    x = taper.full((1, 4096), 16, dtype=taper.float16)
    close(taper.addmm(x[:, :1], x, x.T, alpha=2**-10), [[1040]])
    a, b = taper.tensor([[-60_000.0], [40_000]], dtype=taper.float16)
    close(taper.add(a, b, alpha=2), [20_000])
    close(a.sub_(b, alpha=-2), [20_000])


def test_a_weighted_count_goes_past_2_to_the_24():
    weights = taper.ones(4096).index_fill(0, SAME[:1], 2**24)
    close(SAME.bincount(weights), [2**24 + 4096], rtol=1e-7)


def test_impossible_outcomes():
    p = taper.tensor([0.0, 1.0])
    close(D.Bernoulli(p).log_prob(1 - p), [-100, -100])
    close(D.Bernoulli(p).log_prob(p), [0, 0])
    close(D.Bernoulli(p).entropy(), [0, 0])
    close(slope(lambda p: D.Bernoulli(p).log_prob(p.detach()), p), [-1, 1])
    close(D.Categorical(p).log_prob(taper.tensor([0, 1])), [-math.inf, 0])
    close(D.Categorical(p).logits, [-100, 0])
    for n in 5, 5000:
        close(
            D.Binomial(n, p).log_prob(taper.tensor([[0], [2], [n]])),
            [[0, -math.inf], [-math.inf] * 2, [-math.inf, 0]],
        )
        close(slope(lambda p, n=n: D.Binomial(n, p).log_prob(n * p.detach()), p), [-n, n])
        close(
            D.Multinomial(n, p).log_prob(taper.tensor([[0, n], [1, n - 1]])),
            [0, -math.inf],
            atol=1e-9,
        )
        close(D.Poisson(0.0).log_prob(taper.tensor([0, n])), [0, -math.inf])
        close(
            D.NegativeBinomial(p * n, p.flip(0) / 2).log_prob(taper.tensor([[0], [n]])),
            [[0, 0], [-math.inf] * 2],
        )
        close(D.Gamma(taper.tensor([1, n]), 2).log_prob(p[0]), [math.log(2), -math.inf])
        close(D.Beta(1, taper.tensor(n)).log_prob(p), [math.log(n), -math.inf])


def test_the_end_of_a_half_line_has_no_slope():
    close(slope(lambda a: D.Pareto(1, a).cdf(taper.tensor(math.inf)), taper.tensor(2.0)), 0)


def test_an_unused_component_of_a_mixture_has_a_slope():
    means = taper.tensor([-1.0, 0.5, 2.0])
    weights, density = taper.tensor([0.25, 0, 0.75]), (-(means**2) / 2).exp()

    def log_prob(w):
        return D.MixtureSameFamily(D.Categorical(w), D.Normal(means, 1)).log_prob(taper.tensor(0.0))

    close(slope(log_prob, weights), (density / (weights @ density) - 1).numpy())


@pytest.mark.parametrize("scale", [-1.0, taper.tensor(-1.0)])
@pytest.mark.parametrize(
    ("base", "x", "tail"),
    [
        (D.Normal(1, 2), 21, math.erfc(10 / math.sqrt(2)) / 2),
        (D.Cauchy(1, 2), 2e20, 1e-20 / math.pi),
        (D.Laplace(1, 2), 81, math.exp(-40) / 2),
        (D.Gumbel(1, 2), 81, math.exp(-40)),
        (D.HalfNormal(2), 20, math.erfc(10 / math.sqrt(2))),
        (D.LogNormal(0, 1), math.exp(10), math.erfc(10 / math.sqrt(2)) / 2),
        (D.Exponential(2), 20, math.exp(-40)),
        (D.Weibull(2, 2), 12, math.exp(-36)),
        (D.Pareto(2, 2), 2e10, 1e-20),
        (D.GeneralizedPareto(0, 1, 0.5), 2e10, 1e-20),
        (D.Gamma(1, 2), 20, math.exp(-40)),
        (D.InverseGamma(1, 2), 2e20, 1e-20),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_falling_transform_keeps_the_far_tail(base, x, tail, scale):
    mirrored = D.TransformedDistribution(base, D.AffineTransform(0.0, scale))
    close(mirrored.cdf(taper.tensor(-float(x))), tail, rtol=1e-4)
    if not isinstance(base, (D.Gamma, D.InverseGamma)):
        close(mirrored.icdf(taper.tensor(tail)), -x, rtol=1e-4)


def test_the_logit_of_a_subnormal_number_and_of_nearly_a_half():
    p = taper.tensor([2.0**-140, 0.5 + 2**-24, 0.5 - 2**-25])
    close(p.logit(), [-140 * math.log(2), 2**-22, -(2**-23)])


def test_draws_with_large_logits():
    assert (D.Geometric(logits=taper.tensor(-30.0)).sample((100,)) > 1e8).all()
    failures = 1e15 - D.Binomial(1e15, logits=taper.tensor(30.0, dtype=taper.float64)).sample(
        (999,)
    )
    close(failures.mean(), 1e15 * math.exp(-30), rtol=0.02)


def test_a_low_rank_normal_with_little_noise():
    factor, noise = taper.randn(6, 2), taper.full((6,), 1e-6)
    narrow, wide = (
        D.LowRankMultivariateNormal(taper.zeros(6, dtype=d), factor.to(d), noise.to(d))
        for d in (taper.float32, taper.float64)
    )
    x = narrow.sample((20,))
    close(narrow.log_prob(x), wide.log_prob(x.double()).numpy(), atol=0.02)


@pytest.mark.parametrize("way", [taper.vmap, lambda f: taper.compile(f, fullgraph=True)])
@pytest.mark.parametrize(
    "function",
    [
        lambda n: D.Poisson(n).log_prob(n),
        lambda n: D.Binomial(2 * n, 0.5).log_prob(n),
        lambda n: D.Beta(n, n).log_prob(n.new_tensor(0.5)),
        lambda n: D.Gamma(n, 1).entropy(),
        lambda n: D.kl_divergence(D.Gamma(n, 1), D.Gamma(n, 1.5)),
    ],
)
def test_large_and_small_parameters_together_under_transforms(way, function):
    n = taper.tensor([2.0, 12, 25, 1500, 4e6])
    close(way(function)(n), [function(each).item() for each in n], rtol=1e-5)


@pytest.mark.parametrize(
    "way",
    [lambda f: f, taper.compile, lambda f: lambda x: f(x.to("lazy")).cpu()],
    ids=["eager", "compiled", "lazy"],
)
def test_means_and_interpolations_near_the_largest_number(way):
    x = taper.tensor([[3e38, 3e38, 3e38], [-3e38, 3e38, 3e38], [1e-37, 2e-37, 3e-37]])
    close(way(lambda x: x.mean(1))(x), [3e38, 1e38, 2e-37])
    close(way(lambda x: x.nanmean(1, keepdim=True))(x), [[3e38], [1e38], [2e-37]])
    close(way(lambda x: taper.lerp(x[1, 0], x[1, 1], 0.75))(x), 1.5e38)
    close(way(lambda x: x[1, :2].quantile(0.25))(x), -1.5e38)
    close(way(taper.func.grad(lambda x: x[0].mean()))(x)[0], [1 / 3] * 3)


def test_the_mean_of_a_fused_loss_does_not_overflow():
    x = taper.full((1 << 17,), 1e19, requires_grad=True)
    loss = taper.nn.functional.mse_loss(x, taper.zeros(1 << 17))
    loss.backward()
    assert loss.item() == pytest.approx(1e38, rel=1e-5)
    assert x.grad[0].item() == pytest.approx(2e19 / (1 << 17), rel=1e-5)
