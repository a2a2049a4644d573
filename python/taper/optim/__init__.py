"""Optimisers. The update rules are C++; this package keeps their groups and state."""

from .. import _paths
from . import _algorithms
from . import lr_scheduler as lr_scheduler
from ._algorithms import *  # noqa: F403
from ._matrix_rules import Adafactor as Adafactor
from ._matrix_rules import Muon as Muon
from .optimizer import Optimizer as Optimizer

_paths.add_modules(__name__, {name.lower(): name for name in _algorithms.__all__})
__getattr__ = _paths.submodule_importer(__name__)
