import collections
import dataclasses
import random
import signal

import pytest
from control_helpers import PLAIN, TRANSFORMS, close, looped_vmap, normal

import taper
from taper import func, nn

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])
DEVICES = ["lazy", *(["xpu"] if taper.xpu.is_available() else [])]


def running_sum(state, x):
    return state + x, state + x


def size_of_graph(function, *arguments):
    return len(str(taper.capture(function, *arguments)).splitlines())


def newton(c, a):
    def body(x, steps):
        return (x + a / x) / 2, steps + 1

    return c.while_loop(lambda x, _: (x * x - a).abs() > 1e-12 * a, body, (a + 1, 0))


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("reverse", [False, True])
def test_outputs_keep_the_positions_of_their_inputs(dim, reverse):
    xs = normal(3, 4, 5)
    last, ys = taper.scan(running_sum, 0, xs, dim=dim, reverse=reverse)
    close(last, xs.sum(dim))
    close(ys, xs.flip(dim).cumsum(dim).flip(dim) if reverse else xs.cumsum(dim))


def test_a_length_stands_for_inputs():
    last, ys = taper.scan(lambda s, x: (2 * s, (s, x)), taper.ones(()), length=4)
    assert (last.item(), ys[0].tolist(), ys[1]) == (16, [1, 2, 4, 8], None)


def test_a_scan_of_no_steps_gives_a_copy_of_the_state_and_checks_nothing():
    start, table = normal(2).requires_grad_(), normal(3)
    last, ys = taper.scan(lambda s, x: (s * table[taper.tensor(7)], s), start, normal(0, 2))
    assert ys.shape == (0, 2) and last.data_ptr() != start.data_ptr()
    last.sum().backward()
    assert start.grad.tolist() == [1, 1]


def test_a_number_in_the_state_takes_the_type_that_a_step_gives_it():
    xs = normal(5, 2)
    (total, count), _ = taper.scan(lambda s, x: ((s[0] + x, s[1] + 1), ()), (0.1, 0), xs)
    close(total, xs.sum(0) + 0.1, 1e-14)
    assert (count.dtype, count.item()) == (taper.int64, 5)


def test_the_state_may_be_any_tree():
    @dataclasses.dataclass
    class Body:
        position: taper.Tensor
        name: str

    Pair = collections.namedtuple("Pair", "body extra")

    def step(state, x):
        state.extra["sum"] = state.extra["sum"] + x["a"]
        return Pair(Body(state.body.position * x["a"], "b"), state.extra), None

    xs, one = normal(4), taper.ones((), dtype=taper.float64)
    start = Pair(Body(one, "b"), {"sum": one, "none": None})
    last, ys = taper.scan(step, start, {"a": xs})
    assert ys is None and last.body.name == "b" and start.extra["sum"] is one
    close([last.body.position, last.extra["sum"]], [xs.prod(), xs.sum() + 1])


@pytest.mark.parametrize(
    "step, error, message",
    [
        (lambda s, x: ({"h": s["h"].sum()}, x), RuntimeError, r"state\['h'\].*f64\[2\] to f64\[\]"),
        (lambda s, x: ({"h": s["h"].float()}, x), RuntimeError, r"state\['h'\].*f32"),
        (lambda s, x: ({"g": s["h"]}, x), TypeError, "structure"),
        (lambda s, x: ({"h": None}, x), TypeError, r"state\['h'\]"),
        (lambda s, x: ({"h": s["h"].add_(x)}, x), RuntimeError, r"writes to state\['h'\]"),
        (lambda s, x: (s, x.zero_()), RuntimeError, "writes to xs"),
        (lambda s, x: s, TypeError, "tuple"),
    ],
)
@WRAPS
def test_a_bad_step_is_refused_by_name(step, error, message, wrap):
    start, xs = normal(2), normal(3, 2)
    with pytest.raises(error, match=f"scan.*{message}"):
        wrap(lambda: taper.scan(step, {"h": start}, xs))()
    close([start, xs], [normal(2), normal(3, 2)], 0)


