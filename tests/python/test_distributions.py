"""Each family against itself: its samples, density, moments, entropy and divergences must agree."""

import importlib
import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import taper
from taper import distributions as D
from taper.distributions import constraints

N = 4000
RAMP = taper.tensor([0.2, 0.3, 0.5], dtype=taper.float64)


def vector(a):
    return RAMP * (1 + a[..., None] * RAMP)


def matrix(a):
    return vector(a)[..., None] * vector(a)[..., None, :] + taper.diag(RAMP)


# Each maps a batch of numbers in (0, 1) to a batch of distributions.
SCALAR = {
    "Beta": lambda a: D.Beta(2 + a, 3),
    "Chi2": lambda a: D.Chi2(4 + a),
    "ContinuousBernoulli": lambda a: D.ContinuousBernoulli(a),
    "Exponential": lambda a: D.Exponential(1 + a),
    "Gamma": lambda a: D.Gamma(2 + a, 3),
    "Gumbel": lambda a: D.Gumbel(a, 1 + a),
    "HalfNormal": lambda a: D.HalfNormal(a),
    "InverseGamma": lambda a: D.InverseGamma(9 + a, 2),
    "Laplace": lambda a: D.Laplace(a, 1 + a),
    "LogNormal": lambda a: D.LogNormal(a, a / 2),
    "Normal": lambda a: D.Normal(a, 1 + a),
    "Pareto": lambda a: D.Pareto(1 - a / 2, 9 + a),
    "Uniform": lambda a: D.Uniform(0.5 - a / 2, 0.5 + a / 3),
    "Cauchy": lambda a: D.Cauchy(a, 1 + a),
    "HalfCauchy": lambda a: D.HalfCauchy(a),
}
FAMILIES = SCALAR | {
    "Bernoulli": lambda a: D.Bernoulli(a),
    "Binomial": lambda a: D.Binomial(7, logits=a),
    "Categorical": lambda a: D.Categorical(vector(a)),
    "Dirichlet": lambda a: D.Dirichlet(4 * vector(a)),
    "FisherSnedecor": lambda a: D.FisherSnedecor(5 + a, 20),
    "GeneralizedPareto": lambda a: D.GeneralizedPareto(0, 2, a / 2 - 0.25),
    "Geometric": lambda a: D.Geometric(a),
    "Independent": lambda a: D.Independent(D.Normal(vector(a), 2), 1),
    "Kumaraswamy": lambda a: D.Kumaraswamy(2 + a, 3),
    "LKJCholesky": lambda a: D.LKJCholesky(3, 2 + a),
    "LogisticNormal": lambda a: D.LogisticNormal(vector(a), 1),
    "LowRank": lambda a: D.LowRankMultivariateNormal(vector(a), matrix(a)[..., :2], RAMP),
    "Mixture": lambda a: D.MixtureSameFamily(D.Categorical(RAMP), D.Normal(5 * vector(a), 1)),
    "Multinomial": lambda a: D.Multinomial(6, logits=vector(a)),
    "MultivariateNormal": lambda a: D.MultivariateNormal(vector(a), matrix(a)),
    "Precision": lambda a: D.MultivariateNormal(RAMP, precision_matrix=matrix(a)),
    "NegativeBinomial": lambda a: D.NegativeBinomial(3, a),
    "OneHotCategorical": lambda a: D.OneHotCategorical(logits=vector(a)),
    "Poisson": lambda a: D.Poisson(5 * a),
    "RelaxedBernoulli": lambda a: D.RelaxedBernoulli(0.8, a),
    "RelaxedOneHotCategorical": lambda a: D.RelaxedOneHotCategorical(0.8, vector(a)),
    "StudentT": lambda a: D.StudentT(9 + a, a, 2),
    "Transformed": lambda a: D.TransformedDistribution(
        D.Normal(a, 1), [D.AffineTransform(a, -0.5), D.TanhTransform()]
    ),
    "VonMises": lambda a: D.VonMises(a, 1 + a),
    "Weibull": lambda a: D.Weibull(2, 1 + a),
    "Wishart": lambda a: D.Wishart(6 + a, matrix(a)),
}
every_family = pytest.mark.parametrize("name", FAMILIES)
A = taper.tensor([0.3, 0.5, 0.7], dtype=taper.float64)


@pytest.fixture(autouse=True)
def seeded():
    taper.manual_seed(0)


def assert_mean(draws, want):
    """The mean over the first dimension is within five standard errors."""
    draws = draws.numpy()
    assert draws.shape[1:] == want.shape
    assert (abs(draws.mean(0) - want.numpy()) <= 5 * draws.std(0) / math.sqrt(N) + 1e-9).all()


def defined(compute):
    try:
        return compute()
    except NotImplementedError:
        return None


