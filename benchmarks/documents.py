"""Kubernetes objects, as the plain values that the generated clusters are made of."""

from typing import Any

Document = dict[str, Any]
GPU, MODEL = "nvidia.com/gpu", "nvidia.com/gpu.product"


def document(version: str, kind: str, name: str, spec: Document, **metadata: object) -> Document:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
