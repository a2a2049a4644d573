import contextlib

import taper
from taper.testing import assert_close


def same(got, want, tolerance=1e-5):
    """Tensors on xla equal those on the CPU."""
    got, want = (x if isinstance(x, (tuple, list)) else [x] for x in (got, want))
    assert [x.device.type for x in got] == ["xla"] * len(want)
    for actual, expected in zip(got, want):
        assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def agrees(function, *arguments, tolerance=1e-5):
    """It gives on xla what it gives on the CPU, and no work comes back to the CPU."""
    moved = [x.to("xla") for x in arguments]
    with counted() as counts:
        taper.manual_seed(0)
        got = function(*moved)
        taper.xla.synchronize()
    taper.manual_seed(0)
    same(got, function(*arguments), tolerance)
    assert counts["round_trips"] == {}, counts["round_trips"]
    return counts


@contextlib.contextmanager
def counted():
    """Afterwards, how much each counter grew."""

    def now():
        return {**taper.xla.statistics()._asdict(), "compiles": taper.xla.compile_count()}

    before, counts = now(), {}
    yield counts
    after = now()
    earlier, later = before.pop("round_trips"), after.pop("round_trips")
    counts.update({name: after[name] - before[name] for name in after})
    trips = {name: count - earlier.get(name, 0) for name, count in later.items()}
    counts["round_trips"] = {name: count for name, count in trips.items() if count}
