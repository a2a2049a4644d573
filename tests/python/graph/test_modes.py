"""Fake tensors, symbolic sizes, dispatch modes, autocast and the default device."""

import threading

import pytest

import taper
from taper import func

F = taper.nn.functional


class Log(taper.DispatchMode):
    def __init__(self):
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name)
        return func(*args)


def replacing(name, replacement):
    class Replace(taper.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return replacement(func, *args) if func.name == name else func(*args)

    return Replace()


def test_fake_tensors_take_views_writes_and_every_transform():
    def run():
        x = taper.ones(4, 6).t()[1:]
        x[0] += 1
        w = taper.randn(4, requires_grad=True)
        (x @ w).sum().backward()
        _, tangent = func.jvp(func.vmap(func.grad(lambda r: r.sin().sum())), (x,), (x,))
        return [(t.shape, t.stride(), t.dtype, t.device) for t in (x, w.grad, tangent)], x

    with taper.FakeTensorMode():
        fake, x = run()
    assert fake == run()[0]
    assert taper.is_fake(x) and taper.is_fake(x + 1) and not taper.is_fake(taper.ones(1))
    with pytest.raises(RuntimeError, match="fake tensor"):
        x.sum().item()


def test_fake_tensors_raise_what_real_ones_raise():
    with pytest.raises(RuntimeError) as real:
        taper.ones(2, 3) @ taper.ones(4)
    with taper.FakeTensorMode(), pytest.raises(RuntimeError) as fake:
        taper.ones(2, 3) @ taper.ones(4)
    assert str(fake.value) == str(real.value)


def test_elements_that_do_not_exist_never_reach_a_real_tensor():
    real = taper.ones(3)
    with taper.FakeTensorMode():
        fake = real * 2
        with pytest.raises(RuntimeError, match="real tensor"):
            real.add_(1)
    with pytest.raises(RuntimeError, match="fake"):
        real.copy_(fake)
    with pytest.raises(NotImplementedError, match="meta"):
        taper.ones(3, device="meta").cpu()
    assert real.tolist() == [1, 1, 1]


def test_from_tensor_keeps_layout_class_and_aliasing():
    mode, real = taper.FakeTensorMode(), taper.nn.Parameter(taper.ones(3, 4))
    fake, column = mode.from_tensor(real), mode.from_tensor(real.detach()[:, 1])
    assert type(fake) is taper.nn.Parameter and fake.requires_grad and fake.is_leaf
    assert fake is mode.from_tensor(real)
    assert (column.stride(), column.storage_offset()) == ((4,), 1)
    assert mode.memory == 48
    with mode:
        column.zero_()
    assert fake._version == 1 and real._version == 0


def test_fake_mode_counts_flops_and_peak_memory():
    n = 10**6
    with taper.FakeTensorMode() as mode:
        a = taper.empty(n, n)
        for _ in range(3):
            a = a @ a
        assert mode.flops == mode.flops_by_primitive["contract"] == 3 * 2 * n**3
        assert (mode.memory, mode.peak_memory) == (4 * n * n, 8 * n * n)
        mode.reset_statistics()
        a.mul_(2)
        assert mode.peak_memory == 4 * n * n
        a.softmax(-1)
        assert mode.peak_memory == 8 * n * n


def test_the_gradient_of_a_linear_layer_is_not_copied():
    with taper.FakeTensorMode() as mode:
        weight = taper.empty(1000, 2000, requires_grad=True)
        F.linear(taper.ones(2, 2000), weight).sum().backward()
        assert "fake=True" in repr(weight)
    assert mode.peak_memory < 2.1 * weight.nbytes


def test_a_bounded_size_flows_through_operators_and_backward():
    with taper.FakeTensorMode():
        x = taper.ones(40, 2, requires_grad=True)
        kept = x[x[:, 0] > 0]
        n = kept.shape[0]
        assert isinstance(n, taper.SymInt) and n.is_data_dependent
        assert (n.lower, n.upper, str(2 * n + 1), n + 3 - n) == (0, 40, "<=81", 3)
        assert n <= 40 and str(taper.sym_min(n, 7)) == "<=7"
        ((kept @ taper.ones(2, 5)).reshape(n * 5).mean() / n).backward()
        assert x.grad.shape == (40, 2)
        with pytest.raises(RuntimeError, match="depends on data"):
            bool(n > 3)


def test_dispatch_modes_nest_and_see_backward():
    x = taper.ones(2, requires_grad=True)
    with Log() as outer, replacing("sin", lambda func, x: x.exp()):
        y = x.sin()
        y.sum().backward()
    assert outer.names[0] == "exp" and "cos" in outer.names and "sin" not in outer.names
    assert y.tolist() == x.exp().tolist()


def test_a_dispatch_mode_sees_fake_tensors_whichever_is_entered_first():
    for order in (1, -1):
        log = Log()
        first, second = (log, taper.FakeTensorMode())[::order]
        with first, second:
            assert taper.is_fake(taper.ones(2).exp())
        assert log.names == ["full", "exp"]


def test_a_dispatch_mode_may_change_the_precision():
    def rounded(func, *args):
        return func(*(x.bfloat16() for x in args)).float()

    with replacing("contract", rounded):
        assert (taper.full((1, 1), 1.001) @ taper.ones(1, 1)).item() == 1


def test_a_replacement_gets_memory_of_its_own():
    x = taper.ones(2)
    with replacing("exp", lambda func, x: x):
        x.exp().add_(1)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda func, x: x[:1],
        lambda func, x: x.double(),
        lambda func, x: None,
        lambda func, x: 3,
        lambda func, x: func(),
        lambda func, x: func(x[0]),
        lambda func, x: func(x.long()),
    ],
)
def test_a_replacement_of_another_type_is_refused(wrong):
    with replacing("exp", wrong), pytest.raises((RuntimeError, TypeError), match="exp"):
        taper.ones(2).exp()


