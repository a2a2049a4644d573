"""Time taper beside PyTorch and JAX on the same work, each in its own process, in turns.

Ratios are the peer's time over taper's, so more is better. Results must agree before they count.
A peer that is not installed is skipped. With `--device`, taper works there, and the peers on the
accelerator that they find, if any. A time includes waiting for the device.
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
from collections.abc import Callable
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
    flat = np.concatenate(
        [
            np.asarray(x.cpu() if hasattr(x, "cpu") else x, np.float64).ravel()
            for x in leaves(result)
        ]
    )
    return (np.random.default_rng(0).standard_normal((4, flat.size)) @ flat).tolist()


class OnDevice:
    """A library, except that its tensors are made on a device."""

    def __init__(self, library: Any, device: str) -> None:
        self._library = library
        if library.__name__ == "taper":
            self.where = library.xla.platform() if device == "xla" else device
            self.wait = getattr(library, device).synchronize
        elif library.__name__ == "torch" and library.accelerator.is_available():
            self.where = device = library.accelerator.current_accelerator().type
            self.wait = library.accelerator.synchronize
        else:
            self.where = library.func.default_backend() if library.__name__ != "torch" else "cpu"
            self.wait = lambda: None
            return
        library.set_default_device(device)
        self.from_numpy = lambda array: library.from_numpy(array).to(device)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def waiting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (function(*arguments), self.wait())[0]


def measure(module: ModuleType, device: str | None, workload: str, library: str, mode: str) -> None:
    """One contender on one workload. Calls alternate between two inputs."""
    t = import_library(library)
    device = None if mode == "cpu" else device
    t = OnDevice(t, device) if device else t
    function, arguments = getattr(module, workload)(t)
    inputs = [arguments, scaled(arguments, 1.01)]
    if device:
        t.wait()
    start = time.perf_counter()
    function = t.compile(function) if mode == "compiled" else function
    function = t.waiting(function) if device else function
    function(*inputs[0])
    first = time.perf_counter() - start
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < 6 or time.perf_counter() - start < 0.5:
        before = time.perf_counter()
        function(*inputs[len(times) % 2])
        times.append(time.perf_counter() - before)
    answer = fingerprint(function(*inputs[1]))
    found = {"first": first, "call": statistics.median(times), "answer": answer}
    print(json.dumps(found | {"where": t.where if device else ""}))


def contend(python: str, options: argparse.Namespace, workload: str, name: str) -> Found | None:
    command = [python, __file__, "--workloads", options.workloads]
    command += [*(["--device", options.device] if options.device else []), "--measure", workload]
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
        f"{name}{found['where'] and ' on '}{found['where']} {found['call'] * 1e3:.3f}"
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
        "over jax.jit": ratio(["jax compiled"], "taper compiled", "call"),
        "compiled": ratio([c for c in contenders if "taper" not in c], "taper compiled", "call"),
        "first_call": ratio(["jax compiled"], "taper compiled", "first"),
    }
    return {key: value for key, value in found.items() if value is not None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    add_peer_option(parser, "jax")
    parser.add_argument("--inductor", action="store_true", help="add torch.compile (slow to start)")
    parser.add_argument("--device", choices=["xla", "xpu"], help="where taper works")
    parser.add_argument("--only", default=".*")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--workloads", default="workloads", help="the module to take work from")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    module = importlib.import_module(options.workloads)
    if options.measure:
        return measure(module, options.device, *options.measure)
    # The first contender's result is the one that the others must give.
    contenders = {"taper cpu": sys.executable} if options.device else {}
    if installed(options.torch, "torch"):
        contenders["torch eager"] = options.torch
        if options.inductor:
            contenders["torch compiled"] = options.torch
    if installed(options.jax, "jax"):
        contenders["jax compiled"] = options.jax
    contenders |= {"taper eager": sys.executable, "taper compiled": sys.executable}
    names = [w.__name__ for w in module.ALL if re.search(options.only, w.__name__)]
    results = [compare(options, contenders, name) for name in names]
    rows = [ratios(best, contenders) for best in results]
    for key in dict.fromkeys(key for row in rows for key in row):
        column = [row[key] for row in rows if key in row]
        mean = statistics.geometric_mean(column) if all(column) else 0
        print(f"{key:>21}: geomean {mean:.2f}, worst {min(column):.2f}")
    if any(name not in best for best in results for name in contenders if "taper" in name):
        raise SystemExit("taper failed, or gave a different result")


if __name__ == "__main__":
    main()
