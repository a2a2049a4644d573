"""taper.save and taper.load."""

import collections
import contextlib
import io
import math
import os
import pathlib
import pickle
import random
import signal
import subprocess
import sys
import zipfile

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


def zip_of(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in entries.items():
            archive.writestr(f"archive/{name}", data)
    return io.BytesIO(buffer.getvalue())


def sample_entries():
    with zipfile.ZipFile(SAMPLES / "checkpoint.pt") as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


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
    assert list(safetensors.load(data)) == ["model.w"]
    tree = '{"dict":[["model",{"dict":[["w",{"tensor":{"name":"model.w"}}]]}],'
    tree += '["betas",{"tuple":[0.9,{"float":"inf"}]}]]}'
    metadata = {"taper.version": "1", "taper.tree": tree}
    assert data == safetensors.save({"model.w": taper.ones(1)}, metadata)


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
def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, is_killed):
    path = tmp_path / "run"
    taper.save("old", path)
    # A write past the limit fails, or kills the process if the signal is not ignored.
    program = f"""
import resource, signal, taper
save = taper.save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {is_killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
save(taper.ones(1 << 20), {str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert taper.load(path) == "old"
    if is_killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "OSError" in done.stderr and os.listdir(tmp_path) == ["run"]


def test_saving_follows_links_and_keeps_permissions(tmp_path):
    (tmp_path / "latest").symlink_to("run")
    taper.save(1, tmp_path / "latest")
    (tmp_path / "run").chmod(0o600)
    taper.save(2, tmp_path / "latest")
    assert taper.load(tmp_path / "run") == 2 and (tmp_path / "run").stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved_or_found(tmp_path):
    with pytest.raises(TypeError, match=r"obj\['m'\]\[0\] is a ReLU.*state_dict"):
        bytes_of({"m": [taper.nn.ReLU()]})
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        bytes_of(loop)
    with pytest.raises(FileNotFoundError):
        taper.load(tmp_path / "missing")
    with pytest.raises(OSError, match="cannot write.*No such file"):
        taper.save(1, tmp_path / "missing" / "run")


@pytest.mark.parametrize(
    ("version", "tree", "message"),
    [
        ("2", "1", "format version 2"),
        ("1", "[" * 99_999, "damaged"),
        ("1", '{"tensor":{"name":"absent"}}', "absent"),
        ("1", '{"eval":"1"}', "damaged"),
        ("1", '{"ndarray":{"name":"x","dtype":"|O8","shape":[1]}}', "must hold numbers"),
    ],
    ids=range(5),
)
def test_a_bad_description_is_refused(version, tree, message):
    data = safetensors.save(
        {"x": taper.zeros(8).byte()}, {"taper.version": version, "taper.tree": tree}
    )
    with pytest.raises(RuntimeError, match=message):
        taper.load(io.BytesIO(data))


@pytest.mark.parametrize("name", ["checkpoint.pt", "protocol5.pt"])
def test_reads_what_torch_save_writes(name):
    loaded = taper.load(SAMPLES / name)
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

    for protocol in (2, 5):
        with pytest.raises(pickle.UnpicklingError, match="mkdir.*never runs code"):
            taper.load(zip_of({"data.pkl": pickle.dumps(Creates(), protocol)}), weights_only=False)
    assert not os.listdir(tmp_path)
    with pytest.raises(pickle.UnpicklingError, match="Linear.*state_dict"):
        taper.load(SAMPLES / "module.pt")
    with pytest.raises(RuntimeError, match="before version 1.6"):
        taper.load(SAMPLES / "legacy.pt")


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
    for data in (bytes_of([taper.ones(9), "a"]), (SAMPLES / "checkpoint.pt").read_bytes()):
        for length in range(0, len(data), len(data) // 60):
            with pytest.raises(RuntimeError, match="truncated"):
                taper.load(io.BytesIO(data[:length]))


def test_a_changed_pickle_gives_data_or_a_clear_error():
    entries, generator = sample_entries(), random.Random(0)
    for _ in range(200):
        data = bytearray(entries["data.pkl"])
        data[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(pickle.UnpicklingError, RuntimeError):
            loaded = taper.load(zip_of(entries | {"data.pkl": data}))
            assert isinstance(loaded, dict)
