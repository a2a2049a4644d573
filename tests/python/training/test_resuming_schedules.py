"""A schedule goes on as if it had never stopped, however it is resumed."""

import copy

import pytest

import taper
from taper.optim import lr_scheduler as s
from taper.optim.swa_utils import SWALR

STEPS = 9


def stages(o, **at):
    first = s.OneCycleLR(o, 2, 4, pct_start=0.5)
    later = s.ChainedScheduler([s.ExponentialLR(o, 0.9), s.StepLR(o, 2, 0.5)])
    inner = s.SequentialLR(o, [s.CosineAnnealingWarmRestarts(o, 1, 2), later], [2])
    return s.SequentialLR(o, [first, inner], [3], **at)


SCHEDULES = {
    "step": lambda o, **at: s.StepLR(o, 2, 0.5, **at),
    "multi-step": lambda o, **at: s.MultiStepLR(o, [0, 3, 3, 5], 0.5, **at),
    "exponential": lambda o, **at: s.ExponentialLR(o, 0.8, **at),
    "constant": lambda o, **at: s.ConstantLR(o, 0.25, 4, **at),
    "zero": lambda o, **at: s.ConstantLR(o, 0, 4, **at),
    "linear": lambda o, **at: s.LinearLR(o, 0.1, total_iters=6, **at),
    "polynomial": lambda o, **at: s.PolynomialLR(o, 7, 2, **at),
    "cosine": lambda o, **at: s.CosineAnnealingLR(o, 5, 0.1, **at),
    "restarts": lambda o, **at: s.CosineAnnealingWarmRestarts(o, 2, 2, **at),
    "lambda": lambda o, **at: s.LambdaLR(o, lambda epoch: epoch / 4, **at),
    "multiplicative": lambda o, **at: s.MultiplicativeLR(o, lambda epoch: 1 / (1 + epoch), **at),
    "cyclic": lambda o, **at: s.CyclicLR(o, 0.1, 2, 2, **at),
    "one-cycle": lambda o, **at: s.OneCycleLR(o, 2, STEPS + 1, **at),
    "stages": stages,
    "swa": lambda o, **at: SWALR(o, 0.1, 6, **at),
}


def sgd(lr=1.0):
    return taper.optim.SGD([taper.ones(1, requires_grad=True)], lr=lr, momentum=0.5)


def adam():
    return taper.optim.Adam([taper.ones(1, requires_grad=True)], lr=1.0)


def run(optimiser, schedulers, steps):
    seen = []
    for _ in range(steps):
        group = optimiser.param_groups[0]
        seen += [float(group["lr"]), group.get("momentum") or group["betas"][0]]
        for scheduler in schedulers:
            scheduler.step(*[1.0] * isinstance(scheduler, s.ReduceLROnPlateau))
    return seen


def interrupted(new, make, stop):
    """The states at the stop, and what an unbroken run goes on to do."""
    optimiser = new()
    schedulers = make(optimiser)
    run(optimiser, schedulers, stop)
    states = copy.deepcopy([part.state_dict() for part in (optimiser, *schedulers)])
    return states, pytest.approx(run(optimiser, schedulers, STEPS - stop), abs=1e-6)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("order", ["mos", "mso", "oms", "ms"])
@pytest.mark.parametrize("new", [sgd, adam, lambda: sgd(taper.tensor(1.0))])
def test_any_order_of_making_and_loading(name, order, new):
    """m makes the scheduler, and o and s load the optimiser and the scheduler."""
    for stop in range(STEPS):
        states, rest = interrupted(new, lambda o: [SCHEDULES[name](o)], stop)
        optimiser = new()
        for action in order:
            if action == "m":
                scheduler = SCHEDULES[name](optimiser)
            else:
                (scheduler if action == "s" else optimiser).load_state_dict(states[action == "s"])
        assert run(optimiser, [scheduler], STEPS - stop) == rest


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("optimiser_first", [False, True])
def test_several_schedulers_of_one_optimiser(backwards, optimiser_first):
    def make(o):
        return [s.LinearLR(o, 0.1), s.ConstantLR(o), s.ReduceLROnPlateau(o, patience=1)]

    states, rest = interrupted(sgd, make, 4)
    optimiser = sgd()
    if optimiser_first:
        optimiser.load_state_dict(states[0])
    schedulers = make(optimiser)
    if not optimiser_first:
        optimiser.load_state_dict(states[0])
    for scheduler, state in list(zip(schedulers, states[1:]))[:: -1 if backwards else 1]:
        scheduler.load_state_dict(state)
    assert run(optimiser, schedulers, STEPS - 4) == rest


@pytest.mark.parametrize("order", ["moes", "oems", "omes"])
def test_a_rate_that_was_set_by_hand_stays(order):
    """e edits the rate."""
    states, _ = interrupted(sgd, lambda o: [s.StepLR(o, 2)], 3)
    optimiser = sgd()
    for action in order:
        if action == "m":
            scheduler = s.StepLR(optimiser, 2)
        elif action == "e":
            optimiser.param_groups[0]["lr"] = 7.0
        else:
            (scheduler if action == "s" else optimiser).load_state_dict(states[action == "s"])
    assert run(optimiser, [scheduler], 2)[::2] == pytest.approx([7, 0.7])


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_by_last_epoch(name):
    for stop in range(1, STEPS):
        states, rest = interrupted(sgd, lambda o: [SCHEDULES[name](o)], stop)
        loaded, new = sgd(), sgd()
        loaded.load_state_dict(states[0])
        new.param_groups[0]["initial_lr"] = 1.0
        # SWALR starts from the present rate, whatever the initial one was.
        for optimiser in [loaded] if name == "swa" else [loaded, new]:
            scheduler = SCHEDULES[name](optimiser, last_epoch=stop - 1)
            assert run(optimiser, [scheduler], STEPS - stop) == rest


def test_a_stage_may_be_empty():
    o = sgd()
    schedule = s.SequentialLR(o, [s.ConstantLR(o, 0.1), s.ExponentialLR(o, 0.5)], [0])
    assert run(o, [schedule], 3)[::2] == [1, 0.5, 0.25]
