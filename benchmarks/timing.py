"""What the benchmarks share: a timer, and finding the libraries to compare with."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable


def seconds_per_call(function: Callable[[], object], budget: float = 0.2) -> float:
    """The mean over the quickest of several batches of calls, which take about `budget` in all."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            function()
        return time.perf_counter() - start

    function()
    count = 1
    while (elapsed := batch(count)) < budget / 10:
        count *= 2
    return min(elapsed, *(batch(count) for _ in range(4))) / count


def readable(seconds: float) -> str:
    """A time with its unit, in ten columns."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:7.2f} {unit:2}"
    return f"{seconds * 1e9:7.0f} ns"


def add_peer_option(parser: argparse.ArgumentParser, peer: str) -> None:
    """Adds `--torch` or `--jax`: the Python that has that library."""
    variable = f"{peer.upper()}_PYTHON"
    parser.add_argument(
        f"--{peer}",
        default=os.environ.get(variable) or sys.executable,
        help=f"a Python with {peer} (default: ${variable}, or this one)",
    )


def installed(python: str, peer: str) -> bool:
    """Whether that Python has the library. Says so if it has not."""
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({peer!r}))"
    found = subprocess.run([python, "-c", probe]).returncode == 0
    if not found:
        print(f"Skipping {peer}. Set {peer.upper()}_PYTHON to a Python that has it.")
    return found
