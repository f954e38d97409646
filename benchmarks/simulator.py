"""All of `apportion simulate` on a week of real jobs, against the first release."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import real_week
from benchmarks.documents import Document, document
from benchmarks.large import NOW, VOLCANO, Resources, pod_spec, timestamp
from benchmarks.measuring import APPORTION, MIB, Figure, in_turn, released, scratch


def week(trace: Path, scale: float) -> Iterator[Figure]:
    """The medians of alternating runs. Below a scale of 1, it plays only the start of the week."""
    jobs, path = real_week.read(trace), Path(scratch().name, "week.json")
    items = list(_manifests([job for job in jobs if job.submitted <= scale * real_week.WEEK], jobs))
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    commands = [(*program, "simulate", "-o", "json", "-f", path) for program in ([APPORTION], released())]
    today, then = in_turn(*commands)
    completed = sum(job["phase"] == "Completed" for job in json.loads(today.output)["jobs"])
    yield Figure(f"A real week, in which {completed:,} jobs complete", today.seconds, "s")
    yield Figure("  the first release", then.seconds, "s")
    yield Figure("  against that", today.seconds / then.seconds, "x", 0.2)
    yield Figure("  its peak memory", today.peak_bytes / MIB, "MiB")


def _manifests(played: list[real_week.Job], whole_week: list[real_week.Job]) -> Iterator[Document]:
    """Not as a trace, which the first release cannot read."""
    weights = real_week.nodes_by_team(whole_week)
    room = {"cpu": "96", "memory": "768Gi", real_week.GPU: str(real_week.GPUS_ON_A_NODE)}
    for number in range(sum(weights.values())):
        yield document("v1", "Node", f"n{number:03}", {}) | {"status": {"allocatable": room}}
    for team, weight in weights.items():
        yield document(VOLCANO, "Queue", team, {"weight": weight})
    for job in played:
        created, each = timestamp(NOW - real_week.START - job.submitted), min(job.gpus, real_week.GPUS_ON_A_NODE)
        timing, member = {"apportion/run-time": f"{job.run_time}s"}, {"scheduling.k8s.io/group-name": job.name}
        group, pod = {"queue": job.team, "minMember": job.width}, pod_spec(Resources(8 * each, 64 * each, each))
        yield document(VOLCANO, "PodGroup", job.name, group, creationTimestamp=created, annotations=timing)
        for number in range(job.width):
            yield document("v1", "Pod", f"{job.name}-{number}", pod, creationTimestamp=created, annotations=member)
