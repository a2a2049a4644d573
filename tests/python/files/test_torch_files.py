"""What torch.save writes. samples/make_samples.py made the files."""

import argparse
import contextlib
import gzip
import io
import os
import pathlib
import pickle
import random
import sys
import zipfile

import numpy as np
import pytest

import taper
from taper import safetensors
from taper.serialization import Record
from taper.testing import assert_close

SAMPLES = pathlib.Path(__file__).parent / "samples"


def zip_of(entries, method=zipfile.ZIP_STORED, folder="archive/"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(folder + name, data)
    return io.BytesIO(buffer.getvalue())


def sample_entries():
    with zipfile.ZipFile(SAMPLES / "checkpoint.pt") as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", ["checkpoint.pt", "protocol5.pt", "legacy.pt", "deflated"])
@pytest.mark.parametrize("mmap", [False, True])
def test_reads_what_torch_save_writes(tmp_path, name, mmap):
    path = tmp_path / name
    deflated = zip_of(sample_entries(), zipfile.ZIP_DEFLATED, "a/b/").getvalue()
    path.write_bytes(deflated if name == "deflated" else (SAMPLES / name).read_bytes())
    loaded = taper.load(path, mmap=mmap)
    if name == "checkpoint.pt":
        assert (str(path) in pathlib.Path("/proc/self/maps").read_text()) == mmap
    layer = taper.nn.Linear(2, 1)
    layer.load_state_dict(loaded["model"])
    assert_close(layer.weight, taper.tensor([[0.999, 1.999]]))
    assert_close(loaded["optimizer"]["state"][1]["exp_avg"], taper.tensor([0.1]))
    assert_close(loaded["typed"], safetensors.load_file(SAMPLES / "typed.safetensors"))
    base, view, conjugate, nothing = loaded["views"]
    base += 1
    assert view.tolist() == [[5, 9], [7, 11]] and conjugate == 1 - 2j and nothing.shape == (0, 2)
    assert isinstance(loaded["parameter"], taper.nn.Parameter) and loaded["parameter"].requires_grad
    assert loaded["plain"] == [None, 2**70, "é", b"\xff", {1}, 1j, {3: 2}, (3, 4)]
    assert loaded["torch"] == [taper.int8, taper.device("cpu")]
    assert loaded["numpy"][0] == 0.5 and loaded["numpy"][1].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_loading_runs_no_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for protocol in range(6):
        file = zip_of({"data.pkl": pickle.dumps(Creates(), protocol)})
        record = taper.load(file, weights_only=False)
        assert (record.pickled_class, record.pickled_args) == ("posix.mkdir", (f"{tmp_path}/made",))
        assert not callable(record)
    assert not os.listdir(tmp_path)
    assert taper.load(zip_of({"data.pkl": b"cthis\ns\n."})).pickled_class == "this.s"
    assert "this" not in sys.modules


def test_a_record_cannot_point_numpy_at_an_address():
    state = {"__array_interface__": {"data": (8, False), "shape": (1,), "typestr": "<f8"}}
    record = taper.load(zip_of({"data.pkl": b"ca\nB\n)R" + pickle.dumps(state, 0)[:-1] + b"b."}))
    assert not hasattr(record, "__array_interface__") and record.pickled_state == state


def saved_again(item):
    buffer = io.BytesIO()
    taper.save(item, buffer)
    return taper.load(io.BytesIO(buffer.getvalue()))


@pytest.mark.parametrize("name", ["objects.pt", "objects5.pt", "objects1.pt"])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_other_objects_become_records(name, is_saved_again):
    loaded = taper.load(SAMPLES / name)
    assert loaded.pop("meta").is_meta
    loaded = saved_again(loaded) if is_saved_again else loaded
    args = loaded["args"]
    assert type(args) is argparse.Namespace
    assert vars(args) == {"lr": 0.5, "device": taper.device("cpu"), "itself": args}
    with pytest.raises(AttributeError, match="'epochs'.*Colour"):
        _ = loaded["colour"].epochs
    assert loaded["colour"].pickled_args == (1,) and loaded["path"].pickled_args == ("runs",)
    assert loaded["settings"] == {"depth": 3} and loaded["settings"].depth == 3
    assert list(loaded["layers"]) == list(loaded["point"]) == [1, 2]
    assert name == "objects1.pt" or (loaded["config"].width, loaded["config"].weight) == (4, 1)
    assert loaded["function"].pickled_args is None
    assert name == "objects1.pt" or loaded["version"].startswith("2.")
    assert loaded["state"]._metadata["1"] == {"version": 2}
    first, second = loaded["tied"]
    assert first is second and first.rate == 0.1 and loaded["tagged"].unit == "m"
    assert isinstance(loaded["buffer"], taper.nn.Buffer) and not loaded["buffer"].persistent
    assert loaded["sparse"].indices().tolist() == [[0, 1], [0, 1]]
    assert loaded["repeated"].tolist() == [1 - 2j] * 3
    assert [x.tolist() for x in loaded["quantised"]] == [[[0, 1], [4, 5]], [[0, -1], [-4, -5]]]
    words, word, mixed, dates, fields, permuted = loaded["numpy"]
    assert (words.tolist(), word, mixed.tolist()) == (["a", "数学"], "b", [1, "a", None])
    assert str(dates) == "['2020-01-02']" and isinstance(fields, Record)
    assert (permuted == np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)).all()


