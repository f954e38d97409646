"""Reads Kubernetes and Volcano manifests into the engine's objects."""

from scheduler_core.manifests.documents import MAX_BYTES
from scheduler_core.manifests.problems import ManifestError
from scheduler_core.manifests.reader import Loaded, convert, read, read_all
from scheduler_core.manifests.values import format_for_edit, format_quantity, parse_duration, parse_quantity, parse_time

__all__ = [
    "MAX_BYTES",
    "Loaded",
    "ManifestError",
    "convert",
    "format_for_edit",
    "format_quantity",
    "parse_duration",
    "parse_quantity",
    "parse_time",
    "read",
    "read_all",
]
