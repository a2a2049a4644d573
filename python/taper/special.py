"""Special functions."""

from ._C._special import *  # noqa: F403
