"""The safetensors and .npy readers, and the safetensors writer."""

import io
import json
import pathlib

import numpy as np
import pytest

import taper
from taper import safetensors
from taper.testing import assert_close

TYPED = pathlib.Path(__file__).parent / "samples" / "typed.safetensors"


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def parts_of(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def entry(shape=(1,), offsets=(0, 4), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def npy_of(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def test_reads_and_writes_what_the_safetensors_package_does():
    tensors = safetensors.load_file(TYPED)
    assert len(tensors) == 11
    for name, tensor in tensors.items():
        assert_close(tensor, taper.tensor([[0, 1, 2], [4, 5, 6]]).to(getattr(taper, name)))

    def contents(data):
        header, body = parts_of(data)
        return header.pop("__metadata__"), {
            name: (item["dtype"], item["shape"], body[slice(*item["data_offsets"])])
            for name, item in header.items()
        }

    assert contents(safetensors.save(tensors, {"note": "é"})) == contents(TYPED.read_bytes())


def test_safe_open_gives_independent_parts():
    with safetensors.safe_open(TYPED, framework="pt") as file:
        assert file.metadata() == {"note": "é"} and file.keys()[0] == "bfloat16"
        file.get_tensor("int32").zero_()
        assert file.get_slice("int32")[1:, :2].tolist() == [[4, 5]]


def test_views_and_odd_names_survive():
    base = taper.arange(6.0, requires_grad=True).reshape(2, 3)
    tensors = {'"\\\0é': base.t(), "": base[1, 1], "wide": base[:1].expand(2, 3), "none": base[:0]}
    assert_close(safetensors.load(safetensors.save(tensors)), tensors)


def test_a_model_with_tied_weights(tmp_path):
    def model():
        layers = taper.nn.Sequential(taper.nn.Linear(2, 2), taper.nn.Linear(2, 2))
        layers[1].weight = layers[0].weight
        return layers

    saved, loaded, path = model(), model(), tmp_path / "model"
    safetensors.save_model(saved, path)
    assert list(safetensors.load_file(path)) == ["0.bias", "0.weight", "1.bias"]
    assert safetensors.load_model(loaded, path) == ([], [])
    assert_close(loaded.state_dict(), saved.state_dict())


def test_unaligned_and_unusual_elements(tmp_path):
    header = {
        "a": entry([1], [0, 1], "BOOL") | {"extra": [{"x": None}]},
        "b": entry([1], [1, 5], "U32"),
    }
    header |= {"c": entry([], [5, 9]), "__metadata__": None}
    (tmp_path / "f").write_bytes(file_of(header, b"\7\xff\xff\xff\xff" + np.float32(3).tobytes()))
    a, b, c = safetensors.load_file(tmp_path / "f").values()
    assert (a.sum(), b, c) == (1, 2**32 - 1, 3) and c.data_ptr() % 4 == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "only 0 bytes"),
        (b"\xff" * 9, "past the limit"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS pointer"),
        (file_of(b"{} x"), "not valid JSON"),
        (file_of([]), "the header cannot hold a list"),
        (file_of(b'{"a":{"b":' + b"[" * 99_999), "nested too deeply"),
        (file_of({"a": {}}), "needs a dtype"),
        (file_of({"a": entry(dtype="F8_E4M3")}), "F8_E4M3"),
        (file_of({"a": entry([-1])}), "'shape' of 'a' cannot hold -1"),
        (file_of({"a": entry([1] * 65)}), "more than 64"),
        (file_of({"a": entry([2**40, 2**40, 0], [0, 0])}), "too large"),
        (file_of({"a": entry([2])}, bytes(4)), "needs 8"),
        (file_of({"a": entry([2**38], [0, 2**40])}), "truncated"),
        (file_of({"a": entry(), "b": entry()}, bytes(4)), "overlaps"),
        (file_of({"a": entry(offsets=[4, 8])}, bytes(8)), "gap"),
        (file_of({"a": entry()}, bytes(6)), "2 bytes follow"),
        (
            file_of({"a": entry(), "b": entry(offsets=[4, 8])}, bytes(8)).replace(b'"b"', b'"a"'),
            "two tensors",
        ),
        (file_of({"a": entry([1], [0, 8], "U64")}, b"\xff" * 8), "does not fit int64"),
        (file_of({"__metadata__": {"a": 1}}), "cannot hold 1"),
        (npy_of(np.zeros(2))[:-1], "truncated: the data"),
        (npy_of(np.zeros(2)) + b"x", "1 bytes follow"),
        (npy_of(np.zeros(2)).replace(b"(2,)", b"(-2)"), "needs a size"),
        (npy_of(np.zeros(2, "i4,f4")), "records"),
        (npy_of(np.array([None])), "its dtype is '.O'"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "past the limit"),
        (b"\x93NUMPY\4\0", "version is 4.0"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(RuntimeError, match=message):
        taper.load(io.BytesIO(data))


@pytest.mark.parametrize(
    "tensors",
    [{1: taper.ones(1)}, {"a": 1}, {"__metadata__": taper.ones(1)}, {"a": taper.ones(1).cdouble()}],
)
def test_what_safetensors_cannot_hold_is_refused(tensors):
    with pytest.raises((TypeError, ValueError), match="safetensors.save"):
        safetensors.save(tensors)


@pytest.mark.parametrize("code", "b1 u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8 c16".split())
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order(code, version):
    numbers = np.arange(24).reshape(2, 3, 4) * (1 + 2j if code[0] == "c" else 5)
    for endianness, order in zip("<<>>", "CFCF"):
        array = numbers.astype(endianness + code, order)
        assert taper.load(io.BytesIO(npy_of(array, version))).tolist() == array.tolist()


def test_npy_from_a_path():
    assert taper.load(TYPED.with_name("fortran.npy")).tolist() == [[0, 1, 2], [3, 4, 5]]
