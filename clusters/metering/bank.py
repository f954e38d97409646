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
        self._labels: dict[Subject, tuple[object, ...]] = {}  # The columns that never change.
        rows = Meter.objects.filter(cluster=cluster_id).values_list("path", "namespace", "leaf", "began", "dial")
        for path, namespace, leaf, began, dial in rows:
            self._open(Subject(tuple(path), namespace, leaf), began, dials.decode(dial))
        self._changed: set[Subject] = set()
        self._readings: list[tuple[object, ...]] = []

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
        changed = ((self._labels[subject], self._dials[subject]) for subject in self._changed)
        meters = [(*label, None if dial.rates else dial.since, dials.encode(dial)) for label, dial in changed]
        labels = ("cluster_id", "queue", "path", "namespace", "leaf", "began")
        upsert(Meter, ("id",), (*labels, "stopped", "dial"), meters, fixed=labels)
        upsert(Reading, ("meter_id", "until"), ("expires", "dial"), self._readings)
        self._changed, self._readings = set(), []

    def _end(self, subject: Subject, at: int) -> Dial:
        if subject not in self._dials:
            self._open(subject, at, Dial(at))
        self._changed.add(subject)
        dial = self._dials[subject]
        if reading := dial.as_reading(at):
            kept, expires = reading
            self._readings.append((self._labels[subject][0], at, expires, dials.encode(kept)))
        return dial

    def _open(self, subject: Subject, began: int, dial: Dial) -> None:
        digest = hashlib.sha256(dials.encode((self._cluster_id, *subject))).digest()
        path, namespace, leaf = subject
        identity = int.from_bytes(digest[:8], signed=True), self._cluster_id
        self._labels[subject] = (*identity, path[-1], json.dumps(path), namespace, leaf, began)
        self._dials[subject] = dial
