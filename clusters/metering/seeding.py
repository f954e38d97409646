"""Works past use out from the meters, for a cluster whose cycles have not been keeping it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from django.db.models import F
from msgspec.structs import replace

from clusters import mirror
from clusters.metering.totals import TIERS, Figures, RunningTotals, Use, decode_totals, plus
from clusters.models import Cluster, Reading
from scheduler_core.model.objects import QueueMemo

_HALF_LIVES_READ = 8  # What is older counts for under 0.4%.
_STEPS_IN_A_HALF_LIFE = 24


def follow_half_life(cluster: Cluster) -> None:
    """Seeds past use if it is on, or notes that it will need that. The caller holds the cluster's lock."""
    half_life = cluster.policy.half_life
    if half_life and (memos := list(_memos(cluster, half_life))):
        mirror.write(cluster, [mirror.Change(QueueMemo, memo.name, memo) for memo in memos])
    cluster.has_past_use = bool(half_life)
    cluster.save(update_fields=["has_past_use"])


def _memos(cluster: Cluster, half_life: int) -> Iterator[QueueMemo]:
    """From the meters of namespaces, which count a queue's own pods, also while Apportion was down."""
    now, since = cluster.now, cluster.now - _HALF_LIVES_READ * half_life
    meters = cluster.meters.exclude(namespace=None).exclude(stopped__lt=since)
    tier = max((tier for tier in TIERS if tier.step * _STEPS_IN_A_HALF_LIFE <= half_life), default=TIERS[0])
    readings = Reading.objects.filter(meter__in=meters, until__gte=since, expires__gte=F("until") + tier.reach)
    states: defaultdict[int, list[tuple[int, RunningTotals]]] = defaultdict(list)
    for meter, until, dial in readings.order_by("until").values_list("meter", "until", "dial"):
        states[meter].append((until, decode_totals(dial)))

    means, held = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for meter, queue, began, dial in meters.values_list("id", "queue", "began", "dial"):
        current = decode_totals(dial)
        points: list[tuple[int, Figures]] = [(began, {})] if began >= since else []
        for until, state in (*states[meter], (max(now, current.since), current)):
            points += [(state.since, state.totals), (until, state.at(until))]
        means[queue].update(_forgetting_mean(points, now, half_life))
        held[queue].update({resource: Use(*row).used for resource, row in current.rates.items()})

    stored = mirror.read_kind(cluster, QueueMemo)[QueueMemo]
    for queue in sorted(means):
        memo = stored.get(queue) or QueueMemo(name=queue)
        yield replace(memo, at=now, allocated=dict(+held[queue]), mean=dict(+means[queue]))


def _forgetting_mean(points: Sequence[tuple[int, Figures]], now: int, half_life: int) -> dict[str, int]:
    """`points` are totals at rising times. What was used between two is spread evenly over that time."""
    mean: defaultdict[str, float] = defaultdict(float)
    for (start, opening), (end, closing) in pairwise(points):
        seconds = max(end - start, 1)
        weight = 0.5 ** (max(now - end, 0) / half_life) * (1 - 0.5 ** (seconds / half_life))
        for resource, row in plus(closing, opening, -1).items():
            mean[resource] += weight * Use(*row).used / seconds
    return {resource: round(amount) for resource, amount in mean.items()}
