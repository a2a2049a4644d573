import copy
import math
import pickle

import numpy as np
import pytest

import taper
from taper import optim

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.25, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.6), "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.2}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"eps": 0.01}),
    ("Adamax", {}),
    ("NAdam", {"momentum_decay": 0.3}),
    ("RAdam", {"betas": (0.9, 0.9)}),
    ("ASGD", {"lambd": 0.3, "t0": 3, "weight_decay": 0.1}),
    ("Rprop", {"lr": 0.4, "step_sizes": (0.1, 0.5), "maximize": True}),
]
each_rule = pytest.mark.parametrize(("name", "options"), CASES)


def textbook(name, o, p, gradient_of, steps):
    """The published rules, in NumPy."""
    m, v, peak, product = 0, o.get("initial_accumulator_value", 0), 0, 1
    lr, eps = o["lr"], o.get("eps")
    b1, b2 = o.get("betas", (0, 0))
    for t in range(1, steps + 1):
        g = -gradient_of(p) if o["maximize"] else gradient_of(p)
        if o.get("decoupled_weight_decay"):
            p = p * (1 - lr * o["weight_decay"])
        else:
            g = g + o.get("weight_decay", 0) * p
        if "betas" in o:
            m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
            move = m / (1 - b1**t)
        if name == "SGD":
            m = o["momentum"] * m + g * (1 - o["dampening"] * (t > 1))
            move = g + o["momentum"] * m if o["nesterov"] else m
        elif name in ("Adam", "AdamW"):
            peak = np.maximum(peak, v) if o["amsgrad"] else v
            move = move / (np.sqrt(peak / (1 - b2**t)) + eps)
        elif name == "RMSprop":
            v, peak = 0.99 * v + 0.01 * g * g, 0.99 * peak + 0.01 * g
            move = m = o["momentum"] * m + g / (np.sqrt(v - peak**2) + eps)
        elif name == "Adagrad":
            v = v + g * g
            move = g / (np.sqrt(v) + eps) / (1 + (t - 1) * o["lr_decay"])
        elif name == "Adadelta":
            v = 0.9 * v + 0.1 * g * g
            move = g * np.sqrt((m + eps) / (v + eps))
            m = 0.9 * m + 0.1 * move**2
        elif name == "ASGD":
            move = (g + o["lambd"] * p) / (1 + o["lambd"] * lr * (t - 1)) ** o["alpha"]
        elif name == "Rprop":
            factor = np.select([g * m > 0, g * m < 0], o["etas"][::-1], 1)
            v = np.clip((lr if t == 1 else v) * factor, *o["step_sizes"])
            m = np.where(g * m < 0, 0, g)
            move = np.sign(m) * v / lr
        elif name == "Adamax":
            peak = np.maximum(b2 * peak, abs(g) + eps)
            move = move / peak
        elif name == "NAdam":
            mu, after = (b1 * (1 - 0.96 ** (k * o["momentum_decay"]) / 2) for k in (t, t + 1))
            product *= mu
            move = after * m / (1 - product * after) + (1 - mu) * g / (1 - product)
            move = move / (np.sqrt(v / (1 - b2**t)) + eps)
        elif (rho := (top := 2 / (1 - b2) - 1) - 2 * t * b2**t / (1 - b2**t)) > 5:
            ratio = (rho - 4) * (rho - 2) * top / ((top - 4) * (top - 2) * rho)
            move = move * math.sqrt(ratio * (1 - b2**t)) / (np.sqrt(v) + eps)
        p = p - lr * move
    return p


def start(shape=(3, 50)):
    return np.linspace(-1, 2, math.prod(shape)).reshape(shape)


def make(name, options, parameter=None):
    parameter = (taper.tensor(start()) if parameter is None else parameter).requires_grad_()
    optimiser = getattr(optim, name)([parameter], **{"lr": 0.05, **options})

    def step():
        optimiser.zero_grad()
        reals = taper.view_as_real(parameter) if parameter.is_complex() else parameter
        reals.sin().sum().backward()
        optimiser.step()

    return parameter, optimiser, step


def repeat(step, count):
    for _ in range(count):
        step()


