"""What subclasses of Module and Optimizer in other libraries rely on."""

import copy
import inspect
from collections import OrderedDict

import pytest

import taper
from taper import nn, optim


def test_a_wrapper_may_delegate_to_the_child_that_it_is_being_given():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    assert Wrapper(nn.Linear(2, 3)).out_features == 3


def test_construction_and_conversion_do_not_call_what_a_subclass_redefines():
    def refuse(*args, **kwargs):
        raise AssertionError

    assert len(type("Metrics", (nn.ModuleDict,), {"update": refuse})()) == 0
    assert len(type("Stack", (nn.ModuleList,), {"append": refuse})([nn.ReLU()])) == 1
    layer = type("Pinned", (nn.Linear,), {"to": refuse})(1, 1)
    assert layer.cpu().double().weight.dtype is taper.float64


@pytest.mark.parametrize("compiles", [False, True])
def test_call_impl_wraps_the_hooks_and_forward(compiles):
    class Doubled(nn.Identity):
        def _call_impl(self, *args, **kwargs):
            return 2 * super()._call_impl(*args, **kwargs)

    layer = Doubled()
    if compiles:
        layer.compile(fullgraph=True)
    assert layer(taper.ones(1)) == 2
    layer.register_forward_hook(lambda module, args, output: output + 1)
    assert layer(taper.ones(1)) == 4


def test_the_dicts_of_hooks_hold_functions_and_may_be_written_to():
    def hook(module, args, output):
        return output + 1

    first, second, x = nn.Identity(), nn.Identity(), taper.zeros(1)
    compiled = taper.compile(first)
    assert compiled(x) == 0
    first._forward_hooks["mine"] = hook
    second._forward_hooks = OrderedDict(first._forward_hooks)
    assert [each(x) for each in (first, compiled, second, copy.deepcopy(first))] == [1] * 4
    handle = first.register_forward_hook(print, with_kwargs=True)
    assert (
        first._forward_hooks[handle.id] is print and handle.id in first._forward_hooks_with_kwargs
    )
    handle.remove()
    assert not first._forward_hooks_with_kwargs


def test_a_layer_is_told_the_version_that_saved_its_state():
    seen = []

    class Versioned(nn.Module):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *args):
            seen.append(metadata.get("version"))

    model = nn.Sequential(Versioned())
    state = model.state_dict()
    assert state._metadata == {"": {"version": 1}, "0": {"version": 3}}
    model._register_load_state_dict_pre_hook(lambda state, prefix, *args: seen.append(prefix))
    model.load_state_dict(state)
    model.load_state_dict(dict(state))
    assert seen == ["", 3, "", None]


def test_init_reaches_the_other_bases():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        call_super_init = True

    assert Both("x").name == "x"
    with pytest.raises(TypeError, match="no arguments"):
        nn.Module("x")
    transform = type("Flow", (taper.distributions.Transform, nn.Module), {})()
    transform.weight = nn.Parameter(taper.ones(1))
    assert len(list(transform.parameters())) == 1


def test_an_optimiser_may_wrap_another_and_skip_init():
    class Wrapper(optim.Optimizer):
        def __init__(self, inner):
            self.inner = inner
            self.param_groups, self.state = inner.param_groups, inner.state
            self.defaults = inner.defaults

        def step(self):
            self.inner.step()

    w, seen = nn.Parameter(taper.ones(1)), []
    wrapper = Wrapper(optim.SGD([w], 0.5))
    w.grad = taper.ones(1)
    wrapper.step()
    wrapper.register_step_post_hook(lambda *args: seen.append(w.item()))
    wrapper.step()
    wrapper.load_state_dict(wrapper.state_dict())
    assert seen == [0]


def test_every_layer_shows_its_parameters():
    layers = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
    vague = {kind for kind in layers if "*args" in str(inspect.signature(kind))}
    assert {kind for kind in vague if kind.__init__ is not nn.Module.__init__} == {
        nn.Identity,
        nn.Sequential,
    }
    expected = {
        nn.LazyLinear: "out_features bias device dtype",
        nn.LazyInstanceNorm1d: "eps momentum affine track_running_stats device dtype bias",
        nn.RNN: "input_size hidden_size num_layers nonlinearity bias batch_first",
        nn.LSTM: "input_size hidden_size num_layers bias batch_first",
    }
    for kind, names in expected.items():
        assert " ".join(inspect.signature(kind).parameters).startswith(names)
    assert list(inspect.signature(nn.LazyLinear(2)).parameters) == ["args", "kwargs"]
