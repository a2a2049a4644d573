"""What the Python examples share: their options, a progress line, and Fashion-MNIST.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
"""

import argparse
import gzip
import math
import os
import struct
from pathlib import Path

import numpy as np

import taper

GARMENTS = "T-shirt Trouser Pullover Dress Coat Sandal Shirt Sneaker Bag Boot".split()


def parse_options(description: str | None) -> argparse.Namespace:
    """The command line's options. It makes the folder for pictures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a short run, as a check")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the folder for pictures")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def show_progress(done: int, total: int, loss: taper.Tensor) -> None:
    """Rewrites one line, now and then."""
    if done % 20 == 0 or done == total:
        print(
            f"\rstep {done}/{total}  loss {loss.item():<9.3g}",
            end="\n" * (done == total),
            flush=True,
        )


def _read_idx(name: str, limit: int | None) -> taper.Tensor:
    path = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"), name)
    if not path.exists():
        raise SystemExit(f"no {path}. Install dataset-fashion-mnist, or set FASHION_MNIST")
    with gzip.open(path) as file:
        rank = file.read(4)[3]
        count, *shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        elements = file.read(min(count, limit or count) * math.prod(shape))
    return taper.tensor(np.frombuffer(elements, np.uint8).reshape(-1, *shape))


def load_fashion(
    part: str, device: str, limit: int | None = None
) -> tuple[taper.Tensor, taper.Tensor]:
    """The images of "train" or "t10k", as [count, 28, 28] about zero, and their labels."""
    images = _read_idx(f"{part}-images-idx3-ubyte.gz", limit).to(device)
    return images / 255 - 0.25, _read_idx(f"{part}-labels-idx1-ubyte.gz", limit).long().to(device)


@taper.no_grad()
def report_accuracy(model: taper.nn.Module, options: argparse.Namespace) -> None:
    """Prints how many of the test images the model gets right."""
    images, labels = load_fashion("t10k", options.device, 1000 if options.quick else None)
    guesses = taper.cat([model.eval()(batch).argmax(1) for batch in images.split(500)])
    print(f"test accuracy {(guesses == labels).float().mean().item():.1%}")
