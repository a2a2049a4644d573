"""For programs that report what they run on."""

from . import __version__ as __version__

__all__ = ["cuda"]

cuda = None
