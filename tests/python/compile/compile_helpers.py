import numpy as np

import taper


def normal(*shape, seed=0, dtype="float64"):
    return taper.tensor(np.asarray(np.random.default_rng(seed).normal(size=shape), dtype))


def same(got, want, tolerance=1e-10):
    """Two trees of tensors and plain values are equal."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, (list, tuple)):
        assert type(got) is type(want) and len(got) == len(want)
        for a, b in zip(got, want):
            same(a, b, tolerance)
    elif taper.is_tensor(want):
        assert got.dtype == want.dtype
        got, want = (t.detach().cpu().numpy() for t in (got, want))
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        assert got == want and type(got) is type(want)


def agree(make, calls=4, traces=1, **options):
    """`make()` gives a function, the arguments for call i, and state. Compiled equals eager."""
    (eager, arguments, state), (body, own_arguments, own_state) = make(), make()
    fast = taper.compile(body, **options)
    for i in range(calls):
        given, own = arguments(i), own_arguments(i)
        same((fast(*own), own, own_state), (eager(*given), given, state))
    assert traces is None or fast.trace_count() == traces, fast.explain()
    assert traces is None or body_count(fast) == 0, fast.explain()
    return fast


def body_count(fast):
    """How many calls have run the body, other than to trace it."""
    return fast._body_count()
