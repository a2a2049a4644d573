"""The transforms, compile and capture take the same trees."""

import dataclasses

import pytest

import taper
from taper.func import grad, jacrev, jvp, register_pytree_node, vmap
from taper.utils._pytree import tree_flatten, tree_map, tree_unflatten


@dataclasses.dataclass
class Plain:
    w: object
    b: object
    power: int = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    w: object
    b: object
    power: int = 2

    def __post_init__(self):
        assert self.power > 0


class Registered:
    def __init__(self, w, b, power=2):
        self.w, self.b, self.power = w, b, power


register_pytree_node(
    Registered, lambda p: ([p.w, p.b], p.power), lambda parts, power: Registered(*parts, power)
)
each_kind = pytest.mark.parametrize("kind", [Plain, Slotted, Registered])
each_way = pytest.mark.parametrize("way", [lambda f: f, taper.compile], ids=["eager", "compiled"])


def loss(p):
    return (p.w**p.power).sum() + 5 * p.b["x"]


def example(kind, w, power=2):
    return kind(taper.tensor(w), {"x": taper.tensor(1.0)}, power)


@each_kind
@each_way
def test_a_gradient_has_the_class_of_its_input(kind, way):
    slopes = way(grad(loss))
    for w, power in ((3.0, 2), (4.0, 2), (2.0, 3), (5.0, 3)):
        found = slopes(example(kind, [w], power))
        assert type(found) is kind and found.power == power
        assert (found.w.item(), found.b["x"].item()) == (power * w ** (power - 1), 5)


@each_kind
def test_new_instances_reuse_a_compiled_program(kind):
    slopes = taper.compile(grad(loss))
    assert [slopes(example(kind, [w])).w.item() for w in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert (slopes.trace_count(), slopes._body_count()) == (1, 0), slopes.explain()


@each_kind
@each_way
def test_other_transforms(kind, way):
    p = example(kind, [1.0, 2.0])
    assert way(vmap(loss, in_dims=(kind(0, None),)))(p).tolist() == [6, 9]
    assert way(jacrev(lambda p: kind(p.w * 3, p.b)))(p).w.w.tolist() == [[3, 0], [0, 3]]
    assert way(lambda p: jvp(loss, (p,), (tree_map(taper.ones_like, p),)))(p)[1] == 11


@each_kind
def test_a_graph_refuses_another_context(kind):
    graph = taper.capture(grad(loss), example(kind, [1.0]))
    assert graph(example(kind, [4.0])).w.item() == 8
    with pytest.raises(RuntimeError, match="captured with the argument 2, and got 3"):
        graph(example(kind, [4.0], 3))


def test_an_argument_that_is_not_mapped_is_the_callers_own():
    def count(p, x):
        p.power += 1
        return p.w * x

    p = example(Plain, 2.0)
    assert vmap(count, in_dims=(None, 0))(p, taper.ones(2)).tolist() == [2, 2]
    assert p.power == 3


def test_compile_sees_all_that_the_transforms_read():
    dims, extra, calls = [0, None], {"a": taper.ones(2)}, []
    total = vmap(lambda x, more: x.sum() + sum(v.sum() for v in more.values()), in_dims=dims)

    def body(x):
        tree_map(calls.append, [1])
        return total(x, extra)

    fast, x = taper.compile(body), taper.arange(4.0).view(2, 2)
    for change in (dict, dict, lambda: dims.__setitem__(0, 1), lambda: extra.update(b=x), dict):
        change()
        assert fast(x).tolist() == body(x).tolist()
    assert len(calls) == 10


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="Registered is already"):
        register_pytree_node(Registered, tuple, tuple)
    with pytest.raises(TypeError, match="needs a class and two functions, got int"):
        register_pytree_node(3, tuple, tuple)
    with pytest.raises(ValueError, match="needs 2 leaves, got 1"):
        tree_unflatten([1], tree_flatten(example(Plain, 1.0))[1])
    with pytest.raises(RuntimeError, match=r"structure \(Plain\(w=\*, b=\{'x': \*\}\),\)"):
        jvp(loss, (example(Plain, 1.0),), (example(Slotted, 1.0),))
