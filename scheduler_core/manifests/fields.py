"""Reads the sorts of field that many kinds have."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import TypedDict, TypeVar

from scheduler_core.manifests import values, wire
from scheduler_core.manifests.problems import FieldError, Notes, did_you_mean, not_one_of, quote
from scheduler_core.model.amounts import Amounts, say

Given = TypeVar("Given")
Parsed = TypeVar("Parsed")

# Requests and allocatable go into NumPy's 64-bit matrices, where they are added up.
MAX_NODE_AMOUNT = 2**53 - 1
# Stands in for a name that no object could have, since names end up in addresses.
INVALID_NAME = "invalid-name"

RUN_TIME = "apportion/run-time"
ACTUAL_RUN_TIME = "apportion/actual-run-time"
CHECKPOINT_EVERY = "apportion/checkpoint-every"
TIMINGS = (RUN_TIME, ACTUAL_RUN_TIME, CHECKPOINT_EVERY)  # Of a Job, a PodGroup or a pod.
PODS_READY_TIMEOUT = "apportion/pods-ready-timeout"
REQUEUE_LIMIT = "apportion/requeue-limit"
# Written by Apportion with a bind. Controllers may copy them to other kinds.
BOUND_BY, BOUND_IN = "apportion/bound-by", "apportion/bound-in"


class Identity(TypedDict):
    name: str
    namespace: str
    uid: str
    resource_version: str
    created: int | None


def parsed(parse: Callable[[Given], Parsed], value: Given, field: str) -> Parsed:
    try:
        return parse(value)
    except ValueError as error:
        raise FieldError(field, str(error)) from None


def admitted(parse: Callable[[Given], Parsed], value: Given | None, field: str, notes: Notes) -> Parsed | None:
    """For a field that an API server does not check, so that a cluster may hold anything in it."""
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        notes.refuse(field, str(error))
        return None


def identity(metadata: wire.Metadata, *, namespaced: bool) -> Identity:
    return {
        "name": name(metadata, values.parse_name if namespaced else values.parse_common_name),
        "namespace": namespace(metadata.namespace) if namespaced else "",
        "uid": metadata.uid,
        "resource_version": metadata.resource_version,
        "created": moment(metadata.creation_timestamp, "metadata.creationTimestamp"),
    }


def name(metadata: wire.Metadata, parse: Callable[[str], str] = values.parse_name) -> str:
    if not metadata.name:
        advice = " Only a cluster can use generateName." if metadata.generate_name else ""
        raise FieldError("metadata.name", f"it is missing.{advice}")
    return parsed(parse, metadata.name, "metadata.name")


@lru_cache(maxsize=4096)
def namespace(text: str) -> str:
    return parsed(values.parse_short_name, text or "default", "metadata.namespace")


@lru_cache(maxsize=4096)
def moment(text: str | None, field: str) -> int | None:
    return parsed(values.parse_time, text, field) if text else None


def flag(value: wire.Flag, field: str) -> bool:
    return parsed(values.parse_flag, value, field)


def choice(value: str, choices: Collection[str], field: str, notes: Notes) -> str:
    if value not in choices:
        notes.refuse(field, not_one_of(value, choices))
    return value


def reference(name: str, field: str, notes: Notes) -> str:
    """The name of another object, or nothing."""
    try:
        return name and values.parse_common_name(name)
    except ValueError as error:
        notes.refuse(field, str(error))
        return INVALID_NAME


def owner(metadata: wire.Metadata, kind: str, group: str, notes: Notes) -> str:
    for candidate in metadata.owner_references:
        if candidate.kind == kind and (not candidate.api_version or api_group(candidate.api_version) == group):
            return reference(candidate.name, "metadata.ownerReferences", notes)
    return ""


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def thousandths(resources: wire.Resources, field: str, notes: Notes) -> dict[str, int]:
    result = {}
    for resource, value in resources.items():
        if value is None:
            continue
        parsed(values.parse_resource_name, resource, field)
        try:
            result[resource] = values.parse_thousandths(resource, value)
        except ValueError as error:
            raise FieldError(f"{field}.{resource}", str(error)) from None
        if slip := values.resource_slip(resource) or values.unit_slip(resource, value):
            notes.warn(f"{field}.{resource}", slip)
    return result


def amounts(resources: wire.Resources, field: str, notes: Notes) -> Amounts:
    exact = thousandths(resources, field, notes)
    return {resource: values.from_thousandths(resource, exact[resource]) for resource in sorted(exact)}


def without_zeros(given: Amounts) -> Amounts:
    return {resource: amount for resource, amount in given.items() if amount}


def within_node_limit(given: Amounts, field: str) -> Amounts:
    for resource, amount in given.items():
        if amount > MAX_NODE_AMOUNT:
            most = say(resource, MAX_NODE_AMOUNT + 1)
            raise FieldError(field, f"{say(resource, amount)} is too much {resource}. It must be below {most}.")
    return given


class Annotations:
    """An object's annotations. Those of ours that are not `known` on this kind of object get a warning."""

    def __init__(self, metadata: wire.Metadata, known: Collection[str], notes: Notes, path: str = "") -> None:
        self._given, self._notes, self._field = metadata.annotations, notes, f"{path}metadata.annotations"
        for key in self._given:
            if key.startswith("apportion") and key not in known and key not in (BOUND_BY, BOUND_IN):
                notes.warn(self._field, f"{quote(key)} means nothing here.{did_you_mean(key, known)}")

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def get(self, key: str, parse: Callable[[str], Parsed]) -> Parsed | None:
        # Empty is unset, since `kubectl apply` can empty an annotation that it did not write, but not remove it.
        if not self._given.get(key):
            return None
        return admitted(parse, self._given[key], f"{self._field}[{key}]", self._notes)

    def grace(self, key: str) -> int | None:
        """A time before which nothing is evicted. One that cannot be read never runs out, lest a shorter one apply."""
        duration = self.get(key, values.parse_duration)
        return values.MAX_DURATION if duration is None and self._given.get(key) else duration

    def reference(self, key: str) -> str:
        return reference(self._given.get(key, ""), f"{self._field}[{key}]", self._notes)
