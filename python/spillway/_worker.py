"""The one thread that calls the library for a context.

A context serves one thread at a time, but Python calls from any, collects garbage at any moment,
and raises KeyboardInterrupt between any two lines, where ctypes would swallow it in a callback.
So each operation is a job in a queue. Jobs never interleave, and signal handlers, which run on the
main thread only, never interrupt a job.

The caller may hold a lock while it waits, as h5py does throughout a loop over a group. So what a
job needs from such a library is sent back to the caller, as an errand.
"""

import atexit
import contextvars
import functools
import logging
import queue
import threading
import weakref
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any, Generic, TypeVar

from spillway import _abi
from spillway._errors import ArgumentError, StoppedError
from spillway._library import call, create, load
from spillway._reports import Report, copy_report

T = TypeVar("T")

# A signal that the system hands to another thread does not end the main thread's wait.
_WAKE_SECONDS = 0.05
_CLOSED = "the context is closed, or belongs to the process that forked this one; create another"

_this_thread = threading.local()
# The workers whose stores the running code reads or writes. Unlike a thread's own variable, this
# follows the code onto Dask's threads.
_in_hooks_of: "contextvars.ContextVar[tuple[Worker, ...]]" = contextvars.ContextVar(
    "in_hooks_of", default=()
)
_log = logging.getLogger("spillway")
_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class _Job(Generic[T]):
    result: T

    def __init__(self, work: Callable[[], T], has_caller: bool = False) -> None:
        self._work, self.has_caller = work, has_caller
        self.error: BaseException | None = None
        self.interruption: BaseException | None = None
        self.cancelled = self.ended = False
        # Has errands for the thread that waits, and then None.
        self.inbox: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()

    def perform(self) -> None:
        try:
            if not self.cancelled:
                self.result = self._work()
        except BaseException as error:
            # If a callback has raised an exception, that is the cause of this error, and is kept.
            self.error = self.error or error
            self.interruption = None if isinstance(error, Exception) else error
        # Arrays that only the work refers to must be collected before the caller's next job.
        del self._work
        self.ended = True
        self.inbox.put(None)

    def wait_briefly(self) -> None:
        try:
            errand = self.inbox.get(timeout=_WAKE_SECONDS)
        except queue.Empty:
            return
        if errand:
            errand.perform()
            # Ctrl-C was meant for the caller.
            if interruption := errand.interruption:
                raise interruption

    def outcome(self) -> T:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            # Breaks a cycle through the traceback, which would keep views and arrays alive.
            self.error = None


def on_caller(work: Callable[[], T]) -> T:
    """Runs the work on the thread for which the present one is doing a job, if it is."""
    worker: Worker | None = getattr(_this_thread, "worker", None)
    return worker.on_caller(work) if worker else work()


class Worker:
    def __init__(self, progress: Callable[[Report], object] | None) -> None:
        self.handle = c_void_p()
        # The handles of arrays that have NumPy views. Their memory must outlive `close`.
        self.viewed: set[int | None] = set()
        # Objects that the caller is to let go of, since even that may take their library's lock.
        self.discarded: list[object] = []
        self._progress = progress
        self._library = load()
        self._closed = self._exiting = False
        self._jobs: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()
        self._callbacks = _abi.NoteCallback(self._on_note), _abi.ProgressCallback(self._on_progress)
        self._thread = threading.Thread(target=self._serve, name="spillway", daemon=True)
        self._thread.start()
        _workers.add(self)

    def open(self, options: _abi.Options) -> None:
        def work() -> None:
            self.handle = create("spw_context_create", byref(options))

        options.note, options.progress = self._callbacks
        self.run(work)

    def run(self, work: Callable[[], T]) -> T:
        """Waits for the work, and raises what it raises."""
        self._refuse_callbacks()
        job = _Job(functools.partial(self._while_open, work), has_caller=True)
        try:
            self._jobs.put(job)
            self._wait(job)
        except BaseException:
            # The job may be using the caller's memory, or may not even be queued. In either case it
            # is safe to leave once an empty job that is queued now has ended.
            job.cancelled = True
            self._wait(self._post(lambda: None))
            raise
        finally:
            self.discarded.clear()
        if not job.ended:
            raise ArgumentError(_CLOSED)
        return job.outcome()

    def on_caller(self, work: Callable[[], T]) -> T:
        """Any thread that works for the running job may call this."""
        job, errand = self._job, _Job(work)
        if not job.has_caller:
            return work()
        job.inbox.put(errand)
        while not errand.ended:
            if job.cancelled:
                raise StoppedError("stopped at the caller's request")
            errand.wait_briefly()
        return errand.outcome()

    def as_hook(self, work: Callable[[], T]) -> T:
        """Runs a store's code, which would wait for ever if it used this context."""
        token = _in_hooks_of.set((*_in_hooks_of.get(), self))
        try:
            return work()
        finally:
            _in_hooks_of.reset(token)

    def when_collected(self, owner: object, work: Callable[[], object]) -> None:
        """Queues the work once the owner is garbage."""
        weakref.finalize(owner, self._post, work).atexit = False

    def mark_closed(self) -> None:
        self._closed = True

    def close(self) -> None:
        self._refuse_callbacks()
        self._wait(self._post(self.mark_closed))
        if not self.viewed:
            self._thread.join()
        self.discarded.clear()

    def stop_for_exit(self) -> None:
        """Stops any run, because drivers crash if the process ends while they work."""
        self._exiting = True
        self.close()

    def check_wanted(self) -> None:
        """Stops a cancelled job that only records, which the progress callback cannot reach."""
        if not self._is_wanted():
            # The progress callback refuses at once, and the library drops what is recorded.
            call("spw_finish", self.handle)
            raise StoppedError("stopped at the caller's request")

    def _is_wanted(self) -> bool:
        return not (self._job.cancelled or self._job.error or self._exiting)

    def _refuse_callbacks(self) -> None:
        if threading.current_thread() is self._thread or self in _in_hooks_of.get():
            raise ArgumentError("a callback cannot use its context; do that after the call returns")

    def _while_open(self, work: Callable[[], T]) -> T:
        if self._closed:
            raise ArgumentError(_CLOSED)
        return work()

    def _post(self, work: Callable[[], object]) -> _Job[object]:
        job = _Job(work)
        self._jobs.put(job)
        return job

    def _wait(self, job: _Job[Any]) -> None:
        while not job.ended and self._thread.is_alive():
            job.wait_briefly()

    def _serve(self) -> None:
        self._library.spw_set_caller(_abi.Caller.PYTHON)
        _this_thread.worker = self
        while not self._closed or self.viewed:
            self._job = self._jobs.get()
            self._job.perform()
            del self._job
        self._library.spw_context_destroy(self.handle)

    def _call_back(self, function: Callable[[T], object], argument: T) -> None:
        try:
            function(argument)
        except BaseException as error:
            self._job.error = self._job.error or error

    def _on_note(self, _user: int, message: bytes) -> None:
        self._call_back(_log.warning, message.decode(errors="replace"))

    def _on_progress(self, _user: int, report: Any) -> bool:
        if self._progress and self._is_wanted():
            self._call_back(self._progress, copy_report(report.contents))
        return self._is_wanted()


@atexit.register
def _stop_workers() -> None:
    for worker in list(_workers):
        worker.stop_for_exit()
