"""Functions and modules as programs that run without their source: from a file, in C++, or as C."""

from ._dims import Dim, dims
from ._program import ExportedProgram, export, load, save, to_c

__all__ = ["Dim", "ExportedProgram", "dims", "export", "load", "save", "to_c"]
