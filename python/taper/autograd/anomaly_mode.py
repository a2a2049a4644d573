"""Finding the operator whose gradient first holds a NaN."""

from .._C import _internal
from .grad_mode import _ImmediateSetting, _Setting

__all__ = ["detect_anomaly", "set_detect_anomaly"]


class detect_anomaly(_Setting):
    """Makes backward raise, naming the forward operator, as soon as a gradient holds a NaN."""

    def __init__(self, check_nan: bool = True) -> None:
        self.enabled = bool(check_nan)

    def _apply(self) -> bool:
        return _internal._swap_anomaly(self.enabled)

    def _restore(self, previous: bool) -> None:
        _internal._swap_anomaly(previous)


class set_detect_anomaly(_ImmediateSetting, detect_anomaly):
    """Turns `detect_anomaly` on or off at once. As a context manager, it turns it back."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        detect_anomaly.__init__(self, mode and check_nan)
        _ImmediateSetting.__init__(self)
