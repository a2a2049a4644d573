"""Recurrent cells, and layers of them."""

import functools

import numpy as np

from taper.testing import OpInfo, Random, Sample

BATCH, FEATURES, SIZE = 4, 3, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elman(activation):
    return lambda x, h, wx, wh, bx=0, bh=0: activation(x @ wx.T + bx + h @ wh.T + bh)


def gru(x, h, wx, wh, bx=0, bh=0):
    a, b = np.split(x @ wx.T + bx, 3, -1), np.split(h @ wh.T + bh, 3, -1)
    reset, update = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    return (1 - update) * np.tanh(a[2] + reset * b[2]) + update * h


def lstm(x, state, wx, wh, bx=0, bh=0):
    entry, forget, new, release = np.split(x @ wx.T + bx + state[0] @ wh.T + bh, 4, -1)
    cell = sigmoid(forget) * state[1] + sigmoid(entry) * np.tanh(new)
    return sigmoid(release) * np.tanh(cell), cell


def both_directions(step, xs, initial, weights, *_):
    has_cell = step is lstm
    outputs, finals = np.zeros((len(xs), BATCH, 2, SIZE)), []
    for direction, times in enumerate((range(len(xs)), reversed(range(len(xs))))):
        state = [part[direction] for part in initial] if has_cell else initial[direction]
        for time in times:
            state = step(xs[time], state, *weights[4 * direction : 4 * direction + 4])
            outputs[time, :, direction] = state[0] if has_cell else state
        finals.append(state if has_cell else [state])
    return outputs.reshape(len(xs), BATCH, -1), *map(np.stack, zip(*finals))


def rows(name, gates, step):
    def state(*shape):
        return [Random(*shape), Random(*shape)] if step is lstm else Random(*shape)

    width = gates * SIZE
    weights = [Random(width, FEATURES), Random(width, SIZE), Random(width), Random(width)]
    cells = [Sample(Random(BATCH, FEATURES), state(BATCH, SIZE), *weights[:n]) for n in (2, 4)]
    options = True, 1, 0.0, False, True, False
    layer = Sample(Random(3, BATCH, FEATURES), state(2, BATCH, SIZE), weights * 2, *options)
    yield OpInfo(f"{name}_cell", cells, step)
    yield OpInfo(name, [layer], functools.partial(both_directions, step))


OPERATORS = [
    *rows("rnn_tanh", 1, elman(np.tanh)),
    *rows("rnn_relu", 1, elman(lambda x: np.maximum(x, 0))),
    *rows("gru", 3, gru),
    *rows("lstm", 4, lstm),
]
