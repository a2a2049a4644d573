"""Times several libraries in short turns, so that a slow spell of the host meets them all.

Each contender is a process of its own, and its threads get time to fall asleep after each turn. A
case is an expression that gives the function to time. It sees the library as `t`, and the names
of one module of this folder.
"""

import importlib
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

BATCH_SECONDS = 0.0001
TURN_SECONDS = 0.01
PAUSE_SECONDS = 0.015


class Contender:
    def __init__(
        self, python: str, library: str, module: str, environment: Mapping[str, str] | None = None
    ) -> None:
        self._process = subprocess.Popen(
            [python, __file__, library, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(environment or {})},
        )

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def take_turn(self, case: str = "") -> float:
        """Seconds per call of `case`, which is by default the last one."""
        assert self._process.stdin and self._process.stdout
        print(case, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self._process.args!r} ended during {case or 'a turn'}")
        time.sleep(PAUSE_SECONDS)
        return float(answer)


def best_times(contenders: Sequence[Contender], cases: Sequence[str], rounds: int) -> list[float]:
    """Each contender's seconds per call of its case, in its best turn."""
    turns = [[each.take_turn(case) for each, case in zip(contenders, cases)]]
    turns += [[each.take_turn() for each in contenders] for _ in range(rounds - 1)]
    return [min(times) for times in zip(*turns)]


def import_library(name: str) -> Any:
    return importlib.import_module("jax_names" if name == "jax" else name)


def seconds_in_turn(function: Callable[[], object]) -> float:
    """The median over short batches of calls, which a pause of the host does not move."""
    # The first call wakes the threads and fills the caches, unless it is a long one.
    seconds = time_batch(function, 1)
    if seconds > 4 * TURN_SECONDS:
        return seconds
    calls = math.ceil(BATCH_SECONDS / time_batch(function, 1))
    times: list[float] = []
    while len(times) < 3 or sum(times) * calls < TURN_SECONDS:
        times.append(time_batch(function, calls))
    return statistics.median(times)


def time_batch(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def serve(library: str, module: str) -> None:
    names = {**vars(importlib.import_module(module)), "t": import_library(library)}
    for line in sys.stdin:
        if line.strip():
            function = eval(line, names)
            function()
        print(seconds_in_turn(function), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
