"""taper's own checkpoints."""

import collections
import errno
import functools
import gc
import gzip
import io
import math
import os
import pathlib
import random
import runpy
import signal
import subprocess
import sys
import weakref
import zlib

import numpy as np
import pytest

import taper
from taper import safetensors
from taper.testing import assert_close

SAMPLES = pathlib.Path(__file__).parent / "samples"


def bytes_of(item):
    buffer = io.BytesIO()
    taper.save(item, buffer)
    return buffer.getvalue()


def again(item, **options):
    return taper.load(io.BytesIO(bytes_of(item)), **options)


def test_plain_data_keeps_its_types():
    item = [
        None,
        True,
        2**80,
        -0.0,
        math.nan,
        -math.inf,
        1j,
        "é\ud800",
        b"\0",
        (),
        {1},
        frozenset(),
    ]
    item += [
        {(1, "a"): {"tuple": []}},
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
    ]
    item += [taper.Size([2]), taper.int8, taper.device("cpu"), random.getstate()]
    item += [np.float64(2), np.eye(2, dtype="uint32"), np.zeros((0, 2), "float16")]
    item += [
        bytearray(b"a"),
        np.array(["a", "数"]),
        np.datetime64("2020-01"),
        np.array([[None, {}]]),
    ]
    item += [np.ma.array([1.0, 99.0], mask=[0, 1], fill_value=7), np.ma.array([1]), np.array(1)]
    assert repr(again(item)) == repr(item)


def test_tensors_keep_their_kind_and_their_ties():
    weight = taper.nn.Parameter(taper.randn(2, 3))
    item = {"a.b": weight, "a": {"b": weight.detach().t(), "tied": weight.detach()}}
    item |= {"__metadata__": taper.randn(2, dtype=taper.complex128, requires_grad=True)}
    loaded = again(item)
    assert_close(loaded, item, rtol=0, atol=0)
    assert isinstance(loaded["a.b"], taper.nn.Parameter) and loaded["__metadata__"].requires_grad
    assert loaded["a"]["tied"].data_ptr() == loaded["a.b"].data_ptr()
    assert not loaded["a"]["tied"].requires_grad


def test_a_checkpoint_is_a_safetensors_file_with_this_description():
    data = bytes_of({"model": {"w": taper.ones(1)}, "betas": (0.9, math.inf)})
    tensors = safetensors.load(data)
    assert list(tensors) == ["model.w"]
    tree = '{"dict":[["model",{"dict":[["w",{"tensor":{"name":"model.w"}}]]}],'
    tree += '["betas",{"tuple":[0.9,{"float":"inf"}]}]]}'
    metadata = {"taper.version": "2", "taper.tree": tree, "taper.checksum": "00000000"}
    metadata["taper.checksum"] = f"{zlib.crc32(safetensors.save(tensors, metadata)):08x}"
    assert data == safetensors.save(tensors, metadata)


@pytest.mark.parametrize("location", ["meta", {"cpu": "meta"}, lambda x, saved: x.to("meta")])
def test_map_location(location):
    assert again([taper.ones(2)], map_location=location)[0].device.type == "meta"
    assert taper.load(SAMPLES / "checkpoint.pt", location)["views"][1].device.type == "meta"