def test_bad_arguments_are_refused():
    for error, arguments in [
        (ValueError, {}),
        (ValueError, {"length": -1}),
        (TypeError, {"length": 2.5}),
        (TypeError, {"xs": [1, 2]}),
        (IndexError, {"xs": normal()}),
        (IndexError, {"xs": normal(2), "dim": 1}),
        (RuntimeError, {"xs": normal(2), "length": 3}),
        (RuntimeError, {"xs": (normal(2), normal(3))}),
    ]:
        with pytest.raises(error, match="scan"):
            taper.scan(lambda s, x: (s, x), normal(), **arguments)
    with pytest.raises(RuntimeError, match="while_loop.*one element"):
        taper.while_loop(lambda x: x > 0, lambda x: (x - 1,), (normal(2),))


@WRAPS
def test_a_write_to_a_tensor_from_outside_is_refused_and_changes_nothing(wrap):
    outside = taper.zeros(3)

    def body(i):
        outside[i] = 1
        return (i + 1,)

    with pytest.raises(RuntimeError, match=r"while_loop.*from outside \(f32\[3\]\)"):
        wrap(lambda: taper.while_loop(lambda i: i < 3, body, (0,)))()
    assert not outside.any()


@WRAPS
def test_an_error_in_a_step_names_its_operator(wrap):
    table = normal(3)
    run = wrap(
        lambda places: taper.scan(lambda s, i: (s + table.index_select(0, i), ()), 0, places)
    )
    with pytest.raises(IndexError, match="index_select"):
        run(taper.tensor([[0], [5]]))


@WRAPS
def test_a_body_with_effects_runs_at_each_step(wrap):
    seen, draws = [], random.Random(0)

    def step(state, x):
        seen.append(state)
        return state * x + draws.random(), state

    def total(c, xs):
        draws.seed(0)
        return c.scan(step, xs[0], xs, checkpoint=True)[1].sum()

    want = func.grad(lambda xs: total(PLAIN, xs))(normal(5))
    close(wrap(func.grad(lambda xs: total(taper, xs)))(normal(5)), want)
    assert len(seen) == 10


@WRAPS
def test_an_effect_on_a_local_of_the_caller_is_repeated(wrap):
    def counted(xs):
        count = 0

        def step(state, x):
            nonlocal count
            count += 1
            return state + count * x, ()

        return taper.scan(step, 0, xs)[0]

    assert wrap(counted)(taper.ones(4)).item() == 10


def test_a_body_that_reads_elements_runs_at_each_step():
    def step(state, x):
        return (state + x if x > 0 else state), x.item()

    last, ys = taper.scan(step, 0.0, taper.tensor([1.0, -2.0, 4.0]))
    assert (last.item(), ys.tolist()) == (5, [1, -2, 4])


def test_a_mapped_while_loop_with_effects_runs_until_the_last_example_ends():
    turns = []

    def body(x):
        turns.append(None)
        return (x - 1,)

    ends = func.vmap(lambda x: taper.while_loop(lambda x: x > 0, body, (x,))[0])
    assert ends(taper.tensor([0.5, 2.25])).tolist() == [-0.5, -0.75] and len(turns) == 3


def test_a_compiled_loop_follows_the_python_state_that_its_body_reads():
    settings = {"rate": 0.5}

    @taper.compile(fullgraph=True)
    def decayed(x, gain):
        return taper.scan(lambda s, _: (s * (settings["rate"] * gain), ()), x, length=200)[0]

    for rate in (0.99, 0.98, 0.97, 0.96):
        settings["rate"] = rate
        close(decayed(normal(2), 2 - rate), normal(2) * (rate * (2 - rate)) ** 200)
    assert decayed.trace_count() == 2 and decayed._body_count() == 0
    assert "scan" in decayed.explain()


