"""Functions and modules as programs that need no source: as a file, as C or as StableHLO."""

from ._dims import Dim, dims
from ._program import ExportedProgram, export, load, save, to_c, to_stablehlo

__all__ = ["Dim", "ExportedProgram", "dims", "export", "load", "save", "to_c", "to_stablehlo"]
