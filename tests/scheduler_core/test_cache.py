"""The cache follows every kind of change. `validate_state` runs after each cycle here, as in all tests."""

import pytest
from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.validation import StaleCache, validate_state
from scheduler_core.model.node_pools import POOL_LABEL
from scheduler_core.model.objects import Namespace, Node, Pod, PodPhase, PriorityClass, Queue, Volume, VolumeClaim
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import NodeTerm, Taint
from scheduler_core.scheduler import Scheduler, schedule
from tests.scheduler_core.builders import NOON, cluster, gang, matching, near, node, nodes, pod, queue

REPLICA = {"labels": {"app": "a"}, "anti_affinity": near(app="a")}
CLAIM = VolumeClaim(name="data", namespace="ns", volume="disk")


def busy(*more):
    running = gang("steady", 2, 1, "a", on="n0", run_time=900), pod("other", 1, "b", on="n2")
    foreign = (
        pod("daemon", 1, on="n2", scheduler_name="other"),
        pod("old", 1, "b", on="n2", terminating=True, gone_by=NOON),
    )
    waiting = pod("wide", 4, "a", age=600), pod("stored", 1, "b", volume_claims=("data",)), pod("big", 6, "b")
    return cluster(nodes(3, 4), queue("a"), queue("b"), CLAIM, *running, *foreign, *waiting, *more)


CHANGES = {
    "a node grows": node("n1", 8),
    "a node is tainted": node("n1", 4, taints=(Taint("k", "NoSchedule"),)),
    "a node is cordoned": node("n2", 4, cordoned=True),
    "a node is lost": node("n2", 4, ready=False),
    "a node comes before all others": node("a", 8),
    "a node goes": (Node, "n2"),
    "a weight": queue("a", 5),
    "a capability": queue("b", capability=1),
    "a leaf gets a child": queue("c", parent="b"),
    "a queue becomes invalid": queue("b", parent="absent"),
    "a queue goes": (Queue, "b"),
    "node groups": queue("b", node_groups=("g",)),
    "default comes into use": pod("new", 1),
    "a volume": Volume(name="disk", node_affinity=(NodeTerm(matching(**{"kubernetes.io/hostname": "n2"})),)),
    "a claim goes": (VolumeClaim, "ns/data"),
    "a namespace": Namespace(name="ns", labels={"team": "x"}),
    "a waiting pod with pod rules": pod("new", 1, "a", **REPLICA),
    "a resource that no node has": pod("new", 1, "a", gpu=1),
}


@pytest.mark.parametrize("more", [[], [pod("first", 1, "a", on="n1", **REPLICA), pod("next", 1, "a", **REPLICA)]])
@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_a_change_and_its_undoing_leave_other_running_jobs_as_they_were_counted(change, more):
    before, after, warm = busy(more), busy(more), Scheduler()
    after.discard(*change) if isinstance(change, tuple) else after.put(change)
    cache = ClusterCache(before, SchedulerSettings(), NOON)
    steady = cache.gangs["ns/steady"]
    for snapshot in (before, after, before):
        assert warm(snapshot, NOON) == schedule(snapshot, NOON)
        cache.follow(snapshot, NOON)
        cache.divide()
        validate_state(cache)
        assert cache.gangs["ns/steady"] is steady


@pytest.mark.parametrize(
    "change",
    [
        node("gpu", 4, gpu=8),
        node("n1", 4, gpu=8),
        node("n1", 4, labels={POOL_LABEL: "spot"}),
        PriorityClass(name="usual", value=7, global_default=True),
    ],
)
def test_changes_that_reach_every_job_are_followed_too(change):
    warm = Scheduler()
    for snapshot in (busy(), busy(change), busy()):
        assert warm(snapshot, NOON) == schedule(snapshot, NOON)


def test_a_taint_that_takes_a_pools_last_node_from_jobs_ends_the_division_by_pool():
    spot, taint = node("spot", 4, labels={POOL_LABEL: "spot"}), Taint("node-role.kubernetes.io/master", "NoSchedule")
    cache = ClusterCache(busy(spot), SchedulerSettings(), NOON)
    pools = cache.node_pools
    cache.follow(busy(replace(spot, cordoned=True)), NOON)
    assert (cache.node_pools, cache.columns.pools) == (pools, ("default", "spot"))
    cache.follow(busy(replace(spot, taints=(taint,))), NOON)
    assert cache.columns.pools == ()


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        (replace(node("n1", 4), resource_version="2"), True),
        (pod("third", 1, on="n2", **REPLICA), True),
        (pod("first", 1, on="n0", phase=PodPhase.FAILED, **REPLICA), True),
        (pod("foreign", 1, scheduler_name="other", anti_affinity=near(app="a")), True),
        (pod("third", 1, on="n2", anti_affinity=near(app="a", tier="new")), False),
        (pod("only", 1, on="n0", anti_affinity=near(app="b"), phase=PodPhase.FAILED), False),
    ],
)
def test_heartbeats_and_replicas_with_anti_affinity_do_not_renew_the_nodes_side(change, is_kept):
    running = [pod("first", 1, on="n0", **REPLICA), pod("second", 1, on="n1", **REPLICA)]
    running.append(pod("only", 1, on="n0", anti_affinity=near(app="b")))
    snapshot = cluster(nodes(3, 4), running, pod("x", 1, labels={"app": "a"}))
    cache = ClusterCache(snapshot, SchedulerSettings(), NOON)
    occupancy = cache.occupancy
    snapshot.put(change)
    cache.follow(snapshot, NOON)
    cache.divide()
    validate_state(cache)
    assert (cache.occupancy is occupancy) == is_kept


DAMAGE = {
    "free room": lambda cache: cache.occupancy.capacity.add(
        ((0, 1000),), (), 1, cache.gangs["ns/steady"].members[0].state, 1
    ),
    "queue root": lambda cache: cache.gangs["ns/steady"].account.claim(0, 1),
    "job ns/steady": lambda cache: cache.gangs["ns/steady"].counts.reverse(),
    "which jobs are waiting": lambda cache: cache.waiting.popitem(),
    "the nodes for ns/wide": lambda cache: cache.gangs["ns/wide"].pending[0].profile.needs.allowed.fill(False),
    "unusual pods": lambda cache: cache.unusual.popitem(),
    "what exists": lambda cache: cache.snapshot.discard(Pod, "ns/other"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_validation_names_what_is_wrong(name):
    cache = ClusterCache(busy(), SchedulerSettings(), NOON)
    cache.divide()
    DAMAGE[name](cache)
    cache.occupancy.capacity._rankings.clear()
    with pytest.raises(StaleCache, match=f"wrong about {name}:"):
        validate_state(cache)
