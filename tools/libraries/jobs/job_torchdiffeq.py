"""Trains a neural ODE through the default solver, and by the adjoint method."""

from typing import Any

import torch
import torchdiffeq
from common import filled, normal, report, train


class Field(torch.nn.Sequential):
    def forward(self, t: Any, y: Any) -> Any:
        return super().forward(y) * t.cos()


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    field = filled(Field(torch.nn.Linear(3, 24), torch.nn.Tanh(), torch.nn.Linear(24, 3)))
    start, times = normal(16, 3), torch.linspace(0, 3, 6)
    optimizer, results = torch.optim.SGD(field.parameters(), 0.05), {}
    for solve in (torchdiffeq.odeint, torchdiffeq.odeint_adjoint):
        results[solve.__name__] = train(
            optimizer, lambda solve=solve: solve(field, start, times).square().mean(), 6
        )
    return results


report(job)
