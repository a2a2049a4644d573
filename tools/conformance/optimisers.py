"""Compares the trajectories of optimisers, schedulers and GradScaler with PyTorch's.

    python tools/conformance/optimisers.py --torch /path/to/python-with-torch

The two libraries live in different environments, so PyTorch's Python runs this file too, and leaves
its numbers in a file.
"""

import argparse
import functools
import importlib
import json
import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

Trajectory = list[float]
STEPS = 24

DECAY = {"weight_decay": 0.1, "maximize": True}
DECOUPLED = {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.7, 0.9)}
OPTIMISERS: dict[str, list[dict[str, Any]]] = {
    "SGD": [
        {"momentum": 0.9},
        {"momentum": 0.8, "dampening": 0.3},
        {"momentum": 0.9, "nesterov": True},
    ],
    "Adam": [{"amsgrad": True, "betas": (0.4, 0.6), "eps": 0.01}, DECOUPLED],
    "AdamW": [{"amsgrad": True, "betas": (0.8, 0.6)}],
    "RMSprop": [{"centered": True}, {"momentum": 0.5, "alpha": 0.9, "centered": True}],
    "Adagrad": [{"lr_decay": 0.1, "initial_accumulator_value": 0.5}],
    "Adadelta": [{"rho": 0.5, "eps": 0.01}],
    "Adamax": [{"betas": (0.5, 0.8), "eps": 0.01}],
    "NAdam": [{"momentum_decay": 0.5}, DECOUPLED],
    "RAdam": [{"eps": 0.01}, DECOUPLED],
    "ASGD": [{"lambd": 0.5, "t0": 5, "alpha": 0.5}],
}
RPROP: list[dict[str, Any]] = [
    {},
    {"etas": (0.3, 1.5), "step_sizes": (0.01, 0.1), "maximize": True},
]
WOLFE = {"line_search_fn": "strong_wolfe"}
LBFGS: list[dict[str, Any]] = [
    {"lr": 0.1, "max_iter": 4},
    {"lr": 0.3, "history_size": 2, "max_iter": 5, "max_eval": 3},
    {**WOLFE, "max_iter": 8},
    {**WOLFE, "max_iter": 4, "max_eval": 50, "lr": 30},
    {**WOLFE, "max_iter": 4, "max_eval": 50, "lr": 0.01},
    {**WOLFE, "max_iter": 3, "lr": 20, "history_size": 3},
    {**WOLFE, "max_iter": 1},
]

