"""What ordinary programs do around their numerical work."""

import importlib
import pickle

import numpy as np
import pytest

import taper
from taper import nn
from taper.optim import swa_utils
from taper.testing import assert_close, make_tensor


def test_the_usual_preamble_chooses_the_cpu():
    taper.cuda.manual_seed_all(0)
    taper.backends.cudnn.deterministic = True
    taper.backends.cuda.matmul.allow_tf32 = True
    assert not taper.cuda.is_available() and not taper.backends.mps.is_available()
    taper.set_float32_matmul_precision("high")
    assert taper.get_float32_matmul_precision() == "high"
    with pytest.raises(ValueError, match="'low'"):
        taper.set_float32_matmul_precision("low")


def test_parts_of_a_complex_tensor_can_be_assigned():
    z = taper.zeros(2, dtype=taper.complex64)
    z.real, z.imag = taper.tensor([1.0, 2.0]), 3
    assert z.tolist() == [1 + 3j, 2 + 3j]


def test_fill_diagonal_wraps_only_when_asked():
    assert taper.zeros(5, 2).fill_diagonal_(1).sum(1).tolist() == [1, 1, 0, 0, 0]
    assert taper.zeros(5, 2).fill_diagonal_(1, wrap=True).sum(1).tolist() == [1, 1, 0, 1, 1]
    assert taper.zeros(2, 2, 2).fill_diagonal_(1).flatten().tolist() == [1, 0, 0, 0, 0, 0, 0, 1]


def test_gradients_of_a_sum_do_not_share_memory():
    a, b = taper.func.grad(lambda a, b: (a + b).sin().sum(), (0, 1))(taper.zeros(2), taper.zeros(2))
    a.mul_(2)
    assert b.tolist() == [1, 1]


def test_a_tensor_that_was_overwritten_has_a_zero_gradient():
    x = taper.ones(2, requires_grad=True)
    x.clone().zero_().sum().backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize("jacobian", [taper.func.jacrev, taper.func.jacfwd])
def test_a_detached_tensor_gains_a_history_inside_a_transform(jacobian):
    def function(y):
        base = y * 2
        detached = base.detach()
        detached += y * 10
        detached[0] = y[0] * 100
        return taper.stack([detached, base])

    own, of_base = jacobian(function)(taper.ones(2)).tolist()
    assert own == [[100, 0], [0, 10]]
    assert of_base == [[2, 0], [0, 2]]


def test_a_factory_computes_in_the_dtype_of_out():
    assert taper.ones(2, out=taper.empty(0, dtype=taper.int32)).tolist() == [1, 1]
    wide = taper.empty(0, dtype=taper.float64)
    assert taper.full((1,), 0.1, out=wide).item() == 0.1
    assert taper.linspace(0, 1, 4, out=wide)[1].item() == 1 / 3


@pytest.mark.parametrize(
    "path",
    [
        "optim.adamw.AdamW",
        "nn.modules.activation.MultiheadAttention",
        "nn.modules.flatten.Flatten",
        "nn.utils.clip_grad.clip_grad_norm_",
        "nn.utils.weight_norm.weight_norm",
        "distributions.normal.Normal",
        "cuda.amp.GradScaler",
    ],
)
def test_names_are_at_pytorchs_paths(path):
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(f"taper.{module}"), name).__name__ == name
    assert callable(nn.utils.weight_norm)


def test_asking_for_cuda_names_the_alternative():
    assert not taper.accelerator.is_available()
    for move in (taper.ones(1).cuda, nn.Linear(1, 1).cuda):
        with pytest.raises(RuntimeError, match="OpenCL"):
            move()


@pytest.mark.parametrize("loss", [nn.MSELoss, nn.BCELoss])
def test_a_misspelt_setting_is_refused(loss):
    with pytest.raises(TypeError, match="reducton"):
        loss(reducton="sum")


def test_numpys_functions_give_tensors():
    assert_close(np.sqrt(taper.tensor([4.0, 9.0])), taper.tensor([2.0, 3.0]))


def test_older_and_optional_spellings():
    x = taper.autograd.Variable(taper.ones(2), requires_grad=True)
    assert isinstance(x * 2, taper.autograd.Variable) and x.requires_grad
    model = nn.DataParallel(taper.jit.script(nn.Linear(2, 1)))
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), taper.cuda.amp.autocast():
        assert model(x.pin_memory()).dtype is taper.float32
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    assert taper.arange(4).view(2, 2).t().apply_(lambda n: n * n).tolist() == [[0, 4], [1, 9]]
    assert taper.typename(x) == "taper.FloatTensor" and taper.typename(3) == "int"


