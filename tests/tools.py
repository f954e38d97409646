"""The programs that `make tools` installs."""

import os
import socket
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[1] / ".tools" / "bin"


def require_tools(*names):
    """Skips the test if one is missing, or under CI fails it."""
    if missing := [name for name in names if not (TOOLS / name).exists()]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Needs {', '.join(missing)}: run `make tools`.")


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
