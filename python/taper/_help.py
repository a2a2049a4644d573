"""The line that `help()` shows for an operator. The build takes it from the C++ headers."""

import functools
import json
from pathlib import Path


@functools.cache
def _summaries() -> dict[str, str]:
    path = Path(__file__).with_name("_C") / "summaries.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def with_summary(forms: str, name: str) -> str:
    """An operator's `__doc__`: its forms, one a line, and then what it does."""
    return f"{forms}\n\n{_summaries()[name]}" if name in _summaries() else forms
