"""Trains a spline flow, and inverts and scores with other flows."""

from typing import Any

import torch
import zuko
from common import filled, normal, report, train


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    x, context = normal(64, 3), normal(64, 2)
    flow = filled(zuko.flows.NSF(3, 2, transforms=2, hidden_features=(32, 32)), 0.1)
    optimizer = torch.optim.SGD(flow.parameters(), 0.02)
    loss = train(optimizer, lambda: -flow(context).log_prob(x).mean(), 60)
    results = {"loss": loss, "inverse": flow(context).transform.inv(x)}
    for kind in (zuko.flows.NICE, zuko.flows.NAF, zuko.flows.CNF, zuko.flows.SOSPF):
        results[kind.__name__] = filled(kind(3, 2), 0.1)(context).log_prob(x)
    return results


report(job)
