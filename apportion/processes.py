"""Each kind of process, which `up` forks and `serve` runs alone. Django is set up by then."""

import gc
import os
import signal
import sys
import threading
import warnings
from typing import Any

from django.core.management import call_command
from django.urls import get_resolver
from setproctitle import getproctitle, setproctitle

RELEASE_WITHIN = 2.0


def web(socket: str, patience: int = 1) -> None:
    from gunicorn.app.base import BaseApplication

    from apportion.wsgi import application

    options = {
        "bind": f"fd://{socket}",
        "workers": 2,
        "threads": 6,
        "graceful_timeout": patience,
        "control_socket_disable": True,
        "on_starting": _share_our_log,
        "proc_name": "apportion web",
        "loglevel": "warning",
    }

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return application

    get_resolver().check()  # Imports the views once, before the workers are forked.
    gc.freeze()  # Or every few large pages, the collector would walk all that is imported.
    Server().run()


def _share_our_log(server: Any) -> None:
    """Gunicorn's `logconfig_dict` would also turn on its access log, where a path can hold a sign-in link's secret."""
    server.log.error_log.handlers.clear()
    server.log.error_log.propagate = True


def worker(queue: str | None = None) -> None:
    from celery.exceptions import SecurityWarning
    from celery.signals import worker_ready

    from apportion.celery import app

    warnings.simplefilter("ignore", SecurityWarning)  # About running as root, which is not the worker's choice.
    # A cycle is one transaction, so there is nothing to wait for, and Celery's own shutdown takes seconds.
    worker_ready.connect(lambda **_: _end_on_signals(), weak=False)
    title = getproctitle()  # Celery would put its own in place of this.
    worker_ready.connect(lambda **_: setproctitle(title), weak=False)
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    alone: dict[str, Any] = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    # Not through Celery's command line, whose imports take three times as long as the rest of this start.
    running = app.Worker(pool_cls="threads", concurrency=4, queues=queue, quiet=True, **alone)
    running.start()
    sys.exit(running.exitcode)


def previews() -> None:
    worker("previews")


def sync() -> None:
    _end_on_signals()
    gc.set_threshold(50_000)  # Or the collector would walk each page of a list many times while it is decoded.
    call_command("sync")


def _end_on_signals() -> None:
    """By a handler, since the first process of a container is not ended by a signal that has none."""
    from clusters import lease

    def end(*_: object) -> None:
        lease.leaving.set()
        # On a connection of its own, since the one that was interrupted may be half way through a query.
        releasing = threading.Thread(target=lease.release_own)
        releasing.start()
        releasing.join(RELEASE_WITHIN)
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)
