"""Times several libraries in short turns, so that a slow spell of the host meets them all.

Each contender is a process of its own, and its threads get time to fall asleep after each turn. A
case is an expression that gives the function to time. It sees the library as `t`, and the names
of one module of this folder.
"""

import importlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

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


def serve(library: str, module: str) -> None:
    names = {**vars(importlib.import_module(module)), "t": import_library(library)}
    for line in sys.stdin:
        if line.strip():
            function = eval(line, names)
            function()
        # The first call of a turn wakes the threads and fills the caches, unless it is a long one.
        start = time.perf_counter()
        function()
        seconds = time.perf_counter() - start
        if seconds < 4 * TURN_SECONDS:
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
                for _ in range(calls // 2 + 1):
                    function()
                calls += calls // 2 + 1
            seconds = elapsed / calls
        print(seconds, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
