"""The promise that public names stay, and that each has a line of documentation."""

import importlib
from pathlib import Path
from types import ModuleType

import pytest

import taper


@pytest.fixture
def reference(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "tools")
    return importlib.import_module("api_reference")


def exists(path, modules):
    """A member may move to a base class, so this looks it up as a program would."""
    owner, *names = path.split(".")
    while len(names) > 1 and f"{owner}.{names[0]}" in modules:
        owner += "." + names.pop(0)
    found = modules[owner]
    for name in names:
        if not hasattr(found, name):
            return False
        found = getattr(found, name)
    return True


def test_no_promised_name_has_gone(reference):
    modules = {module.__name__: module for module in reference.public_modules()}
    unlisted = reference.promised_names() - reference.present_names()
    assert sorted(name for name in unlisted if "::" in name or not exists(name, modules)) == []


def test_a_new_name_is_promised_on_purpose(reference):
    new = sorted(reference.present_names() - reference.promised_names())
    assert new == [], "Make these private, or promise them with `make docs`"


def test_every_cpp_name_has_a_line(reference):
    every = [each for _, found in reference.headers() for each in found]
    assert [each.text for each in every if each.needs_comment and not each.comment] == []


def test_every_python_name_has_a_line(reference):
    entries = [entry for _, entry in reference.python_entries()]
    assert [entry.path for entry in entries if entry.needs_summary and not entry.summary] == []


def test_no_module_offers_what_it_only_imports(reference):
    def is_foreign(value):
        is_ours = reference.is_ours(value) or reference.is_ours(type(value))
        return isinstance(value, ModuleType) or (callable(value) and not is_ours)

    entries = [entry for _, entry in reference.python_entries() if not entry.is_member]
    assert [entry.path for entry in entries if is_foreign(entry.value)] == []


def test_the_reader_of_headers_tells_what_is_public_and_undocumented(reference):
    header = """
        namespace taper {
        namespace detail { void hidden(); }
        /// Covers its overloads.
        Tensor pick(const Options& options = {});
        template <class T>
        Tensor pick(T x) { return {x}; }
        Tensor bare();
        /// A class.
        class Box {
         public:
          Box() : size(1) {}
          /// These two:
          int width() const;
          int height() const;

          int depth() const;
          int size = 0, _mark;
          void _internal();
         private:
          void secret();
        };
        }"""
    found = importlib.import_module("cpp_declarations").declarations(header)
    lacks = {each.names[0]: each.needs_comment and not each.comment for each in found}
    assert list(lacks) == ["pick", "bare", "Box", "width", "height", "depth", "size"]
    assert [name for name in lacks if lacks[name]] == ["bare", "depth"]


def test_help_shows_the_line_of_the_cpp_function():
    assert taper.add.__doc__.endswith("a + alpha * b.")
    assert "sliding windows" in taper.nn.functional.unfold.__doc__
    assert "in place" in taper.Tensor.sin_.__doc__
