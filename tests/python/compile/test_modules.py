"""Compiled modules, custom functions and checkpoints."""

import copy

import pytest
from compile_helpers import agree, normal, same

import taper
from taper import func, nn
from taper.utils.checkpoint import checkpoint

F = nn.functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(normal(3, 3))
        self.register_buffer("mean", taper.zeros(3, dtype=taper.float64))
        self.register_buffer("var", taper.ones(3, dtype=taper.float64))
        self.activation = "relu"

    def forward(self, x):
        y = F.batch_norm(x @ self.weight, self.mean, self.var, training=self.training)
        return F.relu(y) if self.activation == "relu" else y.tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        for block in self.children():
            x = block(x)
        return x


def outcome(model, x):
    model.zero_grad()
    y = model(x)
    y.sum().backward()
    return y, [p.grad for p in model.parameters()], dict(model.state_dict())


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.eval(),
        lambda net: net.second.eval(),
        lambda net: setattr(net.first, "activation", "tanh"),
        lambda net: setattr(net.first, "weight", nn.Parameter(normal(3, 3, seed=4))),
        lambda net: setattr(net.first.weight, "data", normal(3, 3, seed=4).t()),
        lambda net: setattr(net, "third", Block()),
        lambda net: net.first.weight.requires_grad_(False),
        lambda net: net.second.register_forward_hook(lambda module, args, out: out * 2),
        lambda net: net.load_state_dict({k: v + 1 for k, v in net.state_dict().items()}),
    ],
)
def test_a_changed_module_is_seen(change):
    eager, model = Net(), Net()
    fast = taper.compile(model, fullgraph=True)
    for seed in range(6):
        if seed == 3:
            change(eager), change(model)
        same(outcome(fast, normal(5, 3, seed=seed)), outcome(eager, normal(5, 3, seed=seed)))
    assert fast.trace_count() <= 2


def test_a_compiled_module_is_a_module():
    model = Net()
    fast = taper.compile(model).eval()
    assert isinstance(fast, Net) and not model.training
    twin = copy.deepcopy(fast)
    twin.first.weight.data.zero_()
    same(fast(normal(2, 3)), model(normal(2, 3)))
    assert not twin(normal(2, 3)).any() and twin.trace_count() == 1


def test_functional_call_around_and_inside():
    model = Net().eval()
    fast = taper.compile(model)

    def loss(module):
        return lambda weights, x: func.functional_call(module, weights, (x[None],)).sum()

    def per_example(module):
        return func.vmap(func.grad(loss(module)), (None, 0))

    whole = taper.compile(per_example(model), fullgraph=True)
    for seed in range(12):
        weights = {name: normal(3, 3, seed=seed) for name, _ in model.named_parameters()}
        want = per_example(model)(weights, normal(4, 3))
        same(per_example(fast)(weights, normal(4, 3)), want)
        same(whole(weights, normal(4, 3)), want)
    assert fast.trace_count() <= 2 and whole.trace_count() == 1


class Cube(taper.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        square = x * x
        ctx.save_for_backward(square)
        ctx.gain = gain
        return square * x

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * ctx.saved_tensors[0] * ctx.gain, None


class ExpInPlace(taper.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent * ctx.saved_tensors[0]


def capturing(x):
    mask = x.detach().cos()

    class Masked(taper.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * mask

    return Masked.apply(x) * x


class Reading(taper.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent / cotangent.abs().amax().item()


CUSTOM = {
    "saved intermediate": lambda x: Cube.apply(x.sin(), 5.0),
    "tensor on ctx": lambda x: Cube.apply(x.sin(), x.detach() + 1),
    "in place": lambda x: ExpInPlace.apply(x * 2) + 1,
    "captured by backward": capturing,
    "backward reads": lambda x: Reading.apply(x).sin(),
    "checkpoint": lambda x: checkpoint(lambda y: y.sin().exp(), x * 2, use_reentrant=False) * x,
    "checkpoint with dropout": lambda x: checkpoint(F.dropout, x * x, use_reentrant=False) * x,
}


@pytest.mark.parametrize("name", CUSTOM)
@pytest.mark.parametrize("inside", [False, True])
def test_custom_derivatives(name, inside):
    def gradient(f):
        return lambda x: taper.autograd.grad(f(x).square().sum(), x)

    f = CUSTOM[name]
    fast = taper.compile(gradient(f)) if inside else gradient(taper.compile(f))
    for seed in range(5):
        results = []
        for function in (fast, gradient(f)):
            taper.manual_seed(seed)
            results.append(function(normal(6, seed=seed).requires_grad_()))
        same(*results)


def test_a_checkpoint_around_a_compiled_function():
    def gradient(f, seed):
        x = normal(3, 3, seed=seed).requires_grad_()
        return taper.autograd.grad(checkpoint(f, x * 2, use_reentrant=False).sum(), x)

    def f(x):
        return (x @ x).sin()

    fast = taper.compile(f)
    for seed in range(3):
        same(gradient(fast, seed), gradient(f, seed))


def test_a_graph_inside_a_compiled_function_and_the_reverse():
    def make():
        graph = taper.capture(taper.compile(lambda x: x.sin() * 2), normal(3))
        return lambda x: graph(x) + 1, lambda i: (normal(3, seed=i),), None

    agree(make)


def test_a_mode_sees_the_backward_of_a_compiled_function():
    x = normal(3).requires_grad_()
    y = taper.compile(lambda x: x.sin().sum())(x)
    with taper.CrossRefFakeMode() as mode:
        y.backward()
    assert mode.checked > 0
    same(x.grad, x.cos())


def test_the_lengths_of_a_packed_argument_are_guarded():
    rnn = taper.nn.utils.rnn
    fast = taper.compile(lambda packed: rnn.pad_packed_sequence(packed)[0])
    for lengths in ([3, 3, 1], [3, 2, 2]):
        packed = rnn.pack_padded_sequence(taper.ones(3, 3), lengths)
        assert fast(packed).sum(0).tolist() == lengths
