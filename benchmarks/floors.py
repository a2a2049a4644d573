"""Says how far each compiled workload is from its floor.

The floor is the eager program's operations over the rate of a large product, or the bytes of its
inputs and outputs over the rate of a large copy, whichever takes longer.
"""

import functools

from compare import leaves
from products import product
from scaling import WORKLOADS
from timing import seconds_per_call

import taper

SIDE = 1024


def main() -> None:
    rates = {}
    for dtype in (taper.float32, taper.float64):
        multiply = product(taper, 8 * dtype.itemsize, (SIDE, SIDE), (SIDE, SIDE))
        rates[dtype] = 2 * SIDE**3 / seconds_per_call(multiply, 1)
        print(f"{dtype}: {rates[dtype] / 1e9:.0f} GFLOP/s")
    source, target = (taper.ones(32 * SIDE**2) for _ in range(2))
    bandwidth = 2 * source.nbytes / seconds_per_call(lambda: target.copy_(source), 1)
    print(f"Memory: {bandwidth / 1e9:.0f} GB/s")
    for name, workload in WORKLOADS.items():
        function, arguments = workload(taper)
        tensors = leaves([arguments, function(*arguments)])
        with taper.FakeTensorMode() as mode:
            function(*arguments)
        moved = sum(x.nbytes for x in tensors)
        floor = max(mode.flops / rates[tensors[0].dtype], moved / bandwidth)
        seconds = seconds_per_call(functools.partial(taper.compile(function), *arguments))
        print(f"{name:>24}: {seconds / floor:6.2f} times {floor * 1e3:.4f} ms", flush=True)


if __name__ == "__main__":
    main()
