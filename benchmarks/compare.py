"""Time taper beside PyTorch and JAX on the same work, each in its own process, in turns.

Ratios are the peer's time over taper's, so more is better. Results must agree before they count.
A peer that is not installed is skipped.
"""

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from types import ModuleType
from typing import Any

import numpy as np
from timing import add_peer_option, installed
from turns import import_library

# A contender's `first` and `call` times, and its `answer`.
Found = dict[str, Any]


def leaves(x: Any) -> list[Any]:
    return [leaf for v in x for leaf in leaves(v)] if isinstance(x, (list, tuple)) else [x]


def scaled(x: Any, factor: float) -> Any:
    return type(x)(scaled(v, factor) for v in x) if isinstance(x, (list, tuple)) else x * factor


def fingerprint(result: Any) -> Any:
    flat = np.concatenate([np.asarray(x, np.float64).ravel() for x in leaves(result)])
    return (np.random.default_rng(0).standard_normal((4, flat.size)) @ flat).tolist()


def measure(module: ModuleType, workload: str, library: str, mode: str) -> None:
    """One contender on one workload. Calls alternate between two inputs."""
    t = import_library(library)
    function, arguments = getattr(module, workload)(t)
    inputs = [arguments, scaled(arguments, 1.01)]
    start = time.perf_counter()
    function = t.compile(function) if mode == "compiled" else function
    function(*inputs[0])
    first = time.perf_counter() - start
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < 6 or time.perf_counter() - start < 0.5:
        before = time.perf_counter()
        function(*inputs[len(times) % 2])
        times.append(time.perf_counter() - before)
    answer = fingerprint(function(*inputs[1]))
    print(json.dumps({"first": first, "call": statistics.median(times), "answer": answer}))


def contend(python: str, options: argparse.Namespace, workload: str, name: str) -> Found | None:
    command = [python, __file__, "--workloads", options.workloads, "--measure", workload]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        done = subprocess.run(
            command + name.split(), capture_output=True, text=True, env=environment
        )
    if done.returncode:
        print(f"  {name} failed on {workload}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return None
    found: Found = json.loads(done.stdout.splitlines()[-1])
    return found


def compare(
    options: argparse.Namespace, contenders: dict[str, str], workload: str
) -> dict[str, Found]:
    best: dict[str, Found] = {}
    for turn in range(options.rounds):
        for name, python in contenders.items():
            if turn and name == "torch compiled":
                continue
            if found := contend(python, options, workload, name):
                old = best.get(name, found)
                best[name] = found | {key: min(old[key], found[key]) for key in ("first", "call")}
    for name in list(best):
        reference = np.array(next(iter(best.values()))["answer"])
        if not np.linalg.norm(best[name]["answer"] - reference) < 1e-3 * np.linalg.norm(reference):
            print(f"  {name} gives a different result on {workload}", file=sys.stderr)
            del best[name]
    cells = [
        f"{name} {found['call'] * 1e3:.3f}"
        + (f" (first {found['first'] * 1e3:.0f})" if "compiled" in name else "")
        for name, found in best.items()
    ]
    print(f"{workload:>21} ms: " + " | ".join(cells), flush=True)
    return best


def ratios(best: dict[str, Found], contenders: dict[str, str]) -> dict[str, float]:
    """Each ratio that the contenders allow. It is 0 where taper failed."""

    def ratio(peers: list[str], ours: str, key: str) -> float | None:
        theirs = [best[name][key] for name in peers if name in best]
        if not theirs:
            return None
        return min(theirs) / best[ours][key] if ours in best else 0

    found = {
        "eager": ratio(["torch eager"], "taper eager", "call"),
        "compiled": ratio([c for c in contenders if "taper" not in c], "taper compiled", "call"),
        "first_call": ratio(["jax compiled"], "taper compiled", "first"),
    }
    return {key: value for key, value in found.items() if value is not None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    add_peer_option(parser, "jax")
    parser.add_argument("--inductor", action="store_true", help="add torch.compile (slow to start)")
    parser.add_argument("--only", default=".*")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--workloads", default="workloads", help="the module to take work from")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    module = importlib.import_module(options.workloads)
    if options.measure:
        return measure(module, *options.measure)
    contenders = {}
    if installed(options.torch, "torch"):
        contenders["torch eager"] = options.torch
        if options.inductor:
            contenders["torch compiled"] = options.torch
    if installed(options.jax, "jax"):
        contenders["jax compiled"] = options.jax
    contenders |= {"taper eager": sys.executable, "taper compiled": sys.executable}
    names = [w.__name__ for w in module.ALL if re.search(options.only, w.__name__)]
    rows = [ratios(compare(options, contenders, name), contenders) for name in names]
    for key in dict.fromkeys(key for row in rows for key in row):
        column = [row[key] for row in rows if key in row]
        mean = statistics.geometric_mean(column) if all(column) else 0
        print(f"{key:>21}: geomean {mean:.2f}, worst {min(column):.2f}")


if __name__ == "__main__":
    main()
