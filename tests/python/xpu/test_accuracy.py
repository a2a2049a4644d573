"""A device cannot look at a sum before it goes on, so it takes the careful steps."""

import pytest

import taper


@pytest.mark.parametrize("scale", [2.0**80, 2.0**-80])
@pytest.mark.parametrize(
    "function",
    [taper.norm, taper.std, lambda x: taper.nn.functional.layer_norm(x, x.shape, eps=0)],
)
def test_sums_of_squares_are_rescaled(function, scale):
    x = taper.randn(50) * scale
    assert taper.allclose(function(x.to("xpu")).cpu(), function(x), rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", [taper.float16, taper.bfloat16])
def test_16_bit_floats_accumulate_in_float32(dtype):
    x = taper.ones(4096, dtype=dtype, device="xpu")
    assert x[:2].index_add(0, x.long(), x).tolist() == [1, 4096]
    assert taper.func.grad(lambda x: x.as_strided((4096,), (0,)).sum())(x[:1]).item() == 4096
