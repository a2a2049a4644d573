"""Differentiation of eager programs."""

import importlib as _importlib
from typing import Any as _Any

from . import forward_ad
from ._backward import backward, grad
from .anomaly_mode import detect_anomaly, set_detect_anomaly
from .function import Function
from .grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from .gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def __getattr__(name: str) -> _Any:
    """Imports the larger submodules at first use."""
    if name in ("functional", "graph"):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module 'taper.autograd' has no attribute {name!r}")
