"""Random programs on batches of short rows, which is what native code and fused indexing take."""

import os
import random

import pytest

import taper


def steps(rng, n, k, index, table_index):
    """Each maps two [n, k] tensors to a third."""
    column, constant = rng.randrange(k), taper.randint(-1, 2, (k, k)).double()
    eye = taper.eye(k, dtype=taper.float64)

    def matrix(a, b):
        return a[:, :, None].sin() * b[:, None, :].cos() + (k + 1) * eye.roll(1, 0)

    def summed(a, rows):
        return a.new_zeros(3, k).index_add(0, rows, a)

    return [
        lambda a, b: a * b.sin() + 1,
        lambda a, b: a / (2 + b.cos()),
        lambda a, b: taper.where(a > 0.3, a, b.tanh()),
        lambda a, b: a - b.mean(1, keepdim=True),
        lambda a, b: a + b.mean(0),
        lambda a, b: a * b[:, column, None].tanh(),
        lambda a, b: a.flip(1) + b[n // 2],
        lambda a, b: taper.cat([a[:, column:], b[:, :column]], 1),
        lambda a, b: taper.cat([a[n // 3 :], b[: n // 3]]),
        lambda a, b: (a @ constant).tanh() + b * constant[0],
        lambda a, b: a[index] + b,
        lambda a, b: a[index, column][:, None] - b,
        lambda a, b: a.index_add(0, index % n, b.sin()).index_add(0, index.abs() // 2, a.cos()),
        lambda a, b: (
            (summed(a.sin(), table_index) + summed(b.cos(), 2 - table_index))[table_index] / n
        ),
        lambda a, b: matrix(a, b).diagonal(dim1=1, dim2=2),
        lambda a, b: taper.linalg.solve(matrix(a, b), b) if k < 9 else a,
        lambda a, b: a + taper.linalg.slogdet(matrix(a, b))[1][:, None] if k < 9 else b,
        lambda a, b: (a.T.reshape(-1).sin() * 2).reshape(n, k) + b,
    ]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAPER_RANDOM_PROGRAMS", "60"))))
def test_values_and_gradients_are_eagers(seed):
    rng = random.Random(seed)
    taper.manual_seed(seed)
    n, k = rng.choice([1, 3, 21, 300, 1500]), rng.choice([1, 2, 3, 6, 33])
    choices = steps(rng, n, k, taper.randint(-n, n, (n,)), taper.randint(0, 3, (n,)))
    program = [(rng.choice(choices), -rng.randint(1, 2), rng.randrange(i + 2)) for i in range(8)]

    def loss(x, y):
        values = [x, y]
        for step, first, second in program:
            values.append(step(values[first], values[second]))
        return values[-1].sin().sum() + values[-2][-1, 0], values[-3]

    both = taper.func.grad_and_value(loss, argnums=(0, 1), has_aux=True)
    x, y = taper.randn(n, k, dtype=taper.float64), taper.randn(k, n, dtype=taper.float64).T
    taper.testing.assert_close(taper.compile(both, fullgraph=True)(x, y), both(x, y))
