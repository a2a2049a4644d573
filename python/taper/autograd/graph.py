"""The recorded graph, and what it saves."""

from ._saved_tensors import save_on_cpu as save_on_cpu
from ._saved_tensors import saved_tensors_hooks as saved_tensors_hooks
