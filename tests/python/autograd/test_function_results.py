"""What a Function returns keeps its aliasing, and cuts no derivative."""

import pytest

import taper
from taper import func
from taper.autograd import Function


def leaf(*values):
    return taper.tensor(values, requires_grad=True)


def reversing(forward):
    """A Function whose gradient, the negative of the first one, shows that its rule ran."""

    class Reversing(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.shape = x.shape
            return forward(x)

        @staticmethod
        def backward(ctx, *grads):
            return -grads[0].sum().expand(ctx.shape)

    return Reversing.apply


VIEWS = [lambda x: x[:1], lambda x: x.detach()[:1], lambda x: x.view(1, 2)[:, 0]]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("run", [lambda f: f, func.vmap, taper.compile])
def test_a_view_of_an_input_shares_writes(view, run):
    def f(x):
        head = reversing(view)(x)
        head.add_(1)
        x.mul_(2)
        return head * 1

    x = taper.ones(1, 2) if run is func.vmap else taper.ones(2)
    assert run(f)(x).flatten().tolist() == [4] and x.flatten().tolist() == [4, 2]


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_to_the_whole_view_takes_the_rule_into_the_base(view):
    def f(x):
        base = x * 1
        head = reversing(view)(base)
        head.mul_(3)
        return base.sum() + head.sum()

    x = leaf(1.0, 2.0)
    assert f(x).item() == 8
    for slope in (
        func.grad(f)(x),
        *(taper.autograd.grad(g(x), x)[0] for g in (f, taper.compile(f))),
    ):
        assert slope.tolist() == [-6, -5]


@pytest.mark.parametrize("run", [lambda f: f, taper.compile])
def test_a_returned_input_has_the_rule_as_its_derivative(run):
    x = leaf(1.0, 2.0)
    for _ in range(2):
        assert taper.autograd.grad(run(reversing(lambda x: x))(x)[0], x)[0].tolist() == [-1, -1]


def test_a_write_that_would_bypass_the_rule_is_refused():
    x = leaf(1.0, 2.0)
    same = reversing(lambda x: x)
    with pytest.raises(RuntimeError, match="view of a leaf"):
        same(x).zero_()
    with pytest.raises(RuntimeError, match="part of a view that Reversing returned"):
        same(x * 1)[0] = 0
    base = x * 1
    early, late = same(base).sum(), same(base)
    base.mul_(2)
    assert late.tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="base has since been modified"):
        late.sum().backward()
    assert taper.autograd.grad(early, x)[0].tolist() == [-2, -2]


def test_outputs_that_alias_each_other_still_do():
    def aliases(x):
        y = x + 1
        return y, y, y[1:]

    for x in (taper.zeros(2), leaf(0.0, 0.0)):
        first, second, tail = reversing(aliases)(x)
        tail.mul_(3)
        assert first is second and first.tolist() == [1, 3]


def test_outputs_that_overlap_in_a_base_that_is_not_returned_share_writes_and_cut_nothing():
    def f(x):
        head, tail = reversing(lambda x: (lambda y: (y[:2], y[1:]))(x * 1))(x)
        head.mul_(2)
        return tail

    for run in (f, taper.compile(f), lambda x: func.vmap(f)(x[None])[0]):
        assert run(taper.ones(3)).tolist() == [2, 1]
    with pytest.raises(RuntimeError, match="base has since been modified"):
        f(leaf(1.0, 1.0, 1.0)).sum().backward()


def test_a_result_keeps_its_class_and_attributes():
    class Length(taper.Tensor):
        pass

    def labelled(x):
        result = x * 2
        result.unit = "metres"
        return result

    result = reversing(labelled)(leaf(1.0).as_subclass(Length))
    assert type(result) is Length and result.unit == "metres" and result.requires_grad
    assert type(reversing(lambda x: x)(taper.nn.Parameter(taper.ones(1)))) is taper.Tensor
