"""The demo's jobs. What arrives at a time depends on that time alone, so there is nothing to store."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from scheduler_core.model.objects import DEFAULT_SCHEDULER, Job, LifecyclePolicy, Object, Pod, PodGroup, Script, Task
from scheduler_core.model.shapes import Requirement, Shape, Toleration
from scheduler_core.sandbox.demo.company import GPU, MODEL, amounts
from scheduler_core.workloads.workload import requests_of

TICK = 10  # Jobs arrive, and run, in whole ticks: events that fall together share their cycles.

_FAILURE_RATE = 0.06
_OUT_OF_MEMORY = 137


class Submission(NamedTuple):
    queue: str
    objects: list[Object]


class _Order(NamedTuple):
    """One job, before it is written out as a kind of workload."""

    name: str
    namespace: str
    queue: str
    size: int
    pod: Pod
    run_time: int
    priority_class: str
    fails: bool


class _Team(NamedTuple):
    queue: str
    namespace: str
    write: Callable[[_Order], list[Object]]
    names: tuple[str, ...]
    every: int  # Seconds between jobs, on average.
    minutes: tuple[int, int]
    sizes: tuple[int, ...]
    pod: Pod


def _pod(cpu: int, gib: int, gpu: int = 0) -> Pod:
    shape = Shape(
        requests=tuple(sorted(amounts(cpu, gib, gpu).items())),
        tolerations=(Toleration(GPU, "Exists"),) if gpu else (),
    )
    return Pod(name="", shape=shape, scheduler_name=DEFAULT_SCHEDULER, restart_policy="Never")


def _gpu_pod(gpus: int, model: str = "") -> Pod:
    pod = _pod(4 * gpus, 32 * gpus, gpus)
    return replace(pod, shape=replace(pod.shape, node_selector=(Requirement(MODEL, "In", (model,)),))) if model else pod


def _job(order: _Order, minimum: int, policies: tuple[LifecyclePolicy, ...] = (), max_retry: int = 3) -> list[Object]:
    template = replace(order.pod, script=Script(exit_code=_OUT_OF_MEMORY)) if order.fails else order.pod
    job = Job(
        name=order.name,
        namespace=order.namespace,
        queue=order.queue,
        priority_class=order.priority_class,
        run_time=order.run_time,
        tasks=(Task(name="worker", replicas=order.size, min_available=minimum, template=template),),
        min_available=minimum,
        policies=policies,
        max_retry=max_retry,
    )
    return [job]


def _gang(order: _Order) -> list[Object]:
    restart = LifecyclePolicy("RestartJob", ("PodFailed", "PodEvicted"))
    return _job(order, order.size, (restart,), max_retry=3 if order.fails else 10)


def _elastic(order: _Order) -> list[Object]:
    return _job(order, 1)


def _lone_pod(order: _Order) -> list[Object]:
    return [replace(order.pod, name=order.name, namespace=order.namespace, queue=order.queue, run_time=order.run_time)]


def _spark(order: _Order) -> list[Object]:
    """Quota is held for up to three executors; any more are taken as room allows."""
    member = replace(order.pod, namespace=order.namespace, group=f"{order.name}-podgroup")
    labels = {"spark-app-selector": order.name}
    driver = replace(
        member,
        name=f"{order.name}-driver",
        labels=labels | {"spark-role": "driver"},
        run_time=order.run_time,
        script=Script(exit_code=int(order.fails)),
    )
    executors = [
        replace(
            member,
            name=f"{order.name}-exec-{number}",
            labels=labels | {"spark-role": "executor", "spark-exec-id": str(number)},
            owner_pod=driver.name,
        )
        for number in range(1, order.size + 1)
    ]
    group = PodGroup(
        name=member.group,
        namespace=order.namespace,
        queue=order.queue,
        min_member=1,
        min_resources=requests_of((driver, *executors[:3])),
        priority_class=order.priority_class,
        owner_pod=driver.name,
    )
    return [group, driver, *executors]


_TEAMS = (
    _Team(
        "pretraining",
        "research",
        _gang,
        ("llm-7b", "llm-13b", "moe-8x3b"),
        150,
        (8, 16),
        (2, 2, 3),
        _gpu_pod(4, "H100"),
    ),
    _Team("fine-tuning", "research", _gang, ("lora", "dpo", "distil"), 80, (5, 11), (2,), _gpu_pod(2)),
    _Team("vision", "research", _elastic, ("vit-sweep", "detector", "segmenter"), 100, (5, 11), (3, 4), _gpu_pod(2)),
    _Team("speech", "research", _gang, ("asr", "tts", "diarizer"), 90, (5, 11), (2, 4, 4), _gpu_pod(1)),
    _Team("etl", "data", _spark, ("clickstream", "orders", "compaction"), 70, (4, 9), (3, 4, 6), _pod(4, 16)),
    _Team("reporting", "data", _spark, ("revenue", "retention", "funnel"), 100, (4, 8), (3, 3, 5), _pod(4, 16)),
    _Team("ad-hoc", "data", _spark, ("query", "backfill", "export"), 60, (5, 9), (3,), _pod(2, 8)),
    _Team("inference", "product", _gang, ("embed", "rerank", "score"), 180, (4, 8), (2,), _gpu_pod(1)),
    _Team("recommendations", "product", _elastic, ("ranker", "two-tower"), 120, (6, 12), (3, 4), _gpu_pod(2)),
    _Team("ci", "engineering", _elastic, ("unit-tests", "build", "e2e"), 60, (2, 5), (1, 2, 4), _pod(4, 16)),
    _Team("notebooks", "engineering", _lone_pod, ("jupyter",), 120, (10, 20), (1,), _gpu_pod(1)),
)
# These two share a capability, so a long run of the one keeps the other's short jobs waiting until their deadline.
_GRASPING = _Team("grasping", "robotics", _gang, ("grasp-policy",), 1800, (25, 40), (2,), _gpu_pod(4, "A100"))
_NAVIGATION = _Team("navigation", "robotics", _gang, ("route-eval", "slam"), 900, (2, 4), (2,), _gpu_pod(1, "A100"))
# By minute of the warm-up, with run times in minutes. So the demo opens on a deferred reclaim.
_OPENING = {1: (_GRASPING, 30), 14: (_NAVIGATION, 3)}


def submissions(after: int, until: int | None) -> Iterator[tuple[int, list[Submission]]]:
    """What arrives later than `after`, up to and including `until`, in order of time."""
    for tick in count(after // TICK + 1):
        if until is not None and tick * TICK > until:
            return
        if batch := _draw(Random(tick), f"{tick:06x}"[-6:], TICK, (*_TEAMS, _GRASPING, _NAVIGATION)):
            yield tick * TICK, batch


def warm_up(minute: int) -> list[Submission]:
    """A minute of the past, in which everything happens on the minute, so that it takes few cycles to live through."""
    random = Random(f"warm-up {minute}")
    batch = [item for tick in range(60 // TICK) for item in _draw(random, f"{minute:03x}{tick}", 60, _TEAMS)]
    if minute in _OPENING:
        team, minutes = _OPENING[minute]
        name = f"{team.names[0]}-{minute:03x}0"
        order = _Order(name, team.namespace, team.queue, team.sizes[0], team.pod, minutes * 60, "normal", fails=False)
        batch.insert(0, Submission(team.queue, team.write(order)))
    return batch


def _draw(random: Random, suffix: str, grain: int, teams: Iterable[_Team]) -> list[Submission]:
    batch = []
    for team in teams:
        if random.random() < TICK / team.every:
            shortest, longest = team.minutes
            order = _Order(
                name=f"{random.choice(team.names)}-{suffix}",
                namespace=team.namespace,
                queue=team.queue,
                size=random.choice(team.sizes),
                pod=team.pod,
                run_time=random.randrange(shortest * 60, longest * 60 + 1, grain),
                priority_class=random.choices(("low", "normal", "urgent"), (1, 30, 1))[0],
                fails=random.random() < _FAILURE_RATE,
            )
            batch.append(Submission(team.queue, team.write(order)))
    return batch
