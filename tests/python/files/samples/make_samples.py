"""Writes the files beside it with PyTorch and the `safetensors` package, which the tests lack."""

import collections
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
torch.save(layer, HERE / "module.pt")
torch.save({}, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
safetensors.torch.save_file(typed, HERE / "typed.safetensors", {"note": "é"})
np.save(HERE / "fortran.npy", np.arange(6).reshape(2, 3).astype(">f4", "F"))
