"""When pods are expected to end. Sorting them all for each reservation would take most of a busy cluster's cycle."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from heapq import merge

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.queues.accounts import UNLIMITED

# A pod's end: the time, then its job's age, its job's key and its name, which break every tie, then the pod itself.
Exit = tuple[int, int, str, str, Gang, Member]
NEVER = UNLIMITED
_PLACED_ONE_BY_ONE = 200


class ExpectedEnds:
    """The pods whose end is known, in any state. Changes count only after `catch_up`."""

    def __init__(self) -> None:
        self._added: set[Gang] = set()
        self._removed: list[Gang] = []
        self._of_gang: dict[Gang, list[Exit]] = {}
        self._in_order: list[Exit] = []
        self._by_queue: defaultdict[str, list[Exit]] = defaultdict(list)
        self._unfixed: set[Gang] = set()  # Those with a pod that would start now, and so ends later each cycle.

    def add(self, gang: Gang) -> None:
        """For a job that has a run time."""
        self._added.add(gang)

    def discard(self, gang: Gang) -> None:
        self._added.discard(gang)
        if gang in self._of_gang:
            self._removed.append(gang)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._of_gang

    def of_all(self, now: int) -> Iterator[Exit]:
        rows = self._in_order
        fixed = map(rows.__getitem__, range(bisect_left(rows, (now + 1,)), len(rows)))
        return merge(fixed, others) if (others := sorted(_of_started(self._unfixed, now))) else fixed

    def of_queues(self, names: Collection[str], now: int, until: int = NEVER) -> list[Exit]:
        unfixed = [gang for gang in self._unfixed if gang.workload.queue in names]
        found = [row for row in _of_started(unfixed, now) if row[0] <= until]
        for rows in filter(None, map(self._by_queue.get, names)):
            found += rows[bisect_left(rows, (now + 1,)) : bisect_left(rows, (until + 1,))]
        return sorted(found)

    def passed(self, now: int) -> list[Exit]:
        """Of the pods that should have ended by now."""
        self.catch_up()
        return self._in_order[: bisect_left(self._in_order, (now + 1,))]

    def catch_up(self) -> None:
        gone, come, self._removed, self._added = self._removed, self._added, [], set()
        for gang in gone:
            self._unfixed.discard(gang)
            for row in self._of_gang.pop(gang):
                for rows in (self._in_order, self._by_queue[gang.workload.queue]):
                    del rows[bisect_left(rows, row[:4])]
            if not self._by_queue[gang.workload.queue]:
                del self._by_queue[gang.workload.queue]
        fresh: list[Exit] = []
        for gang in come:
            if gang.pending or any(member.pod.bound_at is None for member in gang.members):
                self._unfixed.add(gang)
            self._of_gang[gang] = [] if gang in self._unfixed else _exits(gang, 0)
            fresh += self._of_gang[gang]
        if len(fresh) > _PLACED_ONE_BY_ONE:
            self._in_order = sorted(self._in_order + fresh)
            self._by_queue.clear()
            for row in self._in_order:
                self._by_queue[row[-2].workload.queue].append(row)
        else:
            for row in fresh:
                insort(self._in_order, row)
                insort(self._by_queue[row[-2].workload.queue], row)


def _of_started(gangs: Iterable[Gang], now: int) -> list[Exit]:
    return [row for gang in gangs if gang.started for row in _exits(gang, now) if now < row[0]]


def _exits(gang: Gang, now: int) -> list[Exit]:
    ends = ((gang.end_of(member, now), member) for member in gang.members)
    return [(end, gang.workload.created, gang.key, m.pod.name, gang, m) for end, m in ends if end is not None]
