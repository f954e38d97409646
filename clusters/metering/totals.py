"""The arithmetic of meters. It is all in integers, so a total is exact however often it is stored and read."""

from operator import add
from typing import NamedTuple

import msgspec

from scheduler_core.model.amounts import of_node_pool

HOUR = 3600
DAY = 24 * HOUR

# A row of figures for each resource. They are stored by position, so a new figure needs a migration.
Figures = dict[str, tuple[int, ...]]
JOBS = ""  # The key of the row that is not a resource's.


class Share(NamedTuple):
    """A queue's row for one resource, in amount-seconds."""

    demand: int = 0
    deserved: int = 0
    allocated: int = 0
    borrowed: int = 0
    lent: int = 0


class Jobs(NamedTuple):
    """A queue's row under the key `JOBS`."""

    observed: int = 0  # Seconds for which Apportion was running.
    in_line: int = 0  # Job-seconds spent waiting.
    starts: int = 0
    waited: int = 0  # Seconds from submission to start, over those starts.


class Use(NamedTuple):
    """A namespace's row for one resource, in amount-seconds. `lost` is run time that evictions threw away."""

    used: int = 0
    lost: int = 0


class Tier(NamedTuple):
    """Meters can be read at every multiple of `step`, as far as `reach` into the past."""

    step: int
    reach: int


TIERS = (Tier(30, HOUR), Tier(300, DAY), Tier(HOUR, 35 * DAY), Tier(DAY, 400 * DAY))
KEPT = TIERS[-1].reach


def step_at(moment: int, now: int) -> int:
    return next((tier.step for tier in TIERS if now - moment <= tier.reach), DAY)


def in_pool(figures: Figures, node_pool: str) -> Figures:
    """Meters have rows for each node pool beside the sums, which no name picks. Jobs are counted only once."""
    return of_node_pool(figures, node_pool) | ({JOBS: figures[JOBS]} if JOBS in figures else {})


def plus(figures: Figures, more: Figures, times: int = 1) -> Figures:
    if not times:
        return figures
    result = dict(figures)
    for name, row in more.items():
        grown = map(times.__mul__, row)
        new = tuple(map(add, result.pop(name), grown) if name in result else grown)
        if any(new):
            result[name] = new
    return result


class RunningTotals(msgspec.Struct, frozen=True, array_like=True):
    """A meter's state while its rates stay the same: its totals at `since`, and their growth each second."""

    since: int
    totals: Figures = {}
    rates: Figures = {}

    def at(self, moment: int) -> Figures:
        return plus(self.totals, self.rates, moment - self.since)

    def before(self, moment: int) -> Figures:
        """The totals at `moment`, if this is the oldest state that lasts until then. Empty if the meter began later."""
        return self.at(moment) if self.since < moment else {}

    def as_reading(self, until: int) -> "tuple[RunningTotals, int] | None":
        """What to store of a state that ends at `until`, and when that expires. None if no step ends within it."""
        finest = TIERS[0].step
        last = until - until % finest
        if last <= self.since:
            return None
        tier = next(tier for tier in reversed(TIERS) if self.since // tier.step < until // tier.step)
        # A state that spans just one step's end is only ever read there, so its rates need not be stored.
        kept = RunningTotals(last - 1, self.at(last)) if last - self.since <= finest else self
        return kept, until + tier.reach + 2 * tier.step


encode_totals = msgspec.json.encode
decode_totals = msgspec.json.Decoder(RunningTotals).decode
