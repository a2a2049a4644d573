"""Gathers and sums by index inside fused regions."""

import pytest

import taper


def messages(h, source, target):
    gate = (h[source] * h[target]).sum(-1, keepdim=True).sigmoid()
    return h.index_add(0, target, gate * h[source]).tanh().sum()


def pairs(h, source, target):
    return (h[source, target % h.shape[1]] - h[target, 0]).square().sum()


def batched(h, source, target):
    index = taper.stack([source, target]).abs() % h.shape[0]
    rows = h.T[:1].expand(2, -1)
    return taper.zeros_like(rows).scatter_add(1, index, rows.gather(1, index).cos()).square().sum()


def graph(edges, features):
    taper.manual_seed(edges)
    h = taper.randn(50, features, dtype=taper.float64)
    return h, taper.randint(-50, 50, (edges,)), taper.randint(0, 50, (edges,))


@pytest.mark.parametrize("loss", [messages, pairs, batched])
@pytest.mark.parametrize("features", [1, 3, 40])
@pytest.mark.parametrize("edges", [7, 300, 20011])
def test_values_and_gradients_are_eagers(loss, edges, features):
    both = taper.func.grad_and_value(loss)
    arguments = graph(edges, features)
    taper.testing.assert_close(taper.compile(both, fullgraph=True)(*arguments), both(*arguments))


@pytest.mark.parametrize("features", [3, 40])
def test_a_bad_index_raises_eagers_error(features):
    compiled = taper.compile(taper.func.grad(messages), fullgraph=True)
    h, source, target = graph(20011, features)
    compiled(h, source, target)
    source[-1] = 50
    with pytest.raises(IndexError, match="50"):
        compiled(h, source, target)


def test_no_array_for_each_edge_and_feature_is_stored(capsys):
    compiled = taper.compile(taper.func.grad(messages), fullgraph=True)
    compiled(*graph(20011, 40))
    compiled.explain()
    report = capsys.readouterr().out
    assert "scatter" in report
    assert "f64[20011, 40]" not in report


def test_the_gradient_of_one_element_in_a_loop_touches_no_other(capsys):
    def total(u):
        order = taper.arange(len(u))
        return taper.scan(lambda s, i: (s + u[i].sin(), ()), u.new_zeros(()), order)[0]

    u = taper.randn(5000)
    gradient = taper.compile(taper.func.grad(total), fullgraph=True)
    taper.testing.assert_close(gradient(u), u.cos())
    gradient.explain()
    steps = [line for line in capsys.readouterr().out.splitlines() if line.startswith(" " * 7)]
    assert steps
    assert not any("[5000]" in line for line in steps)
