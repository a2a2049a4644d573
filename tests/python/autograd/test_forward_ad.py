import pytest

import taper
from taper import func
from taper.autograd.forward_ad import dual_level, make_dual, unpack_dual


def number(value, **options):
    return taper.tensor(float(value), **options)


def test_tangents_follow_operators_and_writes():
    with dual_level():
        x = make_dual(number(3), number(2))
        buffer = taper.zeros(2)
        buffer[1] = x * x
        assert [part.tolist() for part in unpack_dual(buffer)] == [[0, 9], [0, 12]]
        assert unpack_dual(x.detach()).tangent is None
        with taper.no_grad():
            assert unpack_dual(x * 2).tangent.item() == 4
    assert unpack_dual(x).tangent is None


def test_a_tangent_of_a_closed_level_stays_out_of_the_next():
    with dual_level():
        old = make_dual(number(3), number(100))
    with dual_level():
        new = make_dual(number(2), number(1))
        assert unpack_dual(new * old).tangent.item() == unpack_dual(old * new).tangent.item() == 3


def test_forward_over_reverse_and_reverse_over_forward():
    x = number(2, requires_grad=True)
    with dual_level():
        dual = make_dual(x, number(1))
        (slope,) = taper.autograd.grad(dual * dual * dual, dual, retain_graph=True)
        assert [part.item() for part in unpack_dual(slope)] == [12, 12]
        tangent = unpack_dual(dual * dual * dual).tangent
    assert taper.autograd.grad(tangent, x)[0].item() == 12


def test_a_level_inside_a_transform_and_around_one():
    def slope(x):
        with dual_level():
            return unpack_dual(make_dual(x, taper.ones_like(x)) ** 3).tangent

    x = taper.tensor([1.0, 2.0])
    assert func.vmap(func.grad(slope))(x).tolist() == [6, 12]
    with dual_level():
        squares = func.vmap(func.grad(lambda x: x**3))(make_dual(x, taper.ones(2)))
        assert unpack_dual(squares).tangent.tolist() == [6, 12]


def test_misuse_is_refused():
    with pytest.raises(RuntimeError, match="dual_level"):
        make_dual(number(1), number(1))
    with dual_level():
        with pytest.raises(RuntimeError, match="already open"), dual_level():
            pass
        with pytest.raises(RuntimeError, match="already has a tangent"):
            make_dual(make_dual(number(1), number(1)), number(1))
        with pytest.raises(ValueError, match="floating-point"):
            make_dual(taper.tensor(1), taper.tensor(1))
        with pytest.raises(RuntimeError, match="transform"):
            func.vmap(lambda x: make_dual(x, x))(taper.ones(2))


def test_a_write_to_a_dual_joins_the_history_of_its_primal():
    leaf = taper.ones(2, requires_grad=True)
    primal = leaf * 1
    with dual_level():
        dual = make_dual(primal, taper.ones(2))
        dual.mul_(3)
        dual[0] *= 2
        assert unpack_dual(dual).tangent.tolist() == [6, 3] and unpack_dual(primal).tangent is None
        unpack_dual(dual).primal.mul_(5)
        assert unpack_dual(dual).tangent.tolist() == [6, 3]
    for result in (primal, dual):
        assert result.tolist() == [30, 15]
        assert taper.autograd.grad(result.sum(), leaf, retain_graph=True)[0].tolist() == [30, 15]