@every_family
def test_samples_match_the_moments_and_the_entropy(name):
    d = FAMILIES[name](A)
    x = d.sample((N,))
    assert x.shape == (N, 3, *d.event_shape) and d.log_prob(x).shape == (N, 3)
    if (mean := defined(lambda: d.mean)) is not None and mean.isfinite().all():
        spread = 1 - (x - mean).cos() if name == "VonMises" else (x - mean) ** 2
        assert_mean(spread, d.variance)
        assert_mean((x - mean).sin() + mean if name == "VonMises" else x, mean)
    if (entropy := defined(d.entropy)) is not None:
        assert_mean(-d.log_prob(x), entropy)


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"Uniform", "Pareto"}))
def test_the_score_has_mean_zero(name):
    """This holds only if log_prob is the normalised density of what sample draws."""
    x = FAMILIES[name](A).sample((N,))
    _, score = taper.func.jvp(lambda a: FAMILIES[name](a).log_prob(x), (A,), (taper.ones_like(A),))
    assert_mean(score, taper.zeros_like(A))


@pytest.mark.parametrize("name", [name for name, make in FAMILIES.items() if make(A).has_rsample])
def test_rsample_carries_the_right_gradient(name):
    """The pathwise estimate of a mean's slope agrees with the score function's, or the mean's."""

    def slope(function):
        return taper.func.jvp(lambda a: function(FAMILIES[name](a)), (A,), (taper.ones_like(A),))

    x, moved = slope(lambda d: d.rsample((N,)))
    if name in ("Uniform", "Pareto"):
        return assert_mean(moved, slope(lambda d: d.mean)[1])
    score = slope(lambda d: d.log_prob(x))[1].reshape(N, 3, *[1] * (x.ndim - 2))
    assert_mean(moved * x.cos() - score * x.sin(), taper.zeros(x.shape[1:]))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, make in FAMILIES.items()
        if not make(A).support.is_discrete
        and defined(lambda m=make: m(A).cdf(m(A).sample())) is not None
    ],
)
def test_cdf_integrates_the_density_and_icdf_inverts_it(name):
    d = FAMILIES[name](A)
    x = d.sample((5,))
    probs, density = taper.func.jvp(d.cdf, (x,), (taper.ones_like(x),))
    assert_allclose(density.numpy(), d.log_prob(x).exp().numpy(), rtol=1e-7)
    if (back := defined(lambda: d.icdf(probs))) is not None:
        assert_allclose(back.numpy(), x.numpy(), rtol=1e-7)


@every_family
def test_vmap_expand_and_pickle_agree_with_the_batch(name):
    make = FAMILIES[name]
    d = make(A)
    x = d.sample()
    want = d.log_prob(x).numpy()
    assert_allclose(taper.vmap(lambda a, v: make(a).log_prob(v))(A, x).numpy(), want)
    assert taper.vmap(lambda a: make(a).sample((2,)), randomness="different")(A).shape == (
        3,
        2,
        *d.event_shape,
    )
    wider = pickle.loads(pickle.dumps(d)).expand((2, 3))
    assert_allclose(wider.log_prob(x).numpy(), np.stack([want, want]))
    assert wider.sample().shape == (2, *x.shape) and type(d).__name__ in repr(wider)


@pytest.mark.parametrize("name", ["Normal", "Beta", "Categorical", "MultivariateNormal", "Mixture"])
def test_compiled_gradients_match_and_still_validate(name):
    x = FAMILIES[name](A).sample()
    slope = taper.func.grad(lambda a: FAMILIES[name](a).log_prob(x).sum())
    fast = taper.compile(slope, fullgraph=True)
    for a in A, A / 2:
        assert_allclose(fast(a).numpy(), slope(a).numpy())
    with pytest.raises((ValueError, taper.linalg.LinAlgError)):
        fast(A * math.nan)


PAIRS = [
    *itertools.product(SCALAR, SCALAR),
    *itertools.product(["LowRank", "MultivariateNormal"], ["LowRank", "Precision"]),
    *[(name, name) for name in ("Bernoulli", "Binomial", "Categorical", "Dirichlet", "Geometric")],
    *[(name, name) for name in ("Independent", "OneHotCategorical", "Poisson", "Wishart")],
    ("Bernoulli", "Poisson"),
]


def test_divergences_match_their_definition():
    checked = 0
    for first, second in PAIRS:
        p, q = FAMILIES[first](A), FAMILIES[second](A[2] + 0.1)
        if (divergence := defined(lambda p=p, q=q: D.kl_divergence(p, q))) is None:
            continue
        x = p.sample((N,))
        if divergence.isfinite().all():
            assert_mean(p.log_prob(x) - q.log_prob(x), divergence)
            checked += 1
        elif first != "Chi2":
            assert not q.support.check(taper.cat([x, x * 1e-3 * (first == "Gamma")])).all(), (
                first,
                second,
            )
    assert checked > 50


