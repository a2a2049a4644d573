"""Filters and warps images, and recovers a shift by gradient descent."""

from typing import Any

import kornia
import torch
from common import normal, report, train


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    images = kornia.filters.gaussian_blur2d(normal(2, 3, 64, 64), (9, 9), (3.0, 3.0)).sigmoid()
    moved = kornia.geometry.translate(images, torch.tensor([[1.5, -1.0], [0.7, 2.0]]))
    shift = torch.full((2, 2), 0.1, requires_grad=True)

    def loss() -> Any:
        return kornia.losses.ssim_loss(kornia.geometry.translate(images, shift), moved, 5)

    train(torch.optim.Adam([shift], 0.1), loss, 25)
    return {
        "shift": shift,
        "laplacian": kornia.filters.laplacian(images, 5),
        "lab": kornia.color.rgb_to_lab(images),
        "dilation": kornia.morphology.dilation(images, torch.ones(3, 3)),
        "pyramid": kornia.geometry.pyrdown(images),
        "rotation": kornia.geometry.axis_angle_to_rotation_matrix(normal(4, 3)),
    }


report(job)
