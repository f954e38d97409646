"""The hard rules, with Kubernetes' meaning, and the choice among the nodes that pass them."""

from collections import Counter

import pytest
from msgspec.structs import replace

from scheduler_core.model.objects import Namespace, StorageClass, Volume, VolumeClaim
from scheduler_core.model.shapes import (
    HostPort,
    NodePreference,
    NodeTerm,
    PodPreference,
    PodTerm,
    Requirement,
    Spread,
    Taint,
    Toleration,
)
from tests.scheduler_core.builders import (
    HOSTNAME,
    POOL,
    gang,
    group,
    matching,
    near,
    node,
    nodes,
    pod,
    pods,
    queue,
    run,
)

WEB = {"app": "web"}
TAINTED = {"taints": (Taint("team", "NoSchedule", "ml"),)}


def affinity(key, operator, *values):
    return {"node_affinity": (NodeTerm((Requirement(key, operator, values),)),)}


def zones(*sizes, **fields):
    return [node(f"{zone}{n}", cpu, labels={"zone": zone}, **fields) for n, (zone, cpu) in enumerate(sizes)]


# The node, the pod, and the words that blame the rule; None where it binds.
ONE_NODE = {
    "cordoned": ({"cordoned": True}, {}, "cordoned"),
    "not ready": ({"ready": False}, {}, "not ready"),
    "no pods allowed": ({"max_pods": 0}, {}, "at the pod limit"),
    "taint": (TAINTED, {}, "with the untolerated taint team"),
    "taint with another value": (TAINTED, {"tolerations": (Toleration("team", value="web"),)}, "taint team"),
    "taint with another effect": (
        TAINTED,
        {"tolerations": (Toleration("team", "Exists", effect="NoExecute"),)},
        "team",
    ),
    "tolerated taint": (TAINTED, {"tolerations": (Toleration("team", value="ml"),)}, None),
    "all taints tolerated": (TAINTED, {"tolerations": (Toleration(operator="Exists"),)}, None),
    "soft taint": ({"taints": (Taint("team", "PreferNoSchedule"),)}, {}, None),
    "selector": ({}, {"node_selector": matching(disk="ssd")}, "outside its nodeSelector (disk=ssd)"),
    "NotIn on a missing label": ({}, affinity("disk", "NotIn", "hdd"), None),
    "Exists": ({}, affinity("disk", "Exists"), "required node affinity"),
    "DoesNotExist": ({"labels": {"disk": ""}}, affinity("disk", "DoesNotExist"), "required node affinity"),
    "Gt": ({"labels": {"rack": "10"}}, affinity("rack", "Gt", "9"), None),
    "Lt": ({"labels": {"rack": "10"}}, affinity("rack", "Lt", "9"), "required node affinity"),
    "Gt on a word": ({"labels": {"rack": "top"}}, affinity("rack", "Gt", "9"), "required node affinity"),
    "an empty term": ({}, {"node_affinity": (NodeTerm(),)}, "required node affinity"),
    "a second term": ({}, {"node_affinity": (NodeTerm(), NodeTerm(fields=matching(**{"metadata.name": "n"})))}, None),
    "spread without its label": ({}, {"spread": (Spread("zone"),)}, "without the label zone"),
    "anti-affinity without its label": ({}, {"anti_affinity": near("zone")}, None),
    "a missing claim": ({}, {"volume_claims": ("data",)}, "volume claim data does not exist"),
}


@pytest.mark.parametrize("case", ONE_NODE)
def test_rules_of_one_node(case):
    node_fields, pod_fields, blame = ONE_NODE[case]
    result = run(node("n", 4, **node_fields), pod("x", 1, **pod_fields))
    if blame:
        assert result.reasons == {"x": "NoNodeMatches"}
        assert blame in result.messages["x"]
    else:
        assert result.bound == {"x": "n"}


