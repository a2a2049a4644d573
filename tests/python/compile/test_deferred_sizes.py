"""Sizes that depend on data, and the checks on them that wait for it."""

import contextlib

import pytest

import taper


def selection(count):
    return taper.arange(5.0).to("lazy")[(taper.arange(5) < count).to("lazy")]


@pytest.mark.parametrize(
    ("misuse", "belief"),
    [
        (lambda a, b: a.view(b.shape[0]), lambda a, b: a.shape[0] == b.shape[0]),
        (lambda a, b: taper.stack([a, b]), lambda a, b: int(a.shape[0]) == int(b.shape[0])),
        (lambda a, b: a.view(4), lambda a, b: len(a) == 4),
        (lambda a, b: a.max(), lambda a, b: a.shape[0] > 0),
        (lambda a, b: b[4], lambda a, b: b.shape[0] > 4),
    ],
)
def test_a_lazy_size_does_not_take_on_what_a_bad_operator_needed(misuse, belief):
    a, b = selection(0), selection(3)
    with pytest.raises((RuntimeError, IndexError)):
        misuse(a, b)
        # The check is still pending, and must not have decided this.
        assert not belief(a, b)
        taper.lazy.mark_step()
    with contextlib.suppress(RuntimeError):
        assert not belief(a, b)
