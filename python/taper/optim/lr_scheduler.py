"""Schedules for the learning rate."""

from ._cycles import *  # noqa: F403
from ._decays import *  # noqa: F403
from ._scheduler import *  # noqa: F403
from ._scheduler import LRScheduler

_LRScheduler = LRScheduler
