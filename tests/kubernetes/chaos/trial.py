"""Deals faults to a target in rounds, while jobs arrive and an operator edits, and then checks what is left."""

import http.client
import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count

import msgspec
import urllib3
from msgspec.structs import replace

from clusters.backends.kubernetes.client.resources import WATCHED
from clusters.backends.kubernetes.sync.reading import read
from scheduler_core.model.objects import AnyObject
from tests.kubernetes import world
from tests.kubernetes.chaos.proxy import DROP
from tests.kubernetes.chaos.terms import BRIEF, EDITS, LONGEST_RUN, SAFE, in_use

RESUMES_WITHIN = 30
MOST_AT_ONCE = 6
# Seconds. The longest outlasts a lease, so that a frozen process wakes to find itself replaced.
LENGTHS = (0.5, 1, 1, 2, 2, 3, 12)
CLAIM_LASTS = 60  # For so long after a job last waited, an eviction that was decided for it may still be on its way.
_OUTAGES = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, AssertionError)


class Trial:
    def __init__(self, target, tenants, proxy, seed):
        self._target, self._tenants, self._proxy, self._random = target, tenants, proxy, random.Random(seed)
        self._kube, self._numbers = tenants.kube, count()
        self._faults = {
            "node removed": tenants.without_a_node,
            "pods made again": tenants.with_pods_remade,
            "replies dropped": partial(proxy.spoiling, DROP),
            **{f"{status} injected": partial(proxy.spoiling, status) for status in (409, 429, 500)},
            **target.faults,
        }
        self._dealt, self._resumed_after, self._acknowledged = Counter(), [], {}

    def run(self, faults, lasting=None):
        """With no number, each kind comes once, and briefly. Scheduling must resume while a `lasting` one lasts."""
        tenants, lengths = self._tenants, LENGTHS if faults else (1,)
        with _repeating(tenants.turn, 0.25):
            self._probe("the start")
            if lasting:
                with lasting():
                    print(f"It resumed {self._probe(lasting.__name__):.1f} s into {lasting.__name__}.")
            began = time.monotonic()
            with _repeating(self._edit, 2):
                for names in self._rounds(faults or len(self._faults)):
                    with ExitStack() as mending:
                        for name in names:
                            mending.enter_context(self._faults[name]())
                        time.sleep(self._random.choice(lengths))
                    self._target.site.wait_until_up()
                    self._dealt.update(names)
                    self._resumed_after.append(self._probe(", ".join(names)))
                    print(f"{self._dealt.total():4} {self._resumed_after[-1]:4.1f} s after {', '.join(names)}")
                    assert not tenants.problems, tenants.problems[0]
                    assert not self._target.ended, "A process has ended by itself."
            self._took, tenants.busy = time.monotonic() - began, False
            _eventually(self._unsettled)
        assert not tenants.problems, tenants.problems[0]
        for alarm in ("Something else binds", "A plan was dropped", "is set aside"):
            assert alarm not in self._target.log
        print(self._summary())
        assert tenants.native_binds, "No batch/v1 Job ran."
        ran = in_use(tenants.jobs.values())
        assert all(ran.values() if faults >= 100 else list(ran.values())[:2]), f"Some feature was not in use: {ran}."
        assert tenants.devices.allocated, "No claim was allocated."
        assert tenants.visitors.placed, "kube-scheduler placed no pod."
        assert len(tenants.losses) >= faults // 10, "Too few pods were evicted for this run to say much about that."

    def _rounds(self, faults):
        """Each kind comes about equally often, and no two of a round hit the same part."""
        while left := faults - self._dealt.total():
            deck, hand = self._random.sample(list(self._faults), len(self._faults)), {}
            for name in sorted(deck, key=self._dealt.__getitem__):
                if len(hand) < min(left, MOST_AT_ONCE) and self._dealt[name] < faults / len(deck):
                    hand.setdefault(name.split()[0], name)
            yield [name for name in self._faults if name in hand.values()]

    def _probe(self, after):
        """How long a pod that fits anywhere waits."""
        name, began = f"probe-{next(self._numbers)}", time.monotonic()
        self._kube.create(world.pod(name, "probes", cpu=0))
        while "nodeName" not in self._kube.get("Pod", name)["spec"]:
            assert time.monotonic() - began < RESUMES_WITHIN, f"Scheduling did not resume after {after}."
            time.sleep(0.2)
        self._kube.delete("Pod", name)
        return time.monotonic() - began

    def _edit(self):
        """Each has a queue of its own, so that no later edit hides a lost one."""
        name, path = f"edit-{next(self._numbers)}", "/api/v1/clusters/default/queues/"
        if self._target.site.request("POST", path, {"name": name, "parent": EDITS, "weight": 2})[0] == 201:
            self._acknowledged[name] = ("create",)
            if self._target.site.request("PATCH", f"{path}{name}/", {"weight": 3})[0] == 200:
                self._acknowledged[name] = ("create", "edit")

    def _unsettled(self):
        for name in self._tenants.in_part:
            story = [row["message"] for row in self._all("events/?") if row["job"].endswith(f"/{name}")]
            yield f"{name} is left in part. Its events, the latest first: {story}"
        yield from self._lost_edits()
        yield from self._wrongful_evictions()
        yield from self._differences_in_the_mirror()

    def _lost_edits(self):
        live, shown = self._kube.list("Queue"), {row["name"]: row["weight"] for row in self._all("queues/?")}
        audited = {(row["target"], row["action"]) for row in self._all("audit/?actor=admin&")}
        for name, actions in self._acknowledged.items():
            weights = {live.get(name, {}).get("spec", {}).get("weight"), shown.get(name)}
            if not weights <= ({3} if "edit" in actions else {2, 3}) or {(name, act) for act in actions} - audited:
                yield f"An acknowledged edit of {name} is lost, or not audited: its weight is {weights}."

    def _wrongful_evictions(self):
        tenants, ledger, said = self._tenants, defaultdict(list), defaultdict(list)
        for row in self._all("evictions/?"):
            ledger[row["pod"].partition("/")[2]].append(row)
        for row in self._all("events/?type=Evicted&"):
            said[row["pod"].partition("/")[2]].append(row["message"])
        for name in {*tenants.losses, *said}:
            losses = list(tenants.losses.get(name, {}).values())
            if not len(losses) <= len(said[name]) <= len(tenants.binds[name]):
                yield f"{name} ran {len(tenants.binds[name])} times, was evicted {len(losses)}, and has {said[name]}."
            released = any("could not be bound" in message for message in said[name])
            for loss in () if any("has also given out" in message for message in said[name]) else losses:
                if not (released and loss.was_in_part) and not any(self._is_cause(row, loss) for row in ledger[name]):
                    yield f"{name} was evicted without cause: {said[name]}."

    def _is_cause(self, row, loss):
        if row["reason"] == "max_run_time":
            return loss.job.queue == BRIEF and loss.at - loss.job.terms.submitted > LONGEST_RUN - 1
        victim, winner = loss.job, self._tenants.jobs[row["for"].partition("/")[2]]
        waited = any(-1 <= loss.at - at <= CLAIM_LASTS for at in winner.waited_at)
        if victim.terms.protected or not waited:
            return False
        if row["reason"] == "reclaimed" and winner.spec and not victim.spec:  # A guest beside idle devices.
            return True
        if row["reason"] == "moved":  # A job of any leaf may be, even of the winner's own.
            return True
        if victim.queue == SAFE:
            return False
        if row["reason"] == "preempted":
            if victim.queue == "a" and winner.terms.user != victim.terms.user:  # Its users take turns.
                return False
            return winner.queue == victim.queue and winner.urgent > victim.urgent
        return winner.queue != victim.queue

    def _differences_in_the_mirror(self):
        theirs = "body IS NOT NULL AND kind NOT IN ('JobMemo', 'QueueMemo')"
        rows = self._target.ask(f"SELECT body FROM clusters_mirroredobject WHERE {theirs}")
        mirrored = _comparable(msgspec.json.decode(body, type=AnyObject) for (body,) in rows)
        listed = ((place, self._kube.call("GET", place.collection())["items"]) for place in WATCHED)
        live = _comparable(read(place, item).item for place, items in listed for item in items)
        for key in mirrored.keys() | live.keys():
            if mirrored.get(key) != live.get(key):
                yield f"The mirror has {mirrored.get(key)}, and the cluster {live.get(key)}."
        if self._target.ask("SELECT 1 FROM clusters_storedintent"):
            yield "A bind or an eviction is still under way."

    def _all(self, query):
        rows = []
        while page := self._target.site.get(f"default/{query}limit=1000&offset={len(rows)}")["results"]:
            rows += page
        return rows

    def _summary(self):
        tenants = self._tenants
        return json.dumps(
            {
                "faults": self._dealt.total(),
                "by kind": self._dealt,
                "calls spoilt, by status": self._proxy.spoilt,
                "jobs": len(tenants.jobs),
                "binds": sum(map(len, tenants.binds.values())),
                "binds for batch/v1 Jobs": tenants.native_binds,
                "jobs that ran": in_use(tenants.jobs.values()),
                "claims allocated": len(tenants.devices.allocated),
                "binds by kube-scheduler": tenants.visitors.placed,
                "of those, turned away by a full node": tenants.visitors.turned_away,
                "evictions": sum(map(len, tenants.losses.values())),
                "evictions by reason": Counter(row["reason"] for row in self._all("evictions/?")),
                "seconds for a fault": round(self._took / self._dealt.total(), 1),
                "acknowledged edits": sum(map(len, self._acknowledged.values())),
                "longest wait to resume, in seconds": round(max(self._resumed_after), 1),
            },
            indent=2,
        )


@contextmanager
def _repeating(deed, pause):
    stop, failures = threading.Event(), []

    def repeat():
        try:
            while not stop.wait(pause):
                with suppress(*_OUTAGES):
                    deed()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


def _eventually(faults_of):
    deadline = time.monotonic() + 2 * RESUMES_WITHIN
    while True:
        try:
            found = list(faults_of())
        except OSError as error:  # The web server may still be starting.
            found = [str(error)]
        if not found:
            return
        assert time.monotonic() < deadline, "\n".join(found)
        time.sleep(1)


def _comparable(objects):
    """The mirror skips a version in which nothing else has changed."""
    return {(type(item), item.key): replace(item, resource_version="") for item in objects}
