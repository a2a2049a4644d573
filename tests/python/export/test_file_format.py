"""The file: that old ones open, and that no damaged or crafted one gets to run."""

import io
import json
import os
import struct
import zlib
from pathlib import Path

import pytest

import taper
from taper import export
from taper.testing import assert_close

SAMPLES = Path(__file__).with_name("samples")
MANUAL = Path(__file__).parents[3] / "docs/export-format.md"


def bytes_of(function, *args, **options):
    file = io.BytesIO()
    export.save(export.export(function, args, **options), file)
    return file.getvalue()


def description_of(data):
    (length,) = struct.unpack_from("<Q", data, 24)
    return json.loads(data[32 : 32 + length])


def with_description(data, description):
    """The file with other JSON, and checksums to match."""
    header_length, length = struct.unpack_from("<QQ", data, 16)
    text = json.dumps(description).encode()
    header = struct.pack("<Q", len(text)) + text + data[32 + length : 24 + header_length]
    preamble = data[:12] + struct.pack("<IQ", zlib.crc32(header), len(header))
    return preamble + header + data[24 + header_length :]


def nodes_in(tree):
    if isinstance(tree, dict) and "op" in tree and "types" in tree:
        yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from nodes_in(child)


def test_the_first_version_still_opens_and_gives_its_numbers():
    stored = taper.load(SAMPLES / "version1.pt")
    program = export.load(SAMPLES / "version1.taper").module()
    x = stored["x"].requires_grad_()
    taper.manual_seed(0)
    results = program(x)
    assert_close(results, stored["results"])
    assert_close(taper.autograd.grad(results[0].sum(), x)[0], stored["gradient"])


def test_the_sample_and_the_manual_have_every_operation():
    used = {
        node["op"] for node in nodes_in(description_of((SAMPLES / "version1.taper").read_bytes()))
    }
    unstored = {"write", "transfer", "next_keys", "custom_op"}
    assert set(taper._C._internal._primitive_names().split()) - unstored <= used
    assert [op for op in used if f"`{op}`" not in MANUAL.read_text()] == []


def test_a_later_version_is_refused_by_its_number():
    data = bytes_of(taper.sin, taper.ones(2))
    with pytest.raises(RuntimeError, match="version 2, and this taper reads up to version 1"):
        export.load(io.BytesIO(data[:8] + b"\2" + data[9:]))
    with pytest.raises(FileNotFoundError):
        export.load(SAMPLES / "absent")


def looped(x):
    return taper.scan(lambda s, row: (s + row, s), x[0], x)[1]


@pytest.mark.parametrize(
    ("f", "op", "change", "message"),
    [
        (lambda x: x[1:], "slice", {"start": [2, 0]}, "a window inside its operand"),
        (lambda x: x[1:], "slice", {"terms": [[0, 0, 2**40], [1, 1, 1]]}, "a window inside"),
        (lambda x: x.T, "permute", {"axes": [0, 0]}, "each axis once"),
        (lambda x: x.sum(0), "sum", {"axes": [2]}, "axes of its operand"),
        (lambda x: x.sum(0), "sum", {"keepdim": True}, "needs the type"),
        (lambda x: x.sum(0), "sum", {"new": 1}, "attributes that this taper does not know"),
        (lambda x: x @ x, "contract", {"out": [0, 7]}, "each label in two lists"),
        (lambda x: x.sin(), "sin", {"inputs": [1]}, "needs an integer from 0 to 0"),
        (lambda x: x.sin(), "sin", {"op": "system"}, "does not know that operation"),
        (looped, "scan", {"length": 4}, "cannot take 4 steps"),
        (looped, "scan", {"carried": 9}, "lacks operands"),
    ],
)
def test_a_crafted_graph_is_refused_on_loading(f, op, change, message):
    data = bytes_of(f, taper.ones(3, 3))
    description = description_of(data)
    export.load(io.BytesIO(with_description(data, description)))
    node = next(node for node in nodes_in(description) if node["op"] == op)
    (node if set(change) & {"inputs", "op"} else node["attributes"]).update(change)
    with pytest.raises(RuntimeError, match=f"export.load: the file: .*{message}"):
        export.load(io.BytesIO(with_description(data, description)))


def test_a_window_that_only_some_sizes_allow_is_checked_at_the_call():
    shapes = [{0: export.Dim("n", min=2)}]
    data = bytes_of(lambda x: x[0], taper.ones(9), dynamic_shapes=shapes)
    description = description_of(data)
    next(node for node in nodes_in(description) if node["op"] == "slice")["attributes"]["start"] = [
        5
    ]
    program = export.load(io.BytesIO(with_description(data, description))).module()
    assert program(taper.arange(9.0)) == 5
    with pytest.raises(RuntimeError, match="a window inside its operand"):
        program(taper.ones(5))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "f.taper"
    export.save(export.export(taper.sin, (taper.ones(2),)), path, extra_files={"note": "é"})
    unstorable = export.export(lambda x, f: f(x), (taper.ones(2), taper.cos))
    with pytest.raises(TypeError, match="a file cannot hold"):
        export.save(unstorable, path)
    extra = {}
    assert_close(export.load(path, extra_files=extra).module()(taper.zeros(2)), taper.zeros(2))
    assert (os.listdir(tmp_path), extra) == (["f.taper"], {"note": "é"})
