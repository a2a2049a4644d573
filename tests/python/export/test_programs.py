"""Exporting, and what a program keeps of its function."""

import collections
import copy
import dataclasses
import io

import pytest
from export_helpers import reloaded, session_of

import taper
from taper import export, func, nn
from taper.export import Dim
from taper.testing import assert_close


def loaded(function, *args, **options):
    return reloaded(export.export(function, args, **options)).module()


def test_a_dynamic_size_of_one_does_what_eager_does():
    def f(x, y):
        return (x + y).squeeze() * (2 if x.shape[0] == 1 else 3), x.shape[1] * 2

    n, m = export.dims("n", "m")
    for example in (taper.randn(1, 1), taper.randn(4, 5)):
        g = loaded(f, example, example + 1, dynamic_shapes=[(n, m), {0: n, -1: m}])
        for shape in (1, 1), (1, 3), (3, 1), (2, 7):
            x, y = taper.randn(shape), taper.randn(shape)
            assert_close(g(x, y), f(x, y))
    with pytest.raises(RuntimeError, match=r"needs y to be f32\[n, m\], got f32\[1, 3\]"):
        g(taper.randn(2, 3), taper.randn(1, 3))


def test_bounds_and_guards_are_checked_at_each_call():
    def f(x):
        return x.sum() if x.shape[0] % 2 == 0 else x.prod()

    g = loaded(f, taper.ones(4), dynamic_shapes={"x": {0: Dim("n", min=0, max=8)}})
    assert [g(taper.ones(n)).item() for n in (0, 1, 6)] == [0, 1, 6]
    with pytest.raises(RuntimeError, match="was exported for sizes with n%2 == 0"):
        g(taper.ones(5))
    with pytest.raises(RuntimeError, match="n <= 8"):
        g(taper.ones(10))


@pytest.mark.parametrize(
    "holds", [lambda n, m: n - 2 == 1, lambda n, m: n // 4 == 0, lambda n, m: n + 1 == m]
)
def test_a_guard_survives_what_it_says_of_a_size(holds):
    def f(x, y):
        return x.sum() + y.sum() * (2 if holds(x.shape[0], y.shape[0]) else 3)

    args = taper.ones(3), taper.ones(4)
    program = reloaded(export.export(f, args, dynamic_shapes=[{0: Dim.AUTO}] * 2))
    for run in program.module(), lambda *x: session_of(taper.onnx.export(program))(*x)[0]:
        assert run(*args) == f(*args)
        with pytest.raises(Exception, match="exported for|invalid dim"):
            run(taper.ones(5), taper.ones(4))


def test_a_dimension_that_turns_out_fixed_is_refused_unless_it_is_auto():
    def f(x):
        return x + taper.ones(3)

    with pytest.raises(
        RuntimeError, match="n is dynamic, but the function works only where it is 3"
    ):
        export.export(f, (taper.ones(3),), dynamic_shapes=[{0: Dim("n")}])
    assert loaded(f, taper.ones(3), dynamic_shapes=[{0: Dim.AUTO}])(taper.ones(3)).sum() == 6


@pytest.mark.parametrize(
    "shapes",
    [{"z": None}, [None, None], [{5: Dim("n")}], [{0: 7}], [[Dim("n")]], [{0: Dim("n", min=9)}]],
)
def test_bad_dynamic_shapes_are_refused(shapes):
    with pytest.raises((TypeError, ValueError, IndexError), match="export"):
        export.export(lambda x: x, (taper.ones(2, 3),), dynamic_shapes=shapes)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Report:
    pair: Pair
    note: str


def test_trees_and_constants_survive_the_file():
    def f(batch, scale, *, mode):
        x = batch["x"] * scale + batch["rest"][0]
        return {"report": Report(Pair(x.min(), x.max()), mode), 3: [None, x.dtype, 1j]}

    batch = {"x": taper.arange(3.0), "rest": [taper.ones(())]}
    program = export.export(f, (batch, 2.0), {"mode": "fast"})
    assert program.module()(batch, 2.0, mode="fast") == f(batch, 2.0, mode="fast")
    g = reloaded(program).module()
    result = g(scale=2.0, mode="fast", batch=dict(reversed(batch.items())))
    assert (result["report"].pair.high, result["report"].note) == (5, "fast")
    assert result[3] == [None, taper.float32, 1j]
    with pytest.raises(RuntimeError, match="needs scale to be 2.0"):
        g(batch, 3.0, mode="fast")
    with pytest.raises(TypeError, match="needs the arguments"):
        g(batch)


def test_sparse_arguments_and_results_stay_sparse():
    def f(a, x):
        return (a * 2).t(), a @ x, (x[:, None] * x).relu().to_sparse()

    a, x = taper.eye(3).to_sparse_csr(), taper.tensor([1.0, -1, 2])
    g = loaded(f, a, x)
    for got, want in zip(g(a, x.abs()), f(a, x.abs())):
        assert got.layout is want.layout
        assert_close(got.to_dense(), want.to_dense())


def test_a_program_has_a_copy_of_the_state_and_trains():
    model, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), taper.randn(5, 3)
    program = export.export(model, (x,), dynamic_shapes=[{0: Dim("batch")}])
    twin = reloaded(program).module()
    assert twin.state_dict().keys() == model.state_dict().keys()
    for each in model, twin:
        optimizer = taper.optim.SGD(each.parameters(), lr=0.1)
        (each(x) * x[:, :2]).sum().backward()
        optimizer.step()
    assert_close(dict(twin.state_dict()), dict(model.state_dict()))
    assert program.state_dict["1.num_batches_tracked"] == 0
    assert_close(copy.deepcopy(twin)(x), model(x))
    with pytest.raises(RuntimeError, match="batch >= 2"):
        twin(x[:1])


