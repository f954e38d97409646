"""Keeps one real cluster's mirror equal to what its watches see. One sync at a time may, under a lease."""

import logging
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from itertools import chain, islice

from django.db import DatabaseError, connection
from django.utils import timezone
from msgspec.structs import replace

from clusters import lease, mirror
from clusters.backends.kubernetes.client.api import Client
from clusters.backends.kubernetes.client.resources import MIRRORED
from clusters.backends.kubernetes.sync.outside_edits import Witness
from clusters.backends.kubernetes.sync.reading import Reading
from clusters.backends.kubernetes.sync.watch import Fault, News, Watch
from clusters.mirror import Change
from clusters.models import Cluster
from scheduler_core.model.objects import Object, Pod, Queue

HEARTBEAT = 2.0
ROWS_IN_A_TRANSACTION = 5000
# The pause after a write doubles while changes keep coming, so that a burst is stored in few, large batches.
FIRST_REST, LONGEST_REST = 0.1, 0.5
RIVAL_REMEMBERED_FOR = 15 * 60
MOST_WARNINGS = 100

logger = logging.getLogger(__name__)


class Follower(threading.Thread):
    """It ends when it loses its lease or its cluster, or fails. A new one then starts from what is stored."""

    def __init__(self, cluster: Cluster, holder: str, stored: threading.Event) -> None:
        super().__init__(name=f"follow-{cluster.name}", daemon=True)
        self._source = cluster.kubeconfig, cluster.context
        self._ended = threading.Event()
        self._cluster, self._holder, self._stored = cluster, holder, stored
        self._arrived = threading.Event()
        client = Client(*self._source)
        self._watches = {kind: Watch(client, place, self._arrived, self._ended) for kind, place in MIRRORED.items()}
        self._reader, self._witness = mirror.Reader(), Witness()
        self._warnings: dict[tuple[type[Object], str], tuple[str, ...]] = {}
        self._rival, self._rival_seen = "", 0.0
        self._written_at = 0.0

    def run(self) -> None:
        try:
            for watch in self._watches.values():
                threading.Thread(target=watch.run, daemon=True).start()
            self._reader.catch_up(self._cluster)
            rest = FIRST_REST
            while True:
                rest = min(2 * rest, LONGEST_REST) if self._arrived.is_set() else FIRST_REST
                self._arrived.wait(HEARTBEAT)
                self._arrived.clear()
                self._flush({kind: watch.take() for kind, watch in self._watches.items()})
                if self._cluster.mirror_ready:
                    time.sleep(rest)
                else:
                    rest = FIRST_REST / 2
        except (lease.LeaseLost, Cluster.DoesNotExist):
            pass
        except DatabaseError as error:
            logger.warning("The mirror of cluster %s cannot be written: %s", self._cluster.name, error)
        finally:
            self._ended.set()
            connection.close()

    def _flush(self, news: dict[type[Object], News]) -> None:
        changes = [change for kind, seen in news.items() for change in self._changes(kind, seen)]
        alerts = list(_alerts({str(MIRRORED[kind]): seen.fault for kind, seen in news.items() if seen.fault}))
        if self._rival and time.monotonic() - self._rival_seen < RIVAL_REMEMBERED_FOR and self._cluster.schedules:
            alerts.append(self._rival)
        for alert in set(alerts).difference(self._cluster.sync_alerts):
            logger.error("Cluster %s: %s", self._cluster.name, alert)
        state = {
            "mirror_ready": all(seen.current for seen in news.values()),
            "sync_alerts": alerts,
            "sync_warnings": list(islice(chain.from_iterable(self._warnings.values()), MOST_WARNINGS)),
        }
        if any(seen.whole for seen in news.values()):
            while len(changes) > ROWS_IN_A_TRANSACTION:
                self._write(changes[:ROWS_IN_A_TRANSACTION], state | {"mirror_ready": False})
                del changes[:ROWS_IN_A_TRANSACTION]
        differs = any(getattr(self._cluster, field) != value for field, value in state.items())
        if changes or differs or time.monotonic() - self._written_at >= HEARTBEAT:
            self._write(changes, state)
            self._stored.set()

    def _changes(self, kind: type[Object], news: News) -> Iterator[Change]:
        known, readings = self._reader.snapshot[kind], news.readings
        if news.whole:
            troubled = (key for other, key in self._warnings if other is kind)
            readings = dict.fromkeys((*known, *troubled), Reading(None)) | readings
        for key, reading in readings.items():
            old, item, warnings, bound_by = known.get(key), reading.item, reading.warnings, reading.bound_by
            if kind is Queue:
                self._witness.see(key, old, reading)
            if warnings:
                self._warnings[kind, key] = tuple(warning.replace("\0", "\ufffd") for warning in warnings)
            else:
                self._warnings.pop((kind, key), None)
            # Look for binds by another scheduler only in watch events: a list also shows those from before we began.
            if isinstance(item, Pod) and item.node and bound_by != self._cluster.identity and not news.whole:
                was_unbound = isinstance(old, Pod) and old.uid == item.uid and not old.node
                if was_unbound or item.uid in news.unbound:
                    self._note_rival(item)
            if _matters(old, item):
                yield Change(kind, key, item)

    def _note_rival(self, pod: Pod) -> None:
        cluster = self._cluster
        if not (cluster.schedules and pod.scheduler_name in cluster.policy.scheduler_names):
            return
        if not self._rival or time.monotonic() - self._rival_seen >= RIVAL_REMEMBERED_FOR:
            self._rival = (
                f"Something else binds this scheduler's pods: it put {pod.key} on {pod.node}. Two schedulers can "
                "overfill nodes and split gangs. Stop the other one, or set this cluster to observe."
            )
        self._rival_seen = time.monotonic()

    def _write(self, changes: list[Change], state: dict[str, object]) -> None:
        cluster = self._cluster
        with mirror.locked(cluster):
            if cluster.sync_holder != self._holder or (cluster.kubeconfig, cluster.context) != self._source:
                raise lease.LeaseLost
            if changes or cluster.sync_warnings != state["sync_warnings"]:
                mirror.write(cluster, changes)
            self._witness.record(cluster)
            now = timezone.now()
            state = state | {"sync_expires": now + lease.TERM} | ({"synced_at": now} if state["mirror_ready"] else {})
            for field, value in state.items():
                setattr(cluster, field, value)
            cluster.save(update_fields=state)
        mirror.apply(self._reader.snapshot, changes)
        self._written_at = time.monotonic()


def _matters(old: Object | None, new: Object | None) -> bool:
    """Whether to store the change. A new resourceVersion alone matters only for an unbound pod: its bind quotes it."""
    if old is None or new is None or (isinstance(new, Pod) and not new.node):
        return old != new
    return old != replace(new, resource_version=old.resource_version)


def _alerts(faults: dict[str, Fault]) -> Iterator[str]:
    def named(status: int) -> str:
        return ", ".join(resource for resource, fault in faults.items() if fault.status == status)

    if forbidden := named(HTTPStatus.FORBIDDEN):
        yield f"Apportion lacks the right to list and watch these in all namespaces: {forbidden}."
    if missing := named(HTTPStatus.NOT_FOUND):
        yield f"The cluster has no definition of {missing}. Install Volcano's CustomResourceDefinitions."
    others = (fault for fault in faults.values() if fault.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND))
    yield from sorted({fault.message for fault in others})[:1]
