"""ResNet-18 and GPT-2 in eager, loaded from a file, and under ONNX Runtime, with dynamic sizes.

GPT-2 has its published weights, which examples/gpt2.py downloads. ResNet-18 has random ones.
"""

import argparse
import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime
from timing import seconds_per_call

import taper
from taper import Tensor, export, nn


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normed(before, after, 3, stride), nn.ReLU(), *normed(after, after, 3, 1)
        )
        self.skip = nn.Sequential(*(normed(before, after, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return taper.relu(self.body(x) + self.skip(x))


def normed(before: int, after: int, side: int, stride: int) -> tuple[nn.Module, ...]:
    return nn.Conv2d(before, after, side, stride, side // 2, bias=False), nn.BatchNorm2d(after)


def resnet18(width: int = 64) -> nn.Module:
    layers = [*normed(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage in range(4):
        wide = width << stage
        layers += Residual(max(wide // 2, width), wide, 2 if stage else 1), Residual(wide, wide, 1)
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 1000)
    ).eval()


def gpt2(name: str) -> Callable[[Tensor], Tensor]:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
    model = importlib.import_module("gpt2").GPT2(name)
    return lambda tokens: model.logits(tokens, {})


@taper.no_grad()
def report(name: str, model: Callable[[Tensor], Tensor], inputs: list[Tensor]) -> None:
    """Exports for the first input, checks all of them, and times the last."""
    shapes, x = [{0: export.Dim("n")}], inputs[-1]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        taper.onnx.export(
            model, (inputs[0],), f"{folder}/m.onnx", input_names=["x"], dynamic_shapes=shapes
        )
        seconds = time.perf_counter() - start
        session = onnxruntime.InferenceSession(f"{folder}/m.onnx")
        export.save(export.export(model, (inputs[0],), dynamic_shapes=shapes), f"{folder}/m.taper")
        loaded = export.load(f"{folder}/m.taper").module()
    ways = model, loaded, lambda y: taper.from_numpy(session.run(None, {"x": y.numpy()})[0])
    error = max(
        float((way(y) - model(y)).abs().max() / model(y).abs().max())
        for way in ways[1:]
        for y in inputs
    )
    assert error < 1e-4, error
    times = [f"{seconds_per_call(lambda way=way: way(x)) * 1e3:.0f}" for way in ways]  # type: ignore[misc]
    print(f"| {name} | {seconds:.1f} | {' | '.join(times)} | {error:.0e} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpt2", default="openai-community/gpt2", help="a name or a folder")
    print("| Model | To ONNX, s | Eager, ms | Loaded, ms | ONNX Runtime, ms | Relative error |")
    print("| --- " * 6 + "|")
    report("ResNet-18, 4 images", resnet18(), [taper.randn(n, 3, 224, 224) for n in (2, 1, 4)])
    tokens = [taper.randint(50000, (n,)) for n in (8, 1, 64)]
    report("GPT-2, 64 tokens", gpt2(parser.parse_args().gpt2), tokens)
