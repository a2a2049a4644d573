"""Exported modules, run by XLA with nothing of taper's around them."""

import numpy as np
import pytest

import taper
from taper import export, func, nn


def run(text, *tensors):
    from taper.xla import _client

    arrays = [x.contiguous().numpy() for x in tensors]
    buffers = [
        _client.upload(x.reshape(-1).view(np.uint8), x.shape, x.dtype.name, 0) for x in arrays
    ]
    return [taper.tensor(np.array(x)) for x in _client.compile(text, 0).execute(buffers)]


def test_a_module_with_its_weights_and_a_chosen_batch():
    model = nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.MaxPool2d(2), nn.GELU()).eval()
    program = export.export(
        model, (taper.randn(2, 2, 6, 6),), dynamic_shapes=[{0: export.Dim("n")}]
    )
    x = taper.randn(5, 2, 6, 6)
    text = export.to_stablehlo(program, sizes={"n": 5})
    assert "stablehlo.convolution" in text
    taper.testing.assert_close(run(text, x)[0], model(x).detach())
    with pytest.raises(ValueError, match="to_stablehlo.*no dynamic dimension"):
        export.to_stablehlo(program, sizes={"m": 5})


def test_products_sorts_transforms_and_loops_are_xlas_own():
    def f(x):
        total = taper.scan(lambda s, row: ((s + row).tanh(), ()), x[0], x)[0]
        return taper.fft.rfft((x @ total).sort().values).abs().sum()

    x = taper.randn(300, 4, dtype=taper.float64)
    text = export.to_stablehlo(export.export(func.grad(f), (x,)))
    assert all(f'"stablehlo.{name}"' in text for name in ("dot_general", "sort", "fft", "while"))
    assert len(text) < 50_000
    taper.testing.assert_close(run(text, x)[0], func.grad(f)(x))


def test_sizes_and_then_a_flag_follow_the_results():
    x, good, bad = taper.tensor([1.0, -2.0, 3.0]), taper.tensor([-1]), taper.tensor([2])
    text = export.to_stablehlo(export.export(lambda x, i: x[x > 0] * x[x > 0][i], (x, good)))
    padded, size, failed = run(text, x, good)
    assert padded.shape == (3,) and padded[:size].tolist() == [3, 9] and not failed
    assert run(text, x, bad)[-1]


def test_the_gradient_of_a_while_loop_needs_room():
    def f(x):
        return taper.while_loop(lambda s: s < 100, lambda s: (s * s,), (x,))[0]

    program = export.export(func.grad(f), (taper.tensor(2.0),))
    with pytest.raises(NotImplementedError, match="max_iterations"):
        export.to_stablehlo(program)
    text = export.to_stablehlo(program, max_iterations=4)
    assert [x.item() for x in run(text, taper.tensor(2.0))] == [8 * 2**7, False]
    assert run(text, taper.tensor(1.01))[-1]


def test_what_it_cannot_express_names_the_operator_and_the_line():
    program = export.export(lambda a: taper.linalg.eigvals(a), (taper.eye(3),))
    with pytest.raises(NotImplementedError, match=r"eigvals.*test_stablehlo.py.*StableHLO"):
        export.to_stablehlo(program)
