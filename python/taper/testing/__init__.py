"""Tests for operators, ours and yours."""

from ._op_info import OpInfo, Random, Sample

__all__ = ["OpInfo", "Random", "Sample"]