@pytest.mark.parametrize("name", ["value", "grad", "jacfwd", "vmap of grad"])
def test_one_compiled_program_serves_every_length_and_width(name):
    def loss(c, xs):
        def step(h, x):
            h = (h + x).reshape(-1, 1).sin().flatten() / x.shape[0]
            return c.while_loop(lambda h: h.square().sum() > 0.1, lambda h: (h * 0.7,), (h,))[0], h

        return c.scan(step, taper.zeros_like(xs[0]), xs)[1].sum()

    compiled = taper.compile(
        lambda xs: TRANSFORMS[name](lambda x: loss(taper, x), xs, func.vmap), dynamic=True
    )
    for shape in [(4, 3), (7, 2), (5, 6)]:
        want = TRANSFORMS[name](lambda x: loss(PLAIN, x), normal(*shape), looped_vmap)
        close(compiled(normal(*shape)), want)
    assert compiled.trace_count() == 1 and compiled._body_count() == 0


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_body_may_hold_a_custom_derivative_and_a_checkpoint(name):
    class Spike(taper.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.round()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, slope):
            return slope * ctx.saved_tensors[0].cos()

    def loss(c):
        def step(h, x):
            h = taper.utils.checkpoint.checkpoint(lambda: (h * x).sin() + h, use_reentrant=False)
            return h + 0.3 * Spike.apply(h), h

        return lambda x: c.scan(step, x, normal(4, 3) * x)[1].sin().sum()

    transform = TRANSFORMS[name]
    close(
        transform(loss(taper), normal(3), func.vmap), transform(loss(PLAIN), normal(3), looped_vmap)
    )


@pytest.mark.parametrize("name", ["value", "grad", "hessian"])
def test_a_body_may_have_sizes_that_depend_on_data(name):
    def loss(c):
        return lambda x: c.scan(
            lambda s, r: (s * r[r > 0].sin().sum(), ()), x[0], normal(4, 3) + x
        )[0]

    transform = TRANSFORMS[name]
    close(transform(loss(taper), normal(3), None), transform(loss(PLAIN), normal(3), None))


@WRAPS
def test_captured_modules_get_their_gradients_and_unused_ones_none(wrap):
    cell, unused = (
        nn.Sequential(nn.Linear(40, 40), nn.LayerNorm(40)).double(),
        nn.Linear(40, 1).double(),
    )
    xs, gradients = normal(6, 2, 40), []
    for c in (PLAIN, taper):
        cell.zero_grad()
        run = wrap(lambda c=c: c.scan(lambda h, x: (cell(h + x).tanh(), unused(h)), xs[0], xs))
        last, ys = run()
        ys.relu_()
        last.square().sum().backward()
        gradients.append([p.grad for p in cell.parameters()])
        assert unused.weight.grad is None
    close(*gradients)


def test_no_grad_and_autograd_in_a_body_mean_what_they_do_in_a_plain_loop():
    w = normal(3).requires_grad_()

    def step(h, x):
        with taper.no_grad():
            scale = (h * w).sum()
        point = h.detach().requires_grad_()
        (force,) = taper.autograd.grad((point * w).sin().sum(), point)
        return h * w * scale.tanh() + force + x, ()

    slopes = [
        taper.autograd.grad(c.scan(step, w, normal(4, 3))[0].sum(), w) for c in (PLAIN, taper)
    ]
    close(*slopes)


def test_forward_mode_gives_no_nan_for_a_state_that_starts_at_rest():
    def speed(c, force):
        return c.scan(
            lambda v, _: (v + force - 0.1 * v * (v * v).sqrt(), ()), 0 * normal(), length=5
        )[0]

    close(
        func.jacfwd(lambda f: speed(taper, f))(normal()),
        func.jacfwd(lambda f: speed(PLAIN, f))(normal()),
    )


@pytest.mark.parametrize("name", ["value", "grad", "hessian", "vmap of grad"])
@WRAPS
def test_a_large_state_that_changes_in_a_few_places(name, wrap):
    def loss(c, x):
        table = normal(400) * x[0]

        def step(state, i):
            before = state[i]
            state = state.clone()
            state[i] = before * table[i] + x[1]
            state[:2] += table[3:5] * before
            return state, before

        last, ys = c.scan(step, normal(400, seed=1), taper.tensor([5, 0, 5, 399, 1, 0]))
        return last.sin().sum() + ys.sum()

    transform = TRANSFORMS[name]
    got = wrap(lambda x: transform(lambda x: loss(taper, x), x, func.vmap))(normal(3))
    close(got, transform(lambda x: loss(PLAIN, x), normal(3), looped_vmap))