def test_a_resumed_run_is_bit_identical(tmp_path):
    def run(steps, resume):
        model = taper.nn.Sequential(
            taper.nn.Linear(3, 4), taper.nn.Dropout(), taper.nn.Linear(4, 1)
        )
        optimizer = taper.optim.AdamW(model.parameters())
        parts = [model, optimizer, taper.optim.lr_scheduler.MultiStepLR(optimizer, [1, 4])]
        if resume:
            states, generator = taper.load(tmp_path / "run", mmap=True)
            for part, state in zip(parts, states):
                part.load_state_dict(state)
            taper.set_rng_state(generator)
        for _ in range(steps):
            optimizer.zero_grad()
            model(taper.randn(5, 3)).square().mean().backward()
            optimizer.step()
            parts[2].step()
        taper.save(([part.state_dict() for part in parts], taper.get_rng_state()), tmp_path / "run")
        return model.state_dict()

    taper.manual_seed(0)
    unbroken = run(6, False)
    taper.manual_seed(0)
    run(3, False)
    assert_close(run(3, True), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("function", ["save", "safetensors.save_file"])
def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, is_killed, function):
    path = tmp_path / "run"
    taper.save("old", path)
    # A write past the limit fails, or kills the process if the signal is not ignored.
    program = f"""
import resource, signal, taper
save = taper.{function}
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {is_killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
save({{"w": taper.ones(1 << 20)}}, {str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert taper.load(path) == "old"
    if is_killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert f"OSError: [Errno {errno.EFBIG}]" in done.stderr and str(path) in done.stderr
        assert os.listdir(tmp_path) == ["run"]


def test_saving_follows_links_and_keeps_permissions(tmp_path):
    (tmp_path / "latest").symlink_to("run")
    taper.save(1, tmp_path / "latest")
    (tmp_path / "run").chmod(0o600)
    taper.save(2, tmp_path / "latest")
    assert taper.load(tmp_path / "run") == 2 and (tmp_path / "run").stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved_or_found(tmp_path):
    with pytest.raises(TypeError, match=r"obj\['m'\]\[0\] is a SGD.*state_dict"):
        bytes_of({"m": [taper.optim.SGD([taper.ones(1)])]})
    with pytest.raises(ValueError, match="nested over 100"):
        bytes_of(functools.reduce(lambda inner, _: [inner], range(101), []))
    with pytest.raises(FileNotFoundError):
        taper.load(tmp_path / "missing")
    for save in (taper.save, safetensors.save_file):
        with pytest.raises(FileNotFoundError, match="cannot write.*missing"):
            save({}, tmp_path / "missing" / "run")


@pytest.mark.parametrize(
    ("version", "tree", "message"),
    [
        ("3", "1", "format version 3"),
        ("2", "1", "checksum"),
        ("1", '{"same":0}', "damaged"),
        ("1", "[" * 99_999, "damaged"),
        ("1", '{"tensor":{"name":"absent"}}', "absent"),
        ("1", '{"eval":"1"}', "damaged"),
        ("1", '{"ndarray":{"name":"x","dtype":"|O8","shape":[1]}}', "must hold numbers"),
    ],
    ids=range(7),
)
def test_a_bad_description_is_refused(version, tree, message):
    data = safetensors.save(
        {"x": taper.zeros(8).byte()}, {"taper.version": version, "taper.tree": tree}
    )
    with pytest.raises(RuntimeError, match=message):
        taper.load(io.BytesIO(data))


def test_version_1_still_opens():
    sample = runpy.run_path(SAMPLES / "make_version1.py")
    assert safetensors.safe_open(SAMPLES / "version1.pt").metadata()["taper.version"] == "1"
    for mmap in (False, True):
        state = taper.load(SAMPLES / "version1.pt", mmap=mmap)
        assert repr(state["plain"]) == repr(sample["plain"]())
        assert_close(state["tensors"], sample["tensors"](), rtol=0, atol=0)
        first, second, detached = state["tied"]
        assert first is second and first.data_ptr() == detached.data_ptr()
    unbroken, resumed = sample["training"](), sample["training"]()
    resumed[0].data.copy_(first)
    resumed[2].load_state_dict(state["scheduler"])
    resumed[1].load_state_dict(state["optimizer"])
    sample["train"](*unbroken, 6)
    sample["train"](*resumed, 3)
    assert_close(resumed[0], unbroken[0])


def test_every_changed_bit_and_every_truncation_is_refused(tmp_path):
    data = bytes_of({"w": taper.ones(3), "mask": taper.ones(2).bool(), "lr": 0.5})
    for at in range(len(data)):
        with pytest.raises(RuntimeError, match="truncated"):
            taper.load(io.BytesIO(data[:at]))
        for bit in range(8):
            with pytest.raises(RuntimeError):
                taper.load(io.BytesIO(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]))
    (tmp_path / "run").write_bytes(data[:-1] + b"\2")
    for mmap in (False, True):
        with pytest.raises(RuntimeError, match="damaged.*checksum"):
            taper.load(tmp_path / "run", mmap=mmap)


def test_paths_and_streams_get_the_same_bytes(tmp_path):
    item = {"w": taper.randn(300, 400).t(), "long": "x" * 300_000}
    taper.save(item, tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == bytes_of(item)
    with gzip.open(tmp_path / "run.gz", "wb", 1) as file:
        taper.save(item, file)
    with open(tmp_path / "appended", "ab") as file:
        file.write(b"abc")
        taper.save(item, file)
    for open_, name, skip in ((open, "run", 0), (gzip.open, "run.gz", 0), (open, "appended", 3)):
        with open_(tmp_path / name, "rb") as file:
            file.read(skip)
            assert taper.load(file)["w"].equal(item["w"]) and file.read() == b""
    program = "import taper; taper.save([taper.ones(2)], '/dev/stdout')"
    piped = subprocess.run([sys.executable, "-c", program], capture_output=True).stdout
    assert piped == bytes_of([taper.ones(2)])


def test_a_tensor_that_changes_while_it_is_streamed_is_reported():
    weight = taper.zeros(2)

    class Busy(io.BytesIO):
        def write(self, data):
            weight.add_(1)
            return super().write(data)

    with pytest.raises(RuntimeError, match="changed while"):
        taper.save(weight, Busy())


def test_one_object_comes_back_as_one_object():
    weight, array, loop = taper.nn.Parameter(taper.ones(2)), np.ones(2), {"set": {1}}
    loop["itself"] = ([loop], loop["set"])
    loaded = again([(np.float32(1), "a"), weight, array, loop, {weight: array}, weight])
    assert loaded[1] is loaded[5] and loaded[4][loaded[1]] is loaded[2]
    assert loaded[3]["itself"][0][0] is loaded[3] and loaded[3]["itself"][1] is loaded[3]["set"]
    (loaded[1] * loaded[5]).sum().backward()
    assert loaded[1].grad.tolist() == [2, 2]


VIEWS = {
    "parts": lambda x: [x[:5], x, x[3:].view(3, 7).t(), x[7]],
    "windows": lambda x: [x[i : i + 9] for i in range(2, 12)],
    "row and column": lambda x: [x.view(4, 6)[1], x.view(4, 6)[:, 2]],
    "no contiguous one": lambda x: [x.view(4, 6).t(), x.view(6, 4).t()],
    "repeats": lambda x: [x[2:4].expand(3, 2), x[3:5], x.unfold(0, 4, 2)[3:]],
    "bits": lambda x: [x[1:9].view(taper.int32), x[4:12]],
    "complex": lambda x: [taper.view_as_complex(x[2:10].view(4, 2)), x[1:5], x[9:12:2]],
    "complex base": lambda x: [x[3:5], taper.view_as_complex(x.view(12, 2))],
    "wrapped twice": lambda x: [taper.from_numpy(x.numpy()[:9]), taper.from_numpy(x.numpy()[5:])],
    "backwards": lambda x: [taper.from_numpy(x.numpy()[15:2:-2]), x[5:12]],
    "bytes": lambda x: [taper.from_numpy(x.numpy().view("uint8")[1:14]), x[1:3]],
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
@pytest.mark.parametrize("mmap", [False, True])
def test_views_that_overlap_go_on_overlapping(tmp_path, name, dtype, mmap):
    views = VIEWS[name](taper.arange(24, dtype=taper.float32 if name == "bits" else dtype))
    taper.save([taper.ones(1).byte(), views], tmp_path / "run")
    loaded = taper.load(tmp_path / "run", mmap=mmap)[1]
    for i in range(len(views)):
        assert_close(loaded, views, rtol=0, atol=0)
        for each in (views[i], loaded[i]):
            (each[0] if 0 in each.stride() else each).fill_(i + 30)
    assert_close(loaded, views, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["parts", "windows", "row and column", "no contiguous one"])
def test_views_on_another_device(name):
    views = VIEWS[name](taper.arange(24.0, device="lazy"))
    loaded = again(views)
    for each in (views[0], loaded[0]):
        each.fill_(-1)
    assert_close(loaded, views)


def test_only_the_elements_that_are_shown_are_stored_and_only_once():
    table = taper.full((100, 100), 7.0)
    table[0], table[:, 0] = 1, 1
    assert len(bytes_of([table, *table, table.t()])) < 1.5 * table.nbytes
    assert len(bytes_of(table[0, :1].expand(10**6, 10**6))) < 1000
    stored = safetensors.load(bytes_of({"a": table[:, 0], "b": table[:, 1], "c": table[99, 2:4]}))
    assert [tuple(x.shape) for x in stored.values()] == [(100,), (100,), (2,)]
    (memory,) = safetensors.load(bytes_of([table[0], table[:, 0]])).values()
    assert memory.unique().tolist() == [0, 1]


class Settings(dict):
    pass


class Layers(list):
    pass


class Measured(np.ndarray):
    pass


def test_attributes_are_kept_or_refused():
    weight, settings, layers = taper.nn.Parameter(taper.ones(2)), Settings(a=1), Layers()
    weight.rate, weight.itself, settings.frozen, layers.frozen = 0.1, weight, True, True
    weight, settings, buffer = again([weight, settings, taper.nn.Buffer(persistent=False)])
    assert weight.rate == 0.1 and weight.itself is weight
    assert settings == {"a": 1} and settings.frozen and isinstance(buffer, taper.nn.Buffer)
    weight.rate, lengths = print, np.ones(2).view(Measured)
    lengths.unit = "m"
    for item in (weight, layers, lengths, np.zeros(1, "i4,i4"), taper.nn.LazyLinear(1).weight):
        with pytest.raises(TypeError, match="^save: obj"):
            bytes_of(item)


def test_an_error_in_map_location_is_not_blamed_on_the_file(tmp_path):
    np.savez(tmp_path / "f.npz", w=np.ones(1))
    paths = [SAMPLES / name for name in ("version1.pt", "checkpoint.pt", "legacy.pt")]
    for path in (*paths, tmp_path / "f.npz"):
        with pytest.raises(ZeroDivisionError):
            taper.load(path, lambda tensor, saved: 1 / 0)
        with pytest.raises(RuntimeError, match="^to: got 'cuda'"):
            taper.load(path, {"cpu": "cuda"})


@pytest.mark.parametrize("name", ["version1.pt", "checkpoint.pt", "legacy.pt"])
def test_nothing_but_the_result_holds_the_tensors(name):
    watched = []
    gc.disable()
    try:
        taper.load(SAMPLES / name, lambda tensor, saved: watched.append(weakref.ref(tensor)))
        assert watched and not any(watch() is not None for watch in watched)
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["version1.pt", "checkpoint.pt", "objects.pt", "narrow.pt"])
def test_a_mode_does_not_make_a_file_unreadable(name):
    expected = list(taper.load(SAMPLES / name))
    for mode in (taper.FakeTensorMode, taper.inference_mode, lambda: taper.device("meta")):
        with mode():
            assert list(taper.load(SAMPLES / name)) == expected
