"""Window functions."""

from .._C._signal_windows import *  # noqa: F403
