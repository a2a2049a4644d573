"""What eager raises is raised at the next read, and costs only the results that depend on it."""

import pytest
from xla_helpers import counted, same

import taper
from taper import nn


def on(*numbers):
    return taper.tensor(numbers).to("xla")


def stepping(x):
    return taper.scan(lambda total, i: (total + x[i], ()), x[0], on(0, 9, 1))[0]


def endless(x):
    return taper.while_loop(lambda i: i >= 0, lambda i: (i + (x[i] > 0),), (on(0)[0],))[0]


FAULTS = {
    "gather": (lambda x: x[on(1, 7)], IndexError, "7 is out of bounds"),
    "huge index": (lambda x: x[on(2**32)], IndexError, "out of bounds"),
    "negative index": (lambda x: x.gather(0, on(-1)), IndexError, "out of bounds"),
    "scatter": (lambda x: x.index_add(0, on(5), x[:1]), IndexError, "out of bounds"),
    "division": (lambda x: x.long() // on(1, 0, 1, 1, 1), RuntimeError, "zero"),
    "remainder": (lambda x: x.long() % 0, RuntimeError, "zero"),
    "cholesky": (lambda x: taper.linalg.cholesky(-x.diag()), taper.linalg.LinAlgError, "definite"),
    "inverse": (lambda x: taper.linalg.inv(x.expand(5, 5)), taper.linalg.LinAlgError, "singular"),
    "in a scan": (stepping, IndexError, "out of"),
    "in a while_loop": (endless, IndexError, "out of"),
    "compiled": (lambda x: taper.compile(lambda x, i: x[i] * 2)(x, on(8)), IndexError, "out of"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_raises_at_the_next_read_and_spares_other_work(name):
    function, kind, message = FAULTS[name]
    x = on(1.0, 2.0, 3.0, 4.0, 5.0)
    before = x * 2
    bad = function(x)
    after = x + 1
    with pytest.raises(kind, match=message):
        before.cpu()
    same([before, after], [taper.arange(1.0, 6) * 2, taper.arange(2.0, 7)])
    with pytest.raises(RuntimeError, match="depends on raised"):
        bad.cpu()


def test_synchronize_raises():
    bad = on(1.0, 2.0)[on(2)]
    with pytest.raises(IndexError):
        taper.xla.synchronize()
    taper.xla.synchronize()
    del bad


@pytest.mark.parametrize("compiles", [False, True])
def test_a_step_that_fails_leaves_the_weights_alone_although_they_were_donated(compiles):
    def train(device):
        taper.manual_seed(0)
        model, errors = nn.Linear(3, 4).to(device), 0

        def step(x, labels):
            loss = nn.functional.cross_entropy(model(x), labels)
            gradients = taper.autograd.grad(loss, list(model.parameters()))
            with taper.no_grad():
                for parameter, gradient in zip(model.parameters(), gradients):
                    parameter -= 0.1 * gradient

        step = taper.compile(step) if compiles else step
        for number in range(7):
            x, labels = taper.randn(5, 3), taper.randint(4, (5,))
            labels[0] = 9 if number == 2 else 0
            try:
                step(x.to(device), labels.to(device))
                taper.xla.mark_step()
            except IndexError:
                errors += 1
        try:
            taper.xla.synchronize()
        except IndexError:
            errors += 1
        assert errors == 1
        return [p.detach() for p in model.parameters()]

    with counted() as counts:
        got = train("xla")
    assert counts["donations"] > 0 and counts["round_trips"]["recovery"] <= 3
    same(got, train("cpu"))


def test_work_on_a_lost_value_in_a_later_launch_is_lost_too():
    x = on(1.0, 2.0, 3.0, 4.0, 5.0)
    bad = x[on(7)]
    taper.xla.mark_step()
    worse, fine = bad + x[on(0)], x[on(1)]
    x += worse
    taper.xla.mark_step()
    with pytest.raises(IndexError):
        x.cpu()
    same([x, fine], [taper.arange(1.0, 6), taper.tensor([2.0])])
    with pytest.raises(RuntimeError, match="depends on raised"):
        worse.cpu()


def test_work_on_a_view_whose_size_proves_wrong_is_lost():
    two, three = on(1, 0, 1).nonzero(), on(1, 1, 1, 0).nonzero()
    view = two.view(three.shape[0])
    taper.xla.mark_step()
    bad, fine = view + 1, two + 1
    with pytest.raises(RuntimeError, match="must be equal"):
        taper.xla.synchronize()
    with pytest.raises(RuntimeError):
        bad.cpu()
    assert fine.tolist() == [[1], [3]]


def test_an_interrupt_while_xla_compiles_loses_nothing(monkeypatch):
    x = taper.ones(7, 3).to("xla")
    x.mul_(3)
    y = x.sum(0).tan()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("taper.xla._client.compile", interrupt)
        taper.xla.mark_step()
    same([x, y], [taper.full((7, 3), 3.0), taper.full((3,), 21.0).tan()])
