"""Trains a policy that swings a pendulum up, and writes it with its Jacobian for C++ and for C.

python examples/policy.py --out results
build/examples/run_policy results/policy.taper
cc -std=c99 -O2 examples/run_policy.c results/policy.c -lm -o results/run && results/run
"""

import math

from common import parse_options, show_progress

import taper
from taper import Tensor, export, func, nn

STEP, MAX_TORQUE = 0.05, 6.0

options = parse_options(__doc__)
taper.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1), nn.Tanh()).to(options.device)


def torque(state: Tensor) -> Tensor:
    """The policy. A state is the angle from upright and its rate."""
    angle, rate = state.unbind(-1)
    return MAX_TORQUE * net(taper.stack([angle.sin(), angle.cos(), rate / 2], -1))[..., 0]


def advance(state: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """The next state, and the cost of this one. Gravity is stronger than the motor."""
    angle, rate = state.unbind(-1)
    rate = rate + STEP * (9.81 * angle.sin() + torque(state))
    cost = 1 - angle.cos() + 0.01 * rate.square()
    return taper.stack([angle + STEP * rate, rate], -1), cost


optimizer = taper.optim.Adam(net.parameters(), lr=0.03)


@taper.compile
def train() -> Tensor:
    """One step of descent through simulations from random states."""
    starts = (2 * taper.rand(128, 2, device=options.device) - 1) * math.pi
    loss = taper.scan(advance, starts, taper.arange(80, device=options.device))[1].mean()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


steps = 300 if options.quick else 1000
for done in range(1, steps + 1):
    show_progress(done, steps, train())


def policy(state: Tensor) -> tuple[Tensor, Tensor]:
    """The torque, and its gains: the Jacobian in the state."""
    return torque(state), func.jacrev(torque)(state)


net.cpu()
program = export.export(policy, (taper.zeros(2),))
export.save(program, options.out / "policy.taper")
(options.out / "policy.c").write_text(export.to_c(program))
print("gains upright: {:.3f} {:.3f}".format(*policy(taper.zeros(2))[1].tolist()))
