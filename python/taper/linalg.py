"""Linear algebra."""

from ._C._linalg import *  # noqa: F403
from ._types import LinAlgError as LinAlgError
