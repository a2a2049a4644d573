"""Checks that each layer includes only the layers before it, that public headers are closed, and
that the Python package's imports form no circle."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*(?:include|define HWY_TARGET_INCLUDE)\s*([<"])([^>"]+)', re.M)

# Folders of src/ and include/taper/. Each may use its own row and the rows above it. A file belongs
# to the deepest folder that is listed.
LOWER = ["core", "profiler", "backends", "dispatch", "loop_ir", "primitives"]
LIBRARY = [
    *LOWER,
    "transforms",
    "tensor",
    "ops",
    "autograd func",
    "graph",
    "graph/trace",
    "graph/modes",
    "compiler/passes",
    "compiler/runtime compiler/transforms",
    "compiler/deferred",
    "compiler compiler/frontend",
    "control",
    "sparse",
    "nn optim io distributed",
    "export",
    "xla",
]
CPU = [
    "backends/cpu/runtime",
    "backends/cpu/iteration backends/cpu/simd backends/cpu/kernels",
    "backends/cpu/gemm backends/cpu/special backends/cpu/native",
    "backends/cpu/nn backends/cpu/linalg backends/cpu/fused",
]
GPU = ["backends/gpu/codegen", "backends/gpu/opencl"]
MODULE = ["module/binding", "module/tensor", "module/ops module/autograd"]
MODULE += ["module/compile module/runtime", "module"]


def stacked(rows: list[str]) -> dict[str, set[str]]:
    """For each folder, those that it may use."""
    return {
        name: set(" ".join(rows[: i + 1]).split()) for i, r in enumerate(rows) for name in r.split()
    }


MAY_USE = (
    stacked(LOWER + CPU) | stacked(LOWER + GPU) | stacked([*LIBRARY, "taper.h eigen.h", *MODULE])
)


def layer_of(path: Path) -> str:
    """The listed folder of a file, or else its path."""
    top = next(t for t in ("src", "include/taper", "python") if path.is_relative_to(ROOT / t))
    inside = path.relative_to(ROOT / top)
    listed = (folder for folder in inside.parents if folder.as_posix() in MAY_USE)
    return next(listed, inside).as_posix()


def resolve(name: str, includer: Path) -> Path | None:
    """The project's file that an #include names, if it names one."""
    module = ROOT / "python/module"
    own = [module] if includer.is_relative_to(module) else []
    for folder in (includer.parent, *own, ROOT / "include", ROOT / "src"):
        if (folder / name).is_file():
            return (folder / name).resolve()
    return None


def faults(path: Path) -> Iterator[str]:
    """What is wrong with one file's includes."""
    is_public, layer = path.is_relative_to(ROOT / "include"), layer_of(path)
    if layer not in MAY_USE:
        yield "is in no layer"
        return
    for bracket, name in INCLUDE.findall(path.read_text()):
        target = resolve(name, path)
        if target is None:
            if bracket == '"':
                yield f"includes {name}, which does not exist"
            elif is_public and layer != "eigen.h" and not re.fullmatch(r"\w+", name):
                yield f"is public, and includes the third-party header {name}"
        elif is_public and not target.is_relative_to(ROOT / "include"):
            yield f"is public, and includes the private header {name}"
        elif layer_of(target) not in MAY_USE[layer]:
            yield f"is in '{layer}', which may not use {name}"


def imports_of(path: Path) -> Iterator[Path]:
    """The package's files that a file imports, at its top or anywhere else."""
    for node in ast.walk(ast.parse(path.read_text())):
        if not isinstance(node, ast.ImportFrom) or not node.level:
            continue
        source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        for alias in node.names:
            targets = [source / alias.name, source] if alias.name != "_C" else []
            files = [f for t in targets for f in (t.with_suffix(".py"), t / "__init__.py")]
            yield from [f for f in files if f.is_file()][:1]


def import_circles() -> Iterator[str]:
    """One circle, if there is any."""
    graph = {path: set(imports_of(path)) - {path} for path in ROOT.glob("python/taper/**/*.py")}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these import each other: " + ", ".join(
            str(p.relative_to(ROOT)) for p in error.args[1]
        )


def main() -> int:
    files = [
        path
        for top in ("include", "src", "python/module")
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".h", ".cpp")
    ]
    found = [f"{path.relative_to(ROOT)} {fault}" for path in files for fault in faults(path)]
    found += import_circles()
    print("\n".join(found) or f"The layering holds in {len(files)} files")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
