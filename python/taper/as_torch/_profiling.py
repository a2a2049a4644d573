"""PyTorch's other ways to a profile."""

import collections
from typing import Any

from taper import profiler


class OlderProfile(profiler.profile):
    """`autograd.profiler.profile`."""

    def __init__(self, enabled: bool = True, **options: Any) -> None:
        never = None if enabled else lambda step: profiler.ProfilerAction.NONE
        super().__init__(**options, schedule=never)

    def table(self, **options: Any) -> str:
        return self.key_averages().table(**options)


class FlopCounterMode(profiler.profile):
    """Counts as the profiler does, so with elementwise work, which PyTorch's leaves out.

    `depth` is how many levels of modules the table shows. `mods` is not needed, as in PyTorch.
    """

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        super().__init__(with_modules=True, on_trace_ready=self._count)
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, dict[str, int]] = {}

    def _count(self, run: profiler.profile) -> None:
        counts: dict[str, Any] = collections.defaultdict(collections.Counter)
        for event in run.events():
            parts = event.module.split(".") if event.module else []
            owners = (".".join(parts[: i + 1]) for i in range(len(parts)))
            for owner in ("Global", *owners) if event.self_flops else ():
                counts[owner][event.name] += event.self_flops
        self.flop_counts = {owner: dict(each) for owner, each in counts.items()}
        if self.display:
            print(self.get_table())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        return self.flop_counts

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get("Global", {}).values())

    def get_table(self, depth: int | None = None) -> str:
        levels = (self.depth if depth is None else depth) or 1000
        rows = (pair for pair in self.flop_counts.items() if pair[0].count(".") < levels)
        return "\n".join(f"{owner}: {sum(each.values()):,} FLOPs" for owner, each in rows)
