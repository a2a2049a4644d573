"""Python's collector frees a cycle that runs through a graph, and nothing that is still in use."""

import gc
import weakref

import pytest

import taper


class Through(taper.autograd.Function):
    @staticmethod
    def forward(ctx, x, owner):
        ctx.owner = owner
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        ctx.owner.seen = grad
        return grad, None


class Owner(taper.nn.Module):
    def __init__(self, tie):
        super().__init__()
        self.weight = taper.nn.Parameter(taper.ones(2))
        self.first = self.weight * 2
        self.middle = tie(self, self.first)
        self.views = self.middle[:1], self.middle[1:]
        self.last = self.middle
        for _ in range(300):
            self.last = self.last + self.middle

    def keep(self, gradient):
        self.seen = gradient

    def forward(self, x):
        return x * 1


def by_hook(owner, x):
    x.register_hook(owner.keep)
    return x


def by_leaf_hook(owner, x):
    owner.weight.register_post_accumulate_grad_hook(owner.keep)
    return x


def by_module_hook(owner, x):
    owner.register_full_backward_hook(lambda module, given, _: module.keep(given))
    return owner(x)


def by_node(owner, x):
    owner.node = x.grad_fn
    return by_hook(owner, x)


def by_gradient(owner, x):
    by_hook(owner, x).square().sum().backward(create_graph=True, inputs=[owner.weight])
    return x


def by_saved_tensor_hook(owner, x):
    def unpack(saved):
        owner.keep(saved)
        return saved

    with taper.autograd.graph.saved_tensors_hooks(lambda saved: saved, unpack):
        return x.sin()


TIES = [
    by_saved_tensor_hook,
    by_hook,
    by_leaf_hook,
    by_module_hook,
    by_node,
    by_gradient,
    lambda o, x: Through.apply(x, o),
    lambda o, x: taper.vmap(Through.apply, (0, None))(x, o),
]


@pytest.mark.parametrize("tie", TIES)
def test_a_cycle_through_a_shared_graph_is_freed(tie):
    watch = weakref.ref(Owner(tie))
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("holder", ["tensor", "view", "pullback"])
def test_a_cycle_stays_while_its_graph_can_still_run(tie, holder):
    owner = Owner(tie)
    owner.seen = None
    if holder == "pullback":
        pull = taper.func.vjp(lambda x: x * owner.last, taper.ones(2))[1]
    else:
        kept = owner.last * 1 if holder == "tensor" else owner.views[0]
    watch = weakref.ref(owner)
    owner = None
    for generation in (0, 1, 2):
        gc.collect(generation)
    owner = watch()
    (pull(taper.ones(2))[0] if holder == "pullback" else kept).sum().backward()
    assert owner.seen is not None


def test_a_young_collection_frees_a_small_graph():
    class Small:
        def __init__(self):
            self.first = taper.ones(1, requires_grad=True) * 2
            self.first.register_hook(lambda grad: self and grad)
            self.second = self.first * 2

    gc.collect()
    watch = weakref.ref(Small())
    gc.collect(0)
    assert watch() is None
