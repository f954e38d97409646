"""The settings of queues that could start a job, and the search for how little they need to move."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from scheduler_core.manifests import format_for_edit
from scheduler_core.manifests.node_pools import edit_path
from scheduler_core.manifests.values import MAX_WEIGHT
from scheduler_core.model import reasons
from scheduler_core.model.amounts import MILLI, Amounts, display_order, is_bytes, pool_and_resource, say_named
from scheduler_core.model.objects import PoolSettings, Queue
from scheduler_core.model.plan import Plan, QueueFigures, Reason

Edits = dict[str, dict[str, object]]

_OUTWEIGH = 20  # A weight is tried up to this many times its siblings', which is 95% of the parent's share.
_OTHERS_TRIED = 5


class Lever(NamedTuple):
    """A setting that moves in notches, from 0, where it is now, to `notches`."""

    queue: str
    field: str
    notches: int
    value: Callable[[int], object]
    action: str  # As in "raise the weight of a to", which `amount` completes.
    amount: Callable[[int], str] | None = None
    guess: int = 1


Setting = dict[Lever, int]


def edits_of(setting: Setting) -> Edits:
    edits: Edits = {}
    for lever, notch in setting.items():
        if notch:
            edits.setdefault(lever.queue, {})[lever.field] = lever.value(notch)
    return edits


def say_setting(setting: Setting) -> str:
    # Where two levers set one field, the later one counts.
    pulled = {(lever.queue, lever.field): (lever, notch) for lever, notch in setting.items() if notch}
    amounts: dict[str, list[str]] = {}
    for lever, notch in pulled.values():
        amounts.setdefault(lever.action, []).extend([lever.amount(notch)] if lever.amount else [])
    return ", and ".join(f"{action} {_listed(parts)}".strip() for action, parts in amounts.items())


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def smallest(levers: Sequence[Lever], works: Callable[[Setting], bool]) -> Setting | None:
    """A setting that works, and would not if any one lever were a notch lower."""
    setting = {lever: lever.notches for lever in levers}
    if not works(setting):
        return None
    before = None
    while setting != before:
        before = dict(setting)
        for lever in reversed(levers):
            setting[lever] = _lowest_notch(lever, setting, works)
    return setting


def _lowest_notch(lever: Lever, setting: Setting, works: Callable[[Setting], bool]) -> int:
    if works(setting | {lever: 0}):
        return 0
    return least(lambda notch: works(setting | {lever: notch}), setting[lever], lever.guess)


def least(works: Callable[[int], bool], most: int, guess: int = 1) -> int:
    """The lowest of 1 to `most` that works, given that `most` does. It gallops from the guess, and then bisects."""
    bad, good, probe, stride = 0, most, min(max(guess, 1), most - 1), 1
    while good - bad > 1:
        if not bad < probe < good:
            probe = (bad + good) // 2
        if works(probe):
            good, probe = probe, probe - stride
        else:
            bad, probe = probe, probe + stride
        stride *= 2
    return good


def unit_of(resource: str) -> int:
    return 2**30 if is_bytes(resource) else MILLI


class Levers:
    """Those that concern one job in `queue`, which needs `wanted` more."""

    def __init__(self, plan: Plan, queue: str, wanted: Amounts, home: str) -> None:
        self._plan, self._wanted, self._home = plan, wanted, home
        named = {figures.name: figures for figures in plan.queues}
        self._path = [named[queue]]
        while parent := self._path[-1].parent:
            self._path.append(named[parent])

    def gates(self) -> Iterator[Lever]:
        for queue in self._path:
            if queue.spec.state != "Open":
                yield _switch(queue.name, "state", "Open", f"reopen {queue.name}")
            if not queue.weight:
                weight = max(queue.spec.weight, 1)
                yield _switch(queue.name, "weight", weight, f"unpause {queue.name}, with weight {weight}")
            for pool in (pool for pool, own in queue.spec.node_pools.items() if own.weight == 0):
                words = f"give {queue.name} its plain weight in node pool {pool}"
                yield _switch(queue.name, edit_path(pool, "weight"), "", words)

    def capabilities(self) -> Iterator[Lever]:
        for queue in self._path:
            for resource in sorted(self._wanted.keys() & queue.spec.capability.keys()):
                yield from self._raised(queue, "capability", resource)
            for pool, own in queue.spec.node_pools.items():
                for resource in sorted(self._wanted.keys() & own.capability.keys()):
                    yield from self._raised(queue, "capability", resource, pool)

    def weights(self) -> Iterator[Lever]:
        """The lowest first, since that disturbs the fewest queues."""
        for queue in self._path[:-1]:
            # In the job's own node pool alone, where there are several.
            pool = self._home if len(self._plan.node_pools) > 1 or queue.spec.node_pools else ""
            siblings = (other.in_node_pool(pool) for other in self._plan.queues if other.parent == queue.parent)
            weight = queue.in_node_pool(pool).weight
            if (
                notches := min((sum(other.weight for other in siblings) - weight) * _OUTWEIGH, MAX_WEIGHT) - weight
            ) > 0:
                yield _weight(queue.name, pool, weight, notches)

    def floors(self) -> Iterator[Lever]:
        for resource in display_order(self._wanted):
            yield from self._raised(self._path[0], "floor", resource)

    def guarantees(self, reason: Reason) -> Iterator[Lever]:
        if isinstance(reason, reasons.GuaranteedToOthers):
            pool, resource = pool_and_resource(reason.resource)
            keepers = [
                (queue, own)
                for queue in self._plan.queues
                for own in dict.fromkeys(["", pool])
                if queue.name in reason.queues and resource in _settings(queue, own).guarantee
            ]
            for queue, own in keepers[:_OTHERS_TRIED]:
                yield _lowered_guarantee(queue, own, resource)

    def haste(self) -> Lever:
        queue = self._path[0].name
        return _switch(queue, "reclaim_within", "0s", f"let {queue} reclaim at once, with reclaim-within 0s")

    def reclaimables(self) -> Iterator[Lever]:
        hoarders = [
            queue
            for queue in self._plan.queues
            if not queue.spec.reclaimable and queue not in self._path and self._wanted.keys() & queue.allocated.keys()
        ]
        for queue in hoarders[:_OTHERS_TRIED]:
            yield _switch(queue.name, "reclaimable", True, f"make {queue.name} reclaimable")

    def _raised(self, queue: QueueFigures, field: str, resource: str, pool: str = "") -> Iterator[Lever]:
        """In whole cores, GPUs or GiB, as far as the pool."""
        unit = unit_of(resource)
        start, there = getattr(_settings(queue, pool), field).get(resource, 0) // unit, queue.in_node_pool(pool)
        needed = there.allocated.get(resource, 0) + there.reserved.get(resource, 0) + self._wanted[resource]
        whole = self._plan.node_pools.get(pool, {}) if pool else self._plan.pool
        if (notches := -(-whole.get(resource, 0) // unit) - start) > 0:
            yield Lever(
                queue.name,
                edit_path(pool, f"{field}.{resource}"),
                notches,
                lambda notch: _typed(resource, (start + notch) * unit),
                f"raise the {field} of {_whose(queue.name, pool)} to",
                lambda notch: say_named(resource, (start + notch) * unit),
                guess=-(-needed // unit) - start,
            )


def _switch(queue: str, field: str, value: object, words: str) -> Lever:
    return Lever(queue, field, 1, lambda _: value, words)


def _weight(queue: str, pool: str, weight: int, notches: int) -> Lever:
    return Lever(
        queue,
        edit_path(pool, "weight"),
        notches,
        lambda notch: weight + notch,
        f"raise the weight of {_whose(queue, pool)} to",
        lambda notch: str(weight + notch),
    )


def _lowered_guarantee(queue: QueueFigures, pool: str, resource: str) -> Lever:
    unit = unit_of(resource)
    start = -(-_settings(queue, pool).guarantee[resource] // unit)
    return Lever(
        queue.name,
        edit_path(pool, f"guarantee.{resource}"),
        start,
        lambda notch: _typed(resource, (start - notch) * unit),
        f"lower the guarantee of {_whose(queue.name, pool)} to",
        lambda notch: say_named(resource, (start - notch) * unit),
    )


def _settings(queue: QueueFigures, pool: str) -> Queue | PoolSettings:
    return queue.spec.in_node_pool(pool) if pool else queue.spec


def _whose(queue: str, pool: str) -> str:
    return f"{queue} in node pool {pool}" if pool else queue


def _typed(resource: str, amount: int) -> int | str:
    return format_for_edit(resource, amount) if is_bytes(resource) and amount else amount // MILLI
