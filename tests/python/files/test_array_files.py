"""The safetensors, .npy and .npz readers, and the safetensors writer."""

import io
import json
import pathlib
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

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
        (b"\xff\xff\xff\xff\0\0\0\0{", "past the limit"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS pointer"),
        (file_of(b"{} x"), "not valid JSON"),
        (file_of([]), "the header cannot hold a list"),
        (file_of(b'{"a":{"b":' + b"[" * 99_999), "nested too deeply"),
        (file_of({"a": {}}), "needs a dtype"),
        (file_of({"a": entry(dtype="F6_E2M3")}), "F6_E2M3"),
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


def test_loaded_weights_can_be_saved_into_their_own_file(tmp_path):
    path = tmp_path / "model"
    safetensors.save_file({"w": taper.ones(100_000)}, path)
    weights = safetensors.load_file(path)
    with open(path, "wb") as file:
        taper.save(weights, file)
    assert taper.load(path)["w"].sum() == 100_000


def test_writing_to_a_mapped_tensor_leaves_the_file(tmp_path):
    path = tmp_path / "model"
    safetensors.save_file({"a": taper.ones(3), "b": taper.ones(2, 2), "c": taper.ones(0)}, path)
    mapped = safetensors.load_file(path, mmap=True)
    mapped["a"].zero_()
    assert str(path) in pathlib.Path("/proc/self/maps").read_text()
    assert safetensors.load_file(path)["a"].sum() == 3 and mapped["b"].sum() == 4
    del mapped
    assert str(path) not in pathlib.Path("/proc/self/maps").read_text()


def test_a_file_that_is_overwritten_while_open_is_noticed(tmp_path):
    path = tmp_path / "model"
    safetensors.save_file({"w": taper.ones(100_000)}, path)
    with safetensors.safe_open(path) as file:
        safetensors.save_file({"w": taper.zeros(1)}, path)
        assert file.get_tensor("w").sum() == 100_000
    with safetensors.safe_open(path) as file:
        path.write_bytes(b"")
        for read in (lambda: file.get_tensor("w"), lambda: file.get_slice("w")[:]):
            with pytest.raises(RuntimeError, match="overwritten"):
                read()


@pytest.mark.parametrize("padding", range(4))
def test_slices_of_a_file_with_an_unpadded_header(tmp_path, padding):
    array = np.arange(24, dtype="f4").reshape(2, 3, 4)
    header = {"x": entry(array.shape, [0, 96]), "s": entry([], [96, 98], "U16")}
    text = json.dumps(header).encode() + b" " * padding
    (tmp_path / "f").write_bytes(file_of(text, array.tobytes() + b"\xff\xff"))
    file = pickle.loads(pickle.dumps(safetensors.safe_open(tmp_path / "f")))
    for index in np.s_[1, ..., :0, [1, 0]] + (np.s_[..., 1], np.s_[None, :, ::2], (1, 2, 3)):
        assert_close(file.get_slice("x")[index], taper.tensor(array)[index])
    assert file.get_slice("s")[...] == 65535
    with pytest.raises(IndexError):
        file.get_slice("x")[0, 0, 0, 0]
    with ThreadPoolExecutor(4) as pool:
        sums = set(pool.map(lambda name: file.get_tensor(name).sum().item(), "xs" * 50))
    assert sums == {276, 65535}


def test_opening_a_file_reads_only_what_is_asked_for(tmp_path):
    # A gigabyte of holes, in tensors that are all unaligned or of types that must be converted.
    header = {"first": entry([1], [0, 1], "U8")}
    for i, (dtype, count) in enumerate([("F32", 2**26), ("BOOL", 2**28), ("U16", 2**27)] * 2):
        header[str(i)] = entry([2**10, count >> 10], [1 + (i << 28), 1 + (i + 1 << 28)], dtype)
    with open(tmp_path / "f", "wb") as file:
        file.truncate(file.write(file_of(json.dumps(header).encode().ljust(1024))) + 1 + (6 << 28))
    program = f"""
import taper.safetensors
file = taper.safetensors.safe_open({str(tmp_path / "f")!r})
assert file.get_tensor("first") == 0 and not any(file.get_slice(n)[5].any() for n in "012")
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert int(done.stdout) < 200_000, done.stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    numbers = {"a/b": np.arange(6, dtype=">u2").reshape(2, 3).T, "scalar": np.float32(1.5)}
    others = {
        "text": np.array([["a", "数学"], ["", "c"]]).T,
        "times": np.array([1, 2], "m8[5s]"),
        "records": np.array([(1, 2.5)], [("é", "i4"), ("数", ">f4")]),
        "objects": np.array({"w": [1, 2]}),
    }
    with pytest.warns(UserWarning, match="format 3.0"):
        save(tmp_path / "f.npz", **numbers, **others)
    loaded = taper.load(tmp_path / "f.npz")
    assert list(loaded) == [*numbers, *others]
    for name, array in (numbers | others).items():
        assert isinstance(loaded[name], taper.Tensor if name in numbers else np.ndarray)
        assert loaded[name].tolist() == array.tolist()
    assert taper.load(tmp_path / "f.npz", "meta")["scalar"].is_meta
    save(tmp_path / "f.npz")
    assert taper.load(tmp_path / "f.npz") == {}
    save(tmp_path / "f.npz", key=np.array([2**63], "u8"))
    with pytest.raises(RuntimeError, match="^load: 'key.npy' in .*f.npz': 9.* does not fit int64"):
        taper.load(tmp_path / "f.npz")


def test_an_npz_entry_cannot_claim_more_than_it_has():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        data = npy_of(np.array(["a"])).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")
        archive.writestr("a.npy", data)
    with pytest.raises(RuntimeError, match="damaged"):
        taper.load(io.BytesIO(buffer.getvalue()))
