"""Trains a small ResNet, and runs a Swin transformer and a MobileNet."""

from typing import Any

import timm
import timm.optim
import torch
from common import filled, normal, report, train


def job() -> dict[str, Any]:
    images = normal(4, 3, 64, 64)
    model = filled(timm.create_model("resnet10t", num_classes=4), 0.1)
    optimizer = timm.optim.create_optimizer_v2(model, "lars", 0.01)
    labels = torch.arange(4)
    loss = train(optimizer, lambda: torch.nn.functional.cross_entropy(model(images), labels), 5)
    swin = timm.create_model("swin_tiny_patch4_window7_224", img_size=64, depths=(2, 2))
    mobile = timm.create_model("mobilenetv3_small_050")
    with torch.no_grad():
        others = [filled(each, 0.1).eval()(images) for each in (swin, mobile)]
    return {"loss": loss, "swin": others[0], "mobile": others[1]}


report(job)
