"""A subclass's `expand` can leave its parent's parameters to the parent."""

import pytest

import taper
from taper.distributions import Normal, Uniform, constraints


@pytest.mark.parametrize("parent", [Normal, Uniform])
def test_a_subclass_with_other_parameters_expands_its_parents_too(parent):
    class Spread(parent):
        arg_constraints = {"spread": constraints.positive}  # noqa: RUF012

        def __init__(self, spread):
            self.spread, self.twice = spread, spread * 2
            super().__init__(0.0, spread)

        def expand(self, shape, _instance=None):
            new = self._get_checked_instance(Spread, _instance)
            new.twice = self.twice.expand(shape)
            return super().expand(shape, new)

    wide = Spread(taper.tensor(1.0)).expand((4,))
    assert wide.log_prob(taper.tensor(0.5)).shape == wide.spread.shape == wide.twice.shape == (4,)


def _examples():
    a, b = taper.tensor([0.3, 0.6]).double(), taper.tensor([1.5, 2.5]).double()
    kinds = taper.distributions
    yield from (kind(b, b + 1) for kind in (kinds.Beta, kinds.Gamma, kinds.Normal, kinds.Gumbel))
    yield from (kind(b, b + 1) for kind in (kinds.InverseGamma, kinds.Kumaraswamy, kinds.Pareto))
    yield from (kind(a) for kind in (kinds.Bernoulli, kinds.ContinuousBernoulli, kinds.Poisson))
    yield from (kind(b) for kind in (kinds.Dirichlet, kinds.Exponential))
    yield from (kinds.Weibull(b, b + 1), kinds.RelaxedBernoulli(0.7, a))
    yield from (kinds.RelaxedOneHotCategorical(0.7, a), kinds.Wishart(4.0, b.diag()))


@pytest.mark.parametrize("family", list(_examples()), ids=lambda family: type(family).__name__)
def test_a_family_is_what_its_base_class_says(family):
    kinds, x = taper.distributions, family.sample((3,))
    if isinstance(family, kinds.TransformedDistribution):
        built = kinds.TransformedDistribution(family.base_dist, family.transforms, False)
        return taper.testing.assert_close(built.log_prob(x), family.log_prob(x))
    # The log normaliser's slope in a natural parameter is the mean of its statistic.
    theta = [each.detach().requires_grad_() for each in family._natural_params]
    (slope,) = taper.autograd.grad(family._log_normalizer(*theta).sum(), theta[:1])
    takes_logs = isinstance(family, (kinds.Beta, kinds.Dirichlet, kinds.Gamma))
    expected = family.sample((20_000,)).log().mean(0) if takes_logs else family.mean
    taper.testing.assert_close(slope, expected, atol=0.03 if takes_logs else 1e-9, rtol=0)
