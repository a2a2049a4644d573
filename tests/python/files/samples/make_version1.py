"""Writes version1.pt. Only taper 0.1.0 writes that version, so the file is never made again."""

import collections
import pathlib

import numpy as np

import taper

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def plain():
    return {
        "numbers": [None, True, 2**70, -0.5, float("inf"), 1 + 2j],
        "text": ("naïve 数", b"\x00\xff"),
        (1, 2): [{3}, frozenset([4]), collections.Counter("aab")],
        "ordered": collections.OrderedDict(b=1, a=2),
        "types": [taper.float16, taper.device("cpu"), taper.Size([2, 3])],
        "numpy": [np.eye(2, dtype="uint32"), np.float32(1.5)],
    }


def tensors():
    return {name: taper.arange(6).view(2, 3).T.to(getattr(taper, name)) for name in DTYPES.split()}


def training():
    weight = taper.nn.Parameter(taper.ones(2))
    optimizer = taper.optim.Adam([weight], lr=0.1)
    return weight, optimizer, taper.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=9)


def train(weight, optimizer, scheduler, steps):
    for _ in range(steps):
        weight.grad = weight.detach().cos()
        optimizer.step()
        scheduler.step()


if __name__ == "__main__":
    weight, optimizer, scheduler = training()
    train(weight, optimizer, scheduler, 3)
    state = {"plain": plain(), "tensors": tensors(), "tied": [weight, weight, weight.detach()]}
    state |= {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    taper.save(state, pathlib.Path(__file__).with_name("version1.pt"))
