"""Trains a small mixer on patches, and packs and reduces its results."""

from typing import Any

import einops
import torch
from common import filled, normal, report, train
from einops.layers.torch import EinMix, Rearrange, Reduce


def job() -> dict[str, Any]:
    images, targets = normal(16, 3, 32, 32), normal(16, 24)
    model = torch.nn.Sequential(
        Rearrange("b c (h p) (w q) -> b (h w) (c p q)", p=4, q=4),
        EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=48, d=24),
        torch.nn.GELU(),
        EinMix("b t d -> b u d", weight_shape="t u", t=64, u=32),
        Reduce("b u d -> b d", "max"),
    )
    optimizer = torch.optim.SGD(filled(model).parameters(), 0.01)
    loss = train(optimizer, lambda: (model(images) - targets).square().mean(), 200)
    packed, _ = einops.pack([model(images), targets], "b *")
    return {"loss": loss, "gram": einops.einsum(packed, packed, "a i, b i -> a b")}


report(job)
