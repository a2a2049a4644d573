"""A cache of downloaded weights. It is PyTorch's folder, so the two share what is there."""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import Request, urlopen

from ._C import _internal
from .serialization import load

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

# The start of a file's SHA-256, as in "resnet18-bfd8deac.pth".
HASH_REGEX = re.compile(r"-([0-9a-f]+)\.")

_SILENCE_SECONDS = 300
_chosen: list[str] = []


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(caches, "torch"))


def get_dir() -> str:
    """What `set_dir` chose, or "hub" in TORCH_HOME, which by default is ~/.cache/torch."""
    return _chosen[0] if _chosen else os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses the cache's folder."""
    _chosen[:] = [os.path.expanduser(d)]


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Writes the file only once it is whole, and its SHA-256 starts with `hash_prefix`."""

    def fill(descriptor: int) -> None:
        digest, size = hashlib.sha256(), 0
        request = Request(url, headers={"User-Agent": "taper"})
        with urlopen(request, timeout=_SILENCE_SECONDS) as response:
            promised = response.headers.get("Content-Length")
            with open(descriptor, "wb", closefd=False) as file:
                while piece := response.read(1 << 22):
                    digest.update(piece)
                    size += file.write(piece)
                    if progress:
                        print(f"\r{size / 1e6:.0f} MB", end="", file=sys.stderr, flush=True)
        if progress:
            print(file=sys.stderr)
        if promised is not None and size != int(promised):
            raise OSError(f"download_url_to_file: got {size} of {promised} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"download_url_to_file: needs a hash that starts with {hash_prefix}, got "
                f"{digest.hexdigest()}"
            )

    _internal._replace_file(os.path.expanduser(dst), fill)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` of a file, which is downloaded unless `model_dir` or the cache has one of its name.

    With `check_hash`, a download's SHA-256 must start with the digits in that name.
    """
    name = file_name or os.path.basename(urlparse(url).path)
    if name in ("", ".", ".."):
        raise ValueError("load_state_dict_from_url: the address names no file. Pass file_name")
    path = Path(os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir, name)
    if not path.exists():
        digits = HASH_REGEX.search(name) if check_hash else None
        if check_hash and not digits:
            raise ValueError(f"load_state_dict_from_url: {name!r} has no hash to check")
        path.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(url, path, digits[1] if digits else None, progress)
    return load(path, map_location, weights_only=weights_only)
