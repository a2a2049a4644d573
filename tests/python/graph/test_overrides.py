"""`__torch_function__`, for subclasses and for tensor-likes that are no subclass."""

import pytest

import taper
from taper import _tree, nn


class Tagged(taper.Tensor):
    pass


class Logged(Tagged):
    names = []

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.names.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


class Wrapper:
    def __init__(self, held):
        self.held = held

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is taper.exp:
            return NotImplemented
        unwrapped = _tree.tree_map(lambda x: getattr(x, "held", x), (args, kwargs or {}))
        return cls(function(*unwrapped[0], **unwrapped[1]))


def test_a_subclass_survives_operators_and_autograd():
    x = taper.ones(2, 2, requires_grad=True)
    tagged = x.as_subclass(Tagged)
    results = (
        tagged + 1,
        2 * tagged,
        tagged[0],
        tagged.sum(),
        taper.cat([x, tagged]),
        tagged.max(0)[0],
    )
    assert all(type(result) is Tagged for result in (*results, nn.Linear(2, 1)(tagged)))
    (tagged * 3).sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]


def test_the_most_derived_class_sees_a_call_once():
    Logged.names.clear()
    result = taper.add(taper.ones(1).as_subclass(Tagged), taper.ones(1).as_subclass(Logged))
    assert type(result) is Logged and Logged.names == ["add"]


def test_a_tensor_like_is_found_in_any_place():
    x = taper.ones(2)
    like = Wrapper(x)
    results = (
        taper.mul(like, 2),
        x + like,
        taper.add(x, other=like),
        taper.stack([x, like]).held.sum(0),
    )
    assert [getattr(result, "held", result).tolist() for result in results] == [[2, 2]] * 4
    assert isinstance(nn.functional.relu(like), Wrapper)
    assert taper.overrides.is_tensor_like(like) and taper.overrides.has_torch_function([x, like])
    with pytest.raises(TypeError, match="exp.*Wrapper"):
        taper.exp(like)


def test_a_parameter_gives_plain_tensors():
    assert type(nn.Parameter(taper.ones(1)) * 2) is taper.Tensor