def test_the_weights_of_a_whole_module():
    record = taper.load(SAMPLES / "module.pt")
    model = taper.nn.Sequential(taper.nn.Linear(2, 1), taper.nn.BatchNorm1d(1))
    model.load_state_dict(record.state_dict())
    assert_close(model[0].weight, taper.tensor([[0.999, 1.999]]))
    assert record[0].weight.equal(model[0].weight) and record.scratch == 1 and len(record) == 2


@pytest.mark.parametrize("name", ["narrow.pt", "narrow.safetensors"])
@pytest.mark.parametrize("mmap", [False, True])
def test_types_that_taper_lacks_are_widened_exactly(name, mmap):
    loaded = taper.load(SAMPLES / name, mmap=mmap)
    floats = [key for key in loaded if key.startswith("float8") and " " not in key]
    assert len(floats) == 5
    for key in floats:
        got, expected = loaded[key].float(), loaded[f"{key} as float32"]
        assert loaded[key].dtype is taper.bfloat16 and got.isnan().equal(expected.isnan())
        assert got.view(taper.int32)[~got.isnan()].equal(expected.view(taper.int32)[~got.isnan()])
    tops = [loaded[f"uint{bits}"].tolist() for bits in (16, 32, 64)]
    assert tops == [[0, 1, top - 1] for top in (2**16, 2**32, 2**63)]
    if name == "narrow.pt":
        loaded["uint16"] += 1
        assert loaded["view"].tolist() == [2, 2**16] and loaded["complex32"].tolist() == [1 + 2j]
        assert isinstance(loaded["bits"], Record)