def test_operators_over_lists_and_trees():
    xs, ys = [taper.ones(1), taper.ones(2)], [taper.full((1,), 3.0), taper.full((2,), 5.0)]
    taper._foreach_lerp_(xs, ys, 0.5)
    taper._foreach_addcmul_(xs, ys, ys, [1, -1])
    assert [x.tolist() for x in taper._foreach_add(xs, ys, alpha=2)] == [[17], [-12, -12]]
    with pytest.raises(RuntimeError, match=r"\[2, 1\]"):
        taper._foreach_mul(xs, [2])
    tree_map = taper.utils._pytree.tree_map
    assert tree_map(max, {"a": [1, 5]}, {"a": [2, 3]}) == {"a": [2, 5]}
    with pytest.raises(ValueError, match="structure"):
        tree_map(max, [1], [1, 2])


def test_forked_draws_are_drawn_again():
    twin = taper.default_generator.clone_state()
    with taper.random.fork_rng():
        inside = taper.rand(3)
    assert_close([taper.rand(3), taper.rand(3, generator=twin)], [inside, inside])


@pytest.mark.parametrize("dtype", [taper.bool, taper.uint8, taper.float16, taper.complex64])
def test_make_tensor(dtype):
    x = make_tensor(9, 9, dtype=dtype, device="cpu", high=2, noncontiguous=True, exclude_zero=True)
    assert (x.dtype, x.shape, x.is_contiguous()) == (dtype, (9, 9), False)
    assert x.all() and (x.to(taper.complex64).real <= 2).all()


@pytest.mark.parametrize("cast", [None, taper.float32])
def test_a_custom_function_keeps_one_precision_in_both_directions(cast):
    seen = []

    class Square(taper.autograd.Function):
        @staticmethod
        @taper.amp.custom_fwd(device_type="cpu", cast_inputs=cast)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @taper.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(taper.is_autocast_enabled("cpu"))
            return grad

    with taper.autocast("cpu"):
        y = Square.apply(taper.eye(2, dtype=taper.bfloat16, requires_grad=True))
    y.sum().backward()
    assert (y.dtype, seen) == (cast or taper.bfloat16, [cast is None])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 3), ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.75)}, 2.4375)],
)
def test_averaged_weights_and_their_statistics(options, expected):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1)).eval()
    averaged = swa_utils.AveragedModel(model, **options)
    for weight in (1, 2, 6):
        nn.init.constant_(model[0].weight, weight)
        averaged.update_parameters(model)
    assert averaged.module[0].weight.item() == expected
    swa_utils.update_bn([(taper.full((2, 1), x), None) for x in (1.0, 3.0)], averaged.module)
    norm = averaged.module[1]
    assert (norm.running_mean.item(), norm.momentum, norm.training) == (2 * expected, 0.1, False)


def test_a_low_rank_decomposition_finds_the_leading_values():
    taper.manual_seed(0)
    a = taper.randn(40, 3) @ taper.randn(3, 60) + 1e-3 * taper.randn(40, 60)
    u, s, v = taper.svd_lowrank(a, q=5)
    assert (u.shape, v.shape) == ((40, 5), (60, 5))
    assert_close(s[:3], taper.linalg.svdvals(a)[:3], rtol=1e-4, atol=0)


@pytest.mark.parametrize("make", [taper.Tensor, taper.FloatTensor, taper.ones(1).new])
def test_a_constructor_tells_sizes_from_data(make):
    assert make(taper.Size([2, 3])).shape == make(np.int64(2), 3).shape == (2, 3)
    assert make(np.int64(2)).shape == (2,)
    assert make((2, 3)).tolist() == make(np.array([2, 3])).tolist() == [2, 3]
    with pytest.raises(TypeError):
        make([1.5], 2)


def test_the_factor_may_come_first():
    x, two = taper.ones(1), taper.full((1,), 2.0)
    assert x.add_(3, two).addcmul_(0.5, two, two).addcdiv_(-1, two, two).add(2, two).item() == 12


def test_a_named_result_unpickles_where_its_type_is_new(monkeypatch):
    saved = pickle.dumps(taper.tensor([1, 3]).max(0))
    monkeypatch.delattr(taper.return_types, "max")
    assert pickle.loads(saved).indices == 1


def test_compile_knows_the_names_of_pytorchs_modes():
    assert taper.compile(taper.neg, mode="max-autotune")(taper.ones(1)).item() == -1
    with pytest.raises(RuntimeError, match="'fastest'"):
        taper.compile(taper.neg, mode="fastest")
