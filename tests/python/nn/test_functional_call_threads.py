"""`functional_call` changes what its own thread sees of a module, and no other's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import taper
from taper import nn
from taper.func import functional_call


class Gain(nn.Module):
    def __init__(self, pause=lambda: None):
        super().__init__()
        self.weight = nn.Parameter(taper.zeros(()))
        self.items = nn.ParameterList([taper.zeros(())])
        self.register_buffer("calls", taper.zeros(()))
        self.plain = taper.zeros(())
        self.pause = pause

    def forward(self):
        self.pause()
        self.calls = self.calls + 1
        seen = self.weight, self._parameters["weight"], next(self.parameters()), self.items[0]
        seen = [x.item() for x in (*seen, self.state_dict()["weight"], self.plain)]
        self.pause()
        return seen


def test_threads_call_one_module_with_their_own_tensors():
    barrier = threading.Barrier(3)
    module = Gain(lambda: barrier.wait(30))
    before = dict(module.named_parameters())

    def call(k):
        given = dict.fromkeys(before, taper.tensor(k))
        return functional_call(module, given) if k else module()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, (0.0, 1.0, 2.0))) == [[k] * 5 + [0] for k in (0, 1, 2)]
    assert all(x is before[name] for name, x in module.named_parameters())


def test_threads_take_turns_with_a_plain_attribute():
    module = Gain(lambda: threading.Event().wait(0.01))
    plain = module.plain
    with ThreadPoolExecutor(3) as pool:
        seen = pool.map(lambda k: functional_call(module, {"plain": taper.tensor(k)}), range(6))
        assert [row[-1] for row in seen] == list(range(6))
    assert module.plain is plain


def test_what_a_call_does_to_other_members_lasts():
    module = Gain()
    module.register_buffer("other", taper.zeros(()))
    functional_call(module, {"other": taper.ones(())})
    assert module.calls == 1 and module.other == 0
    given = {"calls": taper.tensor(5.0)}
    functional_call(module, given)
    assert module.calls == 1 and given["calls"] == 6


def test_calls_nest_and_end_with_an_error():
    module = Gain()

    def inner():
        module.pause = lambda: None
        assert functional_call(module, {"items.0": taper.tensor(2.0)})[:4] == [1, 1, 1, 2]
        assert module()[:4] == [1, 1, 1, 0]
        raise KeyError

    module.pause = inner
    with pytest.raises(KeyError):
        functional_call(module, {"weight": taper.tensor(1.0)})
    assert module() == [0] * 6
