"""Tests for operators, ours and yours."""

from ._check_op import CHECKS, check_op
from ._comparison import assert_close
from ._creation import make_tensor
from ._op_info import OpInfo, Random, Sample

__all__ = ["CHECKS", "OpInfo", "Random", "Sample", "assert_close", "check_op", "make_tensor"]
