"""capture and jit.trace. Set TAPER_ACCEPT=1 to accept new text for the golden graphs."""

import os
import pathlib
from xml.etree import ElementTree

import numpy as np
import pytest

import taper
from taper import func, nn


def close(got, want):
    np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=1e-5, atol=1e-6)


def jacobian():
    return taper.capture(func.jacrev(lambda x, y: y.sin(), 1), taper.ones(4, 3), taper.ones(3, 4))


def training_step():
    w = taper.ones(3, requires_grad=True)

    def step(x):
        loss = (x @ w).square().mean()
        loss.backward()
        with taper.no_grad():
            w.sub_(0.5 * w.grad)
        w.grad = None
        return loss.detach()

    return taper.capture(step, taper.ones(2, 3))


def symbolic():
    def pooled(x):
        return x[x.sum(1) > 0].sum(0) / x.shape[0] if x.shape[0] <= 8 else x[0]

    return taper.capture(pooled, taper.ones(4, 3), dynamic_shapes={"x": {0: "batch"}})


@pytest.mark.parametrize("make", [jacobian, training_step, symbolic])
def test_printed_graphs_are_pinned(make):
    path = pathlib.Path(__file__).with_name("golden") / f"{make.__name__}.txt"
    text = f"{make()}\n"
    if os.environ.get("TAPER_ACCEPT"):
        path.write_text(text)
    assert text == path.read_text()


def test_nodes_and_pictures_describe_the_graph():
    graph = taper.capture(lambda x: (x.exp() * 2).sum(0), taper.ones(2, 3))
    assert [node.op for node in graph.nodes][:2] == ["exp", "mul"]
    assert graph.nodes[0].inputs == graph.inputs and graph.outputs[0].shape == (3,)
    assert "n0 -> n1" in graph.to_dot()
    picture = ElementTree.fromstring(graph._repr_svg_())
    assert len(picture.findall("{*}rect")) == len(graph.nodes) + 2


def test_a_graph_is_transformable_and_takes_any_strides():
    def f(x):
        y = x.clone()
        y[0] = y[1].exp()
        return (y.softmax(0) * x).sum()

    x = taper.randn(3, 3)
    graph = taper.capture(f, x)
    close(graph(x.t()), f(x.t()))
    batch = taper.randn(2, 3, 3)
    close(func.vmap(func.hessian(graph))(batch), func.vmap(func.hessian(f))(batch))
    close(taper.compile(graph)(x), f(x))
    close(taper.capture(graph, x)(x), f(x))


def test_trees_keywords_and_constants():
    def f(pair, *, gain):
        return {"sum": (pair[0] + pair[1]) * gain, "count": 2, "shape": pair[0].shape}

    x = taper.ones(2)
    graph = taper.capture(f, (x, x), gain=3)
    result = graph((x, 2 * x), gain=3)
    assert result["sum"].tolist() == [9, 9] and result["count"] == 2 and result["shape"] == (2,)
    with pytest.raises(RuntimeError, match="3.*4"):
        graph((x, x), gain=4)
    with pytest.raises(TypeError, match="pair"):
        graph(x, gain=3)


def test_capture_changes_nothing_and_the_graph_does_the_writes():
    total = taper.zeros(2)
    graph = taper.capture(lambda x: total.add_(x.mul_(2)) * 1, taper.ones(2))
    assert total.tolist() == [0, 0] and "write" not in str(graph)
    x = taper.ones(2)
    assert (graph(x).tolist(), graph(x).tolist(), x.tolist()) == ([2, 2], [6, 6], [4, 4])
    with pytest.raises(RuntimeError, match="shares memory"):
        graph(total)


def test_a_captured_training_step_trains():
    graph, x = training_step(), taper.full((2, 3), 0.5)
    assert [graph(x).item() for _ in range(2)] == [2.25, 2.25 / 16]


def test_a_tensor_that_outlives_the_trace_gets_its_value():
    kept = []
    taper.capture(lambda x: kept.append(x + taper.arange(2)), taper.ones(2))
    assert kept[0].tolist() == [1, 2]


def test_a_graph_draws_what_eager_draws():
    graph, x = taper.capture(nn.Dropout(), taper.ones(64)), taper.ones(64)
    results = []
    for f in (graph, nn.Dropout()):
        taper.manual_seed(1)
        results.append([f(x).tolist(), f(x).tolist()])
    assert results[0] == results[1] and results[0][0] != results[0][1]


def test_symbolic_dimensions_bounds_and_guards():
    rows = {0: taper.Dim("n", max=9)}
    x = taper.ones(4, 2)
    graph = taper.capture(
        lambda a, b: ((a + b).mean(0), a.shape[0] * 2), x, x, dynamic_shapes=[rows, rows]
    )
    mean, count = graph(taper.ones(7, 2), taper.ones(7, 2))
    assert (mean.tolist(), count, graph.guards) == ([2, 2], 14, [])
    for a, b, reason in ((10, 10, "n <= 9"), (1, 1, "n >= 2"), (3, 4, r"f32\[n, 2\]")):
        with pytest.raises(RuntimeError, match=reason):
            graph(taper.ones(a, 2), taper.ones(b, 2))
    guarded = symbolic()
    assert guarded(taper.ones(8, 3)).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="guard batch <= 8"):
        guarded(taper.ones(9, 3))


def test_a_branch_on_data_is_refused():
    with pytest.raises(RuntimeError, match="capture.*where"):
        taper.capture(lambda x: x if x.sum() > 0 else -x, taper.ones(2))
    assert taper.ones(1).item() == 1


def test_a_traced_module_trains_the_original_and_follows_its_changes():
    model, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), taper.randn(4, 3)
    traced = taper.jit.trace(model, x)
    assert model[1].num_batches_tracked.item() == 0
    assert list(traced.state_dict()) == list(model.state_dict())
    (got,), (want,) = (
        taper.autograd.grad(f(x).exp().sum(), model[0].weight) for f in (traced, model)
    )
    close(got, want)
    assert model[1].num_batches_tracked.item() == 2
    assert traced(taper.randn(5, 3)).shape == (5, 2)
    close(traced.eval()(x), model(x))
    assert not model.training


def test_check_trace_notices_state_that_is_not_a_tensor():
    gains = iter(range(100))
    with pytest.raises(taper.jit.TracingCheckError):
        taper.jit.trace(lambda x: x * next(gains), taper.ones(2))
