"""Runs clang-tidy on every file of a build, skipping those already found clean.

A clean result is remembered under a hash of the file, the project headers it includes, its flags
and clang-tidy's configuration, so that it holds for a checkout in any folder.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taper" / "clang-tidy"
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.M)


@functools.cache
def read(path: Path) -> str:
    return path.read_text()


@functools.cache
def included_by(path: Path, folders: tuple[Path, ...]) -> list[Path]:
    names = INCLUDE.findall(read(path))
    candidates = (folder / name for name in names for folder in (path.parent, *folders))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def fingerprint(source: Path, flags: list[str], settings: str) -> str:
    folders = tuple(Path(flag[2:]) for flag in flags if flag.startswith("-I"))
    files = [source]
    for path in files:
        files += [header for header in included_by(path, folders) if header not in files]
    text = "\0".join([settings, str(source), *flags, *map(read, files)])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def parsing_flags(command: str) -> list[str]:
    """The flags that decide how a file is parsed. Clang would refuse some of GCC's others."""
    joined = re.sub(r"-isystem +", "-isystem", command)
    return [f for f in shlex.split(joined) if f.startswith(("-I", "-isystem", "-D", "-std="))]


def check(entry: dict[str, str], settings: str) -> bool:
    source, flags = Path(entry["file"]), parsing_flags(entry["command"])
    mark = CACHE / fingerprint(source, flags, settings)
    if mark.exists():
        return True
    # Highway repeats a file for each instruction set. One copy has all the findings.
    command = ["clang-tidy", "--quiet", str(source), "--", *flags, "-DHWY_COMPILE_ONLY_STATIC"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    entries = json.loads((options.build / "compile_commands.json").read_text())
    ours = {
        entry["file"]: entry
        for entry in entries
        if not Path(entry["file"]).is_relative_to(options.build.resolve())
        and "site-packages" not in entry["file"]
    }
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    run = functools.partial(check, settings=version + read(ROOT / ".clang-tidy"))
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = sum(pool.map(run, ours.values()))
    print(f"clang-tidy: {clean} of {len(ours)} files are clean")
    return clean != len(ours)


if __name__ == "__main__":
    sys.exit(main())
