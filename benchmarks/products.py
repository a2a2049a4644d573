"""Times matrix products, convolutions and attention beside PyTorch.

Ratios are PyTorch's time over taper's, so more is better.
"""

import argparse
import contextlib
import re
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import add_peer_option, installed, readable
from turns import Contender, best_times

Work = Callable[[], object]


def uniform(t: Any, *shape: int, dtype: str = "float32") -> Any:
    values = np.random.default_rng(0).random(shape, dtype=np.float32) - 0.5
    return t.from_numpy(values.astype(dtype)).clone()


def product(t: Any, bits: int, a: tuple[int, ...], b: tuple[int, ...], flip: str = "") -> Work:
    """`flip` names the operands that are stored transposed."""
    x, y = (uniform(t, *shape, dtype=f"float{bits}") for shape in (a, b))
    x = x.mT.contiguous().mT if "a" in flip else x
    y = y.mT.contiguous().mT if "b" in flip else y
    return lambda: x @ y


def gradients(t: Any, function: Callable[..., Any], *inputs: Any) -> Work:
    output = function(*(x.requires_grad_() for x in inputs))
    given = uniform(t, *output.shape)
    return lambda: t.autograd.grad(output, inputs, given, retain_graph=True)


def conv2d(
    t: Any,
    way: str,
    batch: int,
    channels: tuple[int, int],
    side: int,
    window: int,
    stride: int,
    groups: int = 1,
) -> Work:
    def convolve(x: Any, w: Any) -> Any:
        return t.nn.functional.conv2d(x, w, None, stride, window // 2, 1, groups)

    x = uniform(t, batch, channels[0], side, side)
    w = uniform(t, channels[1], channels[0] // groups, window, window)
    return gradients(t, convolve, x, w) if way == "backward" else lambda: convolve(x, w)


def attention(t: Any, way: str, shape: tuple[int, ...], causal: bool) -> Work:
    def attend(q: Any, k: Any, v: Any) -> Any:
        return t.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    inputs = [uniform(t, *shape) for _ in range(3)]
    return gradients(t, attend, *inputs) if way == "backward" else lambda: attend(*inputs)


def product_cases(bits: int) -> dict[str, list[str]]:
    def case(a: tuple[int, ...], b: tuple[int, ...], flip: str = "") -> str:
        return f"product(t, {bits}, {a}, {b}, {flip!r})"

    sides = [4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
    batches = [(4096, 4), (1024, 16), (64, 64), (8, 256)]
    oblong = [(256, 784, 512), (4096, 64, 64), (64, 4096, 64), (8, 1024, 1024), (1000, 300, 10)]
    return {
        f"float{bits} square": [case((n, n), (n, n)) for n in sides],
        f"float{bits} oblong": [case((m, k), (k, n)) for m, k, n in oblong],
        f"float{bits} transposed": [
            case((n, n), (n, n), flip) for n in (64, 256, 1024) for flip in ("a", "b", "ab")
        ],
        f"float{bits} batched": [case((b, n, n), (b, n, n)) for b, n in batches],
        f"float{bits} matrix-vector": [
            case((n, n), (n,), flip) for n in (64, 512, 2048) for flip in ("", "a")
        ],
    }


def layer_cases(way: str) -> dict[str, list[str]]:
    # Channels in and out, the input's side, the window and the stride.
    resnet = [((3, 64), 224, 7, 2), ((64, 64), 56, 3, 1)]
    for width, side in ((128, 28), (256, 14), (512, 7)):
        narrowing = (width // 2, width), 2 * side
        resnet += [(*narrowing, 3, 2), (*narrowing, 1, 2), ((width, width), side, 3, 1)]
    depthwise = [(32, 112, 3, 1), (96, 112, 3, 2), (144, 56, 3, 1), (384, 14, 3, 1), (96, 28, 7, 1)]
    heads = [(8, 4, 128, 32), (4, 12, 256, 64), (1, 8, 2048, 64), (1, 4, 1024, 128)]
    return {
        f"ResNet-18 {way}": [
            f"conv2d(t, {way!r}, {batch}, {', '.join(map(str, layer))})"
            for batch in (1, 8)
            for layer in resnet
        ],
        f"depthwise {way}": [
            f"conv2d(t, {way!r}, 8, {(c, c)}, {side}, {window}, {stride}, {c})"
            for c, side, window, stride in depthwise
        ],
        f"attention {way}": [
            f"attention(t, {way!r}, {shape}, {causal})"
            for shape in heads
            for causal in (False, True)
        ],
    }


GROUPS = product_cases(32) | product_cases(64) | layer_cases("forward") | layer_cases("backward")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    parser.add_argument("--only", default="", help="a pattern for the group's name or the case")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        contenders = [stack.enter_context(Contender(sys.executable, "taper", "products"))]
        if installed(options.torch, "torch"):
            contenders.append(stack.enter_context(Contender(options.torch, "torch", "products")))
        for group, cases in GROUPS.items():
            ratios = []
            for case in cases:
                if not re.search(options.only, f"{group} {case}"):
                    continue
                ours, *theirs = best_times(contenders, [case] * 2, options.rounds)
                ratios += [seconds / ours for seconds in theirs]
                print(readable(ours), *(f"{s / ours:6.2f}x" for s in theirs), case, flush=True)
            if ratios:
                mean = statistics.geometric_mean(ratios)
                print(f"== {group}: geomean {mean:.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
