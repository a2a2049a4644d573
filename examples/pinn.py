"""A physics-informed network learns the heat equation u_t = k u_xx from the equation alone."""

import math

from common import parse_options, show_progress
from matplotlib.figure import Figure

import taper
from taper import Tensor, nn
from taper.func import grad, vmap

CONDUCTIVITY = 0.05

options = parse_options(__doc__)
taper.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1))
net.to(options.device)


def exact(x: Tensor, t: Tensor) -> Tensor:
    """Two sine waves on a rod whose ends are held at zero. The shorter one fades sooner."""
    one, two = ((k * x).sin() * (-CONDUCTIVITY * k * k * t).exp() for k in (math.pi, 2 * math.pi))
    return one + two / 2


def u(x: Tensor, t: Tensor) -> Tensor:
    """The learned temperature. Its form meets the initial and boundary conditions."""
    return exact(x, 0 * t) + t * x * (1 - x) * 4 * net(4 * taper.stack([x, t]) - 2)[0]


def residual(x: Tensor, t: Tensor) -> Tensor:
    """How far one point is from obeying the equation."""
    return grad(u, argnums=1)(x, t) - CONDUCTIVITY * grad(grad(u))(x, t)


xs, ts = taper.rand(2, 100 if options.quick else 500).to(options.device)


@taper.compile
def closure() -> Tensor:
    """The loss and its gradient: a third derivative of the network."""
    net.zero_grad()
    loss = vmap(residual)(xs, ts).square().mean()
    loss.backward()
    return loss.detach()


for optimizer, steps in [
    (taper.optim.Adam(net.parameters(), lr=1e-2), 40 if options.quick else 200),
    (
        taper.optim.LBFGS(net.parameters(), history_size=20, line_search_fn="strong_wolfe"),
        2 if options.quick else 20,
    ),
]:
    print(type(optimizer).__name__)
    for done in range(1, steps + 1):
        show_progress(done, steps, optimizer.step(closure))

x, t = taper.meshgrid(*taper.linspace(0, 1, 41, device=options.device).expand(2, -1), indexing="xy")
learned, truth = vmap(vmap(u))(x, t).detach().cpu(), exact(x, t).cpu()
print(f"largest error {(learned - truth).abs().max().item():.2g}")

figure = Figure(layout="constrained")
axes = figure.subplots()
for row in (0, 10, 20, 40):
    axes.plot(x[row].cpu(), learned[row], label=f"t = {row / 40}")
    axes.plot(x[row].cpu(), truth[row], "k.", markersize=3)
axes.set(xlabel="x", ylabel="u", title="Learned (lines) and exact (dots)")
axes.legend()
figure.savefig(path := options.out / "heat.png")
print("wrote", path)
