"""Splits what a job asks for into pods that the nodes can hold."""

from collections import Counter
from collections.abc import Iterable

from scheduler_core.model.amounts import CPU, MILLI, is_bytes
from scheduler_core.model.objects import Node
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Shape, Toleration

Requests = tuple[tuple[str, int], ...]


class Splitter:
    def __init__(self, nodes: Iterable[Node], policy: SchedulerSettings) -> None:
        self._nodes = [
            node
            for node in nodes
            if node.ready and not node.cordoned and policy.node_selector.items() <= node.labels.items()
        ]
        self._tainted = {taint.key for node in self._nodes for taint in node.taints}

    def width(self, requests: Requests) -> int:
        """The fewest equal pods that the nodes can hold all at once. If there is no such number, that one node can."""
        rooms = Counter(
            tuple(node.allocatable.get(resource, 0) for resource, _ in requests)
            for node in self._nodes
            if all(taint.effect == "PreferNoSchedule" or taint.key in dict(requests) for taint in node.taints)
        )
        rooms = Counter({room: count for room, count in rooms.items() if all(room)})
        if not requests or not rooms:
            return 1

        def fewest(room: tuple[int, ...]) -> int:
            return max(-(-amount // most) for (_, amount), most in zip(requests, room, strict=True))

        def holds(width: int) -> bool:
            largest = [_part(resource, amount, width, 0) for resource, amount in requests]
            return width <= sum(count * min(map(int.__floordiv__, room, largest)) for room, count in rooms.items())

        widths = sorted(set(map(fewest, rooms)))
        return next(filter(holds, widths), widths[0])

    def shapes(self, requests: Requests, width: int) -> list[Shape]:
        # As with Kubernetes' ExtendedResourceToleration, a job that asks for GPUs may use the nodes kept for those.
        tolerations = tuple(Toleration(name, "Exists") for name, _ in requests if name in self._tainted)
        parts = ([(name, _part(name, amount, width, index)) for name, amount in requests] for index in range(width))
        return [Shape(tuple(pair for pair in part if pair[1]), tolerations=tolerations) for part in parts]


def _part(resource: str, amount: int, width: int, index: int) -> int:
    """Devices stay whole. The first pods take what does not divide."""
    unit = 1 if resource == CPU or is_bytes(resource) or amount % MILLI else MILLI
    each, left = divmod(amount // unit, width)
    return (each + (index < left)) * unit
