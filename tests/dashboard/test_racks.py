import json

import pytest

from clusters import services
from tests.dashboard.helpers import HOME, text
from tests.sandboxes import job, node, queue

API = "/api/v1/clusters/test/"


def hyper_node(name, tier, called, kind, **selector):
    spec = {"tier": tier, "tierName": called, "members": [{"type": kind, "selector": selector}]}
    return json.dumps({"kind": "HyperNode", "metadata": {"name": name}, "spec": spec})


def rack(name, pattern):
    return hyper_node(name, 1, "rack", "Node", regexMatch={"pattern": pattern})


@pytest.fixture
def racked(make_cluster):
    nodes = [node(name, 2) for name in ("a0", "a1", "b0", "b1", "b2")]
    block = hyper_node("east", 2, "block", "HyperNode", exactMatch={"name": "ra"})
    train = job("train", "ml", pods=3, networkTopology={"mode": "hard"})
    return make_cluster(*nodes, rack("ra", "^a"), rack("rb", "^b"), block, queue("ml"), train)


def test_the_nodes_page_says_which_racks_are_free_and_who_uses_the_rest(client, racked):
    page = text(client.get(HOME + "nodes/"))
    assert "By rack 1 of 2 free" in page
    assert "rb Free 0% 0% 0%" in page
    assert "Block east ra Partly used 100% 50% ml on 2" in page
    assert [row.name for row in client.get(HOME + "nodes/?domain=east").context["listing"].rows] == ["a0", "a1"]


def test_a_cluster_with_no_domains_sees_nothing_of_them(client, cluster):
    assert "By rack" not in text(client.get(HOME + "nodes/"))
    assert "Spans" not in text(client.get(HOME + "jobs/team/fold/"))


def test_a_job_and_a_node_say_which_domains_they_are_in(client, racked, cycle, admin):
    assert "Spans rack ra block east" in text(client.get(HOME + "jobs/team/train/"))
    assert client.get(API + "jobs/team/train/").json()["domains"] == {"rack": ["ra"], "block": ["east"]}
    services.apply_manifest(racked, rack("ra", "^a0"), actor=admin)
    cycle(racked)
    found = {row["name"]: row["domains"] for row in client.get(API + "nodes/").json()["results"]}
    assert (found["a0"], found["a1"], found["b0"]) == ({"rack": "ra", "block": "east"}, {}, {"rack": "rb"})


def test_a_remedy_allows_the_next_tier(client, make_cluster):
    racks = rack("ra", "^a"), rack("rb", "^b")
    block = json.loads(hyper_node("east", 2, "block", "HyperNode", exactMatch={"name": "ra"}))
    block["spec"]["members"].append({"type": "HyperNode", "selector": {"exactMatch": {"name": "rb"}}})
    wide = job("wide", "ml", pods=4, networkTopology={"mode": "hard"})
    make_cluster(node("a0", 2), node("b0", 2), *racks, json.dumps(block), queue("ml"), wide)
    client.get(HOME + "jobs/team/wide/")  # It asks for the remedies.
    assert "Allow the next tier: delete it, then submit it again with highestTierAllowed: 2." in text(
        client.get(HOME + "jobs/team/wide/")
    )
