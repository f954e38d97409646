"""The arithmetic of meters. It is all in integers, so a total is exact however often it is stored and read."""

from operator import add
from typing import NamedTuple

import msgspec

HOUR = 3600
DAY = 24 * HOUR

# A row of figures for each resource. They are stored by position, so a new figure needs a migration.
Figures = dict[str, tuple[int, ...]]
JOBS = ""  # The key of the row that is not a resource's.


class Share(NamedTuple):
    demand: int = 0
    deserved: int = 0
    allocated: int = 0
    borrowed: int = 0
    lent: int = 0


class Jobs(NamedTuple):
    observed: int = 0  # Its rate is 1, but for the time that Apportion is down.
    in_line: int = 0
    starts: int = 0
    waited: int = 0


class Use(NamedTuple):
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


class Dial(msgspec.Struct, frozen=True, array_like=True):
    """A meter between two changes: its totals at `since`, and by how much they grow each second."""

    since: int
    totals: Figures = {}
    rates: Figures = {}

    def at(self, moment: int) -> Figures:
        return plus(self.totals, self.rates, moment - self.since)

    def before(self, moment: int) -> Figures:
        """For the first dial that lasts until `moment`. If it begins only then or later, so does its meter."""
        return self.at(moment) if self.since < moment else {}

    def as_reading(self, until: int) -> "tuple[Dial, int] | None":
        """What to keep of a dial that has ended, and when it expires. Nothing, if no tier has a step in its time."""
        finest = TIERS[0].step
        last = until - until % finest
        if last <= self.since:
            return None
        tier = next(tier for tier in reversed(TIERS) if self.since // tier.step < until // tier.step)
        # A busy meter's dial is read at one moment only, and so needs no rates.
        kept = Dial(last - 1, self.at(last)) if last - self.since <= finest else self
        return kept, until + tier.reach + 2 * tier.step


encode = msgspec.json.encode
decode = msgspec.json.Decoder(Dial).decode