def test_a_write_to_an_argument_reaches_the_caller():
    g = loaded(lambda x, y: x.add_(y) * 2, taper.ones(2), taper.ones(2))
    x = taper.zeros(2, 2)
    assert g(x[:, 0], taper.ones(2)).tolist() == [2, 2] and x.tolist() == [[1, 0], [1, 0]]
    with pytest.raises(RuntimeError, match="must not share memory"):
        g(x[0], x[0])


class Rounded(taper.autograd.Function):
    """Its rules are not its body's, and one reads what forward saved."""

    @staticmethod
    def forward(ctx, x):
        y = x.round()
        ctx.save_for_backward(y, x.detach().sign())
        ctx.save_for_forward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].sin() * ctx.saved_tensors[1]

    @staticmethod
    def jvp(ctx, tangent):
        return 5 * tangent


def test_custom_derivatives_are_kept_in_each_mode_and_order():
    def f(x):
        return (Rounded.apply(x.flatten() * 3) * x.flatten()).sum() + taper.linalg.vector_norm(
            x * 0
        )

    g = loaded(f, taper.randn(3, 2), dynamic_shapes=[{0: Dim("n")}])
    twice = lambda h: func.jacrev(func.grad(h))  # noqa: E731
    for x in taper.randn(1, 2), taper.randn(4, 2):
        for transform in func.grad, func.jacfwd, twice, lambda h: taper.compile(func.grad(h)):
            assert_close(transform(g)(x), transform(f)(x))
    xs = taper.randn(5, 2, 2)
    assert_close(func.vmap(func.grad(g))(xs), func.vmap(func.grad(f))(xs))
    assert_close(func.grad(loaded(g, xs[0]))(xs[1]), func.grad(f)(xs[1]))


def test_a_rule_that_cannot_be_traced_raises_only_when_it_is_needed():
    class Peeking(taper.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * grad.sum().item())

    g = loaded(Peeking.apply, taper.ones(2))
    assert g(taper.ones(2)).tolist() == [2, 2]
    with pytest.raises(NotImplementedError, match="Peeking: its derivative was not exported"):
        g(taper.ones(2, requires_grad=True)).sum().backward()


def controlled(xs):
    def step(state, x):
        state = taper.cond(x.sum() > 0, lambda s: s.softmax(0) + x, lambda s: s * x, (state,))
        return state, state.sum()

    last, sums = taper.scan(step, xs[0], xs, reverse=True)
    (small,) = taper.while_loop(lambda s: s.abs().max() > 0.1, lambda s: (s.sin() / 2,), (last,))
    return small.sum() + sums.square().sum()


@pytest.mark.parametrize("f", [controlled, func.grad(controlled)], ids=["value", "gradient"])
def test_loops_and_branches_stay_whole_at_any_length(f):
    program = export.export(f, (taper.randn(4, 3),), dynamic_shapes=[{0: Dim("steps")}])
    assert all(word in repr(program) for word in ("scan", "while_loop", "cond"))
    g = reloaded(program).module()
    for x in taper.randn(1, 3), taper.randn(9, 3):
        assert_close(g(x), f(x))
        assert_close(func.jacrev(g)(x), func.jacrev(f)(x), rtol=1e-4, atol=1e-4)


def test_a_loaded_module_compiles_as_one_graph():
    model = nn.Linear(3, 2)
    g = loaded(model, taper.randn(4, 3))
    fast = taper.compile(lambda x: g(x).sin(), fullgraph=True)
    for x in taper.randn(3, 4, 3):
        assert_close(fast(x), model(x).sin())
    assert (fast.trace_count(), fast._body_count()) == (1, 0)


def test_a_check_names_the_operator_and_its_line():
    g = loaded(lambda a: taper.linalg.cholesky(a), taper.eye(2))
    with pytest.raises(taper.linalg.LinAlgError, match=r"cholesky \(test_programs.py:\d+\)"):
        g(-taper.eye(2))


def sets_grad(x):
    weight.mul(x).sum().backward()


weight = taper.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * x[0].item(), "reads a tensor's elements"),
        (sets_grad, r"\.grad"),
        (lambda x: x + taper.rand(2, generator=own_generator), "generator of its own"),
        (lambda x: object(), "needs a tree of tensors"),
    ],
)
def test_what_a_program_cannot_hold_is_refused(f, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        export.export(f, (taper.ones(2),))
    assert weight.grad is None


own_generator = taper.Generator()


def test_a_traced_module_is_saved_as_it_is_now_and_takes_other_sizes():
    model = nn.Sequential(nn.Conv1d(2, 3, 3), nn.ReLU()).eval()
    traced, file = taper.jit.trace(model, taper.randn(1, 2, 8)), io.BytesIO()
    nn.init.ones_(model[0].bias)
    traced.save(file, _extra_files={"labels": b"\xff"})
    extra = {"labels": ""}
    again = taper.jit.load(io.BytesIO(file.getvalue()), "cpu", extra)
    assert extra == {"labels": b"\xff"}
    for x in taper.randn(1, 2, 8), taper.randn(6, 2, 11):
        assert_close(again(x), model(x))
    taper.jit.save(again, file := io.BytesIO())
    assert_close(export.load(io.BytesIO(file.getvalue())).module()(x), model(x))
    with pytest.raises(TypeError, match="jit.trace"):
        taper.jit.save(taper.jit.script(model), file)
