"""Operators that draw random numbers. test_samplers.py checks their distributions."""

from taper.testing import OpInfo, Random, Sample

X = Random(2, 3, 4)
PROBS = Random(2, 3, low=0.1, high=0.9, differentiable=False)
RATES = Random(2, 3, low=0.5, high=40, differentiable=False)


def drawing(name, *args, aliases=(), **kwargs):
    return OpInfo(name, [Sample(*args, **kwargs)], aliases=aliases, random=True)


def filling(name, *args):
    def fill_a_copy(x, *rest):
        return getattr(x.clone(), name)(*rest)

    return OpInfo(name, [Sample(PROBS, *args)], op=fill_a_copy, random=True)


OPERATORS = [
    drawing("rand", 2, 3),
    drawing("randn", 2, 3),
    drawing("randint", -2, 9, (2, 3)),
    drawing("randperm", 5),
    drawing("rand_like", PROBS),
    drawing("randn_like", PROBS),
    drawing("randint_like", PROBS, 7),
    drawing("normal", RATES, PROBS),
    drawing("bernoulli", PROBS),
    drawing("poisson", RATES),
    drawing("standard_gamma", RATES),
    drawing("binomial", RATES, PROBS),
    drawing("multinomial", PROBS, 2),
    filling("uniform_", -1.0, 3.0),
    filling("normal_", 1.0, 2.0),
    filling("log_normal_", 0.0, 0.5),
    filling("exponential_", 2.0),
    filling("cauchy_"),
    filling("geometric_", 0.3),
    filling("bernoulli_", 0.3),
    filling("random_", 2, 9),
    drawing("feature_dropout", X, 0.3, True),
    drawing("nn.functional.dropout", X, 0.3, aliases=["dropout"]),
    drawing("nn.functional.dropout1d", X, 0.3),
    drawing("nn.functional.dropout2d", Random(2, 3, 2, 2), 0.3),
    drawing("nn.functional.dropout3d", Random(3, 1, 2, 2), 0.3),
    drawing("nn.functional.alpha_dropout", X, 0.3, True, aliases=["alpha_dropout"]),
    drawing("nn.functional.feature_alpha_dropout", X, 0.3, True, aliases=["feature_alpha_dropout"]),
    drawing("nn.functional.rrelu", X, training=True, aliases=["rrelu"]),
    drawing("nn.functional.gumbel_softmax", X, 0.7),
]
