"""Time the workloads on a device, eager and compiled, beside the same on the CPU.

A time includes waiting for the device. Results must agree with the CPU's before they count.
"""

import argparse
import functools
import re
import statistics
import time
from typing import Any

import numpy as np
import workloads
from compare import leaves

import taper


class OnDevice:
    """taper, except that a workload's data goes to the device."""

    def __init__(self, device: str) -> None:
        self.from_numpy = lambda array: taper.from_numpy(array).to(device)

    def __getattr__(self, name: str) -> Any:
        return getattr(taper, name)


def measure(workload: Any, device: str, compiled: bool) -> tuple[float, Any]:
    """The median time of a call in milliseconds, and its result."""
    with taper.device(device):
        function, arguments = workload(OnDevice(device))
        call = functools.partial(taper.compile(function) if compiled else function, *arguments)
        result = np.concatenate([x.numpy(force=True).ravel() for x in leaves(call())])
        times: list[float] = []
        while len(times) < 3 or sum(times) < 0.5:
            start = time.perf_counter()
            call()
            if device != "cpu":
                taper.xpu.synchronize(device)
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*", help="the workloads to run")
    parser.add_argument("--device", default="xpu")
    options = parser.parse_args()
    print(f"Milliseconds on {taper.xpu.get_device_name(options.device)}")
    print(f"{'':28}{'cpu':>10}{'compiled':>10}{options.device:>10}{'compiled':>10}")
    all_agree = True
    for workload in workloads.ALL:
        if not re.search(options.pattern, name := workload.__name__):
            continue
        runs = [
            measure(workload, device, mode)
            for device in ("cpu", options.device)
            for mode in (False, True)
        ]
        want = runs[0][1]
        agrees = [np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want) for _, got in runs]
        cells = [f"{ms:10.2f}" if ok else f"{'wrong':>10}" for (ms, _), ok in zip(runs, agrees)]
        print(f"{name:28}{''.join(cells)}", flush=True)
        all_agree = all_agree and all(agrees)
    if not all_agree:
        raise SystemExit("A result differs from the CPU's")


if __name__ == "__main__":
    main()
