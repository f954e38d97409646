"""A plan for people: the tree of queues with a bar for each, then what starts, what is evicted and what waits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from apportion.cli.inputs import printable
from scheduler_core.model.amounts import (
    Amounts,
    display_order,
    in_units,
    is_bytes,
    resource_label,
    say,
    say_all,
    say_duration,
)
from scheduler_core.model.plan import Binding, Deferral, Eviction, Plan, QueueFigures, Waiting
from scheduler_core.model.reasons import say_names
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.whatif.preview import Preview
from scheduler_core.workloads.grouping import workloads

BAR_WIDTH = 14
MAX_ROWS = 50
_NAMED_NODES = 3
_STYLES = {"█": "green", "▓": "yellow", "░": "cyan", "·": "dim", "┃": "red"}
_LEGEND = {"█": "allocated", "▓": "borrowed", "░": "deserved, unused", "·": "may borrow", "┃": "capability"}
_ASCII = str.maketrans("█▓░·┃│├└─", "#+-.!||`-")


def print_plan(
    plan: Plan, snapshot: Snapshot, now: int, policy: SchedulerSettings, effect: Preview | None = None
) -> None:
    page = _Page()
    branches = _branches(plan.queues)
    for name, pool in (plan.node_pools or {"": plan.pool}).items():
        page.line(f"Node pool {name}: {say_all(pool)}" if name else f"Pool: {say_all(pool)}", "bold")
        queues = [queue.in_node_pool(name) for queue in plan.queues]
        # A resource that no queue wants or limits would be a table of zeros.
        resources = display_order(name for queue in queues for name in queue.demand | queue.spec.capability)
        for resource in (
            [r for r in resources if r in pool] if name else resources or display_order(pool)[:1] or ["cpu"]
        ):
            page.queues(queues, pool, branches, resource)
        if name:
            page.line("")
    page.legend()

    job_of = {pod.key: key for key, job in workloads(snapshot, policy).items() for pod in job.pods}
    page.section(f"Bindings: {_count(len(plan.bindings), 'pod')}", _placements(plan.bindings, job_of))
    if plan.admitted:
        page.section(f"Admitted: {_count(len(plan.admitted), 'PodGroup')}", [])
    page.section(f"Evictions: {_count(len(plan.evictions), 'pod')}", _evictions(plan.evictions))
    if plan.nominations:
        title = f"To bind once room is free: {_count(len(plan.nominations), 'pod')}"
        page.section(title, _placements(plan.nominations, job_of))
    if plan.deferred:
        title = f"Deferred reclaims: {_count(len(plan.deferred), 'job')}"
        page.section(title, [_deferred(item, now) for item in plan.deferred])
    page.section(f"Waiting: {_count(len(plan.pending), 'job')}", [_waiting(item) for item in plan.pending])
    if effect:
        _print_effect(page, effect)


def _print_effect(page: "_Page", effect: Preview) -> None:
    page.section("Before and after: the edit, made once the cluster has settled without it", [])
    page.shifts(effect)
    starts = [(f"{job.job} in {job.queue}", _count(job.pods_after, "pod")) for job in effect.jobs if job.starts]
    page.section(f"It starts: {_count(len(starts), 'job')}", starts)
    page.section(f"It evicts: {_count(len(effect.evictions), 'pod')}", _evictions(effect.evictions))


def bar(allocated: int, deserved: int, capability: int | None, pool: int) -> str:
    """Scaled to the queue's own figures, so that a small queue reads as well as a large one."""
    capped = capability is not None and capability <= pool
    full = max(allocated, deserved, capability if capability and capped else 0)

    def cells(amount: int) -> int:
        return max(1, (2 * amount * BAR_WIDTH + full) // (2 * full)) if amount else 0

    used, due = cells(allocated), cells(deserved)
    if used == due > 1:  # A small difference still gets a cell.
        used, due = used - (allocated < deserved), due - (deserved < allocated)
    drawn = ("█" * min(used, due) + "▓" * (used - due) + "░" * (due - used)).ljust(BAR_WIDTH, "·" if full else " ")
    if capability is None or not capped:
        return drawn
    return f"{drawn[: cells(capability)]}┃{drawn[cells(capability) :]}"


class _Page:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        if not self._console.is_terminal:
            # In a pipe a folded name could not be searched for.
            self._console.width = 10_000

    def line(self, text: str, style: str = "") -> None:
        self._console.print(self._text(text, style))

    def queues(self, queues: Sequence[QueueFigures], pool: Amounts, branches: Mapping[str, str], resource: str) -> None:
        figures = [Column(title, justify="right", no_wrap=True) for title in ("Weight", "Allocated", "Deserved")]
        capped = any(resource in queue.spec.capability for queue in queues)
        table = Table(
            Column(Text(resource_label(resource)), overflow="fold"),
            *figures,
            Column("Capability" if capped else "Demand", justify="right", no_wrap=True),
            Column(no_wrap=True),
            box=None,
            pad_edge=False,
        )
        for queue in queues:
            allocated, deserved = queue.allocated.get(resource, 0), queue.deserved.get(resource, 0)
            capability = queue.spec.capability.get(resource)
            name = self._text(branches[queue.name], "dim") + self._text(queue.name, "" if queue.leaf else "bold")
            if state := ("paused" if queue.paused else "" if queue.state == "Open" else queue.state.lower()):
                name.append(f" ({state})", "yellow")
            table.add_row(
                name,
                str(queue.weight) if queue.parent else "",
                *(_amount(resource, amount) for amount in (allocated, deserved)),
                _amount(resource, capability if capped else queue.demand.get(resource, 0)),
                self._coloured(bar(allocated, deserved, capability, pool.get(resource, 0))),
            )
        self._console.print("", table)

    def shifts(self, effect: Preview) -> None:
        figures = [Column(title, justify="right", no_wrap=True) for title in ("Before", "After", "Change")]
        table = Table(Column("Queue", overflow="fold"), "Deserved", *figures, box=None, pad_edge=False)
        for queue in effect.queues:
            parts = queue.node_pools.items() or [("", queue)]
            moves = ((pool, *move) for pool, part in parts for move in part.deserved.by_resource())
            for place, (pool, resource, before, after) in enumerate(moves):
                sign, style = ("+", "green") if after > before else ("-", "red")
                table.add_row(
                    self._text("" if place else queue.name),
                    self._text(resource_label(resource) + (pool and f" in {pool}")),
                    *(_amount(resource, amount) for amount in (before, after)),
                    self._text(sign + _amount(resource, abs(after - before)), style),
                )
        self._console.print("", table if table.rows else "No queue's deserved share changes.")

    def legend(self) -> None:
        parts = (self._coloured(mark) + Text(f" {meaning}", "dim") for mark, meaning in _LEGEND.items())
        self._console.print()
        self._console.print(Text("  ").join(parts))

    def section(self, title: str, rows: Sequence[tuple[str, str]]) -> None:
        self._console.print()
        self.line(title, "bold")
        for job, sentence in rows[:MAX_ROWS]:
            self.line(f"  {job}", "cyan")
            for line in self._text(sentence).wrap(self._console, max(self._console.width - 4, 1)):
                line.rstrip()
                self._console.print(Text("    ") + line)
        if len(rows) > MAX_ROWS:
            self.line(f"  and {len(rows) - MAX_ROWS:,} more; -o json lists them all", "dim")

    def _coloured(self, marks: str) -> Text:
        return Text().join(self._text(mark, _STYLES.get(mark, "")) for mark in marks)

    def _text(self, text: str, style: str = "") -> Text:
        """Never markup, and never a character that the terminal would obey or could not show."""
        text = printable(text)
        if self._console.options.ascii_only:
            text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
        return Text.assemble((text, style))


def _branches(queues: Sequence[QueueFigures]) -> dict[str, str]:
    """The lines that lead to each queue's name."""
    last_child = {queue.parent: queue.name for queue in queues}
    branches, below = {}, {}
    for queue in queues:
        if queue.parent is None:
            branches[queue.name] = below[queue.name] = ""
            continue
        last = last_child[queue.parent] == queue.name
        branches[queue.name] = below[queue.parent] + ("└─ " if last else "├─ ")
        below[queue.name] = below[queue.parent] + ("   " if last else "│  ")
    return branches


def _amount(resource: str, amount: int | None) -> str:
    if amount is None:
        return "-"
    return say(resource, amount) if amount and is_bytes(resource) else f"{in_units(resource, amount):,}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if number else "none"


def _nodes(names: Iterable[str]) -> str:
    nodes = sorted(set(names))
    rest = len(nodes) - _NAMED_NODES
    return ", ".join(nodes[:_NAMED_NODES]) + (f" and {rest:,} more" if rest > 0 else "")


def _placements(bindings: Sequence[Binding], job_of: Mapping[str, str]) -> list[tuple[str, str]]:
    by_job = defaultdict(list)
    for pod, node in bindings:
        by_job[job_of[pod]].append(node)
    return [(job, f"{_count(len(nodes), 'pod')} on {_nodes(nodes)}") for job, nodes in by_job.items()]


def _evictions(evictions: Sequence[Eviction]) -> list[tuple[str, str]]:
    grouped = defaultdict(list)
    for item in evictions:
        why = f"{item.reason} for {item.for_job}" if item.for_job else "evicted, not ready in time"
        grouped[f"{item.job} in {item.queue}", why].append(item)
    return [
        (
            job,
            f"{_count(len(items), 'pod')} on {_nodes(item.node for item in items)} {why}; "
            f"{say_duration(sum(item.run_time_lost for item in items))} of work lost",
        )
        for (job, why), items in grouped.items()
    ]


def _deferred(item: Deferral, now: int) -> tuple[str, str]:
    wait = say_duration(max(item.at - now, 0))
    if item.victims:
        return item.job, f"evicts {say_names(item.victims)} in {wait}, unless room comes free"
    return item.job, f"should start in {wait}, with no eviction"


def _waiting(item: Waiting) -> tuple[str, str]:
    return f"{item.job} in {item.queue}", f"{item.reason.code}: {item.reason.message}"
