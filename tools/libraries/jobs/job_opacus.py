"""Trains a text classifier with clipped per-example gradients and no noise."""

from typing import Any

import opacus.layers
import torch
from common import filled, normal, report, train


class Reader(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.cell = torch.nn.Embedding(50, 16), opacus.layers.DPGRU(16, 16)
        self.norm, self.head = torch.nn.LayerNorm(16), torch.nn.Linear(16, 2)

    def forward(self, tokens: Any) -> Any:
        return self.head(self.norm(self.cell(self.words(tokens).transpose(0, 1))[0][-1]))


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    tokens = (normal(128, 6).sigmoid() * 50).long()
    dataset, model = torch.utils.data.TensorDataset(tokens, tokens[:, -1] % 2), filled(Reader())
    model, optimizer, loader = opacus.PrivacyEngine(accountant="rdp").make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.3),
        data_loader=torch.utils.data.DataLoader(dataset, 32),
        noise_multiplier=0.0,
        max_grad_norm=0.5,
        poisson_sampling=False,
    )
    for x, y in [*loader] * 15:
        loss = train(optimizer, lambda x=x, y=y: torch.nn.functional.cross_entropy(model(x), y), 1)
    return {"loss": loss, "words": model.words.weight}


report(job)
