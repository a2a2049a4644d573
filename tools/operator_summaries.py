"""A line of documentation for each name that the extension module binds.

An operator has the `///` comment of the C++ function that it calls. One that only Python has gets a
`///` comment above its binding.
"""

import functools
import re
from pathlib import Path

from cpp_declarations import headers

BINDINGS = Path(__file__).resolve().parent.parent / "python/module"
# A comment, and the names in the first string after it.
OWN_COMMENT = re.compile(r'((?:^ */// .*\n)+)[^"\n]*\s*"([\w. ]+)"', re.M)
# The names, and the function if it is named and not wrapped.
BINDING = re.compile(r'\bdef\(\s*"([\w. ]+)",(?:\s*(?:"[^"]*"|\w+))+,\s*(?:([\w:]+)[,)])?')
CPP_CLASSES = {"SymInt": "Size", "Work": "distributed.Work"}
FORMS = {
    "_": "in place",
    "_copy": "as a new tensor",
    "_with_indices": "with the positions",
    "_cell": "for one step of one layer",
}


@functools.cache
def cpp_comments() -> dict[str, str]:
    """By dotted name within `taper`, the comments of all overloads."""
    comments: dict[str, list[str]] = {}
    for _, found in headers():
        for each in found:
            name = f"{each.scope}::{each.names[0]}".removeprefix("taper::").replace("::", ".")
            if each.comment and not each.comment.endswith(":"):
                comments.setdefault(name, []).append(each.comment)
    return {name: " ".join(dict.fromkeys(parts)) for name, parts in comments.items()}


def _of_same_name(name: str) -> str:
    space, _, short = name.rpartition(".")
    known = cpp_comments()
    if space in ("Tensor", "property"):
        return known.get(f"Tensor.{short}") or known.get(short, "")
    if space in ("", "nn.functional") and short not in CPP_CLASSES:
        return known.get(short) or known.get(f"Tensor.{short}", "")
    return known.get(".".join(CPP_CLASSES.get(part, part) for part in name.split(".")), "")


@functools.cache
def _of_bindings() -> dict[str, str]:
    source = "\n".join(path.read_text() for path in sorted(BINDINGS.rglob("*.cpp")))
    lines: dict[str, str] = {}
    for listed, function in BINDING.findall(source):
        names = listed.split()
        called = cpp_comments().get(function.removeprefix("taper::").replace("::", "."))
        for name in names:
            if line := called or next(filter(None, map(_of_same_name, [name, *names])), ""):
                lines.setdefault(name, line)
    for comment, listed in OWN_COMMENT.findall(source):
        lines.update(dict.fromkeys(listed.split(), " ".join(comment.replace("///", "").split())))
    return lines


def summary(name: str) -> str:
    """For a name such as "add", "linalg.det" or "Tensor.view_as". Empty if it has none."""
    space, _, short = name.rpartition(".")
    spellings = [name, f"property.{short}", short] if space == "Tensor" else [name]
    found = [*map(_of_bindings().get, spellings), _of_same_name(name)]
    if line := next(filter(None, found), ""):
        return line
    for suffix, form in FORMS.items():
        plain = short.removesuffix(suffix)
        if plain != short and (summary(name.removesuffix(suffix)) or summary(f"Tensor.{plain}")):
            return f"`{plain}`, {form}."
    return ""
