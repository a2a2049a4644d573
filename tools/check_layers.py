"""Checks that each layer includes only the layers before it, and that public headers are closed."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*(?:include|define HWY_TARGET_INCLUDE)\s*([<"])([^>"]+)', re.M)

# Folders of src/ and include/taper/. Each may use its own row and the rows above it.
LAYERS = [
    {"core"},
    {"program"},
    {"primitives"},
    {"transforms"},
    {"tensor"},
    {"ops"},
    {"autograd", "func"},
    {"graph"},
    {"compiler"},
    {"nn", "optim", "io", "distributed"},
]
MAY_USE = {name: set().union(*LAYERS[: i + 1]) for i, row in enumerate(LAYERS) for name in row}
MAY_USE["backends"] = {"core", "program", "primitives", "backends"}


def layer_of(path: Path) -> str:
    """The folder of a file under src/ or include/taper/. A loose header's is its own name."""
    parts = path.relative_to(ROOT).parts
    return parts[1 if parts[0] == "src" else 2].removesuffix(".h")


def resolve(name: str, includer: Path) -> Path | None:
    """The project's file that an #include names, if it names one."""
    for folder in (includer.parent, ROOT / "include", ROOT / "src"):
        if (folder / name).is_file():
            return (folder / name).resolve()
    return None


def faults(path: Path) -> Iterator[str]:
    """What is wrong with one file's includes."""
    is_public, layer = path.is_relative_to(ROOT / "include"), layer_of(path)
    # taper/taper.h gathers all layers, and nothing else may include it.
    allowed = set(MAY_USE) if is_public and layer == "taper" else MAY_USE.get(layer)
    if allowed is None:
        yield f"is in '{layer}', which is not a layer"
        return
    for bracket, name in INCLUDE.findall(path.read_text()):
        target = resolve(name, path)
        if target is None:
            is_standard = bracket == "<" and re.fullmatch(r"\w+", name)
            if is_public and not is_standard:
                yield f"is public, and includes the third-party header {name}"
        elif is_public and not target.is_relative_to(ROOT / "include"):
            yield f"is public, and includes the private header {name}"
        elif layer_of(target) not in allowed:
            yield f"is in '{layer}', which may not use {name}"


def main() -> int:
    files = [
        path
        for top in ("include", "src")
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".h", ".cpp")
    ]
    found = [f"{path.relative_to(ROOT)} {fault}" for path in files for fault in faults(path)]
    print("\n".join(found) or f"The layering holds in {len(files)} files")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
