"""Writes the files beside it with PyTorch and the `safetensors` package, which the tests lack."""

import argparse
import collections
import dataclasses
import enum
import pathlib

import numpy as np
import safetensors.torch
import torch

HERE = pathlib.Path(__file__).parent
base = torch.arange(12.0).reshape(3, 4)
kinds = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64".split()
typed = {name: base[:2, :3].to(getattr(torch, name)).contiguous() for name in kinds}
layer = torch.nn.Linear(2, 1)
layer.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
optimizer = torch.optim.Adam(layer.parameters())
layer(torch.ones(2)).backward()
optimizer.step()
checkpoint = {
    "model": layer.state_dict(),
    "optimizer": optimizer.state_dict(),
    "typed": typed,
    "views": (base, base[1:, ::2].t(), torch.tensor(1 + 2j).conj(), torch.empty(0, 2)),
    "parameter": layer.bias,
    "plain": [None, 2**70, "é", b"\xff", {1}, 1j, collections.Counter([3, 3]), base.shape],
    "torch": [torch.int8, torch.device("cuda:1")],
    "numpy": [np.float64(0.5), np.arange(6, dtype="uint32").reshape(2, 3).T],
}
torch.save(checkpoint, HERE / "checkpoint.pt")
torch.save(checkpoint, HERE / "protocol5.pt", pickle_protocol=5)
torch.save(checkpoint, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
safetensors.torch.save_file(typed, HERE / "typed.safetensors", {"note": "é"})
np.save(HERE / "fortran.npy", np.arange(6).reshape(2, 3).astype(">f4", "F"))

network = torch.nn.Sequential(layer, torch.nn.BatchNorm1d(1))
network.register_buffer("scratch", torch.ones(1), persistent=False)
# The old format would include the source code of a module's class.
torch.save(network, HERE / "module.pt")


class Colour(enum.Enum):
    RED = 1


class Settings(dict):
    pass


class Layers(list):
    pass


class Tagged(torch.Tensor):
    pass


@dataclasses.dataclass(slots=True)
class Config:
    width: int
    weight: torch.Tensor


Point = collections.namedtuple("Point", "x y")
parameter, tagged = torch.nn.Parameter(torch.ones(2)), torch.ones(2).as_subclass(Tagged)
parameter.rate, tagged.unit = 0.1, "m"
loop = argparse.Namespace(lr=0.5, device=torch.device("cpu"))
loop.itself = loop
scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([1, 0])
objects = {
    "args": loop,
    "colour": Colour.RED,
    "settings": Settings(depth=3),
    "layers": Layers([1, 2]),
    "config": Config(4, torch.ones(1)),
    "point": Point(1, 2),
    "function": torch.nn.functional.relu,
    "version": torch.__version__,
    "path": pathlib.PurePosixPath("runs"),
    "state": network.state_dict(),
    "tied": [parameter, parameter],
    "tagged": tagged,
    "buffer": torch.nn.Buffer(torch.ones(1), persistent=False),
    "meta": torch.empty(2, 3, device="meta"),
    "sparse": torch.eye(2).to_sparse(),
    "repeated": torch.tensor([1 + 2j]).expand(3).conj(),
    "quantised": [
        torch.quantize_per_tensor(base[:2, :2].clone(), 0.5, 3, torch.quint8),
        torch.quantize_per_channel(-base[:2, :2], scales, zeros, 0, torch.qint8),
    ],
    "numpy": [
        np.array(["a", "数学"]),
        np.str_("b"),
        np.array([1, "a", None], object),
        np.array(["2020-01-02"], "datetime64[D]"),
        np.zeros(1, "i4,f4"),
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    ],
}
torch.save(objects, HERE / "objects.pt")
torch.save(objects, HERE / "objects5.pt", pickle_protocol=5)
del objects["config"]  # The oldest protocols cannot hold slots.
torch.save(objects, HERE / "objects1.pt", pickle_protocol=1, _use_new_zipfile_serialization=False)

names = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu".split()
narrow = {name: torch.arange(256, dtype=torch.uint8).view(getattr(torch, name)) for name in names}
narrow |= {f"{name} as float32": tensor.float() for name, tensor in narrow.items()}
for bits, top in ((16, 2**16 - 1), (32, 2**32 - 1), (64, 2**63 - 1)):
    narrow[f"uint{bits}"] = torch.tensor([0, 1, top], dtype=getattr(torch, f"uint{bits}"))
safetensors.torch.save_file(narrow, HERE / "narrow.safetensors")
narrow |= {"view": narrow["uint16"][1:], "complex32": torch.tensor([1 + 2j]).to(torch.complex32)}
narrow["bits"] = torch.zeros(2, dtype=torch.uint8).view(torch.bits8)
torch.serialization.set_crc32_options(False)
torch.save(narrow, HERE / "narrow.pt")

matrix = torch.tensor([[0.0, 1, 0], [2, 0, 3]])
sparse = {
    "csr": matrix.to_sparse_csr(),
    "csc": matrix.to_sparse_csc(),
    "parameter": torch.nn.Parameter(matrix.to_sparse()),
    "rows": torch.sparse_coo_tensor([[1, 0, 1]], [[2.0, 0, 0], [0, 1, 0], [0, 0, 3]]),
    "batch": matrix.expand(2, 2, 3).to_sparse_csr(),
    "blocks": matrix.to_sparse_bsr((1, 1)),
}
torch.save(sparse, HERE / "sparse.pt")
