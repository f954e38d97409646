"""The two set-ups, and what can go wrong with each. Only processes that were started here get a signal.

A fault is a context manager, which mends on its way out what does not mend by itself. `faults` are in the order in
which they may overlap, and the first word of a name is the part that it hits.
"""

import os
import random
import resource
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count

import psycopg

from tests.installation import Installation, children, family, wait_for
from tests.kubernetes.deployment import DEPLOY

SETTINGS = ("--mode", "schedule", "--evictions", "on")


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def between(stop, start):
    stop()
    try:
        yield
    finally:
        start()


class Production:
    """deploy/, with two workers, on PostgreSQL and Redis."""

    def __init__(self, deployment, postgres, redis, proxy):
        self.site, self.ask, self._numbers, kube = deployment, postgres.ask, count(), deployment.kube
        self._proxy, self._database = proxy, postgres.url
        for rights in ("edit", "schedule"):
            kube.kubectl("apply", "-f", DEPLOY / "rbac" / f"{rights}.yaml")
        deployment.kubeconfig.write_text(deployment.kubeconfig.read_text().replace(kube.url, proxy.url))
        for role in ("web", "worker", "worker", "sync"):
            self._start(role)
        adding = ["cluster", "add", "default", "--kubeconfig", deployment.kubeconfig, *SETTINGS]
        deployment.token = deployment.execute(["token"], adding)[0]
        deployment.wait_until_up()
        self.faults = {
            f"{role} {state}": partial(fault, role)
            for role in ("worker", "sync", "web")
            for state, fault in (("killed", self._killed), ("frozen", self._frozen))
        } | {
            "Redis restarted": partial(between, redis.stop, redis.start),
            "PostgreSQL restarted": partial(between, postgres.stop, postgres.start),
            "kube-apiserver restarted": partial(between, partial(kube.stop, "kube-apiserver"), kube.start_serving),
        }

    @property
    def log(self):
        return "".join(path.read_text() for path in self.site.folder.glob("*.log"))

    @property
    def ended(self):
        return [name for name, process in self.site.processes.items() if process.poll() is not None]

    @contextmanager
    def frozen_with_the_lock(self):
        """Catches the worker inside a transaction, where it holds the row that its successor needs."""
        _, pids = self._at_work("worker")
        free = "SELECT 1 FROM clusters_cluster FOR SHARE SKIP LOCKED"
        with psycopg.connect(self._database, autocommit=True) as connection:

            def caught():
                send(pids, signal.SIGSTOP)
                # Sync takes the lock too, but not for so long.
                if not any(connection.execute(free).fetchall() or time.sleep(0.05) for _ in range(20)):
                    return True
                send(pids, signal.SIGCONT)
                return False

            wait_for(caught)
        try:
            yield
        finally:
            send(pids, signal.SIGCONT)

    def _start(self, role):
        self.site.start(role, f"{role}-{next(self._numbers)}")

    def _at_work(self, role):
        """Of the workers the one with the lease, and if possible in the middle of a gang."""
        ((holder,),) = self.ask("SELECT lease_holder FROM clusters_cluster")
        running = {name: process for name, process in self.site.processes.items() if name.startswith(role)}
        name = max(running, key=lambda name: f":{running[name].pid}:" in holder)
        pids = family(running[name].pid)
        if role == "worker":
            self._proxy.await_a_decision()
        return name, pids

    def _killed(self, role):
        name, pids = self._at_work(role)

        def kill():
            send(pids, signal.SIGKILL)
            self.site.processes.pop(name).wait()

        return between(kill, partial(self._start, role))

    def _frozen(self, role):
        _, pids = self._at_work(role)
        return between(partial(send, pids, signal.SIGSTOP), partial(send, pids, signal.SIGCONT))


class OneMachine:
    """`apportion up`, on SQLite."""

    def __init__(self, kube, folder, proxy, seed):
        kubeconfig = folder / "kubeconfig"
        kubeconfig.write_text(kube.kubeconfig.read_text().replace(kube.url, proxy.url))
        self._arguments, self._proxy = (folder / "data", "--kubeconfig", kubeconfig, *SETTINGS), proxy
        self._random = random.Random(seed)
        self.site = Installation(*self._arguments)
        self.site.wait_until_up()
        self._token = self.site.token
        self.faults = {
            "disk full": partial(between, partial(self._limit_files, 0), self._limit_files),
            "up killed": partial(between, self._kill, self._start),
            "up loses a process": partial(between, self._kill_a_child, lambda: None),
        }

    @property
    def log(self):
        return "".join(path.read_text() for path in self.site.data_dir.parent.glob("*.err"))

    @property
    def ended(self):
        return ["up"] if self.site.process.poll() is not None else []

    def ask(self, query):
        with closing(sqlite3.connect(self.site.data_dir / "apportion.sqlite3", timeout=30)) as connection:
            return connection.execute(query).fetchall()

    def _start(self):
        site = Installation(*self._arguments)
        site.url, site.token = self.site.url, self._token
        self.site = site
        site.wait_until_up()

    def _kill(self):
        """All of it or, as `kill -9` on its pid would, only the supervisor."""
        pids = family(self.site.process.pid)
        self._proxy.await_a_decision()
        send(self._random.choice((pids, pids[:1])), signal.SIGKILL)
        self.site.process.wait()

    def _kill_a_child(self):
        pid = self._random.choice(children(self.site.process.pid))
        self._proxy.await_a_decision()
        send([pid], signal.SIGKILL)

    def _limit_files(self, size=resource.RLIM_INFINITY):
        """With a limit of 0 every write to a file fails, the log's too, and that takes no privilege to arrange."""
        for pid in family(self.site.process.pid):
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
