"""A cluster as a whole: its making, its clock and its policy."""

import logging
import time
from collections.abc import Iterable

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from clusters import mirror
from clusters.access import Access, Actor
from clusters.audit import audit
from clusters.errors import Declared
from clusters.metering.recorder import Moment, Recorder
from clusters.models import Cluster
from clusters.replays.keeper import Keeper, Sighting
from clusters.results import activity, edits
from clusters.services.editing import wake
from clusters.watchdog import Overrun, Watchdog
from scheduler_core.manifests.values import parse_duration, parse_pool_order
from scheduler_core.memory import collector_paused
from scheduler_core.model.objects import AnyObject, Pod, Queue
from scheduler_core.model.plan import Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import demo
from scheduler_core.sandbox.store import family_of
from scheduler_core.sandbox.updates import stamped
from scheduler_core.scheduler import Scheduler
from scheduler_core.workloads.grouping import workloads
from scheduler_core.workloads.index import WorkloadIndex

MAX_SPEED = 600

logger = logging.getLogger(__name__)


@collector_paused()
@transaction.atomic
def create_sandbox(name: str, objects: Iterable[AnyObject], now: int, *, evictions: bool = True) -> Cluster:
    """For the command line. Its clock starts at `now`."""
    cluster, snapshot = _new_sandbox(name, now, evictions), Snapshot(objects)
    # With no uid, a job counts as just submitted. One that runs already has a past.
    running = {family_of(pod) for pod in snapshot[Pod].values() if pod.node} - {None}
    for item in [item for item in snapshot if not item.uid and family_of(item) in running]:
        snapshot.put(stamped(item, now))
    _fill(cluster, snapshot)
    activity.record(cluster, activity.past_events(workloads(snapshot, cluster.policy).values()))
    return cluster


@transaction.atomic
def create_demo(name: str, *, evictions: bool = True) -> Cluster:
    """For the command line. The demo starts with some history."""
    cluster = _new_sandbox(name, int(time.time()), evictions, is_demo=True)
    moments, sightings, seen = [], list[Sighting](), WorkloadIndex(Snapshot(), cluster.policy)
    engine = Scheduler()

    def schedule_and_note(snapshot: Snapshot, now: int, policy: SchedulerSettings) -> Plan:
        plan = engine(snapshot, now, policy)
        changes = seen.follow(snapshot)
        sightings.append((now, {job.key: seen.jobs.get(job.key) for job in changes.outdated + changes.fresh}))
        differences = ((old or new, new) for old, new in changes.differences)
        moments.append(
            Moment(now, plan, [mirror.Change(type(item), item.key, new) for item, new in differences if item])
        )
        return plan

    try:
        sandbox = Watchdog().run(lambda: demo.start(cluster.now, cluster.policy, schedule_and_note))
    except Overrun:
        logger.exception("The demo starts with no history, because a cycle of that did not end.")
        _fill(cluster, Snapshot(demo.fixtures()))
        return cluster
    _fill(cluster, sandbox.snapshot)
    past = sandbox.drain()
    activity.record(cluster, past.events, past.evictions)
    Recorder(cluster, since=moments[0].at).record(cluster, moments, past.events)
    Keeper(cluster).record(cluster, moments[0].at, sightings)
    cluster.save(update_fields=["last_metered_eviction", "past_since"])
    return cluster


def set_clock(cluster: Cluster, *, actor: Actor, paused: bool | None = None, speed: int | None = None) -> None:
    Access(actor, cluster).require_admin("change the clock")
    if cluster.real:
        raise ValidationError("Only a sandbox has a clock of its own.")
    if speed is not None and not 1 <= speed <= MAX_SPEED:
        raise ValidationError({"speed": f"The speed must be from 1 to {MAX_SPEED}."})
    with mirror.locked(cluster):
        before = {"paused": cluster.paused, "speed": cluster.speed}
        after = {"paused": cluster.paused if paused is None else paused, "speed": speed or cluster.speed}
        if after != before:
            # The time since the last cycle must not be counted at the new speed.
            change_settings(cluster, ticked_at=timezone.now(), **after)
            audit(actor, cluster, "edit", "Cluster", cluster.name, before, after)


def set_evictions(cluster: Cluster, on: bool, *, actor: Actor | None) -> None:
    """With no actor, it is for the command line."""
    if actor:
        Access(actor, cluster).require_admin("turn evictions on or off")
    with mirror.locked(cluster):
        if cluster.policy.evictions != on:
            require_undeclared(cluster, ["evictions"])
            policy = msgspec.structs.replace(cluster.policy, evictions=on)
            change_settings(cluster, stored_policy=msgspec.to_builtins(policy))
            audit(actor, cluster, "edit", "Cluster", cluster.name, {"evictions": not on}, {"evictions": on})


def set_policy(
    cluster: Cluster,
    *,
    actor: Actor,
    half_life: str | None = None,
    moves: bool | None = None,
    pool_order: str | None = None,
) -> None:
    """Text is as it was typed. What is left out stays."""
    Access(actor, cluster).require_admin("change a cluster's settings")
    wanted: dict[str, object] = {"moves": moves}
    for field, text, parse in (("half_life", half_life, parse_duration), ("pool_order", pool_order, parse_pool_order)):
        try:
            wanted[field] = None if text is None else parse(text)
        except ValueError as error:
            raise ValidationError({field: str(error)}) from None
    with mirror.locked(cluster):
        policy = cluster.policy
        if after := {field: value for field, value in wanted.items() if value not in (None, getattr(policy, field))}:
            require_undeclared(cluster, after)
            change_settings(cluster, stored_policy=msgspec.to_builtins(msgspec.structs.replace(policy, **after)))
            before = {field: getattr(policy, field) for field in after}
            audit(actor, cluster, "edit", "Cluster", cluster.name, before, after)


def pause_scheduling(cluster: Cluster, paused: bool, *, actor: Actor) -> None:
    """Stops or resumes admissions, binds and evictions. A gang that is half bound or half evicted is finished."""
    Access(actor, cluster).require_admin("pause or resume scheduling")
    with mirror.locked(cluster):
        if not cluster.schedules:
            raise ValidationError("Only a cluster in schedule mode can have its scheduling paused.")
        if cluster.paused != paused:
            change_settings(cluster, paused=paused)
            audit(actor, cluster, "edit", "Cluster", cluster.name, {"paused": not paused}, {"paused": paused})


def require_undeclared(cluster: Cluster, settings: Iterable[str]) -> None:
    for setting in settings:
        if setting in cluster.declared:
            raise Declared(f"The setting {setting.replace('_', '-')} of cluster {cluster.name}")


def _new_sandbox(name: str, now: int, evictions: bool, is_demo: bool = False) -> Cluster:
    policy = msgspec.to_builtins(SchedulerSettings(evictions=evictions))
    cluster = Cluster.objects.create(name=name, clock=now, stored_policy=policy, demo=is_demo)
    audit(None, cluster, "create", "Cluster", name)
    return cluster


def _fill(cluster: Cluster, snapshot: Snapshot) -> None:
    mirror.write(cluster, (mirror.Change(type(item), item.key, item) for item in snapshot))
    edits.show_queues(cluster, snapshot[Queue])


def change_settings(cluster: Cluster, **settings: object) -> None:
    Cluster.objects.filter(pk=cluster.pk).update(**settings)
    cluster.refresh_from_db()
    mirror.write(cluster)
    wake(cluster)