def test_a_pickle_from_python_2():
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\0tU\1btR(K\1(K\2t"
    array += b"cnumpy\ndtype\n(U\2u1K\0K\1tR(K\3U\1|NNNK\0K\0K\0tb\x89U\2\xff\xc3tb"
    loaded = taper.load(zip_of({"data.pkl": b"(U\2\xc3\xa9" + array + b"S'a'\n(i__main__\nA\nd."}))
    assert loaded["é"].tolist() == [255, 195] and loaded["a"].pickled_class == "__main__.A"


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (io.BytesIO(pickle.dumps({"weight": 1}, 2)), "a plain pickle"),
        (io.BytesIO(gzip.compress(b"weights", mtime=1)), "gzip.open"),
        (io.BytesIO(b"<!DOCTYPE html>"), "a web page"),
        (io.BytesIO(b"name,weight\n"), "starts with b'name"),
        (zip_of({"model.pt": b""}), "model.pt.*unpack it"),
        (zip_of({"data.pkl": b"N.", "constants.pkl": b"N."}), "TorchScript"),
        (zip_of({"data.pkl": b"N."}, zipfile.ZIP_BZIP2), "another method than deflate"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(file, message):
    with pytest.raises(RuntimeError, match=message) as raised:
        taper.load(file)
    assert "damaged" not in str(raised.value) and "truncated" not in str(raised.value)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_changed_element_is_noticed(tmp_path, mmap):
    data = (SAMPLES / "checkpoint.pt").read_bytes()
    elements = np.arange(12, dtype="f4").tobytes()
    (tmp_path / "f").write_bytes(data.replace(elements, elements[::-1]))
    with pytest.raises(RuntimeError, match="damaged: the checksum"):
        taper.load(tmp_path / "f", mmap=mmap)


# A tensor that repeats one element 2**40 times.
ENDLESS = (
    b"ctorch._utils\n_rebuild_tensor\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI2\ntQ"
    b"I0\n(I1099511627776\nt(I0\nttR"
)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data/0": b""}, "storage 0 has 0 bytes"),
        ({"data.pkl": b"\x8e" + (2**60).to_bytes(8, "little")}, "only 0 remain"),
        ({"data.pkl": b"})" + b"\x85" * 9999 + b"Ns."}, "a key has more than"),
        ({"data.pkl": b"ccollections\nOrderedDict\n}b."}, "cannot be given a state"),
        ({"data.pkl": b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R."}, "bytes-like"),
        ({"data.pkl": b"c_codecs\nencode\nVa\n)" + b"\x85" * 300_000 + b"\x86R."}, "latin1"),
        ({"data.pkl": ENDLESS + b"Q."}, "needs a list or a tuple"),
        ({"data.pkl": b"ccollections\nCounter\n" + ENDLESS + b"\x85\x85R."}, "needs a list"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_torch_file_is_refused(changes, message):
    with pytest.raises(RuntimeError, match=message):
        taper.load(zip_of(sample_entries() | changes))


def test_truncated_files_are_refused():
    for data in ((SAMPLES / name).read_bytes() for name in ("checkpoint.pt", "legacy.pt")):
        for length in range(0, len(data), len(data) // 60):
            with pytest.raises(RuntimeError, match="truncated"):
                taper.load(io.BytesIO(data[:length]))


def test_a_changed_pickle_gives_data_or_a_clear_error():
    entries, generator = sample_entries(), random.Random(0)
    for _ in range(200):
        data = bytearray(entries["data.pkl"])
        data[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(RuntimeError):
            loaded = taper.load(zip_of(entries | {"data.pkl": data}))
            assert isinstance(loaded, (dict, Record))


class Reader:
    def __init__(self, words):
        self.words = words

    def __getstate__(self):
        return (self.words,)


def test_many_objects_may_share_one_long_item_but_not_copy_it():
    words = "a" * 1_000_000
    loaded = taper.load(zip_of({"data.pkl": pickle.dumps([Reader(words) for _ in range(99)], 2)}))
    assert loaded[0].pickled_state[0] is loaded[98].pickled_state[0]
    copies = pickle.dumps(words, 2)[:-1] + b"0(" + b"c_codecs\nencode\nh\0\x85R0" * 99 + b"t."
    with pytest.raises(RuntimeError, match="^load: the pickle expands"):
        taper.load(zip_of({"data.pkl": copies}))


def test_sparse_tensors():
    loaded = taper.load(SAMPLES / "sparse.pt")
    assert isinstance(loaded.pop("blocks"), Record) and loaded["parameter"].requires_grad
    layouts = [str(x.layout).removeprefix("sparse_") for x in loaded.values()]
    assert layouts == ["csr", "csc", "coo", "coo", "csr"]
    loaded["batch"] = loaded["batch"][1]
    assert all(x.to_dense().tolist() == [[0, 1, 0], [2, 0, 3]] for x in loaded.values())
