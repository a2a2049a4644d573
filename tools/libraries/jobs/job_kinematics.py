"""Finds an arm's poses and Jacobians, and reaches targets by gradient descent."""

from typing import Any

import pytorch_kinematics
import torch
from common import normal, report, train

JOINT = """<link name="l{child}"/><joint name="j{child}" type="revolute"><parent link="l{parent}"/>
<child link="l{child}"/><origin xyz="0 0.1 0.3" rpy="0.2 0 0"/><axis xyz="{axis}"/>
<limit lower="-3" upper="3" effort="1" velocity="1"/></joint>"""


def job() -> dict[str, Any]:
    axes = ["0 0 1", "0 1 0", "1 0 0"] * 2
    joints = "".join(JOINT.format(parent=i, child=i + 1, axis=a) for i, a in enumerate(axes))
    robot = f'<robot name="arm"><link name="l0"/>{joints}</robot>'
    chain = pytorch_kinematics.build_serial_chain_from_urdf(robot, "l6").to(dtype=torch.float64)
    angles, targets = normal(32, 6).double().requires_grad_(), 0.4 * normal(32, 3).double()

    def loss() -> Any:
        return (chain.forward_kinematics(angles).get_matrix()[:, :3, 3] - targets).square().sum()

    last = train(torch.optim.SGD([angles], 0.05), loss, 150)
    return {"loss": last, "jacobian": chain.jacobian(angles.detach())}


report(job)
