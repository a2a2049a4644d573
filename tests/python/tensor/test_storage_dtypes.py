"""The dtypes without arithmetic, views of another width, and other corners of storage."""

import copy
import io
import math
import pickle

import pytest

import taper

FLOAT8 = {"float8_e4m3fn": 448, "float8_e4m3fnuz": 240, "float8_e5m2": 57344}
FLOAT8 |= {"float8_e5m2fnuz": 57344}


@pytest.mark.parametrize("name", FLOAT8)
def test_eight_bit_floats_round_to_the_nearest_even(name):
    dtype, codes = getattr(taper, name), taper.arange(256).to(taper.uint8)
    numbers = codes.view(dtype).float()
    finite = numbers.isfinite()
    assert numbers[finite].max() == taper.finfo(dtype).max == FLOAT8[name]
    assert numbers.to(dtype).view(taper.uint8)[finite].equal(codes[finite])
    rising = numbers[:128][finite[:128]]
    halfway, lower = (rising[:-1] + rising[1:]) / 2, codes[: len(rising) - 1]
    for factor, expected in ((0.999, lower), (1, lower + lower % 2), (1.001, lower + 1)):
        assert (halfway * factor).to(dtype).view(taper.uint8).equal(expected)
    assert taper.tensor([math.nan], dtype=dtype).isnan().all()


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_unsigned_integers_keep_their_whole_range(bits):
    dtype, most = getattr(taper, f"uint{bits}"), 2**bits - 1
    x = taper.tensor([[0, 5], [2 ** (bits - 1), most]], dtype=dtype)
    assert x.dtype is dtype and x.nbytes == bits // 2 and taper.iinfo(dtype).max == most
    assert x.T[1].tolist() == x.numpy()[:, 1].tolist() == [5, most]
    assert x.double()[1].tolist() == [2.0 ** (bits - 1), float(most)]
    assert taper.tensor(-1).to(dtype).item() == most
    x[0, 0] = most - 1
    assert taper.cat([x, x]).dtype is dtype and x[0, 0].item() == most - 1
    assert taper.zeros(2, 2, dtype=taper.float64).copy_(x).equal(x.double())


@pytest.mark.parametrize("name", ["uint32", "float8_e5m2"])
def test_they_are_stored_and_refuse_arithmetic(name):
    dtype, file = getattr(taper, name), io.BytesIO()
    x = taper.ones(3, dtype=dtype)
    taper.save([x, dtype], file)
    loaded, loaded_dtype = taper.load(io.BytesIO(file.getvalue()))
    for twin in (loaded, copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.data, x.clone()):
        assert twin.dtype is loaded_dtype is dtype and twin.tolist() == [1, 1, 1]
    assert repr(x).endswith(f"dtype=taper.{name})")
    for use in (lambda: x + 1, lambda: taper.ones(3) * x, x.sum, lambda: taper.cat([x, x.int()])):
        with pytest.raises(NotImplementedError, match="only for storage"):
            use()


def test_a_view_of_another_width_shares_memory():
    x = taper.zeros(2, 4, dtype=taper.int16)
    wide = x[:, 2:].view(taper.int32)
    wide.fill_(-1)
    assert wide.shape == (2, 1) and x.view(taper.uint8)[1].tolist() == [0] * 4 + [255] * 4
    with pytest.raises(RuntimeError, match="whole elements"):
        x[:, 1:3].view(taper.int32)


def test_a_storage_maps_a_file_whose_parts_may_be_unaligned(tmp_path):
    (path := tmp_path / "numbers").write_bytes(data := b"\0" + taper.ones(2).numpy().tobytes())
    storage = taper.UntypedStorage.from_file(path, False, 9)
    assert taper.asarray(storage[1:], dtype=taper.uint8).view(taper.float32).tolist() == [1, 1]
    taper.asarray(storage).fill_(3)
    assert storage[0] == 3 and path.read_bytes() == data


def test_a_device_that_is_absent_can_be_named_and_not_used():
    device = taper.device("cuda", 1)
    assert str(device) == "cuda:1" and device != taper.device("cpu")
    with pytest.raises(RuntimeError, match="OpenCL"):
        taper.ones(1, device=device)


def test_channels_last_survives_cat_and_resize():
    images = taper.randn(2, 3, 4, 5).contiguous(memory_format=taper.channels_last)
    for dim in range(4):
        joined = taper.cat([images, images], dim)
        assert joined.is_contiguous(memory_format=taper.channels_last)
        assert joined.equal(taper.cat([images, images.contiguous()], dim))
    resized = taper.arange(24).resize_(1, 2, 3, 4, memory_format=taper.channels_last)
    assert resized.stride()[1:] == (1, 8, 2) and resized[0, :, 0, 1].tolist() == [2, 3]
