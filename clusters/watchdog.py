"""Interrupts a thread that has spent too long in the engine, which has no clock of its own.

Workers run cycles in threads, which no signal reaches. So a second thread samples the stack, and raises `Overrun` in
the first through CPython's API. Only processor time inside `scheduler_core` counts: a slow database, a busy machine or
a frozen process is no overrun.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TypeVar

from django.conf import settings

from scheduler_core.memory import collector_paused

Result = TypeVar("Result")

_SAMPLES_IN_A_LIMIT = 50


class Overrun(BaseException):
    """No `Exception`, so that no handler inside the engine can take it for an ordinary failure."""


class Watchdog:
    """Watches one call. While a second watchdog runs inside that call, the time counts only there."""

    def __init__(self, limit: float | None = None) -> None:
        self._limit: float = settings.CYCLE_LIMIT if limit is None else limit
        self._spent = 0.0
        self._lock, self._done = threading.Lock(), threading.Event()

    def run(self, work: Callable[[], Result]) -> Result:
        watched = sys._getframe(), threading.get_ident(), _processor_clock()
        threading.Thread(target=self._watch, args=watched, name="watchdog", daemon=True).start()
        try:
            return work()
        finally:
            with self._lock:
                self._done.set()

    def reset(self) -> None:
        """For work of many cycles, of which each has the whole limit."""
        self._spent = 0.0

    def _watch(self, base: FrameType, thread: int, clock: Callable[[], float]) -> None:
        before = None
        while not self._done.wait(self._limit / _SAMPLES_IN_A_LIMIT):
            with self._lock:
                if self._done.is_set():
                    return
                now = clock()
                with collector_paused():  # Python 3.11 can deadlock if it collects garbage during this call.
                    frame = sys._current_frames().get(thread)
                if before is not None and _is_in_engine(frame, base):
                    self._spent += now - before
                    # Again at every sample, since a `finally` block may loop too.
                    if self._spent >= self._limit:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Overrun))
                before = now


def _is_in_engine(frame: FrameType | None, base: FrameType) -> bool:
    """False also where the engine has called back into Django, since a query must not be cut off half way."""
    found = False
    while frame and frame.f_code is not base.f_code:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "django" and not found:
            return False
        found, frame = found or package == "scheduler_core", frame.f_back
    return found and frame is base


def _processor_clock() -> Callable[[], float]:
    """The calling thread's, for another thread to read. macOS has only the whole process's."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time
