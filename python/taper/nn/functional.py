"""The operators that layers are made of."""

from .._C._nn_functional import *  # noqa: F403
from ._attention import multi_head_attention_forward as multi_head_attention_forward
