"""Where the time, the memory and the arithmetic go. See docs/profiler.md."""

import contextlib
import enum
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from . import _C, _call_site

__all__ = [
    "Event",
    "EventList",
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

_CATEGORIES = ("range", "operator", "backward", "compiled", "kernel")
_SORT_KEYS = ("cpu_time_total", "self_cpu_time_total", "cpu_time", "count", "flops")
_SORT_KEYS += ("cpu_memory_usage", "self_cpu_memory_usage")  # type: ignore[assignment]


class ProfilerActivity(enum.Enum):
    """PyTorch's kinds of device. Times are the host's, whichever device does the work."""

    CPU = 0
    XPU = 1
    CUDA = 2


class ProfilerAction(enum.Enum):
    """What a schedule says to do during a step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def supported_activities() -> set[ProfilerActivity]:
    """The CPU's."""
    return {ProfilerActivity.CPU}


class Event:
    """One event, or the sum of `count` events. Times are in microseconds.

    `key` is its name, or the module or source that it was grouped by. `cpu_time_total`,
    `cpu_memory_usage` (bytes allocated) and `flops` include its parts, and their `self_` forms do
    not. A single event also has a `category`, a `start`, a `thread` and a `cpu_parent`.
    """

    def __init__(self, row: Any) -> None:
        self._row = row
        self.key = self.name = row.name or row.module or row.source
        self.count = getattr(row, "count", 1)
        self.input_shapes = _parse_shapes(row.input_shapes)
        self.module, self.source = row.module, row.source
        self.cpu_time_total, self.self_cpu_time_total = row.total.time, row.own.time
        self.cpu_time = self.cpu_time_total / self.count
        self.cpu_memory_usage, self.self_cpu_memory_usage = row.total.bytes, row.own.bytes
        self.flops, self.self_flops = row.total.flops, row.own.flops
        self.cpu_parent: Event | None = None
        if hasattr(row, "start"):
            self.category, self.start = _CATEGORIES[row.category], row.start
            self.thread = row.thread

    def __repr__(self) -> str:
        return f"<Event {self.key!r}: {self.count} in {self.cpu_time_total:.1f} us>"


def _parse_shapes(text: str) -> list[list[int | str]]:
    shapes = [shape.split(", ") if shape else [] for shape in text[2:-2].split("], [")]
    return [[int(n) if n.isdecimal() else n for n in shape] for shape in shapes] if text else []


class EventList(list[Event]):
    """Events, or their sums. It prints as its table."""

    _recording: "_Recording | None" = None

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0
    ) -> "EventList":
        """For what a profile's `events` gave, that profile's `key_averages`."""
        if self._recording is None:
            raise RuntimeError("key_averages: needs what a profile's events() gave")
        return self._recording.totals(group_by_input_shapes, group_by_stack_n, "name")

    def table(self, sort_by: str | None = None, row_limit: int = 30) -> str:
        """The first rows, or all with -1, by an attribute of Event: by default their own time."""
        if sort_by is not None and sort_by not in _SORT_KEYS:
            raise ValueError(f"table: needs sort_by among {_SORT_KEYS}, got {sort_by!r}")
        sums = self if self._recording is None else self.key_averages()
        rows = sorted(sums, key=lambda row: -getattr(row, sort_by or "self_cpu_time_total"))
        return str(_C._profile_table([row._row for row in rows], row_limit))

    def __str__(self) -> str:
        return self.table()


class _Recording:
    def __init__(self, record_shapes: bool, locates: bool) -> None:
        self.native, self._locates = _C._Profile(record_shapes, locates), locates

    def totals(self, by_shapes: bool, stack_depth: int, by: str) -> EventList:
        if by not in ("name", "module", "source"):
            raise ValueError(f"key_averages: needs by='name', 'module' or 'source', got {by!r}")
        by_source = by == "source" or stack_depth > 0
        if (by_source or by == "module") and not self._locates:
            raise ValueError("key_averages: modules and lines need profile(with_stack=True)")
        keys = by == "name", bool(by_shapes), by == "module", by_source
        return EventList(map(Event, self.native.totals(*keys)))


class record_function(contextlib.ContextDecorator):
    """Names the work of a `with` block or of a function. `args` is shown after the name."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name if args is None else f"{name}({args})"

    def __enter__(self) -> "record_function":
        _C._internal._open_range(self, self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._internal._close_range(self)


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles (0 for no end) that record their last `active`."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise ValueError(
            "schedule: needs active of at least 1 and no negative count, got "
            f"{wait=}, {warmup=}, {active=}, {repeat=} and {skip_first=}"
        )

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[["profile"], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder."""

    def handler(run: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json"
        run.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return handler


class profile:
    """Records what all threads do in its `with` block, or between `start` and `stop`.

    `record_shapes` notes the arguments' shapes. `with_stack` and `with_modules` both note the line
    of source and the module. Memory and FLOPs are always counted. With a `schedule`, `step` says
    when to record, and `on_trace_ready` is called after each cycle.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
    ) -> None:
        if activities is not None and ProfilerActivity.CPU not in (given := list(activities)):
            raise ValueError(
                f"profile: records the host, so it needs the CPU activity, got {given}"
            )
        self.schedule, self.on_trace_ready, self.step_num = schedule, on_trace_ready, 0
        self.current_action = ProfilerAction.NONE
        self._options = bool(record_shapes), bool(with_stack or with_modules)
        self._latest: Any = None
        self._metadata: dict[str, str] = {}
        self._is_recording = False

    def start(self) -> None:
        """Begins the present step."""
        self.current_action = ProfilerAction.RECORD
        if self.schedule is not None:
            self.current_action = self.schedule(self.step_num)
        if self.current_action not in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            return self.stop()
        if not self._is_recording:
            self._latest, self._is_recording = _Recording(*self._options), True
        if self.schedule is not None:
            _C._internal._open_range(self, "ProfilerStep")

    def stop(self) -> None:
        """Ends the recording, and hands it to `on_trace_ready`."""
        if self._is_recording:
            self._latest.native.stop()
            self._is_recording = False
            _call_site.paths.clear()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Ends one step of the schedule, and begins the next."""
        _C._internal._close_range(self)
        if self.current_action is ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.step_num += 1
        self.start()

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _recording(self, name: str) -> _Recording:
        if self._latest is None or self._is_recording:
            raise RuntimeError(f"{name}: needs a profile that has recorded and has stopped")
        return self._latest  # type: ignore[no-any-return]

    def add_metadata(self, key: str, value: str) -> None:
        """Adds a note to the traces that it writes."""
        self._metadata[str(key)] = str(value)

    def events(self) -> EventList:
        """The events of the latest recording, in the order in which they began."""
        if self._latest is None:
            return EventList()
        events = EventList(map(Event, self._recording("events").native.events()))
        events._recording = self._latest
        for event in events:
            event.cpu_parent = events[event._row.parent] if event._row.parent >= 0 else None
        return events

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, *, by: str = "name"
    ) -> EventList:
        """The sums of events by their "name", "module" or "source".

        The other two arguments also tell apart their arguments' shapes and their lines of source.
        """
        return self._recording("key_averages").totals(group_by_input_shape, group_by_stack_n, by)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the events as JSON that Perfetto opens, compressed if the path ends in .gz."""
        import gzip
        import json

        trace = self._recording("export_chrome_trace").native.trace()
        text = f'{{"otherData":{json.dumps(self._metadata)},{trace[1:]}'
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wb") as file:
            file.write(text.encode())