# A list of pairs among the options stands for a list of schedulers.
WARM = ("LinearLR", {"start_factor": 0.1, "total_iters": 4})
COSINE = ("CosineAnnealingLR", {"T_max": 7, "eta_min": 0.001})
RESTARTS = ("CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2, "eta_min": 0.001})
STAIRS = ("StepLR", {"step_size": 3, "gamma": 0.5})
RAMP = ("LambdaLR", {"lr_lambda": lambda epoch: 1 / (2 + epoch)})
CYCLE = {"base_lr": 0.01, "max_lr": [0.2, 0.3], "step_size_up": 3}
SCHEDULERS: list[tuple[str, dict[str, Any]]] = [
    WARM,
    COSINE,
    RESTARTS,
    STAIRS,
    RAMP,
    ("MultiplicativeLR", {"lr_lambda": lambda epoch: 0.9 + epoch / 500}),
    ("MultiStepLR", {"milestones": [0, 2, 5, 5, 9]}),
    ("ConstantLR", {"factor": 0.25}),
    ("ExponentialLR", {"gamma": 0.8}),
    ("PolynomialLR", {"total_iters": 9, "power": 2}),
    ("CosineAnnealingWarmRestarts", {"T_0": 4}),
    ("CyclicLR", {**CYCLE, "step_size_down": 5, "mode": "triangular2"}),
    ("CyclicLR", {**CYCLE, "mode": "exp_range", "gamma": 0.9}),
    ("CyclicLR", {**CYCLE, "scale_fn": lambda x: 1 / x, "cycle_momentum": False}),
    ("OneCycleLR", {"max_lr": [0.5, 0.2], "total_steps": STEPS}),
    ("OneCycleLR", {"max_lr": 1, "epochs": 4, "steps_per_epoch": 6, "three_phase": True}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": STEPS, "anneal_strategy": "linear"}),
    ("ReduceLROnPlateau", {"patience": 1, "cooldown": 2, "factor": 0.5, "min_lr": [0.02, 0]}),
    (
        "ReduceLROnPlateau",
        {"patience": 0, "mode": "max", "threshold": 0.3, "threshold_mode": "abs"},
    ),
    ("SWALR", {"swa_lr": [0.01, 0.2], "anneal_epochs": 5}),
    ("SWALR", {"swa_lr": 0.01, "anneal_strategy": "linear"}),
    ("SWALR", {"swa_lr": 0.01, "anneal_epochs": 0}),
    ("ChainedScheduler", {"schedulers": [WARM, COSINE, STAIRS]}),
    ("SequentialLR", {"schedulers": [WARM, COSINE], "milestones": [4]}),
    ("SequentialLR", {"schedulers": [RAMP, STAIRS, RESTARTS], "milestones": [3, 11]}),
    ("SequentialLR", {"schedulers": [COSINE, WARM, RAMP], "milestones": [5, 12]}),
]


def flat(torch: Any, tensor: Any) -> Trajectory:
    """A tensor's elements as reals."""
    reals = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    return list(reals.reshape(-1).tolist())


def descend(torch: Any, name: str, options: dict[str, Any]) -> Trajectory:
    """The parameters after each step, and then the state in the order of its keys."""
    real = torch.tensor([[-1.2, 1.0, 0.3], [0.5, -0.4, 0.8]], requires_grad=True)
    phasor = torch.tensor([0.5 + 1j, -0.3j], requires_grad=True)
    optimiser = getattr(torch.optim, name)([real, phasor], **options)

    def closure() -> Any:
        optimiser.zero_grad()
        valley = 3 * (real[0] - real[1] ** 2) ** 2 + (1 - real[1]) ** 2
        loss = valley.sum() + ((phasor * phasor - 1j).abs() ** 2).sum()
        (-loss if options.get("maximize") else loss).backward()
        return loss

    path: Trajectory = []
    for _ in range(4 if name == "LBFGS" else STEPS):
        path += [optimiser.step(closure).item(), *flat(torch, real), *flat(torch, phasor)]
    for state in optimiser.state_dict()["state"].values():
        if name == "LBFGS":
            return [*path, state["func_evals"], state["n_iter"], float(state["t"])]
        for key in sorted(state):
            path += [sum(key.encode()), *flat(torch, state[key])]
    return path


def make_scheduler(torch: Any, optimiser: Any, name: str, options: dict[str, Any]) -> Any:
    """A scheduler, and any that it combines."""
    if "schedulers" in options:
        parts = [make_scheduler(torch, optimiser, *part) for part in options["schedulers"]]
        options = {**options, "schedulers": parts}
    module = torch.optim.swa_utils if name == "SWALR" else torch.optim.lr_scheduler
    return getattr(module, name)(optimizer=optimiser, **options)


def schedule(torch: Any, name: str, options: dict[str, Any]) -> Trajectory:
    """The rates and momenta of two groups at each step."""
    groups: list[dict[str, Any]] = [
        {"params": [torch.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.04)
    ]
    optimiser = torch.optim.Adam(groups)
    scheduler = make_scheduler(torch, optimiser, name, options)
    path: Trajectory = []
    for step in range(STEPS):
        path += [x for group in groups for x in (group["lr"], group["betas"][0])]
        scheduler.step(*([2 + math.cos(step)] if name == "ReduceLROnPlateau" else []))
        path += scheduler.get_last_lr()
    return path


def scale_losses(torch: Any) -> Trajectory:
    """The scale and the weights, with an overflow now and then."""
    weights = torch.ones(2, dtype=torch.float32, requires_grad=True)
    optimiser = torch.optim.SGD([weights], lr=0.25)
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=3)
    path: Trajectory = []
    for step in range(STEPS):
        optimiser.zero_grad()
        scaler.scale(weights.sum() * (math.inf if step % 7 == 4 else step)).backward()
        scaler.step(optimiser)
        scaler.update()
        path += [scaler.get_scale(), *flat(torch, weights)]
    return path


def trajectories(library: str) -> dict[str, Trajectory]:
    """Every case, as run by one library."""
    torch: Any = importlib.import_module(library)
    torch.set_default_dtype(torch.float64)
    warnings.simplefilter("ignore")
    runs = [
        (name, {"lr": 0.02, **options})
        for name, more in OPTIMISERS.items()
        for options in ({}, DECAY, *more)
    ]
    runs += [("Rprop", options) for options in RPROP]
    runs += [("LBFGS", options) for options in LBFGS]
    cases: dict[str, Callable[[Any], Trajectory]] = {"GradScaler": scale_losses}
    for name, options in runs:
        cases[f"{name} {options}"] = functools.partial(descend, name=name, options=options)
    for index, (name, options) in enumerate(SCHEDULERS):
        cases[f"{name} (schedule {index})"] = functools.partial(
            schedule, name=name, options=options
        )
    return {label: run(torch) for label, run in cases.items()}


def difference(got: Trajectory, want: Trajectory) -> str:
    """Where two trajectories part, or nothing."""
    for index, (a, b) in enumerate(zip(got, want, strict=False)):
        if not math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-10):
            return f"number {index} is {a}, and PyTorch's is {b}"
    return "" if len(got) == len(want) else f"{len(got)} numbers, and PyTorch has {len(want)}"


def main() -> int:
    """Returns 1 if any case differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--record", type=Path, help="write PyTorch's numbers here, and stop")
    parser.add_argument("--recorded", type=Path, help="compare with a file from --record")
    arguments = parser.parse_args()
    if arguments.record:
        arguments.record.write_text(json.dumps(trajectories("torch")))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.recorded or Path(folder, "torch.json")
        if not arguments.recorded:
            subprocess.run([arguments.torch, __file__, "--record", path], check=True)
        expected = json.loads(path.read_text())
    faults = {
        label: difference(got, expected[label]) for label, got in trajectories("taper").items()
    }
    for label, fault in faults.items():
        if fault:
            print(f"{label}: {fault}")
    print(f"{sum(not fault for fault in faults.values())} of {len(faults)} trajectories match")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
