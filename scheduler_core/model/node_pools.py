"""Node pools: which one a node is in, which is cheapest, and how the engine's figures are laid out by pool."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import NewType

from scheduler_core.model.amounts import in_node_pool, is_accelerator
from scheduler_core.model.objects import Node, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Pairs

POOL_LABEL = "apportion/pool"
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
)
GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"
# Each pool costs a place in the figures of every queue and job, and a slip such as a label with the host's name would
# make thousands. So past this many, the smallest are taken as one.
MOST_POOLS = 32
OTHER_POOL = "other"
NO_POOL = -1

_read_for_pools = attrgetter("labels", "allocatable", "is_control_plane")

# What pods cost their queue, as (column, amount) with no zeros.
QuotaCharge = NewType("QuotaCharge", tuple[tuple[int, int], ...])


def has_accelerator(node: Node, settings: SchedulerSettings) -> bool:
    return _any_accelerator(tuple(node.allocatable), settings.accelerators)


@lru_cache(maxsize=256)
def _any_accelerator(resources: tuple[str, ...], added: tuple[str, ...]) -> bool:
    return any(is_accelerator(resource, added) for resource in resources)


def labelled_pool(node: Node, settings: SchedulerSettings) -> str:
    for label in (POOL_LABEL, settings.pool_label, *MODEL_LABELS):
        if name := node.labels.get(label):
            return name
    return "gpu" if has_accelerator(node, settings) else "default"


class NodePools:
    def __init__(self, nodes: Iterable[Node], settings: SchedulerSettings) -> None:
        nodes = list(nodes)
        self.of = {node.name: labelled_pool(node, settings) for node in nodes}
        sizes = Counter(self.of.values())
        self.too_many = len(sizes) if len(sizes) > MOST_POOLS else 0
        if self.too_many:
            kept = set(sorted(sizes, key=lambda name: (-sizes[name], name))[: MOST_POOLS - 1])
            self.of = {node: pool if pool in kept else OTHER_POOL for node, pool in self.of.items()}
        members: dict[str, list[Node]] = {}
        for node in nodes:
            members.setdefault(self.of[node.name], []).append(node)
        self.accelerated = {name for name, own in members.items() if any(has_accelerator(n, settings) for n in own)}
        self._for_work = {name for name, own in members.items() if any(_is_for_work(node, settings) for node in own)}
        named = {name: place for place, name in enumerate(settings.pool_order)}

        def price(name: str) -> tuple[int, bool, int, str]:
            memory = _gpu_memory(members[name]) if len(members) > 1 else 0
            return named.get(name, len(named)), name in self.accelerated, memory, name

        self.cheapest_first = tuple(sorted(members, key=price))

    def divided(self, queues: Iterable[Queue]) -> tuple[str, ...]:
        """Those that the tree divides one by one: none where jobs have one kind of node, and no queue names that."""
        if len(self._for_work) > 1 or any(not self._for_work.isdisjoint(queue.node_pools) for queue in queues):
            return self.cheapest_first
        return ()


def may_change_pools(nodes: Pairs[Node]) -> bool:
    """Most changes of nodes, such as a cordon, touch nothing that `NodePools` reads."""
    return any(not (old and new) or _read_for_pools(old) != _read_for_pools(new) for old, new in nodes)


def _is_for_work(node: Node, settings: SchedulerSettings) -> bool:
    return not node.is_control_plane and settings.node_selector.items() <= node.labels.items()


def _gpu_memory(nodes: Iterable[Node]) -> int:
    labels = {node.labels.get(GPU_MEMORY_LABEL, "") for node in nodes}
    return max((int(text) for text in labels if text.isascii() and text.isdigit() and len(text) < 20), default=0)


class Columns:
    """The places in a list of figures: each resource in each node pool, cheapest first, and then its sum over them.

    A column is what Kueue calls a FlavorResource. With no pools to divide, the sums are all that there is, and pool 0.
    """

    def __init__(
        self, resources: Sequence[str], pools: Sequence[str], accelerated: Collection[str], added: Sequence[str]
    ):
        self.resources, self.pools, self.width = resources, pools, len(resources)
        self.names = [in_node_pool(pool, resource) for pool in pools for resource in resources] + list(resources)
        self.sums = range(len(pools) * self.width, len(self.names))
        self.shared = range(self.sums.start or self.width)  # Those that the tree divides.
        rows = [row for row, resource in enumerate(resources) if is_accelerator(resource, added)]
        self.accelerators = frozenset(
            start + row for start in range(0, len(self.names), self.width or 1) for row in rows
        )
        # Where a pod that asks for no accelerator is a guest.
        self.hosts = frozenset(place for place, name in enumerate(pools) if name in accelerated and len(pools) > 1)
        self.sizes = [0] * len(self.names)  # What all nodes have, whatever their state.
        self.charges, self.leading_pools = cache(self._charges), cache(self._leading_pools)
        self.has_accelerator = cache(self._has_accelerator)

    def is_like(self, other: "Columns") -> bool:
        return (self.names, self.pools, self.hosts) == (other.names, other.pools, other.hosts)

    def of_pool(self, pool: int) -> range:
        return range(pool * self.width, (pool + 1) * self.width)

    def of_resource(self, row: int) -> range:
        """Its column in each pool."""
        return range(row, self.sums.start, self.width)

    def parts_of(self, column: int) -> Sequence[int]:
        """The shared columns that add up to it."""
        return [column] if column in self.shared else self.of_resource(column % self.width)

    def _has_accelerator(self, amounts: tuple[tuple[int, int], ...]) -> bool:
        """For a charge, or a request."""
        return any(column in self.accelerators for column, _ in amounts)

    def _charges(self, request: tuple[tuple[int, int], ...]) -> list[QuotaCharge]:
        """By pool, and last for none. A pod costs its queue what it takes from its node: there, and in the sum."""
        starts = range(0, self.sums.start + 1, self.width or 1)
        *own, summed = (tuple([(start + row, amount) for row, amount in request]) for start in starts)
        return [QuotaCharge(charge + summed) for charge in own or [()] * len(self.pools)] + [QuotaCharge(summed)]

    def _leading_pools(self, charge: QuotaCharge) -> Collection[int]:
        """Those in which a step must be within its share: where its accelerators are, if it has any."""
        pools = {column // self.width for column, _ in charge if column in self.accelerators and column in self.shared}
        return pools or range(len(self.pools))