@WRAPS
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_draws_what_a_plain_loop_draws(wrap, reverse):
    def noisy(c, xs):
        def step(s, x):
            inner = c.scan(lambda t, _: (t + taper.rand(()), ()), s, length=2)[0]
            return inner * nn.functional.dropout(x, 0.5), taper.randn(2)

        return c.scan(step, xs[0], xs, reverse=reverse, checkpoint=True), taper.rand(2)

    taper.manual_seed(1)
    want = [noisy(PLAIN, normal(5, 3)) for _ in range(2)]
    taper.manual_seed(1)
    run = wrap(lambda xs: noisy(taper, xs))
    close([run(normal(5, 3)) for _ in range(2)], want, 1e-6)


def test_a_while_loop_draws_anew_at_each_step_and_its_gradient_sees_the_same_draws():
    def walk(scale):
        def body(i, x, squares):
            noise = taper.randn((), dtype=scale.dtype)
            return i + 1, x + scale * noise, squares + noise**2

        _, x, squares = taper.while_loop(lambda i, *_: i < 2000, body, (0, 0.0, 0.0))
        return x, squares

    mapped = func.vmap(func.grad_and_value(walk, has_aux=True), randomness="different")
    results = []
    for run in (mapped, taper.compile(mapped)):
        taper.manual_seed(0)
        slope, (x, squares) = run(taper.full((2,), 3.0, dtype=taper.float64))
        close(3 * slope, x)
        assert x[0] != x[1] and ((squares - 2000).abs() < 300).all()
        results.append(x)
    close(*results)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(walk)(normal(2))


@WRAPS
def test_a_step_that_an_example_does_not_take_cannot_harm_it(wrap):
    table, gain = normal(3).abs(), normal().abs()

    def run(c, gain, x, n):
        def body(i, x, total):
            return i + 1, x - 1, total + (gain * x).sqrt() * table[i]

        return c.while_loop(lambda i, x, _: i < 3, body, (3 - n, x, 0 * x))[2]

    x, n = taper.tensor([2.5, 0.5, -1.0], dtype=taper.float64), taper.tensor([3, 1, 0])
    want = func.grad(lambda g, x: sum(run(PLAIN, g, a, b) for a, b in zip(x, n)), (0, 1))(gain, x)
    mapped = func.vmap(lambda g, x, n: run(taper, g, x, n), (None, 0, 0))
    close(wrap(func.grad(lambda g, x: mapped(g, x, n).sum(), (0, 1)))(gain, x), want)
    each = func.vmap(func.grad(lambda g, x, n: run(taper, g, x, n), (0, 1)), (None, 0, 0))
    gains, slopes = wrap(each)(gain, x, n)
    close((gains.sum(), slopes), want)


def test_an_empty_batch():
    slopes = func.vmap(func.grad(lambda a: newton(taper, a)[0]))(normal(0))
    assert slopes.shape == (0,)


def test_what_does_not_depend_on_the_batch_stays_unmapped():
    def f(x):
        count, _ = taper.scan(lambda n, row: (n + 1, row), 0, x)
        return x.sum() * count.item()

    close(func.vmap(f)(normal(2, 3)), 3 * normal(2, 3).sum(1))
    close(func.jacfwd(f)(normal(3)), taper.full((3,), 3.0, dtype=taper.float64))


@pytest.mark.parametrize("device", DEVICES)
def test_on_a_device(device):
    def loss(x):
        def step(h, row):
            h = taper.cond(row[0] > 0, lambda: h * row, lambda: h.sin())
            return newton(taper, h.square().sum().double())[0].float() * h.cos(), h

        return taper.scan(step, x[0], x)[1].sum()

    x = normal(4, 2).float()
    got = func.grad(loss)(x.to(device))
    assert got.device.type == device
    close(got.cpu(), func.grad(loss)(x), 1e-4)


def test_without_data():
    def loss(x):
        return newton(taper, taper.scan(lambda h, m: (m @ h, h), x[0, 0], x)[1].sum())[0]

    assert func.grad(loss)(taper.empty(1000, 4, 4, device="meta")).shape == (1000, 4, 4)
    with taper.FakeTensorMode() as mode:
        x = taper.empty(1000, 4, 4)
        loss(x)
        assert mode.flops_by_primitive["scan"] == 1000 * 2 * 16
        assert func.hessian(loss)(x[:2]).shape == (2, 4, 4) * 2
    with taper.CrossRefFakeMode():
        func.grad(loss)(normal(3, 4, 4).abs())


