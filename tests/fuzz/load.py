"""Fuzzes the Python half of `taper.load` with Atheris: load.py READER CORPUS [libFuzzer's options].

Any bytes either load, or raise one of the exceptions that docs/files.md names.
"""

import contextlib
import io
import json
import pathlib
import pickle
import sys
import zipfile

import atheris
import numpy

import taper

with atheris.instrument_imports(include=["taper"]):
    from taper.serialization import _archive, _checkpoint, _source, _torch_file, load

SAMPLES = pathlib.Path(__file__).parents[1] / "python/files/samples"
BASE, SHARED = taper.ones(2, 3), {"list": []}
BASE.note = SHARED
CHECKPOINT = {
    "tensors": [BASE, taper.nn.Parameter(taper.ones(2, dtype=taper.complex128))],
    "views": [BASE[1], BASE.t().view(taper.int32), BASE, SHARED],
    (1, b"key"): {frozenset([1.5]), taper.Size([2]), 1j, float("inf"), None},
    "others": (numpy.arange(4), numpy.float32(1), taper.int8, taper.device("cpu")),
    "arrays": [numpy.ma.array([1, 2], mask=[0, 1]), numpy.array([None]), numpy.array(["a"])],
    "record": taper.serialization.Record("a.B", (1,)),
}
WRITER = _checkpoint.Writer(CHECKPOINT)
SOURCE = _source.Source((SAMPLES / "objects.pt").read_bytes(), "the file")
ARCHIVE = _archive.Archive(SOURCE)


def read_elements(tensor, device):
    assert tensor.clone().shape == tensor.shape
    return tensor


def try_file(data):
    with contextlib.suppress(RuntimeError):
        load(io.BytesIO(data), read_elements)


def try_tree(tree):
    """A tree is tried alone, since a changed one would not get past its file's checksum."""
    metadata = {_checkpoint.VERSION_KEY: "2", _checkpoint.TREE_KEY: tree.decode(errors="replace")}
    tensors = {name: tensor.clone() for name, tensor in WRITER.tensors.items()}
    with contextlib.suppress(RuntimeError):
        _checkpoint.put_together(tensors, metadata, "the file", read_elements)


def try_archive_or_pickle(data):
    """So are a pickle and an array, which are entries of archives."""
    if data.startswith((b"PK", b"\x80\2\x8a", b"L")):
        return try_file(data)
    if data.startswith(b"\x93"):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("a.npy", data)
        return try_file(buffer.getvalue())
    unpickler = _torch_file.zip_reader(ARCHIVE, "objects/", SOURCE, read_elements)
    with contextlib.suppress(RuntimeError), _source.reporting_damage("the file"):
        unpickler.load(io.BytesIO(data), len(data))


def tree_seeds():
    tree = json.loads(WRITER.tree)
    return [json.dumps(part).encode() for part in (tree, *tree["dict"])]


def pytorch_seeds():
    for path in SAMPLES.glob("*.pt"):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            archive = _archive.Archive(_source.Source(path.read_bytes(), path.name))
            yield archive.read(next(iter(archive.entries)))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n((Vs\nctorch\nFloatStorage\nV0\nVcpu\nK\1tQ"
    yield tensor + b"K\0(K\2K\1t(K\0K\1t\x88N}Vneg\n\x88stR."
    for name in _torch_file.zip_reader(ARCHIVE, "objects/", SOURCE, read_elements)._builders:
        yield b"c%s\n%s\n(]K\1atR." % tuple(name.encode().rsplit(b".", 1))
    for protocol in (2, 5):
        yield from (pickle.dumps(item, protocol) for item in CHECKPOINT["others"][:2])
    for array in (*CHECKPOINT["arrays"][1:], numpy.zeros(1, "i4,m8[s]")):
        numpy.save(buffer := io.BytesIO(), array)
        yield buffer.getvalue()


READERS = {"checkpoint": (try_tree, tree_seeds), "pytorch": (try_archive_or_pickle, pytorch_seeds)}

if __name__ == "__main__":
    try_one, seeds = READERS[sys.argv.pop(1)]
    for number, seed in enumerate(seeds()):
        pathlib.Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()
