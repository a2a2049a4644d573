"""Module, its containers and its hooks."""

import copy
import pickle
import weakref
from collections import OrderedDict

import pytest

import taper
from taper import func, nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(taper.ones(()))
        self.count = nn.Buffer(taper.zeros((), dtype=taper.int64))
        self.register_buffer("cache", taper.ones(2), persistent=False)

    def forward(self, x):
        return self.second(self.first(x)) * self.gain * self.cache


def test_members_are_registered_in_order_and_tied_ones_come_once():
    net = Net()
    assert [name for name, _ in net.named_parameters()] == ["gain", "first.weight", "first.bias"]
    assert list(net.state_dict()) == [
        "gain",
        "count",
        "first.weight",
        "first.bias",
        "second.weight",
    ]
    assert net.get_parameter("second.weight") is net.first.weight
    net.cache, net.count = taper.zeros(2), nn.Tanh()
    assert "cache" in dict(net.named_buffers()) and "cache" not in net.state_dict()
    assert [name for name, _ in net.named_children()] == ["first", "second", "count"]
    del net.gain
    assert not hasattr(net, "gain") and "first" in dir(net)


def test_wrong_assignments_raise_and_change_nothing():
    net = Net()
    for name, value in (("gain", taper.ones(())), ("first", 3), ("count", 3)):
        with pytest.raises(TypeError, match=name):
            setattr(net, name, value)
    with pytest.raises(KeyError, match="dot"):
        net.add_module("a.b", nn.Tanh())
    with pytest.raises(KeyError, match="exists"):
        net.register_buffer("train", None)
    with pytest.raises(AttributeError, match="before Module.__init__"):
        Net.__new__(Net).layer = nn.Tanh()
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)
    assert list(net.state_dict()) == list(Net().state_dict())


def test_a_subclass_may_extend_attribute_lookup():
    class Forwarding(Net):
        def __getattr__(self, name):
            return 7 if name == "seven" else super().__getattr__(name)

    assert (Forwarding().seven, Forwarding().gain.item()) == (7, 1)


def test_conversion_keeps_parameters_ties_and_integers():
    net = Net()
    weight = net.first.weight
    net(taper.ones(2)).sum().backward()
    assert net.to("cpu", taper.float64).second.weight is weight
    assert weight.dtype == weight.grad.dtype == net.cache.dtype == taper.float64
    assert net.count.dtype == taper.int64
    net(taper.ones(2).double()).sum().backward()
    with pytest.raises(TypeError, match="int32"):
        net.to(taper.int32)
    assert net.to("meta").gain.is_meta and not net.to_empty(device="cpu").gain.is_meta


def test_load_state_dict_reports_everything_that_is_wrong():
    state = {**Net().state_dict(), "first.bias": taper.ones(3), "first.other": 1, "cache": 1}
    del state["gain"]
    with pytest.raises(
        RuntimeError, match=r'(?s)Missing.*"gain".*"cache", "first.other".*first.bias.*\[3\].*\[2\]'
    ):
        Net().load_state_dict(state)
    del state["first.bias"]
    assert Net().load_state_dict(state, False) == (["gain", "first.bias"], ["cache", "first.other"])


def test_a_meta_model_adopts_a_state():
    source = nn.Linear(2, 3)
    with taper.device("meta"):
        layer = nn.Linear(2, 3)
    with pytest.raises(RuntimeError, match="assign=True"):
        layer.load_state_dict(source.state_dict())
    layer.load_state_dict(source.state_dict(), assign=True)
    assert layer.weight.requires_grad and layer.weight.data_ptr() == source.weight.data_ptr()


def test_copies_keep_ties_and_a_dropped_module_is_freed_at_once():
    net = Net()
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin.first.weight is twin.second.weight is not net.first.weight
        assert (
            type(twin.gain) is nn.Parameter and twin(net.cache).tolist() == net(net.cache).tolist()
        )
    watched = weakref.ref(net.gain)
    del net
    assert watched() is None


def test_forward_hooks_run_in_order_and_can_be_removed():
    layer, seen = nn.Identity(), []
    layer.register_forward_pre_hook(lambda m, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda m, a, k: ((), {"input": a[0] * 3}), with_kwargs=True)
    layer.register_forward_hook(lambda m, args, y: seen.append(y), always_call=True)
    with layer.register_forward_hook(lambda m, args, y: -y, prepend=True):
        assert layer(1) == -6
    with nn.modules.module.register_module_forward_hook(lambda m, args, y: y + 10):
        assert (layer(1), nn.Identity()(0)) == (16, 10)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == [-6, 16, None]


