"""The line that `help()` shows for an operator. The build takes it from the C++ headers."""

import functools
import json
from pathlib import Path

from . import _C


@functools.cache
def _summaries() -> dict[str, str]:
    # An editable install keeps what is built apart from the sources.
    path = Path(_C.__file__).with_name("_C") / "summaries.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def with_summary(forms: str, name: str) -> str:
    """An operator's `__doc__`: its forms, one a line, and then what it does."""
    return f"{forms}\n\n{_summaries()[name]}" if name in _summaries() else forms