def test_each_node_is_counted_under_its_first_refusal():
    cluster = [*nodes(2, 8), node("full", 8, gpu=2), node("kept", 8, gpu=2, **TAINTED)]
    alike = [replace(item, labels={POOL: "all"}) for item in cluster]
    result = run(alike, pod("old", 8, gpu=1, on="full"), pod("x", 1, gpu=2))
    assert result.messages["x"] == (
        "No node has room for its next pod: "
        "2 nodes with no GPU, 1 node with the untolerated taint team, 1 node short of GPU."
    )


def test_nodes_outside_the_clusters_selector_are_left_alone():
    result = run(node("a", 4), node("b", 4, labels={"pool": "batch"}), pods("x", 2, 3), node_selector={"pool": "batch"})
    assert (list(result.bound.values()), result.plan.pool) == (["b"], {"cpu": 4000})


def test_node_groups_come_from_the_nearest_queue_that_names_any():
    cluster = [node(name, 1, labels={"volcano.sh/nodegroup-name": name}) for name in "abc"]
    tree = [queue("top", node_groups=("b", "c"), forbidden_node_groups=("b",)), queue("leaf", parent="top")]
    assert list(run(cluster, tree, pods("x", 3, 1, "leaf")).bound.values()) == ["c"]


@pytest.mark.parametrize(
    ("claim", "bound"),
    [
        ({"volume": "disk"}, {"x": "y1"}),
        ({"storage_class": "late"}, {"x": "z2"}),
        ({"storage_class": "late", "selected_node": "y1"}, {"x": "y1"}),
        ({"storage_class": "early"}, {}),
    ],
)
def test_volumes(claim, bound):
    storage = [
        Volume(name="disk", node_affinity=(NodeTerm(matching(zone="y")),)),
        StorageClass(name="late", waits_for_consumer=True, allowed_topologies=(NodeTerm(matching(zone="z")),)),
        StorageClass(name="early"),
        VolumeClaim(name="data", namespace="ns", resource_version="7", **claim),
    ]
    assert run(zones(("x", 1), ("y", 1), ("z", 1)), storage, pod("x", 1, volume_claims=("data",))).bound == bound


@pytest.mark.parametrize(
    ("port", "binds"),
    [
        (HostPort(80), False),
        (HostPort(80, ip="10.0.0.1"), False),
        (HostPort(80, ip="10.0.0.2"), True),
        (HostPort(80, "UDP"), True),
    ],
)
def test_host_ports(port, binds):
    holder = pod("old", on="n0", scheduler_name="other", host_ports=(HostPort(80, ip="10.0.0.1"),))
    assert bool(run(nodes(1, 1), holder, pod("x", host_ports=(port,))).bound) == binds


def test_a_running_pods_anti_affinity_keeps_others_out_of_its_zone():
    cluster = zones(("x", 2), ("x", 2), ("y", 9))
    assert run(cluster, pod("old", 1, on="x0", anti_affinity=near("zone", **WEB)), pod("x", 1, labels=WEB)).bound == {
        "x": "y2"
    }


@pytest.mark.parametrize(
    ("term", "binds"),
    [
        ({}, True),
        ({"namespaces": ("other",)}, False),
        ({"namespace_selector": ()}, False),
        ({"namespace_selector": matching(team="ml")}, False),
        ({"namespace_selector": matching(team="web")}, True),
        ({"namespace_selector": (), "match_label_keys": ("run",)}, True),
        ({"namespace_selector": (), "mismatch_label_keys": ("run",)}, False),
    ],
)
def test_the_reach_of_a_pod_term(term, binds):
    old = pod("old", on="n0", namespace="other", labels={**WEB, "run": "1"})
    new = pod("x", labels={"run": "2"}, anti_affinity=(PodTerm(HOSTNAME, matching(**WEB), **term),))
    assert bool(run(nodes(1, 1), Namespace(name="other", labels={"team": "ml"}), old, new).bound) == binds


def test_a_gang_that_repels_itself_needs_a_node_for_each_pod():
    members = gang("g", 3, 1, labels=WEB, anti_affinity=near(**WEB))
    assert len(set(run(nodes(3, 9), members).bound.values())) == 3
    assert run(nodes(2, 9), members).messages["g"].startswith("Even empty nodes would take only 2 of the 3 pods")


