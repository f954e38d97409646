"""Proves a cache right, by working out all that it keeps afresh from its snapshot."""

from collections.abc import Iterator
from functools import cache

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import Profile

_OF_ACCOUNTS = (
    "demand deserved guarantee floor claims inside allocated leaving drivers limit job_limit running driver_count"
)
_OF_GANGS = (
    "priority counts totals claims demand started complete evicted_whole blocked overdue may_evict posted home homes "
    "lasting_order has_surplus"
)


class StaleCache(Exception):
    pass


def validate_state(kept: ClusterCache) -> None:
    """Raises StaleCache, naming the first thing that differs. No plan may be standing on the cache."""
    fresh = ClusterCache(kept.snapshot, kept.settings, kept.now)
    fresh.divide()
    for (name, found), (_, right) in zip(_facts(kept), _facts(fresh), strict=True):
        if found != right:
            raise StaleCache(f"The cache is wrong about {name}: it has {found!r:.500}, and should have {right!r:.500}.")


def _facts(cluster: ClusterCache) -> Iterator[tuple[str, object]]:
    queues, occupancy, capacity = cluster.queues, cluster.occupancy, cluster.occupancy.capacity
    yield (
        "what exists",
        (cluster.columns.names, cluster.columns.sizes, occupancy.pool_at, occupancy.nodes.index, sorted(cluster.gangs)),
    )
    yield "the tree", ([branch.spec for branch in queues.accounts], queues.tree.invalid)
    yield "the pool", queues.pool
    yield "node pools", vars(cluster.node_pools)
    yield "unusual pods", cluster.unusual
    yield "terminating pods", (cluster.terminating, cluster.stuck)
    yield "foreign pods", {key: (member.pod, member.state, member.node) for key, member in occupancy.foreign.items()}
    yield "stranded pods", {member.pod.key for member in occupancy.stranded}
    yield "free room", (capacity.free.tolist(), capacity.leaving, occupancy.nodes.pooled.tolist())
    yield "devices", occupancy.devices and occupancy.devices.facts()
    yield "priority classes", +cluster.class_names
    for name in ("waiting", "unadmitted", "with_timeout", "run_limits", "intruders", "movable"):
        yield f"which jobs are {name}", {gang.key for gang in getattr(cluster, name)}
    cluster.expected_ends.catch_up()
    yield "expected ends", [row[:4] for row in cluster.expected_ends.of_all(cluster.now)]
    yield "expected ends by queue", [row[:4] for row in cluster.expected_ends.of_queues(queues.tree.named, cluster.now)]
    for name, node in occupancy.nodes.index.items():
        yield f"node {name}", {member.pod.key for member in occupancy.pods_on(node, cluster.gangs.values())}
    for branch, account in queues.accounts.items():
        jobs, shares = (
            {gang.key for gang in queues.by_leaf.get(account, ())},
            [d.shares[branch] for d in queues.divisions],
        )
        yield f"queue {branch.name}", ([getattr(account, name) for name in _OF_ACCOUNTS.split()], jobs, shares)

    @cache
    def ranking(profile: Profile) -> list[int]:
        """It rests on the node rules, the free room and the pod counters alike."""
        return [hash(capacity.costs(profile, state).tobytes()) for state in (BOUND, NOMINATED)]

    for key, gang in sorted(cluster.gangs.items()):
        yield f"job {key}", ([getattr(gang, name) for name in _OF_GANGS.split()], gang.workload.memo)
        yield (
            f"the pods of {key}",
            {m.pod.name: (m.pod, m.state, m.node, m.lost, m.pod.node and m.charge) for m in gang.members},
        )
        yield (
            f"the stakes of {key}",
            {m.pod.name: (s.charge, s.seconds(cluster.now)) for s in gang.holding.stakes for m in s.members},
        )
        yield f"the nodes for {key}", [(member.pod.name, ranking(member.profile)) for member in gang.placeable]
