"""A pod's request, as the API server defaults it and kube-scheduler adds it up."""

from collections import Counter

from msgspec.structs import replace

from scheduler_core.manifests import fields, wire
from scheduler_core.manifests.problems import Notes, quote
from scheduler_core.manifests.values import from_thousandths
from scheduler_core.model.amounts import CPU, MEMORY, Amounts


def pod_request(spec: wire.PodSpec, notes: Notes) -> Amounts:
    total = _containers_request(spec, notes)
    requests, limits = _requests_and_limits(spec.resources, "resources", notes)
    # A pod-level limit stands in for a request only where the containers ask for none. Huge pages are the exception.
    defaults = {name: limit for name, limit in limits.items() if name not in total or name not in (CPU, MEMORY)}
    for resource, amount in (defaults | requests).items():
        if resource in (CPU, MEMORY) or resource.startswith("hugepages-"):
            total[resource] = amount
        else:
            notes.refuse("resources", f"{quote(resource)} can be asked for only by a container, not by the whole pod.")
    total.update(fields.thousandths(spec.overhead, "overhead", notes))
    rounded = {resource: from_thousandths(resource, total[resource]) for resource in sorted(total)}
    return fields.within_node_limit(fields.without_zeros(rounded), "containers")


def as_resized(spec: wire.PodSpec, status: wire.PodStatus) -> wire.PodSpec:
    """A container that is being resized in place counts at the larger of what it asks for and what it has."""
    reports = {}
    for item in status.container_statuses + status.init_container_statuses:
        reports[item.name] = item
    for container in spec.containers + spec.init_containers:
        if (report := reports.get(container.name)) and (has := report.resources):
            asked = (container.resources.limits | container.resources.requests).items()
            if not (has.requests.items() <= asked and report.allocated_resources.items() <= asked):
                spec = _resized(spec, container, [has.requests, report.allocated_resources], status)
    return spec


def _resized(
    spec: wire.PodSpec, old: wire.Container, has: list[wire.Resources], status: wire.PodStatus
) -> wire.PodSpec:
    def resized() -> wire.Container:
        asked = old.resources.limits | old.resources.requests
        # The kubelet will never grant such a resize, so only what the container has counts.
        infeasible = any((item.type, item.reason) == ("PodResizePending", "Infeasible") for item in status.conditions)
        sources = has if infeasible else [*has, asked]
        least = [fields.thousandths(source, "status.containerStatuses", Notes()) for source in sources]
        largest = {name: f"{max(item.get(name, 0) for item in least)}m" for amounts in least for name in amounts}
        return replace(old, resources=wire.Requirements(requests=asked | largest))

    starters = tuple(resized() if item is old and is_sidecar(item) else item for item in spec.init_containers)
    containers = tuple(resized() if item is old else item for item in spec.containers)
    return replace(spec, containers=containers, init_containers=starters)


def _containers_request(spec: wire.PodSpec, notes: Notes) -> Counter[str]:
    """The most that runs at once: an init container with the sidecars before it, or the containers with them all."""
    running: Counter[str] = Counter()
    stages = []
    for index, container in enumerate(spec.init_containers):
        request = _container_request(container, f"initContainers[{index}]", notes)
        if is_sidecar(container):
            running.update(request)
        else:
            stages.append({resource: running[resource] + amount for resource, amount in request.items()})
    for index, container in enumerate(spec.containers):
        running.update(_container_request(container, f"containers[{index}]", notes))
    for stage in stages:
        for resource, amount in stage.items():
            running[resource] = max(running[resource], amount)
    return running


def is_sidecar(init_container: wire.Container) -> bool:
    return init_container.restart_policy == "Always"


def _container_request(container: wire.Container, field: str, notes: Notes) -> dict[str, int]:
    requests, limits = _requests_and_limits(container.resources, f"{field}.resources", notes)
    return limits | requests


def _requests_and_limits(given: wire.Requirements, field: str, notes: Notes) -> tuple[dict[str, int], dict[str, int]]:
    requests = fields.thousandths(given.requests, f"{field}.requests", notes)
    limits = fields.thousandths(given.limits, f"{field}.limits", notes)
    for resource, amount in requests.items():
        if amount > limits.get(resource, amount):
            cause = f"{quote(given.requests[resource])} is above its limit, {quote(given.limits[resource])}."
            notes.refuse(f"{field}.requests.{resource}", cause)
    return requests, limits
