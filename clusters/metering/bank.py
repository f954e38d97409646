"""One cluster's meters in a worker's memory, of which only those that change are written."""

import hashlib
import json
from typing import NamedTuple

from clusters.metering import dials
from clusters.metering.dials import Dial, Figures, plus
from clusters.models import Meter, Reading
from clusters.upserts import upsert


class Subject(NamedTuple):
    """What a meter measures. A queue that moves has a new meter, so its past stays with the parent that it had."""

    path: tuple[str, ...]  # From the root down to the queue.
    namespace: str | None = None  # Given for the pods of one namespace, and None for the queue's share.
    leaf: bool = True


class Bank:
    def __init__(self, cluster_id: int) -> None:
        self._cluster_id = cluster_id
        self._dials: dict[Subject, Dial] = {}
        self._began: dict[Subject, int] = {}
        rows = Meter.objects.filter(cluster=cluster_id).values_list("path", "namespace", "leaf", "began", "dial")
        for path, namespace, leaf, began, dial in rows:
            subject = Subject(tuple(path), namespace, leaf)
            self._dials[subject], self._began[subject] = dials.decode(dial), began
        self._changed: dict[Subject, int] = {}  # With the time of the first change.
        self._ended: list[tuple[Subject, int, Dial, int]] = []

    def running(self) -> list[Subject]:
        return [subject for subject, dial in self._dials.items() if dial.rates]

    def rates(self, subject: Subject) -> Figures:
        return self._dials[subject].rates if subject in self._dials else {}

    def set_rates(self, subject: Subject, at: int, rates: Figures) -> None:
        if rates == self.rates(subject):
            return
        dial = self._end(subject, at)
        # News may be late. What it changes in the time that is already counted is put right in the totals.
        totals = plus(dial.at(at), rates, dial.since - at) if at < dial.since else dial.at(at)
        self._dials[subject] = Dial(max(at, dial.since), totals, rates)

    def add(self, subject: Subject, at: int, amounts: Figures) -> None:
        dial = self._end(subject, at)
        at = max(at, dial.since)
        self._dials[subject] = Dial(at, plus(dial.at(at), amounts), dial.rates)

    def store(self) -> None:
        ids = {subject: self._id(subject) for subject in self._changed}
        meters = []
        for subject, at in self._changed.items():
            dial, began = self._dials[subject], self._began.setdefault(subject, at)
            fixed = self._cluster_id, subject.path[-1], json.dumps(subject.path), subject.namespace, subject.leaf, began
            meters.append((ids[subject], *fixed, None if dial.rates else dial.since, dials.encode(dial)))
        columns = ("cluster_id", "queue", "path", "namespace", "leaf", "began", "stopped", "dial")
        upsert(Meter, ("id",), columns, meters)
        readings = [(ids[subject], until, expires, dials.encode(dial)) for subject, until, dial, expires in self._ended]
        upsert(Reading, ("meter_id", "until"), ("expires", "dial"), readings)
        self._changed, self._ended = {}, []

    def _end(self, subject: Subject, at: int) -> Dial:
        self._changed.setdefault(subject, at)
        dial = self._dials.get(subject) or Dial(at)
        if reading := dial.as_reading(at):
            self._ended.append((subject, at, *reading))
        return dial

    def _id(self, subject: Subject) -> int:
        digest = hashlib.sha256(dials.encode((self._cluster_id, *subject))).digest()
        return int.from_bytes(digest[:8], signed=True)
