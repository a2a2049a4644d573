"""What the jobs share. They draw with NumPy, so that taper and PyTorch get the same numbers."""

import json
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

_draws = numpy.random.default_rng(0)


def normal(*shape: int) -> Any:
    return torch.tensor(_draws.standard_normal(shape), dtype=torch.get_default_dtype())


def filled(module: Any, scale: float = 0.2) -> Any:
    with torch.no_grad():
        for _, parameter in sorted(module.named_parameters(), key=lambda pair: pair[0]):
            parameter.copy_(scale * normal(*parameter.shape))
    return module


def train(optimizer: Any, loss_of: Callable[[], Any], steps: int) -> Any:
    """The last loss."""
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
    return loss


def report(job: Callable[[], dict[str, Any]]) -> None:
    """Prints the mean size and the first elements of each result, and the time of a second run.

    The first run also pays for what the libraries import at first use.
    """
    results, start = job(), time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    flat = {k: torch.as_tensor(v).detach().double().flatten() for k, v in results.items()}
    numbers = {name: [x.abs().mean().item(), *x[:3].tolist()] for name, x in flat.items()}
    print(json.dumps({"seconds": seconds, "results": numbers}))
