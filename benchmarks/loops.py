"""Long loops: the first compiled call, the calls after it, and the memory of a gradient.

    python benchmarks/loops.py

Each case runs in a process of its own. Memory is the growth of the peak resident size.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import taper
from taper import func, nn

STEPS = 100_000
# A function, its argument, and the bytes that reverse mode needs to keep.
Case = tuple[Callable[[taper.Tensor], Any], taper.Tensor, int]


def chain(checkpoint: bool = False) -> Case:
    """The gradient through a chain of 32 pendulums. Each step's angles are the residuals."""

    def energy(stiffness: taper.Tensor) -> taper.Tensor:
        def step(state: Any, _: None) -> Any:
            angle, speed = state
            speed = speed - 1e-4 * (angle.sin() + stiffness)
            return (angle + 1e-4 * speed, speed), ()

        start = taper.ones_like(stiffness), taper.zeros_like(stiffness)
        return taper.scan(step, start, length=STEPS, checkpoint=checkpoint)[0][0].square().sum()

    return func.grad(energy), taper.rand(32, dtype=taper.float64), STEPS * 32 * 8


def decay() -> Case:
    """The gradient through a scalar equation in three parameters."""

    def total(p: taper.Tensor) -> taper.Tensor:
        def step(x: taper.Tensor, _: None) -> Any:
            return x + 1e-4 * (p[0] * x.sin() - p[1] * x + p[2]), ()

        return taper.scan(step, p[0], length=STEPS)[0]

    return func.grad(total), taper.rand(3, dtype=taper.float64), STEPS * 2 * 8


def lstm(gradient: bool = False) -> Case:
    """An LSTM of 64 units over 4,096 steps of 4 sequences."""
    model = nn.LSTM(32, 64).requires_grad_(gradient)

    def run(x: taper.Tensor) -> Any:
        loss = model(x)[0].square().mean()
        return taper.autograd.grad(loss, list(model.parameters())) if gradient else loss

    return run, taper.randn(4096, 4, 32), gradient * 4096 * 4 * 64 * 7 * 4


CASES: dict[str, Callable[[], Case]] = {
    "decay": decay,
    "chain": chain,
    "chain, checkpoint": lambda: chain(checkpoint=True),
    "lstm": lstm,
    "lstm, gradient": lambda: lstm(gradient=True),
}


def milliseconds(function: Callable[[taper.Tensor], Any], argument: taper.Tensor) -> float:
    """The time of one call."""
    start = time.perf_counter()
    function(argument)
    return 1e3 * (time.perf_counter() - start)


def peak_bytes() -> int:
    """The most that the process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(name: str) -> None:
    """Prints one row."""
    function, argument, residuals = CASES[name]()
    compiled, before = taper.compile(function, fullgraph=True), peak_bytes()
    first = milliseconds(compiled, argument)
    memory = peak_bytes() - before
    later = [min(milliseconds(f, argument) for _ in range(3)) for f in (compiled, function)]
    cells = [f"{x:.1f}" for x in (first, *later, memory / 1e6, residuals / 1e6)]
    print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        print("| Loop | First call, ms | Compiled, ms | Eager, ms | Memory, MB | Residuals, MB |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |", flush=True)
        for case in CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