def test_a_captured_loop_replays_under_a_transform():
    graph = taper.capture(lambda a: newton(taper, a)[0], normal().abs())
    assert "while_loop" in str(graph)
    a = taper.tensor([2.0, 1e6], dtype=taper.float64)
    close(func.vmap(func.grad(graph))(a), 0.5 / a.sqrt(), 1e-7)


def test_checkpoints_keep_about_the_square_root_of_the_steps():
    def saved(checkpoint):
        sizes = []
        with taper.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            start = normal(8).requires_grad_()
            last, _ = taper.scan(
                lambda h, _: (h.sin(), ()), start, length=10_050, checkpoint=checkpoint
            )
        return sum(sizes), taper.autograd.grad(last.sum(), start)

    (few, got), (many, want) = saved(True), saved(False)
    assert few < 8 * 300 and many >= 8 * 10_050
    close(got, want)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers_do_not_unroll(layer):
    model = layer(3, 20, 2, bidirectional=True, batch_first=True).double()
    slope = func.grad(lambda x: model(x)[0].sin().sum())
    assert size_of_graph(slope, normal(2, 5, 3)) == size_of_graph(slope, normal(2, 500, 3))
    x = normal(2, 9, 3)
    close(taper.compile(slope)(x), slope(x))


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_long_packed_batch_equals_its_sequences(layer):
    model = layer(3, 20, bidirectional=True).double()
    sequences = [normal(n, 3) for n in (120, 60, 60, 3)]
    packed, _ = model(nn.utils.rnn.pack_sequence(sequences))
    close(nn.utils.rnn.unpack_sequence(packed), [model(x)[0] for x in sequences])
    with taper.autocast("cpu", taper.bfloat16):
        rough = model.float()(sequences[0].float())[0]
    close(rough.float(), model(sequences[0].float())[0], 0.05)


def test_ctc_loss_does_not_unroll():
    targets, lengths = taper.tensor([[1, 2, 2]]), taper.tensor([3])

    def slope(x):
        steps = taper.tensor([len(x) - 1])
        return func.grad(
            lambda x: nn.functional.ctc_loss(x.log_softmax(2), targets, steps, lengths)
        )(x)

    assert size_of_graph(slope, normal(8, 1, 4)) == size_of_graph(slope, normal(300, 1, 4))
    close(taper.compile(slope)(normal(8, 1, 4)), slope(normal(8, 1, 4)))


def test_ctc_loss_with_symbolic_sizes():
    def loss(x, targets):
        return nn.functional.ctc_loss(x, targets, [4, 3], [2, 1])

    x, targets = normal(4, 2, 3).requires_grad_(), taper.tensor([[1, 2], [1, 1]])
    slopes = [
        taper.autograd.grad(f(x, targets), x) for f in (taper.compile(loss, dynamic=True), loss)
    ]
    close(*slopes)


@WRAPS
def test_an_interrupt_stops_an_endless_loop(wrap):
    def interrupt(*_):
        raise KeyboardInterrupt

    def endless(x):
        return taper.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1.0,), (x.exp(),))

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            wrap(endless)(taper.ones(100_000))
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("length", [1, 2, 7, 8])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan(length, reverse):
    def combine(a, b):
        return b[0] @ a[0], b[0] @ a[1] + b[1]

    def plain(xs):
        start = taper.eye(2, dtype=taper.float64), taper.zeros(2, dtype=taper.float64)
        return PLAIN.scan(lambda s, x: (combine(s, x),) * 2, start, xs, reverse=reverse)[1]

    xs = normal(length, 2, 2), normal(length, 2)
    close(taper.associative_scan(combine, xs, 0, reverse), plain(xs))
    slopes = func.jacrev(lambda xs: taper.associative_scan(combine, xs, 0, reverse))
    close(taper.compile(slopes, fullgraph=True)(xs), func.jacrev(plain)(xs))
    close(taper.associative_scan(taper.add, xs[0].mT, -1), xs[0].mT.cumsum(-1))
