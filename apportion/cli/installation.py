"""What the commands of an installation share: its data folder, its set-up on first use, and its port."""

import fcntl
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import click
import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from apportion import data_folder
from apportion.cli.output import BadInput, printable
from scheduler_core.memory import collector_paused, keep_until_exit

Command = TypeVar("Command", bound=Callable[..., Any])

# Those that are setting up hold the advisory lock, or wait for it.
_PAST_SET_UP = """
    SELECT DISTINCT host(client_addr) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
        AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND pid IS NOT NULL)
"""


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


@collector_paused()
def set_up(folder: Path, *, wait_for_others: int | None = None) -> None:
    """Starts Django on this folder, with its database migrated. Child processes inherit the choice."""
    with opened(folder), _alone_in_the_database():
        from clusters import services

        # Even with nothing to do, `migrate` is slow, and the others wait their turn.
        if pending_migrations():
            if wait_for_others is not None and connection.vendor == "postgresql":
                _wait_for_others(wait_for_others)
            call_command("migrate", verbosity=0)
        services.ensure_first_admin()
    keep_until_exit()  # All that was imported.


@contextmanager
def opened(folder: Path) -> Iterator[None]:
    """Starts Django on this folder, and words what goes wrong with its settings or its database."""
    with open_lock(folder, "set-up") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.environ[data_folder.VARIABLE] = str(folder.resolve())
        os.environ["DJANGO_SETTINGS_MODULE"] = "apportion.settings"
        try:
            django.setup()
            logging.captureWarnings(True)
            yield
        except ImproperlyConfigured as error:
            raise BadInput(str(error)) from None
        except (OSError, DatabaseError) as error:
            place = "the database of DATABASE_URL" if os.environ.get("DATABASE_URL") else f"the data in {folder}"
            raise click.ClickException(printable(f"Cannot set up {place}: {' '.join(str(error).split())}")) from None


def pending_migrations() -> list[str]:
    executor = MigrationExecutor(connection)
    unknown = executor.loader.applied_migrations.keys() - executor.loader.disk_migrations.keys()
    if any(app == "clusters" for app, _ in unknown):
        raise DatabaseError("a later version of Apportion has migrated it. Upgrade, or restore a back-up.")
    return [str(migration) for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes())]


def _wait_for_others(seconds: int) -> None:
    """Whoever is past its set-up while migrations are pending runs an earlier version, and expects the old tables."""
    deadline, told = time.monotonic() + seconds, False
    while others := [address or "this machine" for (address,) in connection.cursor().execute(_PAST_SET_UP)]:
        standing = f"An earlier version of Apportion is connected, from {', '.join(others)}."
        if time.monotonic() >= deadline:
            raise click.ClickException(f"{standing} Nothing was migrated: stop it first.")
        if not told:
            click.echo(f"{standing} Waiting for it to stop.", err=True)
        told = True
        time.sleep(0.5)


@contextmanager
def _alone_in_the_database() -> Iterator[None]:
    """Processes that start together on several machines share no file to lock."""
    try:
        if connection.vendor == "postgresql":
            connection.cursor().execute("SELECT pg_advisory_lock(hashtext('apportion set-up'))")
        yield
    finally:
        connection.close()  # Ends the lock, and leaves nothing for a forked child to share.


def listen(host: str, port: int) -> socket.socket:
    """Here and not in the web server, so that a refusal comes early and the port is held while that restarts."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise click.ClickException(
            printable(f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host.")
        ) from None
