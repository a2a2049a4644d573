"""Discrete Fourier transforms."""

from ._C._fft import *  # noqa: F403
