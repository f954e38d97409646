"""What the benchmarks share: a figure with its goal, the workloads as files, and a command's time and memory."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.upgrade import release

APPORTION = Path(sys.executable).with_name("apportion")
_IDLE_FOR, _RUNS = 10, 3
MIB = 2**20


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    goal: float | None = None  # The most that it should be.


class Run(NamedTuple):
    seconds: float  # Of processor time, which a busy machine disturbs least. Every command timed has one thread.
    peak_bytes: int
    output: bytes


def run(*command: str | Path) -> Run:
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = usage.ru_utime + usage.ru_stime, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Run(seconds, usage.ru_maxrss * 1024, output.read())


def in_turn(*commands: Sequence[str | Path]) -> list[Run]:
    """Runs them alternately, and gives each one's run of median time."""
    rounds = [[run(*command) for command in commands] for _ in range(_RUNS)]
    return [sorted(own)[_RUNS // 2] for own in zip(*rounds, strict=True)]


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="apportion-bench-")


@cache
def workload(module: str, *options: str) -> Path:
    """Made by another process: a child's peak memory is never less than its parent's."""
    path = Path(scratch().name, "".join((module, *options, ".json")))
    with path.open("wb") as file:
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *options], stdout=file, check=True)
    return path


def large(scale: float, case: str = "mixed", pools: int = 1, *options: str) -> Path:
    return workload("large", f"--case={case}", f"--scale={scale}", f"--pools={pools}", *options)


@cache
def released() -> tuple[str | Path, ...]:
    """The command of the first release, from this repository's history."""
    (folder := Path(scratch().name, "release")).mkdir()
    command = *release.unpack(folder), APPORTION
    compileall.compile_dir(folder, quiet=1)
    return command


def idle_percent(processes: list[int]) -> float:
    """The part of a core that they use together."""
    before = sum(map(_cpu_seconds, processes))
    time.sleep(_IDLE_FOR)
    return 100 * (sum(map(_cpu_seconds, processes)) - before) / _IDLE_FOR


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
