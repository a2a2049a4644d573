"""Run with TAPER_XPU_FLOAT64=0: operators that would work in float64 agree with the CPU."""

import taper
from taper import nn
from taper.testing import assert_close

F = nn.functional


def ramp(*shape):
    return taper.arange(taper.Size(shape).numel()).reshape(shape) * 0.37 % 5 + 0.1


def cumulative_mean():
    norm = nn.BatchNorm1d(3, momentum=None)
    norm(ramp(4, 3))
    norm(ramp(5, 3))
    return norm.running_mean


CASES = {
    "arange": lambda: taper.arange(0.5, 9, 0.3),
    "linspace": lambda: taper.linspace(-1, 2, 11),
    "linspace of integers": lambda: taper.linspace(0, 2**40 + 3, 4, dtype=taper.int64),
    "nearest": lambda: F.interpolate(ramp(1, 1, 3001), 4099),
    "nearest by a factor": lambda: F.interpolate(ramp(1, 1, 300), scale_factor=0.1),
    "linear": lambda: F.interpolate(ramp(1, 1, 9), 13, mode="linear"),
    "log2": lambda: ramp(9).log2(),
    "frexp": lambda: taper.frexp(ramp(9) - 2),
    "isclose": lambda: taper.isclose(taper.arange(4), taper.tensor([0, 1, 3, 3])),
    "histc": lambda: taper.histc(ramp(50), 7),
    "exponential_": lambda: taper.empty(99).exponential_(),
    "bernoulli_": lambda: taper.empty(99).bernoulli_(0.3),
    "multinomial": lambda: taper.multinomial(ramp(2, 90) * (ramp(2, 90) > 3), 20, True),
    "poisson": lambda: taper.poisson(ramp(9)),
    "trunc_normal_": lambda: nn.init.trunc_normal_(taper.empty(9)),
    "momentum=None": cumulative_mean,
}

assert not taper.xpu.get_device_properties().has_fp64
for name, case in CASES.items():
    results = []
    for device in ("xpu", "cpu"):
        taper.manual_seed(0)
        with taper.device(device):
            results.append(case())
    assert all(part.device.type == "xpu" for part in results[0]), name
    assert_close(*results, check_device=False, msg=f"{name}: {{}}".format)
