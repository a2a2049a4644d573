"""Random Python programs give eager's results, state and gradients, whatever changes meanwhile."""

import contextvars
import dataclasses
import os
import random

import pytest
from compile_helpers import body_count, normal, same
from python_state import CHANGES, EFFECTS, IMPURE_EFFECTS, IMPURE_READS, READS, WORLD

import taper

PROGRAMS = int(os.environ.get("TAPER_TEST_PROGRAMS", "100"))
_WORLD = compile(WORLD, "<world>", "exec")


def plain(value):
    """The value as a tree that `same` can compare between two worlds."""
    if dataclasses.is_dataclass(value):
        return "record", plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if taper.is_tensor(value):
        return value, value.requires_grad
    return "function" if callable(value) else value


class World:
    def __init__(self, lines, compiles):
        self.names, self.context = {"__name__": __name__}, contextvars.Context()
        body = "".join(f"    {part}\n" for line in lines for part in line.split(" | "))
        exec(_WORLD, self.names)
        exec(
            f"def f(x, rate, n):\n    global COUNT\n    y, v = x, 1.0\n{body}    return y, v",
            self.names,
        )
        self.function = taper.compile(self.names["f"], disable=not compiles)

    def change(self, line, r, k):
        self.names.update(r=r, k=k)
        self.context.run(exec, line.replace(" | ", "\n"), self.names)

    def call(self, seed, rows, rate, n, differentiates):
        taper.manual_seed(seed)
        x = normal(rows, 3, seed=seed).requires_grad_(differentiates)
        y, v = self.context.run(self.function, x, rate, n)
        if y.requires_grad:
            y.sin().sum().backward()
        return plain([y, v, x.grad, taper.rand(1), self.names["state"]()])


class Pair:
    def __init__(self, lines):
        self.eager, self.fast = World(lines, False), World(lines, True)
        self.calls = 0

    def change(self, *change):
        self.eager.change(*change), self.fast.change(*change)

    def call(self, rows=3, rate=0.25, n=2, differentiates=False):
        self.calls += 1
        given = self.calls, rows, rate, n, differentiates
        same(self.fast.call(*given), self.eager.call(*given), 1e-9)

    def skips_its_body(self):
        before = body_count(self.fast.function), self.fast.function.trace_count()
        self.call()
        return before == (body_count(self.fast.function), self.fast.function.trace_count())


def reading(expression):
    return [f"v = {expression}", "y = y * v"]


PIECES = [reading(line) for line in READS] + [[line] for line in EFFECTS]


@pytest.mark.parametrize("lines", PIECES, ids=lambda lines: lines[0][:40])
def test_each_piece_skips_its_body_and_follows_each_change(lines):
    pair = Pair(lines)
    for _ in range(6):
        pair.call()
    # A custom derivative's backward is Python, which must run.
    assert pair.skips_its_body() or "Scale" in lines[0], pair.fast.function.explain()
    for i, change in enumerate(CHANGES):
        pair.change(change, 0.3 + i / 64, i % 5 + 1)
        pair.call()
        # Otherwise the function would soon give up, and running its body is always right.
        if body_count(pair.fast.function):
            pair.fast.function.reset()
            pair.call()


@pytest.mark.parametrize(
    "lines",
    [*map(reading, IMPURE_READS), *([line] for line in IMPURE_EFFECTS)],
    ids=lambda lines: lines[0][:40],
)
def test_what_cannot_be_guarded_runs_once_on_each_call(lines):
    pair = Pair(["log.append(1)", *lines, "COUNT += 1"])
    for n in range(2, 8):
        pair.call(n=n)
    assert "the body last had to run because" in pair.fast.function.explain()


@pytest.mark.parametrize("first", range(0, PROGRAMS, 20))
def test_random_programs(first):
    calls = bodies = 0
    for seed in range(first, first + 20):
        rng, lines = random.Random(seed), []
        for _ in range(rng.randrange(2, 7)):
            is_impure = rng.random() < 0.03
            if rng.random() < 0.5:
                lines += [
                    f"v = math.tanh({rng.choice(IMPURE_READS if is_impure else READS)})",
                    "y = y + v",
                ]
            else:
                lines.append(rng.choice(IMPURE_EFFECTS if is_impure else EFFECTS))
        print("seed", seed, *lines, sep="\n")
        pair, varies = Pair(lines), [rng.random() < 0.4 for _ in range(4)]
        for _ in range(12):
            for change in rng.sample(CHANGES, rng.choice([0, 0, 1, 4])):
                print(change)
                pair.change(change, rng.uniform(0.1, 1), rng.randrange(1, 5))
            chosen = (
                rng.randrange(3, 6),
                rng.uniform(0.1, 0.9),
                rng.randrange(1, 6),
                rng.random() < 0.5,
            )
            pair.call(
                *(a if flag else b for a, b, flag in zip(chosen, (3, 0.25, 2, False), varies))
            )
        calls, bodies = calls + pair.calls, bodies + body_count(pair.fast.function)
    assert bodies < calls / 2, "most calls ran their bodies, which tests no guard"
