"""What an OpenCL driver is free to do: commit memory late, and run work items in any order."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import taper

pytestmark = pytest.mark.skipif(not taper.xpu.is_available(), reason="there is no OpenCL device")


def loader_path():
    ctypes.CDLL("libOpenCL.so.1")
    return next(word for word in Path("/proc/self/maps").read_text().split() if "libOpenCL" in word)


def test_a_driver_that_is_short_of_memory_gets_the_cache_back(mock_library, run_python):
    program = """
import ctypes, pytest, taper
refuse = ctypes.CDLL("libOpenCL.so.1").refuse
x = taper.ones(100, device="xpu")
for name, work, expected in [
    (b"clEnqueueNDRangeKernel", lambda: x + x, 200),
    (b"clEnqueueCopyBuffer", lambda: taper.ones(100).to("xpu"), 100),
    (b"clEnqueueFillBuffer", lambda: taper.ones(1).to("xpu"), 1),
    (b"clEnqueueReadBuffer", lambda: x, 100),
    (b"clCreateBuffer", lambda: taper.ones(5000).to("xpu"), 5000),
    (b"clCreateBuffer", lambda: x.copy_(taper.ones(100)), 100),
]:
    taper.empty(1 << 20, device="xpu")
    assert taper.xpu.memory_reserved() >= 4 << 20
    refuse(name)
    assert work().cpu().sum() == expected, name
    assert taper.xpu.memory_reserved() < 1 << 20, name

taper.xpu.empty_cache()
refuse(b"clEnqueueNDRangeKernel")
with pytest.raises(taper.OutOfMemoryError, match="start a kernel"):
    x.add_(x)

taper.empty(1 << 20, device="xpu")
refuse(b"clFinish")
with pytest.raises(taper.OutOfMemoryError):
    taper.xpu.synchronize()
assert taper.xpu.memory_reserved() < 1 << 20
assert x.sum().item() == 100
"""
    environment = mock_library("mock_opencl.cpp", "libOpenCL.so.1", LOADER=f'"{loader_path()}"')
    run_python(program, POCL_WORK_GROUP_SPECIALIZATION="0", **environment)


@pytest.mark.parametrize("targets", [1, 7, 3000])
def test_a_scatter_adds_in_the_order_of_its_indices(targets):
    index, terms = taper.randint(targets, (200_000,)), taper.randn(200_000).mul(4).exp()
    expected = taper.zeros(targets)
    np.add.at(expected.numpy(), index.numpy(), terms.numpy())
    for _ in range(5):
        total = taper.zeros(targets, device="xpu").index_add(0, index.to("xpu"), terms.to("xpu"))
        assert taper.equal(total.cpu(), expected)