@each_rule
@pytest.mark.parametrize("form", ["dense", "transposed", "gaps", "complex", "lazy", "compiled"])
def test_follows_the_published_rule(name, options, form):
    initial = taper.tensor(start((3, 50, 2)))
    given = {
        "transposed": lambda: initial.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        "gaps": lambda: taper.cat([initial, initial], 1)[:, :50],
        "complex": lambda: taper.view_as_complex(initial).clone(),
        "lazy": lambda: initial.to("lazy"),
    }.get(form, initial.clone)()
    parameter, optimiser, step = make(name, options, given)
    repeat(taper.compile(step, fullgraph=True) if form == "compiled" else step, 9)
    got = taper.view_as_real(parameter) if form == "complex" else parameter
    want = textbook(name, optimiser.defaults, start((3, 50, 2)), np.cos, 9)
    np.testing.assert_allclose(got.detach().cpu().numpy(), want, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [taper.float32, taper.bfloat16, taper.float16])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (70001,)])
def test_every_size_and_precision(dtype, shape):
    parameter, optimiser, step = make("Adam", {"lr": 0.25}, taper.zeros(shape, dtype=dtype))
    step()
    np.testing.assert_allclose(parameter.detach().float().numpy(), -0.25, rtol=1e-6)
    assert optimiser.state[parameter]["exp_avg"].dtype == dtype


@each_rule
@pytest.mark.parametrize("cycles", [False, True])
def test_a_compiled_step_follows_a_scheduler(name, options, cycles):
    ends = []
    for compiles in (False, True):
        parameter, optimiser, step = make(name, options)
        if cycles and {"momentum", "betas"} & set(optimiser.defaults):
            scheduler = optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=12)
        else:
            scheduler = optim.lr_scheduler.StepLR(optimiser, 4, 0.5)
        step = taper.compile(step, fullgraph=True, disable=not compiles)
        for _ in range(12):
            step()
            scheduler.step()
        ends.append(parameter.detach().numpy())
    np.testing.assert_allclose(ends[1], ends[0], rtol=1e-9)
    assert step.trace_count() <= 2  # The first makes the state.


def test_a_compiled_step_sees_edits_loads_and_a_scheduler_inside():
    ends = []
    for compiles in (False, True):
        parameter, optimiser, step = make("Adam", {})
        step = taper.compile(step, disable=not compiles)
        repeat(step, 3)
        saved = copy.deepcopy(optimiser.state_dict())
        for decay in (0.5, 0.25, 0.0, 0.1):
            optimiser.param_groups[0].update(lr=decay + 0.1, weight_decay=decay)
            repeat(step, 2)
        optimiser.load_state_dict(saved)
        repeat(step, 3)
        scheduler = optim.lr_scheduler.CosineAnnealingLR(optimiser, 20)
        both = lambda step=step, scheduler=scheduler: (step(), scheduler.step())  # noqa: E731
        repeat(taper.compile(both, disable=not compiles), 12)
        assert optimiser.state[parameter]["step"].item() == 18
        assert type(optimiser.param_groups[0]["lr"]) is float
        ends.append(parameter.detach().numpy())
    np.testing.assert_allclose(ends[1], ends[0], rtol=1e-9)


@each_rule
def test_resuming_gives_the_same_bits(name, options):
    parameter, optimiser, step = make(name, options)
    repeat(step, 3)
    twin, resumed, step_twin = make(name, {"lr": 1.0}, parameter.detach().clone())
    resumed.load_state_dict(optimiser.state_dict())
    repeat(step, 3)
    repeat(step_twin, 3)
    assert taper.equal(parameter, twin)


def test_a_count_may_be_a_plain_number():
    parameter, optimiser, step = make("Adam", {})
    step()
    optimiser.state[parameter]["step"] = 41
    step()
    assert optimiser.state[parameter]["step"].item() == 42


def test_groups_names_and_pickling():
    a, b, unused = (taper.ones(2, requires_grad=True) for _ in range(3))
    groups = [
        {"params": [("a", a)]},
        {"params": [("b", b), ("c", unused)], "lr": taper.tensor(0.5)},
    ]
    optimiser = optim.SGD(groups, lr=0.25, momentum=0.5)
    (a + b).sum().backward()
    optimiser.step()
    assert [x.tolist() for x in (a, b, unused)] == [[0.75] * 2, [0.5] * 2, [1] * 2]
    saved = pickle.loads(pickle.dumps(optimiser)).state_dict()
    assert {k: list(v) for k, v in saved["state"].items()} == {
        k: ["momentum_buffer"] for k in (0, 1)
    }
    assert saved["param_groups"][1]["params"] == [1, 2]
    assert saved["param_groups"][1]["param_names"] == ["b", "c"]
    optimiser.zero_grad(set_to_none=False)
    assert a.grad.tolist() == [0, 0]


