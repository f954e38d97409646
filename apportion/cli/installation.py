"""What `up` and `token` share: opening a data folder, and setting it up on first use."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import click
import django
from django.core.management import call_command
from django.db import DatabaseError

from apportion import data_folder
from apportion.cli.inputs import printable

Command = TypeVar("Command", bound=Callable[..., Any])


def data_dir_option(command: Command) -> Command:
    return click.option(
        "--data-dir",
        type=click.Path(path_type=Path),
        default=data_folder.DEFAULT,
        envvar=data_folder.VARIABLE,
        metavar="DIR",
        show_default=True,
        help="Where the database and the secret key are kept.",
    )(command)


def open_lock(folder: Path, name: str) -> IO[str]:
    """Makes the data folder if need be."""
    os.umask(0o077)  # The database holds sessions, and the folder may be one that others can enter.
    try:
        return (data_folder.create(folder) / f"{name}.lock").open("a")
    except OSError as error:
        cause = "It is a file" if isinstance(error, FileExistsError) else error.strerror
        raise click.ClickException(printable(f"Cannot use {folder} as the data folder: {cause}.")) from None


def set_up(folder: Path) -> None:
    """Starts Django on this folder, with its database migrated. Child processes inherit the choice."""
    with open_lock(folder, "set-up") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.environ[data_folder.VARIABLE] = str(folder.resolve())
        os.environ["DJANGO_SETTINGS_MODULE"] = "apportion.settings"
        try:
            django.setup()
            call_command("migrate", verbosity=0)
            from clusters import services

            services.ensure_first_admin()
        except (OSError, DatabaseError) as error:
            raise click.ClickException(printable(f"Cannot set up the data in {folder}: {error}")) from None
