import pickle

import pytest

import taper
from taper.optim import lr_scheduler as s

CASES = [
    (lambda o: s.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
    (lambda o: s.MultiStepLR(o, [1, 4, 4], 0.5), [1, 0.5, 0.5, 0.5, 0.125, 0.125]),
    (lambda o: s.ExponentialLR(o, 2), [1, 2, 4, 8, 16, 32]),
    (lambda o: s.ConstantLR(o, 0.5, 3), [0.5, 0.5, 0.5, 1, 1, 1]),
    (lambda o: s.ConstantLR(o, 0, 3), [0, 0, 0, 1, 1, 1]),
    (lambda o: s.LinearLR(o, 0.2, 1, 4), [0.2, 0.4, 0.6, 0.8, 1, 1]),
    (lambda o: s.PolynomialLR(o, 4, 2), [1, 9 / 16, 1 / 4, 1 / 16, 0, 0]),
    (lambda o: s.CosineAnnealingLR(o, 3, 0.2), [1, 0.8, 0.4, 0.2, 0.4, 0.8]),
    (lambda o: s.CosineAnnealingWarmRestarts(o, 1, 3), [1, 1, 0.75, 0.25, 1, 0.96984631]),
    (lambda o: s.LambdaLR(o, lambda epoch: epoch), [0, 1, 2, 3, 4, 5]),
    (lambda o: s.MultiplicativeLR(o, lambda epoch: epoch), [1, 1, 2, 6, 24, 120]),
    (lambda o: s.CyclicLR(o, 1, 5, 1, 2, "triangular2"), [1, 5, 3, 1, 3, 2]),
    (
        lambda o: s.OneCycleLR(
            o, 6, 6, pct_start=0.5, anneal_strategy="linear", div_factor=2, final_div_factor=1
        ),
        [3, 4.5, 6, 5, 4, 3],
    ),
    (
        lambda o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 2), s.StepLR(o, 3, 3)]),
        [0.5, 0.5, 1, 3, 3, 3],
    ),
    (
        lambda o: s.SequentialLR(o, [s.LinearLR(o, 0.5, 1, 2), s.ExponentialLR(o, 2)], [2]),
        [0.5, 0.75, 1, 2, 4, 8],
    ),
]


def sgd(lr=1.0):
    return taper.optim.SGD([taper.ones(1, requires_grad=True)], lr=lr, momentum=0.5)


@pytest.mark.parametrize(("make", "expected"), CASES)
@pytest.mark.parametrize("number", [float, taper.tensor])
def test_rates_with_a_restart_from_a_checkpoint(make, expected, number):
    optimiser = sgd(number(1.0))
    scheduler, rates = make(optimiser), []
    for step in range(6):
        if step == 3:
            saved = pickle.loads(pickle.dumps([optimiser.state_dict(), scheduler.state_dict()]))
            optimiser = sgd()
            scheduler = make(optimiser)
            optimiser.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
        rates.append(float(optimiser.param_groups[0]["lr"]))
        assert scheduler.get_last_lr() == rates[-1:]
        scheduler.step()
    assert rates == pytest.approx(expected, abs=1e-6)


def test_jumping_to_an_epoch():
    for scheduler, epoch, rate in [
        (s.StepLR(sgd(), 2, 0.5), 7, 0.125),
        (s.CosineAnnealingWarmRestarts(sgd(), 1, 3), 2.5, 0.5),
    ]:
        scheduler.step(epoch)
        assert scheduler.get_last_lr() == pytest.approx([rate])


def test_plateau_waits_cools_down_and_has_a_floor():
    scheduler = s.ReduceLROnPlateau(sgd(), factor=0.5, patience=1, cooldown=1, min_lr=0.3)
    rates = []
    for loss in (3, 2, 2, 2, 2, 2, 2):
        scheduler.step(taper.tensor(float(loss), requires_grad=True))
        rates += scheduler.get_last_lr()
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.3]


@pytest.mark.parametrize(
    "make",
    [
        lambda o: s.StepLR(o, 0),
        lambda o: s.LambdaLR(o, [abs, abs]),
        lambda o: s.OneCycleLR(o, 1, epochs=3),
        lambda o: s.CyclicLR(o, 0, 1, mode="square"),
        lambda o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]),
        lambda o: s.ChainedScheduler([s.StepLR(o, 1), s.StepLR(sgd(), 1)]),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ValueError, match="needs"):
        make(sgd())