def test_a_gang_that_keeps_together_finds_the_zone_that_holds_it():
    cluster = zones(("x", 1), ("x", 2), ("y", 3), ("y", 3))
    assert set(run(cluster, gang("g", 5, 1, labels=WEB, affinity=near("zone", **WEB))).bound.values()) == {"y2", "y3"}


def test_workers_follow_the_master_of_their_own_gang():
    workers = pods("a", 20, 1, group="g", affinity=near(**WEB))
    result = run(
        node("small", 2), node("wide", 21), group("g", min_member=21), workers, pod("m", 1, group="g", labels=WEB)
    )
    assert Counter(result.bound.values()) == {"wide": 21}


def test_a_pod_joins_one_that_is_placed_later_in_the_same_cycle():
    assert len(run(nodes(2, 2), pod("follower", 1, age=9, affinity=near(**WEB)), pod("web", 1, labels=WEB)).bound) == 2


@pytest.mark.parametrize(
    ("spread", "placed"),
    [({}, {"x0": 2, "y1": 1}), ({"max_skew": 3}, {"x0": 4, "y1": 1}), ({"min_domains": 3}, {"x0": 1, "y1": 1})],
)
def test_topology_spread(spread, placed):
    members = pods("x", 6, 1, labels=WEB, spread=(Spread("zone", selector=matching(**WEB), **spread),))
    assert Counter(run(zones(("x", 9), ("y", 1)), members).bound.values()) == placed


def test_mixed_pods_are_packed_where_the_greedy_way_fails():
    members = [pod(f"p{number}", cpu, group="g") for number, cpu in enumerate([3, 3, 2, 2, 2, 2])]
    assert len(run(nodes(2, 7), group("g", min_member=6), members).bound) == 6


def test_a_pod_with_a_spread_goes_before_the_member_that_would_rule_it_out():
    lead = pod("a", 2, group="g", labels=WEB)
    worker = pod("b", 1, group="g", labels=WEB, spread=(Spread(HOSTNAME, selector=matching(**WEB)),))
    assert len(run(nodes(2, 4), pod("old", 4, on="n0"), group("g", min_member=2), lead, worker).bound) == 2


CHOICES = {
    "tightest fit": ({}, {}, "c-tight"),
    "emptiest, by setting": ({}, {"node_choice": "emptiest"}, "b-wide"),
    "a GPU only when asked for": ({"gpu": 1}, {}, "a-gpu"),
    "preferred node": (
        {"preferred_nodes": (NodePreference(1, NodeTerm(matching(**{HOSTNAME: "a-gpu"}))),)},
        {},
        "a-gpu",
    ),
    "preferred company": ({"preferred_pods": (PodPreference(-5, near(**WEB)[0]),)}, {}, "b-wide"),
    "soft spread": ({"spread": (Spread(HOSTNAME, hard=False, selector=matching(**WEB)),)}, {}, "b-wide"),
    "tolerated soft taint": ({"tolerations": (Toleration("slow", "Exists"),)}, {}, "d-slow"),
}


@pytest.mark.parametrize("case", CHOICES)
def test_choice_of_node(case):
    fields, settings, chosen = CHOICES[case]
    slow = node("d-slow", 1, taints=(Taint("slow", "PreferNoSchedule"),))
    cluster = [node("a-gpu", 1, gpu=1), node("b-wide", 8), node("c-tight", 8), slow]
    assert run(cluster, pod("old", 6, on="c-tight", labels=WEB), pod("x", 1, **fields), **settings).bound == {
        "x": chosen
    }


def test_a_gang_in_one_step_lands_where_its_pods_would_one_by_one():
    cluster = [node(f"n{number}", cpu) for number, cpu in enumerate([5, 3, 8, 3, 2, 1])]
    assert Counter(run(cluster, gang("g", 6, 2)).bound.values()) == Counter(
        run(cluster, pods("x", 6, 2)).bound.values()
    )
