"""Node pools on the real API server."""

import json

from clusters import services
from tests.kubernetes.world import bound, evicted, node, pods, run
from tests.sandboxes import queue

MODEL = "nvidia.com/gpu.product"


def node_of(model):
    item = node(model.lower(), 4)
    item["metadata"]["labels"][MODEL] = model
    return item


def test_each_model_is_shared_on_its_own_and_a_relabelled_node_keeps_its_pods(worker, kube):
    services.configure_cluster(worker.cluster, {"evictions": True})
    heavier = {"apportion/node-pools": json.dumps({"H100": {"weight": 3}})}
    kube.create(node_of("T4"), node_of("H100"), queue("a"), queue("b", heavier))
    kube.create(*pods("a", 4, "a", nodeSelector={MODEL: "H100"}))
    worker.cycle()
    run(kube, *bound(kube))

    kube.create(*pods("b", 4, "b", nodeSelector={MODEL: "H100"}))
    worker.cycle()
    assert len(evicted(kube)) == 3
    for name in evicted(kube):
        kube.delete("Pod", name)
    worker.cycle()
    assert sorted(name[0] for name in bound(kube)) == ["a", "b", "b", "b"]

    kube.patch("Node", "h100", {"metadata": {"labels": {"apportion/pool": "lab"}}})
    worker.cycle()
    worker.cluster.refresh_from_db()
    assert (len(bound(kube)), sorted(worker.cluster.node_pools)) == (4, ["T4", "lab"])
