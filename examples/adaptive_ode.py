"""Fits a predator-prey model to noisy counts, through a solver that chooses its own steps."""

from common import parse_options
from matplotlib.figure import Figure

import taper
from taper import Tensor
from taper.func import jacfwd, vmap

TOLERANCE = 1e-6

options = parse_options(__doc__)
taper.manual_seed(0)
taper.set_default_dtype(taper.float64)
taper.set_default_device(options.device)


def rate(animals: Tensor, p: Tensor) -> Tensor:
    """Lotka and Volterra's equations."""
    prey, predators = animals.unbind()
    return taper.stack([prey * (p[0] - p[1] * predators), predators * (p[2] * prey - p[3])])


def solve(p: Tensor, times: Tensor) -> Tensor:
    """The animals at each of the times, by Bogacki and Shampine's method."""

    def advance(state: tuple[Tensor, ...], end: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        def try_step(t: Tensor, y: Tensor, size: Tensor) -> tuple[Tensor, ...]:
            h = taper.minimum(size, end - t)
            k1 = rate(y, p)
            k2 = rate(y + h / 2 * k1, p)
            k3 = rate(y + 3 * h / 4 * k2, p)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            slack = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * rate(new, p)) / 72
            # The choice of step is no part of the model, so it has no derivative.
            error = slack.detach().abs().max() / TOLERANCE
            t, y = taper.cond(error <= 1, lambda: (t + h, new), lambda: (t, y))
            return t, y, size * (0.9 * error ** (-1 / 3)).clamp(0.2, 2)

        state = taper.while_loop(lambda t, *_: t < end - 1e-12, try_step, state)
        return state, state[1]

    return taper.scan(advance, (0.0, taper.tensor([2.0, 1.0]), 0.01), times)[1]


truth, times = taper.tensor([1.1, 0.8, 0.5, 0.9]), taper.linspace(0.25, 12, 48)
counts = solve(truth, times) + 0.05 * taper.randn(48, 2)


def misfit(logs: Tensor) -> Tensor:
    """The parameters are positive, so the search is over their logarithms."""
    return (solve(logs.exp(), times) - counts).flatten()


@taper.compile(fullgraph=True)
def improve(logs: Tensor) -> Tensor:
    """Levenberg and Marquardt's step. It tries several dampings at once, and keeps the best."""
    jacobian = jacfwd(misfit)(logs)
    dampings = taper.logspace(-1, 4, 6).view(-1, 1, 1) * taper.eye(4)
    steps = taper.linalg.solve(jacobian.T @ jacobian + dampings, jacobian.T @ misfit(logs))
    tries = logs - steps.clamp(-0.5, 0.5)
    return tries[vmap(misfit)(tries).square().sum(1).argmin()].clone()


first = logs = taper.tensor([1.0, 1.0, 0.7, 0.8]).log()
for _ in range(6 if options.quick else 12):
    logs = improve(logs)
print("found", logs.exp().tolist())
print(f"largest error {(logs.exp() - truth).abs().max().item():.3f}")

figure, dense = Figure(figsize=(7, 3.5), layout="constrained"), taper.linspace(0, 12, 400)
plot = figure.subplots()
guess, fitted = (solve(x.exp(), dense).cpu() for x in (first, logs))
for i, name in enumerate(["prey", "predators"]):
    plot.plot(times.cpu(), counts[:, i].cpu(), ".", color=f"C{i}")
    plot.plot(dense.cpu(), guess[:, i], ":", color=f"C{i}", label=f"{name}, first guess")
    plot.plot(dense.cpu(), fitted[:, i], color=f"C{i}", label=f"{name}, fitted")
plot.set(xlabel="time", ylabel="animals", ylim=(0, 4))
plot.legend(ncols=2)
figure.savefig(options.out / "predators.png", dpi=120)
print("see", options.out / "predators.png")
