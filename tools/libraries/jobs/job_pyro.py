"""Finds a hierarchical model's mode by SVI, and scores with a flow and a Gaussian HMM."""

from typing import Any

import pyro
import pyro.infer.autoguide
import torch
from common import filled, normal, report
from pyro import distributions, infer


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    pyro.clear_param_store()
    counts = (normal(20, 4).exp() * 3).floor()

    def model() -> None:
        spread = pyro.sample("spread", distributions.HalfCauchy(1.0))
        with pyro.plate("groups", 4):
            rate = pyro.sample("rate", distributions.LogNormal(0.0, spread))
            with pyro.plate("draws", 20):
                pyro.sample("counts", distributions.Poisson(rate), obs=counts)

    guide = infer.autoguide.AutoDelta(model, init_loc_fn=infer.autoguide.init_to_feasible)
    svi = infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05}), infer.Trace_ELBO())
    losses = [svi.step() for _ in range(300)]
    standard = distributions.Normal(torch.zeros(2), 1.0).to_event(1)
    spline = filled(distributions.transforms.spline(2))
    flow = distributions.TransformedDistribution(standard, [spline])
    chain = distributions.GaussianHMM(standard, torch.eye(2) / 2, standard, normal(2, 2), standard)
    return {
        "loss": losses[-1],
        "rate": guide.median()["rate"],
        "flow": flow.log_prob(normal(5, 2)),
        "chain": chain.log_prob(normal(30, 2)),
    }


report(job)
