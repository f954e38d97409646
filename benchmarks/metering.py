"""What history and usage add to a cycle, and what a year of them weighs: `python -m benchmarks.metering`."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import click

from apportion.cli.installation import set_up
from benchmarks.large import NOW
from benchmarks.measuring import MIB, Figure, large, scratch
from scheduler_core import manifests
from scheduler_core.model.objects import Pod, PodGroup
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule

CHANGED_PODS = 100


def measure(scale: float) -> Iterator[Figure]:
    """The worst case: at every step that is kept, every queue's figures have changed."""
    os.environ.pop("DATABASE_URL", None)
    set_up(folder := Path(scratch().name, "metering"))
    from django.db import connection, transaction  # These need Django.

    from clusters.metering.history import history
    from clusters.metering.recorder import Moment, Recorder
    from clusters.metering.totals import DAY, TIERS
    from clusters.metering.usage import usage
    from clusters.mirror import Change
    from clusters.models import Cluster, Reading

    snapshot = Snapshot(manifests.read(large(scale).read_bytes(), "large").objects)
    plan = schedule(snapshot, NOW)
    plans = cycle([plan, replace(plan, queues=[replace(queue, demand=plan.pool) for queue in plan.queues])])
    running = list(islice((pod for pod in snapshot[Pod].values() if pod.node), CHANGED_PODS))
    changes = cycle([[Change(Pod, pod.key, pod if back else None) for pod in running] for back in (False, True)])
    times = sorted({at for tier in TIERS for at in range(NOW, NOW - tier.reach, -tier.step)})
    cluster = Cluster.objects.create(name="metered", clock=times[0])
    recorder = Recorder(cluster)

    def record(moment: Moment) -> float:
        return _cpu_time(transaction.atomic()(lambda: recorder.record(cluster, [moment], [])))

    recorder.notice(snapshot, {kind.__name__: set(snapshot[kind]) for kind in (Pod, PodGroup)})
    yield Figure("Metering in a worker's first cycle", record(Moment(times[0], plan)), "ms")
    yield Figure(f"  after {CHANGED_PODS} pods change", record(Moment(times[0], replace(plan), next(changes))), "ms")
    spent = [record(Moment(at, next(plans), next(changes))) for at in times[1:]]
    yield Figure(f"  and the figures of all {len(plan.queues):,} queues", sum(spent) / len(spent), "ms")

    cluster.clock = NOW
    connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
    size = sum(path.stat().st_size for path in folder.glob("*.sqlite3"))
    yield Figure(f"All that is kept of them: {Reading.objects.count():,} readings", size / MIB, "MiB")
    yield Figure("A month of one queue's history", _cpu_time(lambda: history(cluster, "leaf-0", 30 * DAY)), "ms")
    yield Figure("A year of usage", _cpu_time(lambda: usage(cluster, "root", "queue", NOW - 365 * DAY)), "ms")


def _cpu_time(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return 1000 * (time.process_time() - began)


@click.command()
@click.option("--scale", default=1.0, show_default=True)
def main(scale: float) -> None:
    for figure in measure(scale):
        click.echo(f"{figure.name:<66}{figure.value:>9,.1f} {figure.unit}")


if __name__ == "__main__":
    main()