def test_backward_hooks_see_and_change_gradients():
    layer, seen = nn.Bilinear(1, 1, 1), []
    nn.init.constant_(layer.weight, 2)
    layer.register_full_backward_pre_hook(lambda m, given: (given[0] * 3,))
    layer.register_full_backward_hook(lambda m, inputs, given: seen.append((inputs, given)))
    layer.register_full_backward_hook(lambda m, inputs, given: inputs[0] and (-inputs[0], None))
    x = taper.ones(1, requires_grad=True)
    layer(x, taper.ones(1)).relu_().add(layer(x.detach(), x.detach())).backward()
    assert (x.grad.item(), layer.weight.grad.item()) == (-6, 6)
    assert [(inputs[0] and inputs[0].item(), inputs[1]) for inputs, _ in seen] == [
        (None, None),
        (6, None),
    ]


def test_containers_act_as_lists_and_dicts():
    a, b, c = nn.Tanh(), nn.ReLU(), nn.Flatten()
    chain = nn.Sequential(OrderedDict(a=a, b=b)).append(c)
    assert (list(chain[1:]._modules), chain[-1], chain.a) == (["b", "2"], c, a)
    assert list(chain + chain[:1]) == [a, b, c, a] and len(2 * chain) == 6
    layers = nn.ModuleList([a, a])
    layers.insert(1, b)
    del layers[0]
    assert list(layers.named_children()) == [("0", b), ("1", a)]
    assert repr(layers.append(a)) == "ModuleList(\n  (0): ReLU()\n  (1-2): 2 x Tanh()\n)"
    with pytest.raises(IndexError):
        layers[3]
    with pytest.raises(TypeError):
        nn.Sequential(taper.relu)
    assert nn.ModuleDict({"b": b, "a": a}).pop("a") is a
    named = nn.ParameterDict({"b": taper.ones(1), "a": taper.ones(2)})
    assert list(named.state_dict()) == ["a", "b"] and type(named["b"]) is nn.Parameter
    assert nn.ParameterList(named.values())[1:][0] is named["b"]


def test_functional_call_ties_restores_and_checks_names():
    net, x, eye = Net(), taper.ones(2), taper.eye(2)
    weight = net.first.weight
    given = {"first.weight": 2 * eye, "first.bias": x}
    assert func.functional_call(net, given, x).tolist() == [6, 6]
    for wrong, error in (
        ({"second.weight": eye}, ValueError),
        ({"first.wieght": eye}, AttributeError),
        ({"gain": taper.ones(3)}, RuntimeError),
    ):
        with pytest.raises(error):
            func.functional_call(net, (given, wrong), x)
    with pytest.raises(RuntimeError, match="Missing.*gain"):
        func.functional_call(net, given, x, strict=True)
    assert net.first.weight is net.second.weight is weight and type(net.gain) is nn.Parameter


def test_an_ensemble_runs_as_one_vmap_and_updates_its_statistics():
    models, x = (
        [nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)) for _ in range(3)],
        taper.randn(5, 2),
    )
    state = func.stack_module_state(models)
    base = copy.deepcopy(models[0]).to("meta")
    mapped = func.vmap(lambda *both: func.functional_call(base, both, x))(*state)
    assert taper.allclose(mapped, taper.stack([model(x) for model in models]), atol=1e-4)
    assert taper.allclose(state[1]["1.running_var"][2], models[2][1].running_var)


def test_compile_notices_each_change_to_a_module():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(), nn.Dropout(1.0)), taper.randn(8, 2)
    compiled = taper.compile(model)
    everywhere = nn.modules.module.register_module_forward_hook
    changes = (
        model.eval,
        lambda: setattr(model[1], "negative_slope", 0.5),
        lambda: setattr(model[0], "bias", nn.Parameter(taper.ones(2))),
        lambda: model[0].load_state_dict(nn.Linear(2, 2).state_dict()),
        lambda: model[1].register_forward_hook(lambda m, args, y: y * 2),
        lambda: model.append(nn.Tanh()),
        lambda: nn.utils.parametrize.register_parametrization(model[0], "bias", nn.Softplus()),
        model.train,
    )
    for change in changes:
        compiled(x)
        change()
        assert taper.allclose(compiled(x), model(x), atol=1e-6)
    count = compiled.trace_count()
    compiled(x)
    assert compiled.trace_count() == count
    with everywhere(lambda m, args, y: y + 1):
        assert taper.allclose(compiled(x), model(x), atol=1e-6)
    model.compile()
    assert taper.allclose(model(x), copy.deepcopy(model)(x))


def test_a_lazy_layer_takes_its_size_from_an_input_or_a_state():
    layer = nn.LazyLinear(3).double()
    weight = layer.weight
    with pytest.raises(ValueError, match="no shape yet"):
        weight.sum()
    assert layer(taper.ones(5).double()).shape == (3,)
    assert type(layer) is nn.Linear and layer.weight is weight and type(weight) is nn.Parameter
    other = nn.LazyLinear(3)
    other.load_state_dict(layer.state_dict())
    assert other.in_features == 5
