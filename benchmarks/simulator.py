"""All of `apportion simulate` on the seeded week."""

import json
from collections.abc import Iterator

from benchmarks.measuring import APPORTION, MIB, Figure, run, workload


def week(scale: float) -> Iterator[Figure]:
    played = run(APPORTION, "simulate", "-o", "json", "-f", workload("week", f"--scale={scale}"))
    result = json.loads(played.output)
    completed = sum(job["phase"] == "Completed" for job in result["jobs"])
    yield Figure(f"A week on 500 nodes, in which {completed:,} jobs complete", played.seconds, "s", 120)
    yield Figure("  its peak memory", played.peak_bytes / MIB, "MiB")
    yield Figure("  CPU utilisation", 100 * result["summary"]["utilisation"]["cpu"], "%")
    yield Figure("  jobs that had to wait", sum(job["started_s"] != job["submitted_s"] for job in result["jobs"]), "")
