"""Minimises Rosenbrock's function by eight methods, and fits a curve by least squares."""

from typing import Any

import torch
import torchmin
from common import normal, report


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    methods = "bfgs l-bfgs cg newton-cg newton-exact dogleg trust-ncg trust-exact".split()
    start = 1 + 0.02 * normal(8)
    results = {method: torchmin.minimize(rosenbrock, start, method).x for method in methods}
    t = torch.linspace(0, 2, 50)
    y = 2 * (-1.5 * t).exp() + 0.01 * normal(50)
    results["fit"] = torchmin.least_squares(lambda p: p[0] * (p[1] * t).exp() - y, torch.ones(2)).x
    return results


report(job)
