"""The lazy device."""

import pytest
from compile_helpers import normal, same

import taper
from taper import lazy


@pytest.fixture(autouse=True)
def nothing_pending():
    lazy.mark_step()


def train(device):
    w = normal(3, 2).to(device).requires_grad_()
    m, counts = taper.zeros_like(w), []
    for step in range(1, 9):
        x = normal(6, 3, seed=step).to(device)
        (x[x[:, 0] > 0] @ w).tanh().square().sum().backward()
        with taper.no_grad():
            w -= m.mul_(0.9).add_(w.grad) * (0.1 / step) + taper.full_like(w, 0.01 * step)
        w.grad = None
        lazy.mark_step()
        counts.append(lazy.compile_count())
    return w, counts


def test_changing_numbers_and_sizes_do_not_recompile():
    want, _ = train("cpu")
    got, counts = train("lazy")
    same(got, want)
    assert counts[1] == counts[-1]


def test_nothing_runs_until_a_value_is_needed():
    before = lazy.compile_count()
    y = normal(7, 5).to("lazy").cos().sum(0).exp()
    assert y.device.type == "lazy" and lazy.compile_count() == before
    same(y, normal(7, 5).cos().sum(0).exp())
    assert lazy.compile_count() == before + 1


def test_a_cpu_operand_is_read_when_the_operator_is_called():
    source, gain = taper.ones(2), taper.tensor(2.0)
    y = source.to("lazy") * gain
    source.zero_(), gain.zero_()
    assert y.tolist() == [2, 2]


def test_views_still_alias_after_a_step():
    def run(device):
        x = normal(3, 3).to(device) * 2
        row, column = x[1], x[:, 1]
        lazy.mark_step()
        row.add_(1)
        column.mul_(3)
        return x, row + 0, column

    same(run("lazy"), run("cpu"))


def test_a_bounded_size_is_computed_when_a_branch_needs_it():
    rows = taper.tensor([0, 1, 0, 0]).to("lazy").nonzero()
    assert str(rows.shape[0]) == "<=4"
    assert rows.squeeze().shape == ()
    assert len(rows) == 1 and (rows + 1).tolist() == [[2]]


def test_an_error_comes_at_the_next_step_and_the_device_goes_on():
    x = taper.ones(3, device="lazy")
    lazy.mark_step()
    lost = x[taper.tensor([9]).to("lazy")]
    with pytest.raises(IndexError):
        lazy.mark_step()
    with pytest.raises(RuntimeError, match="no elements"):
        lost + 1
    assert (x + 1).tolist() == [2, 2, 2]


def test_random_draws_are_the_cpus():
    def draw(device):
        taper.manual_seed(1)
        return taper.randn(5, device=device), taper.rand(2, device=device)

    same(draw("lazy"), draw("cpu"), 1e-6)
