"""Measures what the workloads cost: peak memory beside PyTorch, more input, and more threads.

Peak memory is the growth of a new process's resident size over three calls, which needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import more_workloads
import workloads
from timing import add_peer_option, installed
from turns import Contender, best_times, import_library

WORKLOADS = {each.__name__: each for each in [*workloads.ALL, *more_workloads.ALL]}
# The arguments whose first axis counts independent examples.
BATCHED = {
    "arm_jacobian": [0],
    "pinn_gradient": [1],
    "clipped_gradients": [1, 2],
    "soft_margin_gradient": [0, 1],
    "conv3d_per_example": [1],
    "mlp_gradient": [1, 2],
    "recurrent_per_example": [1],
    "distance_gradient": [0],
    "camera_jacobian": [0, 1],
    "element_hessians": [0, 1],
}
MODES = ("eager", "compiled")


def work(t: Any, name: str, mode: str, copies: int = 1) -> Callable[[], object]:
    function, arguments = WORKLOADS[name](t)
    repeated = BATCHED[name] if copies > 1 else []
    given = [t.cat([x] * copies) if i in repeated else x for i, x in enumerate(arguments)]
    function = t.compile(function) if mode == "compiled" else function
    return lambda: function(*given)


def megabytes(field: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def print_growth(library: str, name: str, mode: str, copies: str) -> None:
    t = import_library(library)
    # The first call of any function loads code, which is not the workload's doing.
    trivial = t.func.vmap(t.func.grad(t.sum))
    (t.compile(trivial) if mode == "compiled" else trivial)(t.ones(2, 2))
    function = work(t, name, mode, int(copies))
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    for _ in range(3):
        function()
    print(megabytes("VmHWM") - before)


def growth(python: str, library: str, name: str, mode: str, copies: int = 1) -> float:
    command = [python, __file__, "--growth", library, name, mode, str(copies)]
    return float(subprocess.check_output(command))


def ours(threads: int | None = None) -> Contender:
    environment = {"OMP_NUM_THREADS": str(threads)} if threads else None
    return Contender(sys.executable, "taper", "scaling", environment)


def report(name: str, *figures: float) -> None:
    print(f"{name:>24}", *(f"{figure:9.2f}" for figure in figures), flush=True)


def compare_memory(names: list[str], torch: str) -> None:
    peers = [torch] if installed(torch, "torch") else []
    print("Peak memory in MiB: eager, compiled, and eager PyTorch")
    for name in names:
        own = [growth(sys.executable, "taper", name, mode) for mode in MODES]
        report(name, *own, *(growth(python, "torch", name, "eager") for python in peers))


def compare_sizes(names: list[str]) -> None:
    print("The cost of ten times the input: eager and compiled time, then memory")
    with ours() as small, ours() as large:
        for name in filter(BATCHED.__contains__, names):
            times, memory = [], []
            for mode in MODES:
                cases = [f"work(t, {name!r}, {mode!r}, {copies})" for copies in (1, 10)]
                one, ten = best_times([small, large], cases, rounds=4)
                times.append(ten / one)
                one, ten = (growth(sys.executable, "taper", name, mode, n) for n in (1, 10))
                memory.append(ten / one)
            report(name, *times, *memory)


def compare_threads(names: list[str]) -> None:
    print(f"The speed of {os.cpu_count()} threads over one: eager, compiled")
    with ours(1) as one, ours(os.cpu_count()) as many:
        for name in names:
            cases = ([f"work(t, {name!r}, {mode!r})"] * 2 for mode in MODES)
            pairs = [best_times([one, many], case, rounds=8) for case in cases]
            report(name, *(alone / together for alone, together in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    parser.add_argument("--only", default="", help="a pattern for the workloads' names")
    parser.add_argument("--part", choices=["memory", "sizes", "threads"])
    parser.add_argument("--growth", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.growth:
        return print_growth(*options.growth)
    names = [name for name in WORKLOADS if re.search(options.only, name)]
    if options.part in (None, "memory"):
        compare_memory(names, options.torch)
    if options.part in (None, "sizes"):
        compare_sizes(names)
    if options.part in (None, "threads"):
        compare_threads(names)


if __name__ == "__main__":
    main()