def test_zero_probabilities():
    p = D.Categorical(logits=taper.tensor([0.0, -math.inf, 0.0], requires_grad=True))
    q = D.Categorical(taper.tensor([1.0, 0.0, 0.0]))
    assert p.entropy().item() == pytest.approx(math.log(2))
    assert taper.autograd.grad(p.entropy(), p.logits)[0].isfinite().all()
    assert D.kl_divergence(q, p).item() == pytest.approx(math.log(2))
    assert D.kl_divergence(p, q).item() == math.inf
    assert D.Bernoulli(logits=math.inf).log_prob(taper.tensor([0.0, 1])).tolist() == [-math.inf, 0]


@pytest.mark.parametrize("name", ["Bernoulli", "Binomial", "Categorical", "OneHotCategorical"])
def test_enumerated_probabilities_add_up(name):
    d = FAMILIES[name](A)
    assert_allclose(d.log_prob(d.enumerate_support()).exp().sum(0).numpy(), np.ones(3))


@pytest.mark.parametrize(
    "transform",
    [
        D.SoftplusTransform(),
        D.ComposeTransform([D.ExpTransform(), D.PowerTransform(-2.0), D.TanhTransform()]),
        D.AffineTransform(RAMP, -RAMP, event_dim=1).inv,
        D.CumulativeDistributionTransform(D.Normal(A, 1)),
        D.ComposeTransform([D.ExpTransform(), D.ReshapeTransform((3,), (1, 3))]),
        *map(
            D.biject_to,
            [
                constraints.simplex,
                constraints.corr_cholesky,
                constraints.independent(constraints.less_than(2.0), 1),
                constraints.cat(
                    [constraints.interval(-1.0, RAMP[:2]), constraints.positive], -1, [2, 1]
                ),
                constraints.stack(
                    [constraints.real, constraints.positive, constraints.unit_interval]
                ),
            ],
        ),
    ],
)
def test_transforms_invert_and_know_their_jacobian(transform):
    x = RAMP - 0.4
    y = transform(x)
    assert y.shape == transform.forward_shape(x.shape) and transform.codomain.check(y).all()
    assert_allclose(transform.inv(y).numpy(), x.numpy())
    free = [3, 6, 7] if y.numel() == 9 else [0, 1, 2]
    jacobian = taper.func.jacrev(lambda v: transform(v).flatten()[free])(x)
    assert_allclose(
        transform.log_abs_det_jacobian(x, y).sum().item(), np.linalg.slogdet(jacobian.numpy())[1]
    )


@pytest.mark.parametrize(
    "constraint", [constraints.simplex, constraints.lower_cholesky, constraints.positive_definite]
)
def test_transform_to_lands_in_the_set(constraint):
    onto = D.transform_to(constraint)
    y = onto(taper.randn(2, 3, 3, dtype=taper.float64))
    assert constraint.check(y).all() and taper.allclose(onto(onto.inv(y)), y)


def test_a_cache_inverts_a_saturated_tanh():
    d = D.TransformedDistribution(D.Normal(30.0, 1.0), D.TanhTransform(cache_size=1))
    assert d.log_prob(d.rsample()).isfinite() and d.log_prob(d.sample()).isfinite()


def test_an_exponential_family_derives_its_entropy_and_divergence():
    class Waiting(D.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self._natural_params = (-rate,)
            super().__init__(rate.shape)

        def _log_normalizer(self, theta):
            return -(-theta).log()

    assert taper.allclose(Waiting(A).entropy(), D.Exponential(A).entropy())
    want = D.kl_divergence(D.Exponential(A), D.Exponential(RAMP))
    assert taper.allclose(D.kl_divergence(Waiting(A), Waiting(RAMP)), want)


def test_integer_parameters_become_floats():
    assert D.Normal(taper.tensor([0, 1]), 2).sample().dtype == taper.float32


def test_families_have_modules_of_their_own():
    assert importlib.import_module("taper.distributions.half_normal").HalfNormal is D.HalfNormal


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, -1), "scale"),
        (lambda: taper.vmap(lambda s: D.Normal(0, s).entropy())(A - 0.4), "scale"),
        (lambda: D.Uniform(1, 0), "low"),
        (lambda: D.Bernoulli(0.5, 0.5), "exactly one"),
        (lambda: D.Poisson(1).log_prob(A), "the value"),
        (lambda: D.Dirichlet(A).log_prob(RAMP[:2]), "ends in"),
        (lambda: D.MultivariateNormal(A, -matrix(A)), "positive_definite"),
    ],
)
def test_validation(call, message):
    with pytest.raises(ValueError, match=message):
        call()
