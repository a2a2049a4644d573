"""What ordinary programs do around their numerical work."""

import pytest

import taper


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
