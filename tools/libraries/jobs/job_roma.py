"""Converts rotations, registers point clouds, and fits through a Procrustes layer."""

from typing import Any

import roma
import torch
from common import normal, report, train


def job() -> dict[str, Any]:
    torch.set_default_dtype(torch.float64)
    rotations, points = roma.rotvec_to_rotmat(normal(64, 3)), normal(64, 20, 3)
    found, shift = roma.rigid_points_registration(points, points @ rotations.mT + 1)
    raw = normal(64, 3, 3).requires_grad_()

    def loss() -> Any:
        return (roma.special_procrustes(raw) - rotations).square().sum()

    quaternions = roma.rotmat_to_unitquat(rotations)
    return {
        "loss": train(torch.optim.SGD([raw], 0.02), loss, 200),
        "found": found,
        "shift": shift,
        "euler": roma.unitquat_to_euler("xyz", quaternions),
        "slerp": roma.unitquat_slerp(quaternions, quaternions.flip(0), torch.linspace(0, 1, 5)),
    }


report(job)
