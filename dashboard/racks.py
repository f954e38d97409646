"""The network's tightest domains as the Nodes page draws them: which are free, and who uses the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import QuerySet

from clusters.models import NodeRow
from scheduler_core.model.amounts import Amounts, is_accelerator

MOST_RACKS = 120
_FIELDS = ("name", "state", "domains", "allocated", "allocatable", "held_by")


class Cell(NamedTuple):
    node: str
    percent: int
    is_ready: bool


class Rack(NamedTuple):
    name: str
    cells: list[Cell]
    holders: list[tuple[str, int]]  # Each queue with the count of its nodes here. Other schedulers have no name.

    @property
    def is_free(self) -> bool:
        return not self.holders and all(cell.is_ready for cell in self.cells)

    @property
    def is_full(self) -> bool:
        return all(cell.percent >= 100 for cell in self.cells)


class Racks(NamedTuple):
    tier: str  # What they are called.
    blocks: dict[str, list[Rack]]  # By the next wider domain, if there is one.
    total: int
    free: int
    left_out: int


def racks_of(matches: QuerySet[NodeRow], everything: QuerySet[NodeRow], resource: str) -> Racks | None:
    """Those that have any of the matching nodes, each with all its nodes. None if no such node is in a domain."""
    wanted = {domains[0][1] for domains in matches.exclude(domains=[]).values_list("domains", flat=True)}
    if not wanted:
        return None
    by_rack = defaultdict[str, list[NodeRow]](list)
    for node in everything.exclude(domains=[]).only(*_FIELDS).order_by("name"):
        if node.domains[0][1] in wanted:
            by_rack[node.domains[0][1]].append(node)
    racks = [Rack(name, [_cell(node, resource) for node in own], _holders(own)) for name, own in by_rack.items()]
    blocks = defaultdict[str, list[Rack]](list)
    for rack in sorted(racks, key=lambda rack: (len(rack.name), rack.name))[:MOST_RACKS]:
        blocks[" ".join(next(iter(by_rack[rack.name][0].domains[1:]), ()))].append(rack)
    tier, free = next(iter(by_rack.values()))[0].domains[0][0], sum(rack.is_free for rack in racks)
    return Racks(tier, dict(sorted(blocks.items())), len(racks), free, max(len(racks) - MOST_RACKS, 0))


def percent_used(allocated: Amounts, allocatable: Amounts, resource: str) -> int:
    """Rounded down, so that only a full node has 100."""
    has = allocatable.get(resource, 0)
    return 100 * allocated.get(resource, 0) // has if has else 0


def _cell(node: NodeRow, resource: str) -> Cell:
    return Cell(node.name, percent_used(node.allocated, node.allocatable, resource), node.state == NodeRow.State.READY)


def _holders(nodes: Iterable[NodeRow]) -> list[tuple[str, int]]:
    """Every node has other schedulers' agents on it, so those count only where they hold accelerators."""
    held = (item for node in nodes for item in node.held_by.items())
    counts = Counter(queue for queue, amounts in held if queue or any(map(is_accelerator, amounts)))
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
