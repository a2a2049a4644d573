"""Random nests of loops and branches equal plain Python ones under each transform."""

import os
import random

import pytest
from control_helpers import PLAIN, TRANSFORMS, close, looped_vmap, normal

import taper
from taper import func

PROGRAMS = int(os.environ.get("TAPER_RANDOM_PROGRAMS", "12"))
MATRIX = 0.5 * normal(3, 3)


def _write(a, b):
    out = a.clone()
    out[1] = a[0] * b[2].sin()
    return out


ARITHMETIC = [
    lambda a, b: (a * b).tanh() + 0.3 * b,
    lambda a, b: a.sin() - 0.5 * b.roll(1),
    lambda a, b: (MATRIX @ a + b).tanh(),
    lambda a, b: taper.outer(a, b).cos() @ a * 0.4,
    lambda a, b: a.softmax(0) + b.detach().cos(),
    lambda a, b: a[b.argmax()] * b.cos(),
    _write,
]


def random_block(rng, depth):
    """A function of (the constructs, the vectors in scope) that gives one vector."""
    i, j, k = (rng.randrange(100) for _ in range(3))
    if depth == 0:
        op = rng.choice(ARITHMETIC)
        return lambda c, known: op(known[-1], known[i % len(known)])
    first, second = random_block(rng, depth - 1), random_block(rng, rng.randrange(depth))
    length, reverse, checkpoint = rng.choice([1, 2, 3, 5]), rng.random() < 0.3, rng.random() < 0.3

    def scan(c, known):
        def step(state, x):
            new = first(c, [*known, x, state["a"]])
            return {"a": new, "b": state["a"], "n": state["n"] + 1}, (new * state["b"], None)

        init = {"a": known[-1], "b": MATRIX[0] if k % 2 else known[0], "n": taper.tensor(0)}
        xs = normal(length, 3) * (known[j % len(known)] if k % 3 else 1)
        last, (ys, _) = c.scan(step, init, xs, reverse=reverse, checkpoint=checkpoint)
        return (ys.sum(0), last["b"], last["a"] + ys[0] / last["n"])[i % 3]

    def while_loop(c, known):
        def body(clock, a):
            return clock + 0.7 + a[0].sin().square(), first(c, [*known, a])

        start = known[j % len(known)][1].cos()
        return c.while_loop(lambda clock, a: clock < 0.5 * length, body, (start, known[-1]))[1]

    def cond(c, known):
        pred = known[j % len(known)][i % 3] > 0.1
        return c.cond(pred, lambda a: first(c, [*known, a]), lambda a: second(c, known), known[-1:])

    def switch(c, known):
        branches = [lambda: first(c, known), lambda: known[0], lambda: second(c, known)]
        return c.switch(known[j % len(known)].argmax(), branches)

    construct = rng.choice([scan, scan, while_loop, cond, switch])
    return lambda c, known: (
        second(c, [*known, construct(c, known)]) if i % 4 == 0 else construct(c, known)
    )


def random_function(seed):
    block = random_block(random.Random(seed), 1 + seed % 3 // 2 + seed % 2)
    return lambda c: lambda x: (block(c, [x, x.cos()]) * x.exp()).sum()


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_nest_equals_plain_python(seed):
    function, x = random_function(seed), normal(3, seed=seed)
    for name, transform in TRANSFORMS.items():
        want = transform(function(PLAIN), x, looped_vmap)
        taper.testing.assert_close(
            transform(function(taper), x, func.vmap),
            want,
            msg=lambda text, name=name: f"{name}: {text}",
        )


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_compiled_random_nest_equals_plain_python(seed):
    function, x = random_function(seed), normal(3, seed=seed)
    inside = taper.compile(function(taper), fullgraph=True)
    for name in random.Random(seed).sample([x for x in TRANSFORMS if "backward" not in x], 3):
        transform = TRANSFORMS[name]
        whole = taper.compile(
            lambda x, t=transform: t(function(taper), x, func.vmap), fullgraph=True
        )
        for given in (x, -x):
            want = transform(function(PLAIN), given, looped_vmap)
            close(whole(given), want, 1e-7)
            close(transform(inside, given, func.vmap), want, 1e-7)
        assert whole.trace_count() == 1 and whole._body_count() == 0
