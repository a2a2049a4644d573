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
    from taper.serialization import _checkpoint, _torch_file, _unpickler, load

SAMPLES = pathlib.Path(__file__).parents[1] / "python/files/samples"
CHECKPOINT = {
    "tensors": [taper.ones(2, 3), taper.nn.Parameter(taper.ones(2, dtype=taper.complex128))],
    (1, b"key"): {frozenset([1.5]), taper.Size([2]), 1j, float("inf"), None},
    "others": (numpy.arange(4), numpy.float32(1), taper.int8, taper.device("cpu")),
}
TENSORS, METADATA = _checkpoint.take_apart(CHECKPOINT)
ARCHIVE = zipfile.ZipFile(SAMPLES / "checkpoint.pt")


def read_elements(tensor, device):
    assert tensor.clone().shape == tensor.shape
    return tensor


def try_file(data):
    with contextlib.suppress(RuntimeError, pickle.UnpicklingError):
        load(io.BytesIO(data), read_elements)


def try_tree(tree):
    metadata = METADATA | {_checkpoint.TREE_KEY: tree.decode(errors="replace")}
    try_file(taper.safetensors.save(TENSORS, metadata))


def try_archive_or_pickle(data):
    """A pickle is tried alone, since a changed one would not get past its archive's checksum."""
    if data.startswith(b"PK"):
        return try_file(data)
    reader = _torch_file._Reader(ARCHIVE, sys.maxsize, read_elements)
    with contextlib.suppress(*_torch_file._DAMAGE, pickle.UnpicklingError):
        _unpickler.Unpickler(_torch_file._NAMES, reader._storage).load(data)


def tree_seeds():
    tree = json.loads(METADATA[_checkpoint.TREE_KEY])
    return [json.dumps(part).encode() for part in (tree, *tree["dict"])]


def pytorch_seeds():
    for path in filter(zipfile.is_zipfile, SAMPLES.glob("*.pt")):
        yield path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            yield archive.read(archive.namelist()[0])
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n((Vs\nctorch\nFloatStorage\nV0\nVcpu\nK\2tQ"
    yield tensor + b"K\0(K\2K\1t(K\1K\1t\x88N}Vneg\n\x88stR."
    for name in _torch_file._NAMES | _unpickler._STANDARD_NAMES:
        yield b"c%s\n%s\n(]K\1atR." % tuple(name.encode().rsplit(b".", 1))
    for protocol in (2, 5):
        yield from (pickle.dumps(item, protocol) for item in CHECKPOINT["others"][:2])


READERS = {"checkpoint": (try_tree, tree_seeds), "pytorch": (try_archive_or_pickle, pytorch_seeds)}

if __name__ == "__main__":
    try_one, seeds = READERS[sys.argv.pop(1)]
    for number, seed in enumerate(seeds()):
        pathlib.Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()
