"""Swings up a pendulum on a cart with the least effort, by direct collocation.

The unknowns are the state and the force at each knot. SciPy's solver gets the sparse Jacobian of
the dynamics and the sparse Hessian of the Lagrangian, whose patterns taper finds.
"""

import math
from collections.abc import Callable
from typing import Any

from common import parse_options
from matplotlib.figure import Figure
from scipy.optimize import NonlinearConstraint, minimize  # type: ignore[import-untyped]

import taper
from taper import Tensor
from taper.func import grad, sparse_hessian, sparse_jacobian, vmap

options = parse_options(__doc__)
taper.set_default_dtype(taper.float64)
taper.set_default_device(options.device)
KNOTS, SECONDS = 25 if options.quick else 100, 2.0
STEP = SECONDS / (KNOTS - 1)
# The cart's position, the angle from hanging down, and their rates.
START, GOAL = taper.zeros(4), taper.tensor([1, math.pi, 0, 0])


def dynamics(state: Tensor, force: Tensor) -> Tensor:
    """A cart of 1 kg, and 0.3 kg at the end of a rod of 0.5 m."""
    _, angle, speed, rate = state
    sin, cos = angle.sin(), angle.cos()
    push = (force + 0.3 * sin * (0.5 * rate**2 + 9.81 * cos)) / (1 + 0.3 * sin**2)
    return taper.stack([speed, rate, push, -2 * (push * cos + 9.81 * sin)])


def defect(a: Tensor, b: Tensor) -> Tensor:
    """How far two knots are from obeying the dynamics, by Hermite and Simpson's rule."""
    slope_a, slope_b = dynamics(a[:4], a[4]), dynamics(b[:4], b[4])
    middle = (a[:4] + b[:4]) / 2 + STEP / 8 * (slope_a - slope_b)
    slope = dynamics(middle, (a[4] + b[4]) / 2)
    return b[:4] - a[:4] - STEP / 6 * (slope_a + 4 * slope + slope_b)


def constraints(z: Tensor) -> Tensor:
    knots = z.view(KNOTS, 5)
    defects = vmap(defect)(knots[:-1], knots[1:])
    return taper.cat([knots[0, :4] - START, defects.flatten(), knots[-1, :4] - GOAL])


def effort(z: Tensor) -> Tensor:
    return taper.trapezoid(z[4::5].square(), dx=STEP)


def for_scipy(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, compiled, on NumPy's and SciPy's arrays."""
    compiled = taper.compile(function)

    def call(*arrays: Any) -> Any:
        result = compiled(*map(taper.tensor, arrays)).cpu()
        return result.to_scipy() if result.is_sparse_csr else result.numpy()

    return call


times = taper.linspace(0, SECONDS, KNOTS)
guess = taper.outer(times / SECONDS, taper.cat([GOAL, taper.zeros(1)])).flatten()
jacobian = for_scipy(sparse_jacobian(constraints))
curvature = for_scipy(sparse_hessian(lambda z, multipliers: multipliers @ constraints(z)))
solution = minimize(
    for_scipy(effort),
    guess.cpu().numpy(),
    method="trust-constr",
    jac=for_scipy(grad(effort)),
    hess=for_scipy(sparse_hessian(effort)),
    constraints=NonlinearConstraint(for_scipy(constraints), 0, 0, jacobian, curvature),
)
pattern = jacobian(solution.x)
print(f"a Jacobian of {pattern.shape[0]} by {pattern.shape[1]} with {pattern.nnz} entries")
print(f"effort {solution.fun:.4g} after {solution.nit} iterations")
print(f"largest defect {solution.constr_violation:.2g}")

position, angle, _, _, force = taper.from_numpy(solution.x).view(KNOTS, 5).T
figure = Figure(figsize=(11, 3.5), layout="constrained")
motion, forces, entries = figure.subplots(1, 3)
for k in range(0, KNOTS, KNOTS // 25):
    tip = position[k] + 0.5 * angle[k].sin(), -0.5 * angle[k].cos()
    motion.plot([position[k], tip[0]], [0, tip[1]], "o-", color="C0", alpha=0.1 + 0.9 * k / KNOTS)
motion.set(title="The swing", xlabel="m", aspect="equal")
forces.plot(times.cpu(), force)
forces.set(title="The force", xlabel="s", ylabel="N")
entries.spy(pattern, precision="present", markersize=0.5, aspect="auto")
entries.set(title="The Jacobian's pattern")
figure.savefig(path := options.out / "collocation.png")
print("wrote", path)