def test_modes_belong_to_a_thread_and_are_left_in_order():
    seen = []
    with taper.FakeTensorMode() as outer, Log():
        thread = threading.Thread(target=lambda: seen.append(taper.is_fake(taper.ones(1))))
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="must be left"):
            outer.__exit__(None, None, None)
    assert seen == [False] and not taper.is_fake(taper.ones(1))


def test_cross_referencing_changes_no_result():
    def run():
        x = taper.arange(12.0).view(3, 4).requires_grad_()
        F.layer_norm(x.softmax(-1), (4,))[x > 2].square().sum().backward()
        return x.grad.tolist()

    with taper.CrossRefFakeMode() as mode:
        checked = run()
    assert checked == run() and mode.checked > 10


def test_autocast_nests_decorates_and_is_restored_after_an_error():
    x = taper.ones(2, 2)
    with pytest.raises(KeyError), taper.autocast("cpu", taper.float16):
        assert (x @ x).dtype == taper.get_autocast_dtype("cpu") == taper.float16
        assert F.mse_loss(x @ x, x).dtype == taper.float32
        with taper.amp.autocast("cpu", enabled=False):
            assert (x @ x).dtype == taper.float32
        raise KeyError
    assert not taper.is_autocast_enabled("cpu")
    low = taper.autocast("cpu")(lambda a: a @ a)
    assert func.vmap(low)(x[None]).dtype == taper.capture(low, x)(x).dtype == taper.bfloat16
    assert func.grad(lambda a: low(a).sum())(x).dtype == taper.float32


def test_the_default_device_applies_to_factories_only():
    x = taper.ones(2)
    with taper.device("meta"):
        assert taper.get_default_device() == taper.device("meta")
        assert taper.zeros(2).is_meta and taper.tensor([1]).is_meta and taper.rand(1).is_meta
        assert x.new_ones(1).is_cpu and taper.ones_like(x).is_cpu and x[[0]].is_cpu
    assert taper.zeros(2).is_cpu
