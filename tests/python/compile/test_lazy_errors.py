"""The lazy device under errors, aliasing and threads."""

import contextlib
import sys
import threading

import numpy as np
import pytest
from compile_helpers import normal, same

import taper
from taper import lazy
from taper.nn import functional as F


@pytest.fixture(autouse=True)
def nothing_pending():
    lazy.mark_step()
    yield
    lazy.mark_step()


def on_lazy(values):
    return taper.tensor(values).to("lazy")


FAULTS = {
    "index": lambda: on_lazy([1.0, 2.0])[on_lazy([7])],
    "divisor": lambda: on_lazy([1]) // on_lazy([0]),
    "label": lambda: F.cross_entropy(on_lazy([[1.0, 2.0]]), on_lazy([5])),
    "cholesky": lambda: taper.linalg.cholesky(on_lazy([[-1.0]])),
    "sizes": lambda: on_lazy([1, 1, 1]).nonzero() + on_lazy([1, 1, 0]).nonzero(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_spares_what_does_not_depend_on_it(fault):
    old = on_lazy([1.0, 2.0])
    old += 1
    before = old * 5
    rows = on_lazy([0, 1, 1]).nonzero()
    bad = FAULTS[fault]()
    worse = bad.sum() * 2
    old *= 3
    after = before + old
    with pytest.raises((IndexError, RuntimeError)) as error:
        worse.cpu()
    assert "no elements" not in str(error.value)
    assert (old.tolist(), before.tolist(), after.tolist()) == ([6, 9], [10, 15], [16, 24])
    assert rows.tolist() == [[1], [2]]
    for lost in (bad, worse):
        with pytest.raises(RuntimeError, match="no elements"):
            lost.cpu()


def test_an_error_waits_for_the_tensor_that_it_concerns():
    good, first, second = on_lazy([1.0]) * 5, FAULTS["index"](), FAULTS["divisor"]()
    assert good.tolist() == [5]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        second + 1
    with pytest.raises(IndexError):
        first.cpu()


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_view_with_a_wrong_size_is_lost_and_its_base_is_not(is_computed):
    two = on_lazy([1, 0, 1]).nonzero()
    if is_computed:
        lazy.mark_step()
    three = on_lazy([1, 1, 1, 0]).nonzero()
    views = [two.view(three.shape[0]), three.view(2)]
    with pytest.raises(RuntimeError):
        lazy.mark_step()
    for view in views:
        with pytest.raises(RuntimeError):
            view.tolist()
    assert (two.tolist(), three.tolist()) == ([[0], [2]], [[0], [1], [2]])


def test_a_size_that_could_not_be_computed_raises_when_it_is_used():
    x, length = on_lazy([1.0, 2.0]), FAULTS["index"]().nonzero().shape[0]
    with pytest.raises(IndexError):
        int(length)
    for use in (lambda: x[:length].tolist(), lambda: taper.ones(length, device="lazy").tolist()):
        with pytest.raises(RuntimeError):
            use()
    assert (x + 1).tolist() == [2, 3]


@pytest.mark.parametrize("is_computed", [False, True])
def test_only_the_write_that_failed_is_left_out(is_computed):
    x = taper.zeros(3, device="lazy")
    if is_computed:
        lazy.mark_step()
    x += 1
    x[on_lazy([9])] = 5
    x[0] += 2
    x.copy_(FAULTS["index"]().expand(3))
    x[1:] += FAULTS["index"]()
    x *= 2
    with pytest.raises(IndexError):
        x.cpu()
    assert x.tolist() == [6, 2, 2]


@pytest.mark.parametrize("index_device", ["lazy", "cpu"])
def test_a_row_chosen_by_a_tensor_is_a_view(index_device):
    def run(device, index_device):
        x = taper.arange(6.0, device=device).reshape(3, 2)
        row = x[taper.tensor(1).to(index_device)]
        x.mul_(2)
        lazy.mark_step()
        row.add_(1)
        x[1, 0] = -1
        return x, row

    same(run("lazy", index_device), run("cpu", "cpu"))


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_write_through_an_overlapping_view(is_computed):
    def run(device):
        x = taper.arange(6.0, device=device)
        windows, repeated = x.unfold(0, 3, 1), x.expand(2, 6)
        if is_computed:
            lazy.mark_step()
        windows[0].add_(10)
        repeated[0].mul_(2)
        return x, windows, repeated

    same(run("lazy"), run("cpu"))


def test_numpy_memory_is_read_when_the_operator_is_called():
    array, scalar, index = np.ones(2, np.float32), np.array(2, np.float32), np.array([1])
    x = on_lazy([1.0, 2.0])
    results = [
        taper.from_numpy(array).to("lazy"),
        taper.as_tensor(array, device="lazy"),
        x * taper.from_numpy(scalar),
        taper.empty_like(x).copy_(taper.from_numpy(array)),
        x[taper.from_numpy(index)],
    ]
    array[:], scalar[()], index[:] = 7, 7, 0
    assert [each.tolist() for each in results] == [[1, 1], [1, 1], [2, 4], [1, 1], [2]]


def test_threads_lose_no_update():
    total, interval = taper.zeros(4, device="lazy"), sys.getswitchinterval()

    def work():
        own = taper.zeros(300, 300, device="lazy")
        for step in range(200):
            total.add_(1)
            own += 1
            if step % 7 == 0:
                total.add_(own.mean() - (step + 1) + own[0, 0].item() - (step + 1))

    threads = [threading.Thread(target=work) for _ in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert total.tolist() == [800] * 4


def writes_with_faults(seed, device):
    """A program that catches each error, wherever it comes, and goes on."""
    rng = np.random.default_rng(seed)
    pool = [normal(4, 4, seed=i).to(device) for i in range(3)]
    bad = taper.tensor([0, 1, 9, 2]).to(device)
    steps = [
        lambda a, b: (a + b).sin(),
        lambda a, b: a.t(),
        lambda a, b: a.detach(),
        lambda a, b: a.add_(b.cos()),
        lambda a, b: a.copy_(b * 1),
        lambda a, b: a.__setitem__(1, b[2] * 2),
        lambda a, b: a.add_(b[bad]),
        lambda a, b: a.copy_(b[bad]),
        lambda a, b: a.__setitem__(bad, 1),
        lambda a, b: a.__setitem__(2, b[bad][0]),
        lambda a, b: lazy.mark_step(),
    ]
    for _ in range(20):
        a, b = (pool[i] for i in rng.integers(len(pool), size=2))
        step = steps[rng.integers(len(steps))]
        with contextlib.suppress(IndexError):
            if (result := step(a, b)) is not None and result is not a:
                pool.append(result)
    with contextlib.suppress(IndexError):
        lazy.mark_step()
    return pool


def test_random_writes_with_faults_leave_what_eager_leaves():
    for seed in range(250):
        same(writes_with_faults(seed, "lazy"), writes_with_faults(seed, "cpu"))
