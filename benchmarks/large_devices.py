"""Turns one GPU model of the large cluster over to resource claims, as when a cluster moves to them model by model."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from benchmarks.documents import GPU, MODEL, Document, document

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
_CLAIMED_MODEL, _MEMORY, _TEMPLATE = "model-0", 80, "one-gpu"


def device_class() -> Document:
    return document(
        API, "DeviceClass", DRIVER, {"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]}
    )


def slice_of(node: str, count: int, gibibytes: int) -> Document:
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"uuid": {"string": f"GPU-{node}-{index}"}, "numa": {"int": index // 4}},
            "capacity": {"memory": {"value": f"{gibibytes}Gi"}},
        }
        for index in range(count)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return document(API, "ResourceSlice", node, {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices})


def claim_spec(count: int, least_gibibytes: int) -> Document:
    expression = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('{least_gibibytes}Gi')) >= 0"
    exactly = {"deviceClassName": DRIVER, "count": count, "selectors": [{"cel": {"expression": expression}}]}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


def with_devices(documents: Iterable[Document]) -> Iterator[Document]:
    """Nodes must come before pods. A GPU pod gets a claim if it runs on that model, or waits for it by name."""
    given, namespaces = Counter[str](), set()  # The devices that each of the model's nodes has given out.
    yield device_class()
    for item in documents:
        name, spec = item["metadata"]["name"], item.get("spec", {})
        added = None
        if item["kind"] == "Node" and item["metadata"]["labels"].get(MODEL) == _CLAIMED_MODEL:
            given[name] = 0
            added = slice_of(name, int(item["status"]["allocatable"].pop(GPU)), _MEMORY)
        elif item["kind"] == "Pod" and _takes_the_model(spec, given):
            namespaces.add(item["metadata"]["namespace"])
            added = _claim_for(item, given)
        yield from filter(None, (item, added))
    for namespace in sorted(namespaces):
        yield document(API, "ResourceClaimTemplate", _TEMPLATE, {"spec": claim_spec(1, _MEMORY)}, namespace=namespace)


def _takes_the_model(spec: Document, nodes: Container[str]) -> bool:
    is_there = spec.get("nodeName") in nodes or spec.get("nodeSelector", {}).get(MODEL) == _CLAIMED_MODEL
    return is_there and GPU in spec["containers"][0]["resources"]["requests"]


def _claim_for(pod: Document, given: Counter[str]) -> Document:
    """It takes the place of the pod's one GPU."""
    name, spec, status = f"{pod['metadata']['name']}-gpu", pod["spec"], {}
    container = spec["containers"][0]
    requests = {resource: amount for resource, amount in container["resources"]["requests"].items() if resource != GPU}
    spec["containers"] = [container | {"resources": {"requests": requests, "limits": requests}}]
    spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": _TEMPLATE}]
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
    if node := spec.get("nodeName"):
        result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{given[node]}"}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        status = {"allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}}
        given[node] += 1
    claim = document(API, "ResourceClaim", name, claim_spec(1, _MEMORY), namespace=pod["metadata"]["namespace"])
    return claim | {"status": status}
