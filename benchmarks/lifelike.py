"""Adds to bare objects what controllers, kubelets and the API server add. As in a real dump, no two are then alike."""

import random
import uuid
from datetime import datetime, timedelta

from benchmarks.documents import Document

_TOLERATIONS = [
    {"effect": "NoExecute", "key": f"node.kubernetes.io/{state}", "operator": "Exists", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]
_POD_CONDITIONS = ("PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready")
_NODE_TROUBLES = ("MemoryPressure", "DiskPressure", "PIDPressure")


class Dresser:
    """Give it each PodGroup before its pods, and each pod before its claim."""

    def __init__(self) -> None:
        self._rng = random.Random("lifelike")
        self._owner: Document = {}
        self._last_pod: Document = {}

    def __call__(self, item: Document) -> Document:
        item["metadata"]["uid"] = self._uid()
        dress = {"Pod": self._pod, "PodGroup": self._group, "Node": self._node, "ResourceClaim": self._claim}
        return dress[item["kind"]](item) if item["kind"] in dress else item

    def _claim(self, claim: Document) -> Document:
        metadata, pod = claim["metadata"], {key: self._last_pod[key] for key in ("name", "uid")}
        metadata["creationTimestamp"] = self._last_pod["creationTimestamp"]
        metadata["ownerReferences"] = [{"apiVersion": "v1", "controller": True, "kind": "Pod", **pod}]
        if claim["status"]:
            metadata["finalizers"] = ["resource.kubernetes.io/delete-protection"]
            claim["status"]["reservedFor"] = [{"resource": "pods", **pod}]
        return claim

    def _group(self, group: Document) -> Document:
        self._owner = {
            "apiVersion": "kubeflow.org/v1",
            "blockOwnerDeletion": True,
            "controller": True,
            "kind": "PyTorchJob",
            "name": group["metadata"]["name"],
            "uid": self._uid(),
        }
        group["metadata"] |= {"generation": 1, "ownerReferences": [self._owner]}
        return group

    def _pod(self, pod: Document) -> Document:
        metadata, spec, job = pod["metadata"], pod["spec"], self._owner["name"]
        self._last_pod = metadata
        index, token = metadata["name"].rpartition("-")[2], f"kube-api-access-{self._rng.getrandbits(20):05x}"
        metadata |= {
            "creationTimestamp": _later(metadata["creationTimestamp"], int(index) // 8),
            "generation": 1,
            "labels": metadata["labels"] | {"training.kubeflow.org/replica-index": index},
            "annotations": metadata["annotations"] | {"example.com/run": self._owner["uid"]},
            "ownerReferences": [self._owner],
        }
        variables = {"MASTER_ADDR": f"{job}-0", "RANK": index, "SEED": str(self._rng.getrandbits(24))}
        container = spec["containers"][0] | {
            "image": f"registry.example.com/{metadata['namespace']}/train:{self._owner['uid'][:8]}",
            "command": ["python", "train.py", f"--output=/runs/{job}"],
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePath": "/dev/termination-log",
            "volumeMounts": [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token}],
        }
        sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
        pod["spec"] = spec | {
            "containers": [container],
            "dnsPolicy": "ClusterFirst",
            "hostname": metadata["name"],
            "preemptionPolicy": "PreemptLowerPriority",
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": spec.get("tolerations", []) + _TOLERATIONS,
            "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}],
        }
        pod["status"] |= {"qosClass": "Guaranteed"} | (self._running(metadata, container) if "nodeName" in spec else {})
        return pod

    def _running(self, metadata: Document, container: Document) -> Document:
        bound = _later(metadata["creationTimestamp"], self._rng.randrange(3))
        ready = _later(bound, self._rng.randrange(5, 60))
        report = {
            "allocatedResources": container["resources"]["requests"],
            "containerID": f"containerd://{self._rng.getrandbits(256):064x}",
            "image": container["image"],
            "name": container["name"],
            "ready": True,
            "resources": container["resources"],
            "restartCount": 0,
            "state": {"running": {"startedAt": ready}},
        }
        conditions = [
            {"lastProbeTime": None, "lastTransitionTime": ready if "Ready" in kind else bound, "status": "True"}
            | {"type": kind}
            for kind in _POD_CONDITIONS
        ]
        addresses = {"hostIP": self._address(), "podIP": self._address()}
        return {"conditions": conditions, "containerStatuses": [report], "startTime": bound} | addresses

    def _node(self, node: Document) -> Document:
        status, heard = node["status"], _later(node["metadata"]["creationTimestamp"], self._rng.randrange(86_400))
        node["metadata"]["labels"] |= {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
        conditions = [*({"type": kind, "status": "False"} for kind in _NODE_TROUBLES), *status["conditions"]]
        images = [
            {"names": [f"registry.example.com/train@sha256:{self._rng.getrandbits(256):064x}"], "sizeBytes": 1 << 32}
            for _ in range(20)
        ]
        status |= {
            "addresses": [{"address": self._address(), "type": "InternalIP"}],
            "capacity": status["allocatable"],
            "conditions": [condition | {"lastHeartbeatTime": heard} for condition in conditions],
            "images": images,
            "nodeInfo": {"bootID": self._uid(), "kubeletVersion": "v1.34.0", "systemUUID": self._uid()},
        }
        return node

    def _uid(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))

    def _address(self) -> str:
        return "10.{}.{}.{}".format(*self._rng.randbytes(3))


def _later(time: str, seconds: int) -> str:
    return f"{datetime.fromisoformat(time) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
