from collections.abc import Iterator
from typing import Any, NamedTuple

from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from clusters import queries
from clusters.filters import NodeFilter
from clusters.models import NodeRow
from dashboard import charts
from dashboard.bars import meter
from dashboard.listing import Listing, paged
from dashboard.pages import Page, live_page
from dashboard.racks import percent_used, racks_of
from scheduler_core.model.amounts import display_order, say

_COLUMNS = 3
_NAMED_CELLS = 60  # With more nodes than this, the heat map has no room for names.


class Use(NamedTuple):
    resource: str
    allocated: int
    allocatable: int
    meter: str


@live_page
def table(page: Page) -> HttpResponse:
    listing = Listing(page, NodeFilter, page.cluster.nodes.all(), "state")
    resource = page.resource
    cells = [
        (name, percent_used(allocated, allocatable, resource))
        for name, allocated, allocatable in listing.matches.values_list("name", "allocated", "allocatable")
        if allocatable.get(resource)
    ]
    columns = display_order([*page.resources[:_COLUMNS], resource])
    reserved = queries.reservations_by_node(page.cluster)
    return page.render(
        "nodes/table.html",
        listing=listing,
        columns=columns,
        rows=[
            (node, [_use(node, column) for column in columns], _holders(node, resource), reserved.get(node.name))
            for node in listing.rows
        ],
        racks=racks_of(listing.matches, page.cluster.nodes.all(), resource),
        cells=cells,
        chart=charts.node_heat_map(page, cells) if len(cells) > _NAMED_CELLS else None,
    )


@live_page
def detail(page: Page, name: str) -> HttpResponse:
    node = get_object_or_404(page.cluster.nodes, name=name)
    return page.render(
        "nodes/detail.html",
        node=node,
        reservation=queries.reservations_by_node(page.cluster).get(name),
        uses=[_use(node, resource) for resource in display_order(node.allocatable) if node.allocatable[resource]],
        devices=list(_devices(page, node)),
        holders=sorted(node.held_by.items()),
        labels=sorted(node.labels.items()),
        pods=paged(page, queries.node_pods(page.cluster, name)),
    )


def _devices(page: Page, node: NodeRow) -> Iterator[tuple[dict[str, Any], list[tuple[str, str]], list[str]]]:
    """Each with its pods and their jobs, and with its capacity and attributes in words."""
    jobs = dict(queries.node_pods(page.cluster, node.name).values_list("key", "job")) if node.devices else {}
    for device in node.devices:
        traits = [f"{name}={value}" for part in ("capacity", "attributes") for name, value in device[part].items()]
        yield device, [(pod, jobs.get(pod, "")) for pod in device["pods"]], traits


def _use(node: NodeRow, resource: str) -> Use:
    allocated, allocatable = node.allocated.get(resource, 0), node.allocatable.get(resource, 0)
    foreign = node.held_by.get("", {}).get(resource, 0)
    description = f"{say(resource, allocated)} of {say(resource, allocatable)} allocated"
    if foreign:
        description += f", {say(resource, foreign)} of that to other schedulers"
    bar = meter(description, allocatable, foreign=foreign, within=allocated - foreign)
    return Use(resource, allocated, allocatable, bar)


def _holders(node: NodeRow, resource: str) -> list[tuple[str, int]]:
    held = [(queue, amounts[resource]) for queue, amounts in node.held_by.items() if amounts.get(resource)]
    return sorted(held, key=lambda pair: (-pair[1], pair[0]))
