"""Code that looks at a tensor's memory, inside a deferred call."""

import subprocess
import sys

import pytest

import taper
from taper._C import _DeferredCalls

COLLECTIVES = """
import taper
from taper import distributed as dist

def body():
    x = taper.ones(1 << 18)
    y = (x + 1) * 3
    gathered = [taper.empty_like(x)]
    dist.all_gather(gathered, y + 1)
    dist.all_reduce(y)
    return gathered[0].mean().item(), y.mean().item()

dist.init_process_group()
assert taper._C._DeferredCalls().run(body) == (7, 6)
dist.destroy_process_group()
"""


def test_a_collective_gets_the_elements():
    subprocess.run([sys.executable, "-c", COLLECTIVES], check=True, timeout=120)


def test_a_tensor_that_outlives_a_capture_gets_its_elements():
    kept, x = [], taper.ones(1 << 18)

    def f(x):
        kept.append((x + 1) * 3)
        return x + 1

    _DeferredCalls().run(lambda: taper.capture(f, x)(x))
    assert kept[0].mean().item() == 6


def test_a_mean_whose_sum_overflows():
    def body():
        return ((taper.ones(1 << 18) + 2) * 1e38).mean()

    assert _DeferredCalls().run(body).item() == pytest.approx(3e38, rel=1e-5)
