"""What libraries ask of `torch`. test_as_torch.py runs it as `python -m taper program.py one`."""

import collections
import importlib.metadata
import importlib.util
import multiprocessing
import pickle
import sys

import pytest
import torch
import torch.nn.utils.weight_norm
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.optim.lbfgs import _cubic_interpolate, _strong_wolfe
from torch.utils import _pytree

import taper


def check_identity():
    assert torch is taper and torch.__name__ == "torch" and sys.argv[1:] == ["one"]
    assert importlib.import_module("torch.testing._creation") is taper.testing._creation
    assert callable(torch.nn.utils.weight_norm) and importlib.util.find_spec("torch.fx")
    assert importlib.metadata.version("torch") == torch.__version__ > "2.9"
    assert (str(torch.float32), torch.ones(1).type()) == ("torch.float32", "torch.FloatTensor")
    parameter = pickle.loads(pickle.dumps(torch.nn.Parameter(torch.ones(1))))
    assert type(parameter) is torch.nn.Parameter


def check_nothing_is_invented():
    assert not isinstance(torch.ones(1), torch.fx.Proxy)
    with pytest.raises(NotImplementedError, match="torch.distributed.fsdp.Fully"):
        FullyShardedDataParallel(torch.nn.ReLU())
    assert not hasattr(torch, "unheard_of") and not hasattr(torch.fx, "unheard_of")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("torch.fx.unheard_of")


def check_trees():
    class Box(list):
        pass

    _pytree.register_pytree_node(Box, lambda box: (box, None), lambda items, _: Box(items))
    tree = {"a": Box([1, 2]), "b": collections.namedtuple("Pair", "x y")(3, "four")}
    leaves, spec = _pytree.tree_flatten(tree)
    assert leaves == [1, 2, 3, "four"] and spec.children_specs[0].type is Box
    assert _pytree.tree_map_only(int, lambda n: -n, tree) == {"a": [-1, -2], "b": (-3, "four")}
    assert _pytree.tree_map(lambda a, b: a + b, {"x": 1, "y": 2}, {"y": 3, "x": 5})["x"] == 6
    gradient = torch.func.grad(lambda box: box[0] * 3)(Box([torch.ones(())]))
    assert type(gradient) is Box and gradient[0] == 3


def check_line_search():
    def objective(x, length, direction):
        point = x + length * direction
        return (point - 5).square().sum(), 2 * (point - 5)

    x, direction = torch.zeros(1), torch.ones(1)
    loss, slope = objective(x, 0, direction)
    found = _strong_wolfe(objective, x, 1.0, direction, loss, slope, slope @ direction, c2=0.01)
    assert found[2] == pytest.approx(5) and found[0] == pytest.approx(0) and found[3] == 2
    assert _cubic_interpolate(0, 25, -10, 8, 9, 6) == pytest.approx(5)


def check_layers():
    layers = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 1), torch.nn.BatchNorm1d(3))
    x = torch.randn(4, 2, 5)
    layers(x)
    fused = torch.nn.utils.fusion.fuse_conv_bn_eval(*layers.eval())
    torch.testing.assert_close(fused(x), layers(x))
    zeros = {"weight": torch.zeros(3, 2, 1), "bias": torch.zeros(3)}
    with torch.nn.utils.stateless._reparametrize_module(fused, zeros):
        assert not fused(x).any()
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        assert fused(x).any()
    assert 2 * 4 * 2 * 3 * 5 <= counter.get_flop_counts()["Conv1d"]["conv1d"] < 400
    for diagonal in (-1, 0):
        matrix, tools = torch.rand(2, 4, 4).tril(diagonal), torch.distributions.utils
        vector = tools.tril_matrix_to_vec(matrix, diagonal)
        assert tools.vec_to_tril_matrix(vector, diagonal).equal(matrix)


def check_custom_operators():
    torch.library.custom_op("mine::twice", lambda x: 2 * x, mutates_args=())
    assert torch.ops.mine.twice.default(torch.ones(1)) == 2 and not hasattr(torch.ops, "aten")


def check_transforms_can_be_told():
    functorch = torch._C._functorch

    def function(x):
        assert [each.key().name for each in functorch.get_interpreter_stack()] == ["Vmap", "Grad"]
        assert functorch.is_batchedtensor(functorch.get_unwrapped(x))
        return x

    torch.vmap(torch.func.grad(function))(x := torch.ones(2, requires_grad=True))
    assert functorch.get_interpreter_stack() is None
    assert not functorch.is_functorch_wrapped_tensor(x) and not torch.xpu.is_available()


def in_a_worker(number):
    assert torch is taper and number == 0


if __name__ == "__main__":
    for name in [name for name in globals() if name.startswith("check_")]:
        globals()[name]()
    for method in multiprocessing.get_all_start_methods():
        torch.multiprocessing.spawn(in_a_worker, start_method=method)
    print("finished")
