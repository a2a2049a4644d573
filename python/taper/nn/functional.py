"""The operators that layers are made of."""

from .._C._nn_functional import *  # noqa: F403
