"""Tests for operators, ours and yours."""

from ._comparison import assert_close
from ._op_info import OpInfo, Random, Sample

__all__ = ["OpInfo", "Random", "Sample", "assert_close"]
