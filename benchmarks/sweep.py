"""Times common operators beside PyTorch, at a small and a large size, to find the slow ones.

Ratios are PyTorch's time over taper's, so more is better.
"""

import argparse
import importlib
import json
import re
import statistics
import subprocess
import sys
from typing import Any

import numpy as np
from timing import add_peer_option, installed, readable, seconds_per_call

# `x` and `y` are square float32 matrices, and `operands` defines the other names.
EXPRESSIONS = [
    *("x + y", "x * 2", "x / y", "x + row", "x + row[:, None]", "x + y.T", "x > y", "x ** 2"),
    *("positive ** y", "scratch.add_(y, alpha=0.5)", "t.where(mask, x, y)", "x.clamp(-1, 1)"),
    *("x.exp()", "positive.log()", "positive.sqrt()", "x.sin()", "x.tanh()", "x.erf()"),
    *("x.sigmoid()", "x.relu()", "F.gelu(x)", "F.silu(x)", "F.softplus(x)", "F.dropout(x)"),
    *("x.sum()", "x.sum(0)", "x.sum(1)", "x.mean(1)", "x.amax(0)", "x.max(1)", "x.argmax(1)"),
    *("x.var(1)", "x.norm()", "x.logsumexp(1)", "x.cumsum(0)", "x.cumsum(1)", "mask.any(1)"),
    *("x.softmax(0)", "x.softmax(1)", "x.log_softmax(1)", "F.layer_norm(x, row.shape, row, row)"),
    *("F.cross_entropy(x, index)", "F.mse_loss(x, y)", "x.sort(1)", "x.topk(4)", "x.median(1)"),
    *("x.clone()", "x.T.contiguous()", "x.double()", "x.bfloat16()", "x.flip(1)", "x.roll(1, 1)"),
    *("t.cat([x, y], 1)", "t.stack([x, y])", "x.repeat(2, 1)", "x.tril()", "F.pad(x, (1, 1))"),
    *("x[1]", "x[:, 1:]", "x.reshape(-1)", "x[index]", "x[:, index]", "x[mask]", "mask.nonzero()"),
    *("x.gather(1, indices)", "x.scatter_add(1, indices, y)", "x.index_add(0, index, y)"),
    *("x.masked_fill(mask, 0)", "F.embedding(index, x)", "indices.unique()"),
    *("t.zeros_like(x)", "t.rand_like(x)", "t.randn_like(x)"),
    *("x @ y", "x.T @ y", "x @ y.T", "x @ row", "row @ x", "wide @ wide", "tiny @ tiny"),
    *("F.linear(x, y, row)", "t.einsum('ij,ij->i', x, y)", "t.outer(row, row)", "t.cdist(x, y)"),
    *("F.conv2d(images, filters, padding=1)", "F.conv2d(images, filters[:, :1], groups=16)"),
    *("F.max_pool2d(images, 2)", "F.avg_pool2d(images, 2)", "F.group_norm(images, 4)"),
    "F.batch_norm(images, None, None, training=True)",
    "F.interpolate(images, scale_factor=2, mode='bilinear')",
    "F.scaled_dot_product_attention(images, images, images, is_causal=True)",
    *("t.linalg.solve(definite, y)", "t.linalg.cholesky(definite)", "t.fft.rfft(x)"),
]
SIDES = (16, 1024)


def operands(t: Any, side: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, side, side), dtype=np.float32)
    arrays = {
        "x": x,
        "y": y,
        "scratch": x,
        "row": y[0],
        "positive": abs(x) + 0.5,
        "mask": x > 0,
        "wide": x.astype(np.float64),
        "tiny": x.reshape(-1, 4, 4),
        "definite": x @ x.T + side * np.eye(side, dtype=np.float32),
        "index": rng.integers(side, size=side),
        "indices": rng.integers(side, size=(side, side)),
        "images": x.reshape(-1, 16, min(side // 4, 64), min(side // 4, 64)),
        "filters": rng.standard_normal((16, 16, 3, 3), dtype=np.float32),
    }
    tensors = {name: t.from_numpy(array).clone() for name, array in arrays.items()}
    return {"t": t, "F": t.nn.functional, **tensors}


def measure(library: str, expressions: list[str]) -> list[list[float]]:
    """Seconds per call, for each size and expression."""
    t = importlib.import_module(library)
    return [
        [seconds_per_call(eval(f"lambda: {text}", names), 0.05) for text in expressions]
        for names in (operands(t, side) for side in SIDES)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    parser.add_argument("--only", default="", help="a pattern that the expressions must contain")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    expressions = [text for text in EXPRESSIONS if re.search(options.only, text)]
    if options.measure:
        return print(json.dumps(measure(options.measure, expressions)))

    def times(python: str, library: str) -> Any:
        command = [python, __file__, "--measure", library, f"--only={options.only}"]
        return np.array(json.loads(subprocess.check_output(command)))

    ours = times(sys.executable, "taper")
    ratios = times(options.torch, "torch") / ours if installed(options.torch, "torch") else None
    print("".join(f"{f'{side} x {side}':>18}" for side in SIDES))
    for i, text in enumerate(expressions):
        for size in range(len(SIDES)):
            ratio = "" if ratios is None else f"{ratios[size, i]:.2f}x"
            print(f"{readable(ours[size, i])}{ratio:>8}", end="")
        print(f"  {text}")
    for side, column in zip(SIDES, [] if ratios is None else ratios):
        slow = ", ".join(text for text, ratio in zip(expressions, column) if ratio < 0.5)
        mean = statistics.geometric_mean(column)
        print(f"{side} x {side}: geomean {mean:.2f}. Over twice as slow: {slow or 'none'}")


if __name__ == "__main__":
    main()
