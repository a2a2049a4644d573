"""Every layer under every transform. tools/conformance/layers.py holds the numbers to PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
from layer_table import CASES, tensors_in

import taper
from taper import func, nn
from taper._tree import tree_map

each_layer = pytest.mark.parametrize("case", CASES, ids=lambda case: case.module)


def close(got, want, tolerance=1e-9):
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert a.shape == b.shape
        np.testing.assert_allclose(a.tolist(), b.tolist(), tolerance, tolerance, equal_nan=False)


def as_function(case):
    """The layer in training as a pure function of its parameters and its first input."""
    module, args, kwargs = case.build(taper)
    names = [name for name, _ in module.named_parameters()]
    primals = [x.detach() for x in module.parameters()] + [args[0]] * args[0].is_floating_point()

    def f(*tensors):
        taper.manual_seed(0)
        # Statistics that a transformed call updates must belong to that call.
        state = {name: x.clone() for name, x in module.named_buffers()} | dict(zip(names, tensors))
        given = (*tensors[len(names) :], *args[len(tensors) - len(names) :])
        outputs = tensors_in(func.functional_call(module, state, given, kwargs))
        return sum(y.sin().sum() for y in outputs if y.is_floating_point())

    return f, primals, [taper.randn_like(x) for x in primals]


def test_the_table_has_every_layer():
    bases = {"Module", "RNNBase", "RNNCellBase"}
    containers = {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
    layers = {
        name for name, x in vars(nn).items() if isinstance(x, type) and issubclass(x, nn.Module)
    }
    assert layers - {case.module.partition("(")[0] for case in CASES} == bases | containers


@each_layer
def test_vmap_of_grad_matches_a_loop(case):
    f, primals, directions = as_function(case)
    gradient = func.grad_and_value(f, tuple(range(len(primals))))
    batches = [taper.stack([x, x + v / 100]) for x, v in zip(primals, directions)]
    mapped = tensors_in(func.vmap(gradient, randomness="same")(*batches))
    for i in range(2):
        close([y[i] for y in mapped], tensors_in(gradient(*(x[i] for x in batches))))


@each_layer
def test_forward_mode_and_double_backward_match_differences(case):
    f, primals, directions = as_function(case)
    if "spectral_norm" in case.module:
        f, primals, directions = as_function(case._replace(module=case.module + ".eval()"))

    def slope(step, order=1):
        t = taper.tensor(step, dtype=taper.float64, requires_grad=True)
        result = f(*(x + t * v for x, v in zip(primals, directions)))
        for _ in range(order):
            if not result.requires_grad:
                return taper.zeros_like(result)
            (result,) = taper.autograd.grad(result, t, create_graph=True, materialize_grads=True)
        return result

    close([func.jvp(f, tuple(primals), tuple(directions))[1]], [slope(0.0)])
    close([slope(0.0, 2)], [(slope(1e-6) - slope(-1e-6)) / 2e-6], 1e-5)


def run(module, args, kwargs):
    """The outputs, gradients and state after one training step's forward and backward."""
    taper.manual_seed(0)
    module.zero_grad()
    args = (args[0].detach().requires_grad_(args[0].is_floating_point()), *args[1:])
    outputs = tensors_in(module(*args, **kwargs))
    sum(y.sin().sum() for y in outputs if y.requires_grad).backward()
    gradients = [x.grad for x in (args[0], *module.parameters())]
    return [x.detach().clone() for x in tensors_in([outputs, gradients, module.state_dict()])]


@each_layer
def test_fake_tensors_give_the_real_types(case):
    with taper.CrossRefFakeMode():
        real = run(*case.build(taper))
    with taper.FakeTensorMode():
        fake = run(*case.build(taper))
    assert [(x.shape, x.dtype) for x in fake] == [(x.shape, x.dtype) for x in real]


@each_layer
def test_compiled_layers_match_eager(case):
    (eager, *call), (module, _, _) = case.build(taper), case.build(taper)
    compiled = taper.compile(module, fullgraph=True)
    for mode in (True, True, False):
        close(run(compiled.train(mode), *call), run(eager.train(mode), *call))


@each_layer
def test_copies_behave_as_the_original(case):
    module, *call = case.build(taper)
    copies = [copy.deepcopy(module)]
    copies += [] if case.module.startswith("Packed") else [pickle.loads(pickle.dumps(module))]
    want = run(module, *call)
    for each in copies:
        assert repr(each) == repr(module)
        close(run(each, *call), want)


@each_layer
def test_layers_run_under_autocast(case):
    module, args, kwargs = case.build(taper)
    args = tree_map(lambda x: x.float() if tensors_in(x) and x.is_floating_point() else x, args)
    with taper.autocast("cpu"):
        run(module.float(), args, kwargs)
    assert all(
        x.grad.dtype == taper.float32 and x.grad.isfinite().all() for x in module.parameters()
    )
