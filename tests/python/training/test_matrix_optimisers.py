import pytest

import taper
from taper import optim


def fitted(kind, options, compiles=False):
    w = taper.arange(6.0).view(3, 2).sin().double().requires_grad_()
    b = taper.ones(2).double().requires_grad_()
    optimizer = kind([w] if kind is optim.Muon else [w, b], lr=0.1, **options)
    update = taper.compile(optimizer.step) if compiles else optimizer.step
    for _ in range(5):
        optimizer.zero_grad()
        ((w * b).cumsum(0) - 1).square().sum().backward()
        update()
        optimizer.load_state_dict(optimizer.state_dict())
    return w[0].tolist() + b.tolist()


# PyTorch 2.13's results. Its Muon iterates in bfloat16.
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "expected", "tolerance"),
    [
        (
            optim.Adafactor,
            {"weight_decay": 0.1},
            [0.2915025, 0.9425737, 1.0408085, 0.8575135],
            1e-6,
        ),
        (optim.Muon, {}, [0.44997, 0.76187, 1, 1], 1e-2),
        (
            optim.Muon,
            {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"},
            [0.12783, 0.78663, 1, 1],
            2e-3,
        ),
    ],
)
def test_five_steps_agree_with_pytorch(kind, options, expected, tolerance, compiles):
    assert fitted(kind, options, compiles) == pytest.approx(expected, abs=tolerance)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="Muon: needs matrices"):
        optim.Muon([taper.ones(3)])
    with pytest.raises(ValueError, match="Adafactor: needs d to be at least 1"):
        optim.Adafactor([taper.ones(3)], d=0.5)
