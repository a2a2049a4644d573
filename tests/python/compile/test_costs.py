"""Long loops and many tensors: the right answer, in memory that grows no faster than eager's."""

import random
import re

import pytest
from compile_helpers import normal, same

import taper
from taper.func import grad


def working_bytes(function, *arguments):
    fast = taper.compile(function)
    want = function(*arguments)
    for _ in range(2):
        same(fast(*arguments), want)
    return int(re.search(r"(\d+) bytes of working memory", fast.explain())[1])


def fill(xs, out, t):
    out[t] = xs[t].tanh()


def recur(xs, out, t):
    out[t] = (out[t - 1] * xs[t] + xs[t]).tanh()


def look_far_back(xs, out, t):
    out[t] = (out[t // 2] * xs[t] + out[max(t - 3, 0) : t].sum(0) + xs[t]).tanh()


def accumulate(xs, out, t):
    out[t * 7 % len(out)] += xs[t].tanh()
    out[t] *= 0.5


def shift(xs, out, t):
    out[t] = out[t // 3]
    out[t, ::2] = xs[t, ::2]


def by_columns(xs, out, t):
    out.T[:, t] = (out.T[:, t // 2] + xs[t]).sin()


def through_a_flat_view(xs, out, t):
    flat, width = out.view(-1), out.shape[1]
    flat[t * width : (t + 1) * width] = (out[t // 2] + xs[t]).sin()


def by_tensor_index(xs, out, t):
    out[(xs[t, :1] > 100) + t] = (out[t // 2] * xs[t] + 1).sin()


@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize(("steps", "width"), [(520, 8), (48, 4096)])
@pytest.mark.parametrize(
    "step",
    [
        fill,
        recur,
        look_far_back,
        accumulate,
        shift,
        by_columns,
        through_a_flat_view,
        by_tensor_index,
    ],
)
def test_a_loop_of_updates_keeps_few_copies(step, steps, width, differentiate):
    def loop(xs):
        out = taper.zeros_like(xs)
        for t in range(steps):
            step(xs, out, t)
        return out.square().sum() if differentiate else out

    xs = normal(steps, width)
    assert working_bytes(grad(loop) if differentiate else loop, xs) < 16 * xs.nbytes


def test_an_update_leaves_earlier_versions_to_those_who_read_them():
    def versions(x):
        out, kept = x * 2, []
        for t in range(6):
            out[t] = out[t + 1] + 1
            kept += [out.clone() if t % 2 else out[t + 1].clone()]
            out = out.index_add(0, taper.tensor([t + 1]), out[t : t + 1])
        return kept, [k * out for k in kept], out

    working_bytes(versions, normal(64, 64))


def running_sums(x):
    return sum((x + i).cumsum(1).abs() for i in range(40))


def decaying_state(x):
    totals = []
    for _ in range(40):
        x = x.sin()
        totals.append(x.cumsum(1)[:, -1] * 2)
    return taper.stack(totals)


@pytest.mark.parametrize("function", [running_sums, decaying_state])
def test_fusion_does_not_hold_every_step_of_a_loop(function):
    x = normal(16384, 16)
    assert working_bytes(function, x) < 16 * x.nbytes


def test_a_loop_holds_only_some_of_its_noise():
    def sample(x):
        return sum((taper.randn_like(x) * x).sin() for _ in range(40))

    x, fast, results = normal(512, 512), taper.compile(sample), []
    for function in (sample, fast):
        taper.manual_seed(0)
        results.append(function(x))
    same(*results)
    assert int(re.search(r"(\d+) bytes of working memory", fast.explain())[1]) < 16 * x.nbytes


def test_slices_of_a_long_stack():
    def picks(x):
        rows = taper.stack([x[t] * t for t in range(300)])
        return [rows[t] + rows[t - 1 : t + 1].sum() for t in range(1, 300, 7)]

    working_bytes(picks, normal(300, 3))


def random_updates(seed):
    """Reads and updates of two arrays, some of whose results are used long afterwards."""

    def function(x):
        rng = random.Random(seed)
        arrays, kept = [x * 2, x.sin()], [x[0]]
        for _ in range(30):
            out, other = rng.sample(arrays, 2) if rng.random() < 0.3 else [rng.choice(arrays)] * 2
            i, j, row = rng.randrange(len(x)), rng.randrange(len(x)), rng.choice(kept)
            match rng.randrange(9):
                case 0:
                    out[i] = other[j].clone()
                case 1:
                    out[i] += row.cos()
                case 2:
                    out[:, i % 8] = other[:, j % 8].sin()
                case 3:
                    out.view(-1)[i : i + len(row)] = row
                case 4:
                    out.index_add_(0, taper.tensor([i, j, i]), row.expand(3, -1))
                case 5:
                    kept.append(other[j].clone())
                case 6:
                    kept.append(other.clone().view(-1)[j : j + len(row)])
                case 7:
                    kept.append((other * row).mean(0).tanh())
                case 8:
                    arrays[i % 2] = other.clone()
        return taper.cat([*arrays, taper.stack(kept)])

    return function


@pytest.mark.parametrize("shape", [(130, 8), (600, 8), (20, 4096)])
@pytest.mark.parametrize("seed", range(12))
def test_random_updates(seed, shape):
    function = random_updates(seed)
    working_bytes(function, normal(*shape))
    working_bytes(grad(lambda x: function(x).sin().sum()), normal(*shape))


def test_writes_to_ever_deeper_views_make_a_graph_of_linear_size():
    def carry(x):
        whole = rest = x.clone()
        for _ in range(len(x) - 1):
            first, rest = rest[0], rest[1:]
            rest[0] += first
        return whole

    x = normal(200)
    graph = taper.capture(carry, x)
    same(graph(x), x.cumsum(0))
    assert len(graph.nodes) < 20 * len(x)
