"""Optimisers. The update rules are C++; this package keeps their groups and state."""

from . import lr_scheduler as lr_scheduler
from ._algorithms import *  # noqa: F403
from .optimizer import Optimizer as Optimizer
