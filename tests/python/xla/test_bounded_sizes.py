"""Sizes that depend on data are padded to their bounds, and padding never shows in a result."""

import random

import pytest
from xla_helpers import agrees, counted, same

import taper
from taper import nn
from taper.nn import functional as F

# Each takes rows of shape [n, 4], and keeps their number on the device.
ON_ROWS = {
    "sums": lambda y: (y.sum(), y.mean(0), y.var(0), y.prod(0), y.logsumexp(0)),
    "extremes": lambda y: (y.amax(0), y.amin(), y.argmax(0), y.argmin(), (y > -9).all()),
    "softmax": lambda y: (y.softmax(0), y.log_softmax(0), F.layer_norm(y, (4,))),
    "products": lambda y: (y.T @ y, y @ y.T, (y @ y.T) @ y),
    "reshapes": lambda y: (y.flatten(), y.T.flatten(), y.reshape(2, -1), (y @ y.T).flatten()),
    "slices": lambda y: (y[1:], y[:-1], y[::2], y[-1], y.flip(0), y[1:] - y[:-1]),
    "joins": lambda y: (taper.cat([y, y * 2]), taper.cat([y, y], 1), F.pad(y, (0, 0, 1, 2))),
    "scans": lambda y: (y.cumsum(0), y.cumprod(0), y.cummax(0).values, y.logcumsumexp(0)),
    "sorts": lambda y: (*y.sort(0), y.argsort(0, descending=True), *y.topk(2, 0)),
    "gathers": lambda y: (y[y[:, 0].argsort()], y[:, [3, 0]], y[[0, -1]]),
    "scatters": lambda y: y.new_zeros(2, 4).index_add(0, (y[:, 0] > 0).long(), y),
    "nested": lambda y: (y[y > 0].sum(), y[y[:, 1] > 0].nonzero()),
    "diagonals": lambda y: ((y @ y.T).diagonal(), y[:, 0].diag_embed(), (y @ y.T).tril()),
    "convolution": lambda y: F.conv1d(y[:, None], y.sum(0)[None, None, :2]),
    "integers": lambda y: (7 // (y.abs().long() + 1), taper.arange(y.shape[0], device=y.device)),
    "matrices": lambda y: taper.linalg.inv(y.view(-1, 2, 2) + 9 * taper.eye(2, device=y.device)),
    "draws": lambda y: (taper.rand_like(y), taper.randn_like(y.T), F.dropout(y)),
    "loss": lambda y: F.cross_entropy(y, y.argmin(1)),
    "search": lambda y: taper.searchsorted(y[:, 0].sort().values, y.sum(0)),
}


def with_gradient(function):
    def both(x, mask):
        x = x.clone().requires_grad_()
        results = function(x[mask])
        results = list(results) if isinstance(results, tuple) else [results]
        total = sum((y * y.detach().cos()).sum() for y in results if y.requires_grad)
        gradient = taper.autograd.grad(total, x) if taper.is_tensor(total) else ()
        return [y.detach() for y in (*results, *gradient)]

    return both


@pytest.mark.parametrize("name", ON_ROWS)
def test_one_module_serves_every_count_and_never_waits(name):
    for count in (3, 7, 9):
        mask = taper.randperm(9) < count
        # What is left out would spoil any result that saw it.
        x = taper.randn(9, 4, dtype=taper.float64).where(mask[:, None], taper.nan)
        counts = agrees(with_gradient(ON_ROWS[name]), x, mask, tolerance=1e-9)
        assert counts["downloads"] == 0 and (count == 3 or counts["compiles"] == 0)


@pytest.mark.parametrize("count", [0, 1])
def test_no_rows_or_one(count):
    def f(x, mask):
        y = x[mask]
        moved = y.T.flatten(), taper.cat([y, x]), y.flip(0)
        attended = F.scaled_dot_product_attention(x, y, y)
        return *moved, y.T @ y, y.cumsum(0), y.softmax(0), y.logsumexp(0), y.median(), attended

    agrees(f, taper.randn(5, 3), taper.arange(5) < count)


def test_a_size_that_proves_to_be_one_broadcasts():
    agrees(lambda x: x[x > 3] * x[x < 3], taper.arange(5.0))


def test_sizes_that_differ_raise_at_the_next_read():
    x = taper.arange(6.0).to("xla")
    total = x[x > 3] + x[x < 3]
    with pytest.raises(RuntimeError, match="must be equal"):
        total.cpu()


def test_an_index_is_checked_against_the_real_size():
    x = taper.arange(6.0).to("xla")
    taken = x[x > 3][taper.tensor([2]).to("xla")]
    with pytest.raises(IndexError):
        taken.cpu()


def test_a_size_stays_on_the_device_from_step_to_step():
    def f(x, step=taper.xla.mark_step):
        rows = x[x[:, 0] > 0].T
        view = rows[1:]
        step()
        rows.mul_(2)
        step()
        return view.mean(1), rows.flatten()

    assert agrees(f, taper.randn(8, 3))["downloads"] == 0


def test_a_primitive_that_cannot_work_on_padding_reads_the_size():
    def f(x):
        y = x[x > 0]
        return taper.fft.rfft(y), taper.linalg.det(y.diag_embed()), y.unique()

    assert agrees(f, taper.randn(12))["downloads"] > 0


def test_a_size_without_a_bound():
    agrees(lambda x: (x.repeat_interleave(x), x.bincount()), taper.tensor([2, 0, 5, 1, 5]))


def test_a_branch_on_a_size():
    x = taper.arange(8.0).to("xla")
    y = x[x > 4]
    assert str(y.shape[0]) == "<=8" and len(y) == 3
    same(y.view(3, 1) + y, taper.arange(5.0, 8).view(3, 1) + taper.arange(5.0, 8))


def test_training_through_nonzero():
    def train(device):
        taper.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)
        optimizer, counts = taper.optim.Adam(model.parameters(), 0.01), []
        for step in range(6):
            mask = (taper.arange(40) >= step).view(20, 2).to(device)
            with counted() as count:
                rows = mask.nonzero()
                optimizer.zero_grad()
                F.mse_loss(model(rows / 20), rows[:, 1:].float()).backward()
                optimizer.step()
                taper.xla.mark_step()
            counts.append((count["compiles"], count["uploads"], count["downloads"]))
        return [p.detach() for p in model.parameters()], counts

    got, counts = train("xla")
    same(got, train("cpu")[0])
    assert counts[2:] == [(0, 0, 0)] * 4


STEPS = [
    lambda y: y.T,
    lambda y: y[1:],
    lambda y: y[:, ::2],
    lambda y: y.flip(0),
    lambda y: y.cumsum(1),
    lambda y: y.sort(0).values,
    lambda y: y - y.sum(0),
    lambda y: y.reshape(1, -1),
    lambda y: taper.cat([y, y.sin()]),
    lambda y: y[y.sum(1) > 0],
    lambda y: (y.T @ y).tanh(),
    lambda y: y.roll(1, 0),
    lambda y: y.clone().add_(1)[:, -2:].mul_(3),
    lambda y: (taper.xla.mark_step(), y)[1],
]


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    steps = random.Random(seed).choices(STEPS, k=5)

    def f(y):
        for step in steps:
            y = step(y)
        return y

    taper.manual_seed(seed)
    x, mask = taper.randn(6, 3, dtype=taper.float64), taper.rand(6) < 0.7
    agrees(with_gradient(f), x, mask, tolerance=1e-9)
