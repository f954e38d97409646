"""What the benchmarks share: a figure with its goal, the workloads as files, and a command's time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

APPORTION = Path(sys.executable).with_name("apportion")
MIB = 2**20


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    goal: float | None = None  # The most that it should be.


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: bytes


def run(*command: str | Path) -> Run:
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Run(seconds, usage.ru_maxrss * 1024, output.read())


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


def large(scale: float, case: str = "mixed") -> Path:
    return workload("large", f"--case={case}", f"--scale={scale}")
