"""The demo's nodes, priority classes and queues."""

from scheduler_core.model.amounts import CPU, MEMORY, MILLI, Amounts
from scheduler_core.model.objects import Node, Object, PriorityClass, Queue
from scheduler_core.model.shapes import Taint

GPU = "nvidia.com/gpu"


def amounts(cpu: int = 0, gib: int = 0, gpu: int = 0) -> Amounts:
    given = {CPU: cpu * MILLI, MEMORY: gib << 30, GPU: gpu * MILLI}
    return {resource: amount for resource, amount in given.items() if amount}


def fixtures() -> list[Object]:
    gpu_only = (Taint(GPU, "NoSchedule"),)
    return [
        *(_node("cpu", number, amounts(32, 128)) for number in range(1, 9)),
        *(_node("gpu", number, amounts(32, 256, gpu=8), gpu_only) for number in range(1, 11)),
        PriorityClass(name="low", value=10),
        PriorityClass(name="normal", value=100, global_default=True),
        PriorityClass(name="urgent", value=1000),
        Queue(name="default"),
        Queue(name="research", weight=4),
        Queue(name="language", parent="research", weight=3),
        Queue(name="pretraining", parent="language"),
        Queue(name="fine-tuning", parent="language"),
        Queue(name="vision", parent="research", weight=2),
        Queue(name="speech", parent="research"),
        Queue(name="data", weight=3),
        Queue(name="etl", parent="data", weight=2, floor=amounts(64, 256)),
        Queue(name="analytics", parent="data", weight=2),
        Queue(name="reporting", parent="analytics", weight=2),
        Queue(name="ad-hoc", parent="analytics", capability=amounts(cpu=24)),
        Queue(name="product", weight=2),
        Queue(name="inference", parent="product", weight=2, guarantee=amounts(32, 256, gpu=8), reclaimable=False),
        Queue(name="recommendations", parent="product"),
        Queue(name="engineering"),
        Queue(name="ci", parent="engineering", weight=2, floor=amounts(16, 64)),
        Queue(name="notebooks", parent="engineering", capability=amounts(gpu=4)),
    ]


def _node(pool: str, number: int, allocatable: Amounts, taints: tuple[Taint, ...] = ()) -> Node:
    name = f"{pool}-{number:02}"
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": f"zone-{'abc'[number % 3]}", "pool": pool}
    return Node(name=name, labels=labels, allocatable=allocatable, max_pods=110, taints=taints)
