"""Runs the processes of `apportion up`, and starts again any that dies."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

RESTART_PAUSE = 1.0
STOP_WITHIN = 8.0


class Child:
    def __init__(self, role: str, *descriptors: int) -> None:
        self.role, self._descriptors = role, descriptors
        self.start()

    def start(self) -> None:
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            # -P keeps the current folder off the import path, where a user's own `api` would hide ours.
            [sys.executable, "-P", "-m", "apportion.processes", self.role, *map(str, self._descriptors)],
            stdin=subprocess.PIPE,  # The child ends when this closes, as it does however the supervisor dies.
            stdout=subprocess.DEVNULL,
            pass_fds=self._descriptors,
            start_new_session=True,
        )

    def reap(self, patience: float) -> None:
        """Ends the child's whole process group, at once if the child does not end by itself in time."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


class Supervisor:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._children: list[Child] = []
        self._warn = warn
        self.restarts = 0

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.process.terminate()
        deadline = time.monotonic() + STOP_WITHIN
        for child in self._children:
            child.reap(max(deadline - time.monotonic(), 0))

    def start(self, role: str, *descriptors: int) -> None:
        self._children.append(Child(role, *descriptors))

    def revive(self) -> None:
        for child in self._children:
            status = child.process.poll()
            if status is not None and time.monotonic() - child.started >= RESTART_PAUSE:
                self._warn(f"The {child.role} process ended with status {status}; starting it again.")
                child.reap(0)
                child.start()
                self.restarts += 1
