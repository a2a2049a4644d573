"""Everyday functions skip their bodies once warm, and threads that call them lose no update."""

import threading
import warnings

import pytest
from compile_helpers import agree, body_count, normal, same

import taper
from taper import distributions as D
from taper import nn, optim
from taper.nn import functional as F
from taper.optim import lr_scheduler as schedules

OPTIMISERS = "SGD Adam AdamW NAdam RAdam Adamax RMSprop Adagrad Adadelta ASGD Rprop".split()
SCHEDULES = {
    "step": lambda o: schedules.StepLR(o, 5, 0.5),
    "exponential": lambda o: schedules.ExponentialLR(o, 0.9),
    "cosine": lambda o: schedules.CosineAnnealingLR(o, 100),
    "linear": lambda o: schedules.LinearLR(o, 0.5, total_iters=100),
    "lambda": lambda o: schedules.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "one cycle": lambda o: schedules.OneCycleLR(o, 0.1, total_steps=200),
}


def assert_becomes_cached(make, calls=24):
    """Equal to eager throughout, with no trace and no run of the body in the second half."""
    (eager, state), (body, own_state) = make(), make()
    fast = taper.compile(body[0])
    for i in range(calls):
        if i == calls // 2:
            halfway = fast.trace_count(), body_count(fast)
        x = normal(8, 4, seed=i)
        results = []
        for f, after in (eager, (fast, body[1])):
            taper.manual_seed(i)
            results.append(f(x))
            after()
        same((results[1], own_state), (results[0], state), 1e-8)
    assert (fast.trace_count(), body_count(fast)) == halfway, fast.explain()


def training(optimiser, schedule, inside):
    taper.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 1)
    ).double()
    updates = getattr(optim, optimiser)([*model[3].parameters(), model[0].weight], lr=0.01)
    scheduler = SCHEDULES[schedule](updates)

    def step(x):
        model.zero_grad()
        loss = F.mse_loss(model(x), x[:, :1].sin())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        updates.step()
        if inside:
            scheduler.step()
        return loss.detach()

    return (step, (lambda: None) if inside else scheduler.step), list(model.state_dict().values())


@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_training_step_with_each_optimiser(optimiser, inside):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_becomes_cached(lambda: training(optimiser, "cosine", inside))


@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_training_step_with_each_schedule(schedule, inside):
    assert_becomes_cached(lambda: training("Adam", schedule, inside))


LAYERS = {
    "lstm": lambda: nn.LSTM(4, 3, 2),
    "gru cell": lambda: nn.GRUCell(4, 3),
    "encoder": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2),
    "convolution": lambda: nn.Sequential(nn.Conv1d(8, 2, 3), nn.MaxPool1d(2), nn.Flatten(0)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
    "normal": lambda: lambda x: D.Normal(x, 2.0).log_prob(D.Normal(x, 1.0).rsample()),
    "categorical": lambda: lambda x: D.Categorical(logits=x).entropy(),
    "divergence": lambda: lambda x: D.kl_divergence(D.Normal(x, x.exp()), D.Normal(0.0, 1.0)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_distributions(name):
    def make():
        taper.manual_seed(0)
        layer = LAYERS[name]()
        layer = layer.double() if isinstance(layer, nn.Module) else layer
        return (lambda x: layer(x), lambda: None), []

    assert_becomes_cached(make, calls=8)


def test_a_function_with_more_than_256_names_and_constants():
    def make():
        state = {f"g{i}": i for i in range(300)}
        lines = "".join(f"    x = x + g{i} * {i}.5\n" for i in range(300))
        exec(f"def f(x):\n{lines}    return x", state)

        def arguments(i):
            state["g299"] = i // 2
            return (normal(2, seed=i),)

        return state["f"], arguments, []

    agree(make, traces=2)


def in_threads(*jobs):
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_eager_and_compiled_threads_accumulate_into_one_gradient():
    weight = taper.ones(50_000, requires_grad=True)
    log = []

    def step(x):
        (weight * x).sum().backward()
        log.append(1)

    def repeat(f):
        return lambda: [f(taper.ones(50_000)) for _ in range(100)]

    fast = taper.compile(step)
    in_threads(repeat(step), repeat(fast), repeat(fast))
    assert len(log) == 300 and weight.grad.unique().tolist() == [300]