def test_hooks_run_once_around_a_subclass():
    class Logged(optim.SGD):
        def step(self, closure=None):
            log.append("step")
            return super().step(closure)

    log = []
    optimiser = Logged([taper.ones(1, requires_grad=True)])
    optimiser.register_step_post_hook(lambda *_: log.append("after"))
    with optimiser.register_step_pre_hook(lambda self, *_: ((self, lambda: 7), {})):
        assert optimiser.step() == 7
    assert optimiser.step() is None
    assert log == ["step", "after"] * 2


def test_backward_goes_through_differentiable_steps():
    def final(lr):
        parameter = taper.tensor(start((4,)), requires_grad=True).clone()
        optimiser = optim.Adam([parameter], lr=lr, differentiable=True)
        for _ in range(3):
            parameter.grad = parameter.clone().sin() + 2
            optimiser.step()
        return parameter.square().sum()

    lr = taper.tensor(0.1, dtype=taper.float64, requires_grad=True)
    final(lr).backward()
    assert lr.grad.item() == pytest.approx((final(0.10001) - final(0.09999)).item() / 2e-5)


def test_a_step_invalidates_saved_values():
    parameter, _, step = make("SGD", {})
    earlier = parameter.sin().sum()
    step()
    with pytest.raises(RuntimeError, match=r"in-?place"):
        earlier.backward()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SGD", {"lr": -1}, "learning rate"),
        ("SGD", {"lr": math.nan}, "learning rate"),
        ("SGD", {"lr": taper.ones(2)}, "one element"),
        ("SGD", {"nesterov": True}, "Nesterov"),
        ("Adam", {"betas": (0.9, 1.0)}, "beta2"),
        ("Adam", {"betas": (0.9,)}, "two betas"),
        ("Adadelta", {"rho": 2}, "rho"),
        ("LBFGS", {"history_size": -1}, "history_size"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, options)


def test_bad_parameters_and_state():
    parameter, optimiser, step = make("Adam", {})
    for error, given in [
        (TypeError, parameter),
        (TypeError, {parameter}),
        (TypeError, [1.0]),
        (ValueError, []),
        (ValueError, [parameter * 2]),
        (ValueError, [{"params": parameter}, {"params": parameter}]),
    ]:
        with pytest.raises(error, match="SGD"):
            optim.SGD(given)
    step()
    optimiser.state[parameter]["exp_avg"] = taper.zeros(2)
    with pytest.raises(RuntimeError, match="exp_avg"):
        step()


@pytest.mark.parametrize("options", [{"lr": 0.5}, {"line_search_fn": "strong_wolfe", "lr": 50}])
def test_lbfgs_finds_the_minimum_past_nans(options):
    x = taper.tensor([0.8, 2.5], dtype=taper.float64, requires_grad=True)
    optimiser = optim.LBFGS([x], tolerance_change=1e-14, **options)

    def closure():
        optimiser.zero_grad()
        loss = (x - taper.tensor([1.0, 2.0]) * x.log()).sum()
        loss.backward()
        return loss

    first = closure().item()
    assert optimiser.step(closure).item() == first
    for _ in range(3):
        optimiser.load_state_dict(optimiser.state_dict())
        optimiser.step(closure)
    assert x.tolist() == pytest.approx([1, 2], abs=1e-4)


@pytest.mark.parametrize("compiles", [False, True])
def test_grad_scaler_skips_overflows_and_grows(compiles):
    weights = taper.zeros(2, requires_grad=True)
    optimiser = optim.SGD([weights], lr=1.0)
    scaler = taper.amp.GradScaler(init_scale=8.0, growth_interval=2)

    @taper.compile(disable=not compiles)
    def step(slope):
        optimiser.zero_grad()
        scaler.scale((weights * slope).sum()).backward()
        scaler.step(optimiser)
        scaler.update()

    seen = []
    for slope in (1.0, 1.0, math.inf, 1.0, math.nan, 1.0, 1.0):
        step(taper.tensor(slope))
        seen.append((scaler.get_scale(), weights[0].item()))
    assert seen == [(8, -1), (16, -2), (8, -2), (8, -3), (4, -3), (4, -4), (8, -5)]
    other = taper.amp.GradScaler()
    other.load_state_dict(scaler.state_dict())
    assert other.state_dict() == scaler.state_dict()
    with pytest.raises(RuntimeError, match="before it"):
        scaler.update()
