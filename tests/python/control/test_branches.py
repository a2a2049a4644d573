import pytest
from control_helpers import close, normal

import taper
from taper import func

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])


def test_a_compiled_branch_is_traced_once():
    fold = taper.compile(
        lambda x: taper.cond(x.sum() > 0, taper.sin, taper.cos, (x,)), fullgraph=True
    )
    x = normal(3).abs()
    close([fold(x), fold(-x)], [x.sin(), x.cos()])
    assert fold.trace_count() == 1 and fold._body_count() == 0


def test_a_number_chooses_without_tracing():
    assert taper.cond(True, lambda: "a", lambda: 1 / 0) == "a"
    assert taper.switch(1, [abs, str], (5,)) == "5"


@WRAPS
@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_raises(wrap, index):
    pick = wrap(lambda i: taper.switch(i, [taper.sin, taper.cos], (normal(2),)))
    for given in (index, taper.tensor(index)):
        with pytest.raises(IndexError, match=f"switch.*from 0 to 1, got {index}"):
            pick(given)
    with pytest.raises(IndexError, match="switch"):
        func.vmap(pick)(taper.tensor([0, index]))


@pytest.mark.parametrize("pred", [True, False])
def test_branches_must_agree_whichever_is_taken(pred):
    pred, x = taper.tensor(pred), normal(2)
    with pytest.raises(RuntimeError, match=r"cond.*result\[1\].*f64\[2\] to f64\[\]"):
        taper.cond(pred, lambda: (x, x), lambda: (x, x.sum()))
    with pytest.raises(TypeError, match="cond.*structure"):
        taper.cond(pred, lambda: (x, x), lambda: x)
    with pytest.raises(RuntimeError, match="cond.*from outside"):
        taper.cond(pred, lambda x: x.add_(1), lambda x: x, (x,))
    close(x, normal(2), 0)


@WRAPS
def test_a_result_has_memory_of_its_own(wrap):
    x = normal(2)
    a, b = wrap(lambda p: taper.cond(p, lambda: (x, x), lambda: (-x, x)))(taper.tensor(True))
    a.zero_()
    close([b, x], [normal(2)] * 2, 0)


@WRAPS
def test_only_the_branch_that_is_taken_has_effects(wrap):
    log = []

    def note(word):
        return lambda x: log.append(word) or x

    run = wrap(lambda x: taper.cond(x > 0, note("up"), note("down"), (x,)))
    for x in (1.0, -1.0, 2.0):
        run(taper.tensor(x))
    assert log == ["up", "down", "up"]


@WRAPS
def test_a_branch_that_an_example_does_not_take_cannot_harm_a_shared_weight(wrap):
    table = normal(2)

    def f(w, x, i):
        return taper.cond(x > 0, lambda: (w * x).log() * table[i], lambda: w * x)

    loss = wrap(func.grad(lambda w, x, i: func.vmap(f, (None, 0, 0))(w, x, i).sum()))
    w = taper.tensor(2.0, dtype=taper.float64)
    x, i = taper.tensor([0.0, 4.0, -3.0], dtype=taper.float64), taper.tensor([9, 1, 9])
    close(loss(w, x, i), table[1] / 2 - 3)
    close(loss(w, -x.abs(), i), -x.abs().sum())


def test_an_endless_loop_in_a_branch_that_an_example_does_not_take():
    def f(x):
        def shrink():
            return taper.while_loop(lambda y: y.abs() > 1, lambda y: (y - 1,), (x,))[0]

        return taper.cond(x > 0, shrink, lambda: x)

    assert func.vmap(f)(taper.tensor([3.5, -5.0])).tolist() == [0.5, -5]


@WRAPS
def test_a_branch_draws_what_it_would_alone(wrap):
    run = wrap(
        lambda p: taper.cond(p, lambda: taper.rand(3), lambda: taper.rand(3) + taper.rand(3))
    )
    for pred, count in ((True, 1), (False, 2)):
        taper.manual_seed(0)
        got = run(taper.tensor(pred))
        taper.manual_seed(0)
        close(got, sum(taper.rand(3) for _ in range(count)), 1e-6)
