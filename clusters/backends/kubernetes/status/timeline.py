"""Derives a real job's timeline by comparing the mirror with its stored row, so a restart repeats no event."""

from collections.abc import Iterator, Mapping, Set
from itertools import filterfalse

from msgspec.structs import replace

from clusters.models import JobRow
from clusters.results import activity
from clusters.results.rows import Row
from scheduler_core.model.objects import ABORTED_PHASES, FINAL_PHASES, PodPhase
from scheduler_core.sandbox import Event, phase
from scheduler_core.sandbox.events import Standing, news, say_exit, say_requeue
from scheduler_core.sandbox.lifecycle import goes_on
from scheduler_core.workloads.workload import Workload

JUST_SUBMITTED = 10  # Seconds. An older job that is seen for the first time has its past read from timestamps.
_NEW: Row = {"state": JobRow.State.WAITING, "phase": "Pending", "allocated": {}, "pods": {}, "requeues": 0}


class Timeline:
    def __init__(self) -> None:
        self._unadmitted: dict[str, str] = {}  # The uids of Pending PodGroups, by job. Rows lack their phase.
        self._between_pods: set[str] = set()  # Their pods have ended, and their controller has yet to answer that.
        self._untold: set[str] = set()  # New jobs that have rows, and no event yet.

    def events(
        self, rows: Mapping[str, Row], jobs: Mapping[str, Workload], changed: Set[str], unowned: Set[str], now: int
    ) -> list[Event]:
        """The `unowned` jobs wait for their owners to be read. Until then nobody knows in which queue they are."""
        untold, self._untold = self._untold, {key for key in unowned if key in self._untold or key not in rows}
        found = [_deleted(key, rows[key], now) for key in sorted(filterfalse(jobs.__contains__, rows))]
        self._between_pods &= jobs.keys()
        admitted = self._follow_groups(jobs, changed)
        for key in sorted(((changed | untold) - self._untold) & jobs.keys()):
            job, row = jobs[key], None if key in untold else rows.get(key)
            if row and _is_of_a_namesake(row, job):
                found.append(_deleted(key, row, now))
                self._between_pods.discard(key)
                row = None
            if row is None and now - job.created > JUST_SUBMITTED:
                found += activity.past_events([job])
                continue
            if row is None:
                found.append(Event(job.created, key, job.queue, "Submitted", f"Submitted to queue {job.queue}."))
            changes = list(_changes(row or _NEW, job, *self._standings(row or _NEW, job), now))
            if job.group and not job.ownership and job.group.uid in admitted:
                changes.insert(0, ("Admitted", f"Admitted to queue {job.queue}."))
            found += [Event(max(now, job.created), key, job.queue, kind, message) for kind, message in changes]
        return found

    def _follow_groups(self, jobs: Mapping[str, Workload], changed: Set[str]) -> set[str]:
        """Gives the uids of the PodGroups that are no longer Pending."""
        before = {self._unadmitted.pop(key) for key in changed & self._unadmitted.keys()}
        groups = {key: jobs[key].group for key in changed & jobs.keys()}
        pending = {key: group.uid for key, group in groups.items() if group and group.phase == "Pending"}
        self._unadmitted |= pending
        return before.difference(pending.values())

    def _standings(self, row: Row, job: Workload) -> tuple[Standing, Standing]:
        was, after = row["phase"], Standing.of(job)
        before = Standing(
            started=row["state"] == JobRow.State.RUNNING or bool(row["allocated"]) or job.key in self._between_pods,
            suspended=row["state"] == JobRow.State.SUSPENDED and was not in ABORTED_PHASES,
            outcome=was if was in FINAL_PHASES and not job.job else None,
        )
        has_ended = job.pods and all(pod.finished and not pod.terminating for pod in job.pods)
        if before.started and has_ended and goes_on(job):
            self._between_pods.add(job.key)
            return before, replace(after, started=True)
        self._between_pods.discard(job.key)
        return before, after


def _is_of_a_namesake(row: Row, job: Workload) -> bool:
    if job.job:
        return bool(row["uid"] != job.job.uid)
    # Pods may come before their PodGroup or outlast it, and are the same job all along.
    if job.missing_group or row["reason"] == "PodGroupNotFound":
        return False
    return bool(row["uid"] != job.uid)


def _changes(row: Row, job: Workload, before: Standing, after: Standing, now: int) -> Iterator[tuple[str, str]]:
    failed = sorted((pod for pod in job.pods if pod.phase is PodPhase.FAILED), key=lambda pod: pod.finished_at or now)
    for pod in failed[row["pods"].get(PodPhase.FAILED, 0) :]:
        # Every pod that is evicted or deleted turns Failed on its way out, which is no news.
        if not pod.terminating:
            yield ("PodFailed", f"{pod.key} failed.") if pod.exit_code is None else say_exit(pod, now)
    if job.memo and job.memo.retry_at and job.memo.requeues > row["requeues"]:
        yield say_requeue(job.memo.requeues, job.memo.retry_at - now)
    if row["state"] != JobRow.State.FINISHED or phase(job) not in FINAL_PHASES:
        yield from news(before, after, job)
    if job.job and job.job.phase != row["phase"]:
        yield job.job.phase, "As the Job's status records."


def _deleted(key: str, row: Row, now: int) -> Event:
    return Event(now, key, row["queue"], "Deleted", "It is no longer in the cluster.")
