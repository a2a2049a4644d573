"""Sharing memory with other libraries."""

from .._exchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
