"""Checkpointing and data loading."""

from .. import _paths

__getattr__ = _paths.submodule_importer(__name__)
