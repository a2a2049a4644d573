"""What taper costs apart from arithmetic: calls, compiling, composing transforms and importing."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from timing import readable, seconds_per_call
from workloads import cross_entropy, dense_layers, mlp, normal

import taper


def report(name: str, seconds: float, remark: str = "") -> None:
    print(f"{name:>44} {readable(seconds)} {remark}", flush=True)


def calls() -> None:
    x = taper.ones(4)
    trivial = taper.compile(lambda x: x + 1)
    harness = seconds_per_call(lambda: None)
    report("add of 4 float32", seconds_per_call(lambda: x + x) - harness)
    report("warm call of a compiled x + 1", seconds_per_call(lambda: trivial(x)) - harness)


def compile_times(most_nodes: int) -> None:
    def chain(x: Any, steps: int) -> Any:
        y = x
        for _ in range(steps):
            y = (y * x).sin()
        return y

    x, nodes = taper.ones(8), 10
    taper.compile(taper.cos)(x)
    while nodes <= most_nodes:
        start = time.perf_counter()
        taper.compile(chain)(x, nodes // 2)
        elapsed = time.perf_counter() - start
        report(f"first call, {nodes:,} nodes", elapsed, f"({elapsed / nodes * 1e6:.1f} us a node)")
        nodes *= 10


def against_whole(name: str, composed: Callable[[], object], whole: Callable[[], object]) -> None:
    seconds = seconds_per_call(composed)
    report(name, seconds, f"({seconds / seconds_per_call(whole):.2f} of compiling the whole)")


def compositions() -> None:
    grad, vmap, compile = taper.func.grad, taper.func.vmap, taper.compile
    layers = dense_layers(taper, 784, 256, 256, 10)
    x, targets = normal(taper, 128, 784), normal(taper, 128, 10).softmax(-1)

    def predict(row: Any) -> Any:
        return mlp(taper, layers, row)

    def loss(layers: Any, x: Any, targets: Any) -> Any:
        return cross_entropy(taper, mlp(taper, layers, x), targets)

    def step(layers: Any, x: Any, targets: Any) -> Any:
        gradients = grad(loss)(layers, x, targets)
        return [(w - 0.01 * dw, b - 0.01 * db) for (w, b), (dw, db) in zip(layers, gradients)]

    mapped, whole_map = vmap(compile(predict)), compile(vmap(predict))
    against_whole("vmap(compile(f))", lambda: mapped(x), lambda: whole_map(x))

    given = layers, x, targets
    derived, whole_grad = grad(compile(loss)), compile(grad(loss))
    against_whole("grad(compile(f))", lambda: derived(*given), lambda: whole_grad(*given))

    lazy_layers = [(w.to("lazy"), b.to("lazy")) for w, b in layers]
    lazy_x, lazy_targets, whole_step = x.to("lazy"), targets.to("lazy"), compile(step)

    def lazy_step() -> None:
        lazy_layers[:] = step(lazy_layers, lazy_x, lazy_targets)
        taper.lazy.mark_step()

    against_whole("MLP step on the lazy device", lazy_step, lambda: whole_step(*given))


def import_time() -> None:
    program = (
        "import numpy, time; start = time.perf_counter(); import taper;"
        "print(time.perf_counter() - start)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5)]
    report("import taper, after NumPy", min(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-nodes", type=int, default=100_000)
    options = parser.parse_args()
    calls()
    compile_times(options.most_nodes)
    compositions()
    import_time()


if __name__ == "__main__":
    main()
