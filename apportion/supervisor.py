"""Runs the processes of `apportion up`, and starts again any that dies.

They are forks, so that a start does not pay again for each one's imports while pods wait.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, cast

from django.db import connections
from setproctitle import setproctitle

RESTART_PAUSE = 1.0
STOP_WITHIN = 8.0


class Child:
    def __init__(self, role: str, run: Callable[[], None]) -> None:
        self.role, self._run = role, run
        self.start()

    def start(self) -> None:
        connections.close_all()
        gc.freeze()  # Or the child's collector would walk, and so copy, all that it shares with this process.
        self.started = time.monotonic()
        process = multiprocessing.get_context("fork").Process(target=self._run)
        process.start()
        self.process = process

    def reap(self, patience: float) -> None:
        """Ends the child's whole process group, at once if the child does not end by itself in time."""
        self.process.join(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(cast(int, self.process.pid), signal.SIGKILL)
        self.process.kill()
        self.process.join()


class Supervisor:
    def __init__(self, warn: Callable[[str], None], private: Sequence[IO[str]]) -> None:
        """No child keeps the `private` files open."""
        self._children: list[Child] = []
        self._warn, self._private = warn, private
        self._lifeline = os.pipe()  # Children end when this closes, as it does however the supervisor dies.
        self.restarts = 0

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.process.terminate()
        deadline = time.monotonic() + STOP_WITHIN
        for child in self._children:
            child.reap(max(deadline - time.monotonic(), 0))

    def start(self, role: str, run: Callable[[], None]) -> None:
        self._children.append(Child(role, lambda: self._become(role, run)))

    def revive(self) -> None:
        for child in self._children:
            status = child.process.exitcode
            if status is not None and time.monotonic() - child.started >= RESTART_PAUSE:
                # With the log on a full disk either step can fail, and the other children must outlast that.
                with suppress(OSError):
                    child.reap(0)
                    child.start()
                    self.restarts += 1
                    self._warn(f"The {child.role} process ended with status {status}; starting it again.")

    def _become(self, role: str, run: Callable[[], None]) -> None:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        setproctitle(f"apportion {role}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        os.close(self._lifeline[1])
        for file in self._private:
            file.close()
        threading.Thread(target=self._end_with_supervisor, daemon=True).start()
        run()

    def _end_with_supervisor(self) -> None:
        os.read(self._lifeline[0], 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_WITHIN)
        os.killpg(os.getpid(), signal.SIGKILL)
