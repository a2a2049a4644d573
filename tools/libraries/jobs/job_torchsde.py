"""Differentiates stochastic equations along a given Brownian path, by three solvers."""

from typing import Any

import torch
import torchsde
from common import filled, normal, report


class Path(torchsde.BaseBrownian):
    """Straight between fixed draws, since torchsde's own draws depend on the generator."""

    dtype, device, shape, levy_area_approximation = torch.float64, "cpu", (16, 3), "none"

    def __init__(self) -> None:
        self.points = normal(202, 16, 3).cumsum(0) / 200**0.5

    def __call__(
        self, ta: Any, tb: Any = None, return_U: bool = False, return_A: bool = False
    ) -> Any:
        return self.at(float(tb) * 200) - self.at(float(ta) * 200)

    def at(self, place: float) -> Any:
        return self.points[int(place)].lerp(self.points[int(place) + 1], place % 1)

    def __repr__(self) -> str:
        return "Path"


class Equation(torch.nn.Module):
    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self) -> None:
        super().__init__()
        self.drift, self.noise = torch.nn.Linear(3, 3), torch.nn.Parameter(torch.ones(3))

    def f(self, t: Any, y: Any) -> Any:
        return self.drift(y).tanh()

    def g(self, t: Any, y: Any) -> Any:
        return self.noise * y.cos()


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    equation, path, start, results = filled(Equation()), Path(), normal(16, 3), {}
    ways = ("heun", torchsde.sdeint), ("milstein", torchsde.sdeint)
    for method, solve in (*ways, ("midpoint", torchsde.sdeint_adjoint)):
        end = solve(equation, start, torch.tensor([0.0, 1.0]), path, method, dt=0.005)[-1]
        results[method] = torch.autograd.grad(end.square().sum(), equation.noise)[0]
    motion = torchsde.BrownianInterval(0.0, 1.0, (4, 3), levy_area_approximation="space-time")
    joined = motion(0.0, 0.3) + motion(0.3, 0.8)
    return {**results, "is_consistent": torch.allclose(joined, motion(0.0, 0.8))}


report(job)
