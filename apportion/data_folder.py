"""The folder where an installation keeps its secret key and, by default, its database and its messages."""

import fcntl
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

VARIABLE = "APPORTION_DATA_DIR"
DEFAULT = ".apportion"
_USUAL_ADDRESS = "127.0.0.1:8000"


def create(folder: Path) -> Path:
    is_new = not folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_new:  # It is often made inside a checkout, and its secrets must not be committed.
        (folder / ".gitignore").write_text("*\n")
    return folder.resolve()


def note_address(folder: Path, address: str) -> None:
    with suppress(OSError):  # A full disk must not keep `up` from starting.
        (folder / "address").write_text(address)


def last_address(folder: Path) -> str:
    """Where `up` last served this folder."""
    path = folder / "address"
    return (path.read_text() if path.exists() else "") or _USUAL_ADDRESS


def is_served(folder: Path) -> bool:
    """Whether `up` runs on it now. If not, its last address may be another program's."""
    try:
        with (folder / "up.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def terminal_token(folder: Path) -> str:
    """The one that the terminal commands last made for themselves, if any."""
    path = folder / "terminal-token"
    return path.read_text(errors="replace") if path.exists() else ""


def keep_terminal_token(folder: Path, token: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:  # Only its owner can read it.
        draft.write(token)
    Path(draft.name).replace(folder / "terminal-token")


def secret_key(folder: Path) -> str:
    path = folder / "secret-key"
    if not path.exists():
        # Linked into place, so that processes which start together all read one whole key. Only its owner can read it.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            path.hardlink_to(draft.name)
    return path.read_text().strip()
