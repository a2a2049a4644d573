"""Transforms images and boxes together, and trains a ResNet."""

from typing import Any

import torch
from common import filled, normal, report, train
from torchvision import models, ops, tv_tensors, utils
from torchvision.transforms import v2


def job() -> dict[str, Any]:
    pixels = (normal(3, 96, 96).sigmoid() * 255).to(torch.uint8)
    corners = [[4.0, 8, 50, 60], [30, 20, 90, 70]]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(96, 96))
    steps = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomHorizontalFlip(1.0)
    pipeline = v2.Compose([*steps, v2.Resize(72), v2.CenterCrop(64), v2.GaussianBlur(3, (1, 1))])
    picture, boxes = pipeline(v2.functional.to_pil_image(pixels), boxes)
    batch = torch.stack([v2.functional.rotate(picture, 90.0 * turn) for turn in range(4)])
    model, labels = filled(models.resnet18(num_classes=4), 0.1), torch.arange(4)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    return {
        "loss": train(
            optimizer, lambda: torch.nn.functional.cross_entropy(model(batch), labels), 3
        ),
        "boxes": boxes,
        "overlap": ops.box_iou(boxes, boxes),
        "hue": v2.functional.adjust_hue(picture, 0.2),
        "grid": utils.make_grid(batch, padding=0),
    }


report(job)
