"""Lets programs and libraries that import `torch` run on taper. See docs/libraries.md."""

import sys
import threading

__all__ = ["install", "is_installed"]

_installing = threading.RLock()


def is_installed() -> bool:
    """Whether `import torch` gives taper."""
    return sys.modules.get("torch") is sys.modules["taper"]


def install() -> None:
    """Makes `import torch` give taper, in this process and in its `multiprocessing` workers.

    It raises if PyTorch is already imported, so call it before other imports.
    """
    with _installing:
        if is_installed():
            return
        if sys.modules.get("torch") is not None:
            raise RuntimeError(
                "as_torch.install: PyTorch is already imported, and one process cannot mix the "
                "two. Call install() before other imports, or run `python -m taper`"
            )
        from . import _absent, _extras, _identity, _importer

        _importer.install()
        _identity.install(in_workers=install)
        _absent.install()
        _extras.install()
