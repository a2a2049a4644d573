"""Worker processes that read batches ahead.

Each worker has one pipe. The loader sends (epoch, request) and gets an answer for each, in order:
a header of the epoch and the outcome, and then the pickle of a batch or an error. An answer from an
earlier epoch, which was abandoned, is dropped.
"""

import collections
import dataclasses
import itertools
import multiprocessing
import multiprocessing.connection
import pickle
import queue
import random
import signal
import struct
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import taper

from ._pickling import dump
from ._reader import Reader, without_stops

_BATCH, _END, _ERROR = range(3)
_HEADER = struct.Struct("<qb")


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """This process's place among a loader's workers, or None if it is not one."""
    return _this_worker


def _portable(error: Exception) -> tuple[Exception, str]:
    """The error in a form that survives pickling, and its traceback."""
    trace = "".join(traceback.format_exception(error))
    try:
        return pickle.loads(dump(error)), trace
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}"), trace


def _send_all(outbox: "queue.SimpleQueue[bytes]", pipe: Any) -> None:
    try:
        while True:
            pipe.send_bytes(outbox.get())
    except OSError:
        return  # The loader has gone.


def _messages(pipe: Any) -> Iterator[tuple[int, Any]]:
    """What the loader sends, until it says to stop or its process ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    try:
        while pipe in multiprocessing.connection.wait([pipe, parent.sentinel]):
            if (message := pipe.recv()) is None:
                return
            yield message
    except (EOFError, OSError):
        return


def _work(
    pipe: Any,
    reader: Reader,
    info: WorkerInfo,
    init: Callable[[int], Any] | None,
    default_dtype: taper.dtype,
) -> None:
    global _this_worker
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    taper.set_num_threads(1)
    taper.set_default_dtype(default_dtype)
    taper.manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(info.seed % 2**32)
    # A thread sends, so that a large batch in the pipe does not hold up the next.
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(outbox, pipe), daemon=True).start()
    requests: collections.deque[Any] = collections.deque()
    current = None
    for epoch, request in _messages(pipe):
        try:
            if init is not None:
                without_stops(init)(info.id)
                init = None
            if epoch != current:
                batches, current = reader.read(requests.pop() for _ in itertools.count()), epoch
            requests.append(request)
            batch = next(batches, batches)
            if batch is batches:
                outbox.put(dump(None, _HEADER.pack(epoch, _END)))
            else:
                outbox.put(dump(batch, _HEADER.pack(epoch, _BATCH)))
        except Exception as error:
            outbox.put(dump(_portable(error), _HEADER.pack(epoch, _ERROR)))


def default_context() -> Any:
    """Forks, unless the program has chosen another way to start processes.

    Python 3.14 no longer does by default, but the other ways copy the dataset into each worker, and
    refuse one that holds a lambda or was defined in a notebook.
    """
    return multiprocessing.get_context(multiprocessing.get_start_method(allow_none=True) or "fork")


def _stop(processes: dict[Any, Any], owner: Any) -> None:
    if multiprocessing.current_process() is not owner:
        return  # A forked child has a copy of the pool, and must leave the workers alone.
    for pipe in processes:
        try:
            pipe.send(None)
        except OSError:
            pass
    deadline = time.monotonic() + 1
    for pipe, process in processes.items():
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            process.kill()
            process.join()
        pipe.close()


class WorkerPool:
    """Processes that stop when the pool is closed or collected."""

    def __init__(
        self, reader: Reader, count: int, seed: int, init: Callable[[int], Any] | None, context: Any
    ) -> None:
        self.processes: dict[Any, Any] = {}
        self.epoch = 0
        self.close = weakref.finalize(
            self, _stop, self.processes, multiprocessing.current_process()
        )
        for index in range(count):
            ours, theirs = context.Pipe()
            info = WorkerInfo(index, count, seed + index, reader.dataset)
            arguments = theirs, reader, info, init, taper.get_default_dtype()
            process = context.Process(target=_work, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self.processes[ours] = process

    def receive(self, pipes: list[Any], timeout: float) -> tuple[Any, int, memoryview]:
        """The next answer of this epoch from any of the pipes: the pipe, outcome and pickle."""
        while True:
            sentinels = {self.processes[pipe].sentinel: pipe for pipe in pipes}
            ready = multiprocessing.connection.wait([*pipes, *sentinels], timeout or None)
            if not ready:
                self.close()
                raise RuntimeError(f"DataLoader: no batch came within the timeout of {timeout} s")
            pipe = sentinels.get(ready[0], ready[0])
            try:
                if not pipe.poll():
                    raise EOFError
                answer = pipe.recv_bytes()
            except (EOFError, OSError):
                self.close()
                code = self.processes[pipe].exitcode
                raise RuntimeError(
                    f"DataLoader: a worker exited unexpectedly, code {code}"
                ) from None
            epoch, outcome = _HEADER.unpack_from(answer)
            if epoch == self.epoch:
                return pipe, outcome, memoryview(answer)[_HEADER.size :]


class WorkerBatches(Iterator[Any]):
    """One pass over a dataset. Requests go to the workers in turn, `prefetch` ahead for each."""

    def __init__(
        self,
        pool: WorkerPool,
        requests: Iterator[Any],
        prefetch: int,
        timeout: float,
        in_order: bool,
    ) -> None:
        pool.epoch += 1
        self._pool: WorkerPool | None = pool
        self._epoch, self._requests = pool.epoch, itertools.chain(requests)
        self._timeout, self._in_order = timeout, in_order
        self._waiting: list[Any] = []
        self._prefetch = prefetch
        # What the sampler raised.
        self._failure: Exception | None = None
        self._fill()

    def _ask(self, pipe: Any) -> None:
        if self._failure is not None:
            return
        try:
            messages = [dump((self._epoch, each)) for each in itertools.islice(self._requests, 1)]
        except Exception as error:
            # The batches that were asked for earlier come first, as they do without workers.
            self._failure = error
            return
        for message in messages:
            self._waiting.append(pipe)
            try:
                pipe.send_bytes(message)
            except OSError:
                pass  # Waiting for the answer reports that the worker has died.

    def _fill(self) -> None:
        assert self._pool is not None
        for pipe in [*self._pool.processes] * self._prefetch:
            self._ask(pipe)

    def __next__(self) -> Any:
        while self._pool is not None and (self._waiting or self._failure):
            if self._pool.epoch != self._epoch or not self._pool.close.alive:
                raise RuntimeError("DataLoader: this pass's workers have stopped or begun another")
            if self._failure is not None and not self._waiting:
                failures, self._failure = [self._failure], None
                self._fill()
                # A local name for it would make a cycle, and the workers would outlive the pass.
                raise failures.pop()
            pipes = self._waiting[:1] if self._in_order else list(dict.fromkeys(self._waiting))
            pipe, outcome, data = self._pool.receive(pipes, self._timeout)
            self._waiting.remove(pipe)
            if outcome == _END:
                continue
            self._ask(pipe)
            if outcome == _ERROR:
                raise _error_in(data)
            return pickle.loads(data)
        self._pool = None
        raise StopIteration


def _error_in(data: memoryview) -> Exception:
    error, trace = pickle.loads(data)
    if isinstance(error, StopIteration):
        error = RuntimeError("DataLoader: a worker raised StopIteration")
    error.__cause__ = RuntimeError(f"in a DataLoader worker:\n{trace}")
    return error  # type: ignore[no-any-return]
