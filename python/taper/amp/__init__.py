"""Mixed precision."""

from .autocast_mode import autocast as autocast
from .autocast_mode import is_autocast_available as is_autocast_available
from .grad_scaler import GradScaler as GradScaler
