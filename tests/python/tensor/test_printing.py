import pytest

import taper

nan, inf = taper.nan, taper.inf


@pytest.mark.parametrize(
    ("data", "options", "text"),
    [
        (1.0, {}, "tensor(1.)"),
        ([1, -20], {}, "tensor([  1, -20])"),
        ([True, False], {}, "tensor([ True, False])"),
        ([0.5, nan, -inf], {}, "tensor([0.5000,    nan,   -inf])"),
        ([1e-5, 1.0], {}, "tensor([1.0000e-05, 1.0000e+00])"),
        ([1 + 2j, -0.5 - 1j], {}, "tensor([ 1.0000+2.j, -0.5000-1.j])"),
        ([[1.0, 2.0], [3.0, 4.0]], {}, "tensor([[1., 2.],\n        [3., 4.]])"),
        ([1], {"dtype": taper.int8}, "tensor([1], dtype=taper.int8)"),
        ([1.0], {"requires_grad": True}, "tensor([1.], requires_grad=True)"),
        ([], {}, "tensor([])"),
        ([[]], {"dtype": taper.int64}, "tensor([], size=(1, 0), dtype=taper.int64)"),
        ([1.0], {"device": "meta"}, "tensor(..., device='meta', size=(1,))"),
    ],
)
def test_text(data, options, text):
    assert repr(taper.tensor(data, **options)) == text


def test_a_summary_reads_only_its_edges():
    assert repr(taper.arange(2000)) == "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"
    assert len(repr(taper.zeros(1, 1).expand(10**8, 10**8)).splitlines()) == 7


def test_options_and_wrapping():
    try:
        taper.set_printoptions(precision=1, linewidth=20)
        assert repr(taper.arange(3) / 2) == "tensor([0.0, 0.5,\n        1.0])"
    finally:
        taper.set_printoptions(profile="default")


def test_history_and_format():
    x = taper.tensor(1.5, requires_grad=True) * 2
    assert repr(x) == "tensor(3., grad_fn=<MulBackward>)"
    assert f"{x:.2f} {x} {x[None].detach()}" == "3.00 3.0 tensor([3.])"


def test_mapped_and_traced_tensors_print_without_being_read():
    seen = []

    def show(x):
        seen.append(f"{x}")
        return x

    taper.vmap(show)(taper.ones(3, 2))
    taper.capture(show, taper.ones(()))
    taper.compile(show)(taper.ones(()))
    assert seen == [
        "tensor(..., size=(2,), mapped=True)",
        "tensor(..., size=(), traced=True)",
        "1.0",
    ]


def test_fake_mode_prints_real_tensors_and_describes_fake_ones():
    real = taper.ones(1)
    with taper.FakeTensorMode():
        assert f"{real} {taper.ones(2)}" == "tensor([1.]) tensor(..., size=(2,), fake=True)"
