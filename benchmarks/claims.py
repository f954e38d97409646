"""One cycle on GPUs that are asked for through resource claims, against the same cluster with `nvidia.com/gpu`."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.documents import GPU, Document, document
from benchmarks.large_devices import API, claim_spec, device_class, slice_of
from benchmarks.measuring import Figure, run, workload

MEMORY = (24, 40, 80, 141)  # GiB, by model.
COUNTS = (1, 2, 3, 4, 8)
KINDS = [(least, count) for least in MEMORY for count in COUNTS]
_PLAN_IN_PROCESSOR_TIME = """
import time
time.perf_counter = time.process_time
from apportion.cli import main
main()
"""


def _node(number: int, *, claims: bool) -> Iterator[Document]:
    name, memory = f"node-{number:04}", MEMORY[number % len(MEMORY)]
    room = {"cpu": "96", "memory": "1Ti", "pods": "110"} | ({} if claims else {GPU: "8"})
    yield document("v1", "Node", name, {}, labels={"gpu-memory": str(memory)}) | {"status": {"allocatable": room}}
    if claims:
        yield slice_of(name, 8, memory)


def _pod(number: int, *, claims: bool) -> Iterator[Document]:
    name, (least, count) = f"pod-{number:04}", KINDS[number % len(KINDS)]
    requests = {"cpu": "4", "memory": "16Gi"} | ({} if claims else {GPU: str(count)})
    spec: Document = {"schedulerName": "volcano", "containers": [{"name": "main", "resources": {"limits": requests}}]}
    if claims:
        yield document(API, "ResourceClaim", name, claim_spec(count, least))
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    else:
        term = {"matchExpressions": [{"key": "gpu-memory", "operator": "Gt", "values": [str(least - 1)]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    yield document("v1", "Pod", name, spec, annotations={"scheduling.volcano.sh/queue-name": f"team-{number % 7}"})


def cluster(scale: float, *, claims: bool) -> Iterator[Document]:
    if claims:
        yield device_class()
    yield from (document("scheduling.volcano.sh/v1beta1", "Queue", f"team-{n}", {"weight": 1}) for n in range(7))
    yield from (item for number in range(round(1000 * scale)) for item in _node(number, claims=claims))
    yield from (item for number in range(round(2000 * scale)) for item in _pod(number, claims=claims))


def figures(scale: float) -> Iterator[Figure]:
    """The median of five runs of `apportion plan` each, taken in turn, in processor time."""
    files = {case: workload("claims", f"--case={case}", f"--scale={scale}") for case in ("counted", "claims")}
    runs = [{case: _plan(path) for case, path in files.items()} for _ in range(5)]
    cycle, whole = {}, {}
    for case, words in (("counted", GPU), ("claims", "claims")):
        wholes, cycles, bound = zip(*(own[case] for own in runs), strict=True)
        cycle[case], whole[case] = statistics.median(cycles), statistics.median(wholes)
        yield Figure(f"With {words}: a cycle that binds {bound[0]:,} pods", cycle[case], "s")
        yield Figure("  the whole command", whole[case], "s")
    yield Figure("The cycle with claims, against the other", cycle["claims"] / cycle["counted"], "x", 2)
    yield Figure("The whole command, likewise", whole["claims"] / whole["counted"], "x", 2)


def _plan(path: Path) -> tuple[float, float, int]:
    """The seconds of the whole command and of its cycle, and the pods that it binds."""
    seconds, _, output = run(sys.executable, "-c", _PLAN_IN_PROCESSOR_TIME, "plan", "-f", path, "-o", "json")
    plan = json.loads(output)
    return seconds, plan["timing"]["cycle_s"], len(plan["bindings"])


@click.command(help=f"Writes a cluster as JSON. {__doc__}")
@click.option("--case", type=click.Choice(["claims", "counted"]), default="claims", show_default=True)
@click.option("--scale", default=1.0, show_default=True)
def main(case: str, scale: float) -> None:
    json.dump({"apiVersion": "v1", "kind": "List", "items": list(cluster(scale, claims=case == "claims"))}, sys.stdout)


if __name__ == "__main__":
    main()
