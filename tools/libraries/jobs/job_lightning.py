"""Fits a classifier with a Trainer, and resumes from its checkpoint."""

import tempfile
from typing import Any

import lightning
import torch
from common import filled, normal, report


class Classifier(lightning.LightningModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Linear(8, width), torch.nn.BatchNorm1d(width), torch.nn.Tanh()
        self.net = filled(torch.nn.Sequential(*layers, torch.nn.Linear(width, 3)))

    def training_step(self, batch: Any) -> Any:
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def job() -> dict[str, Any]:
    x, path = normal(512, 8), None
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :3].argmax(1)), 16)
    with tempfile.TemporaryDirectory() as folder:
        for epochs in (5, 10):
            trainer = lightning.Trainer(
                max_epochs=epochs, default_root_dir=folder, enable_progress_bar=False
            )
            trainer.fit(Classifier(32), loader, ckpt_path=path)
            path = trainer.checkpoint_callback.best_model_path
        logits = Classifier.load_from_checkpoint(path).eval().net(x)
    return {"loss": trainer.callback_metrics["loss"], "logits": logits}


report(job)
