import random

import pytest

from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.sandbox.simulation import simulate
from scheduler_core.whatif.baseline import Baseline, OutOfTime, carry_on
from scheduler_core.whatif.forecast import Move, Start, forecast
from scheduler_core.whatif.preview import preview
from tests.scheduler_core.sandbox.manifests import CLASSES, T0, gang, job, nodes, pod, queue, read, spark, task
from tests.scheduler_core.sandbox.stories import at_time


def starts(sandbox):
    found = forecast(sandbox).starts.items()
    return {key.removeprefix("default/"): start.obstacle or start.at - T0 for key, start in found}


def crowd(chance):
    """More work than room, of every kind, all submitted in the first 50 s."""
    limits = [{}, {}, {"cap": 6}, {"guarantee": 2}, {"notes": {"max-running-jobs": 2}}]
    manifests = [nodes(*chance.choices([4, 8], k=2)), queue("top")]
    manifests += [
        queue(n, weight=chance.randint(1, 4), parent="top" * (n != "c"), **chance.choice(limits)) for n in "abc"
    ]
    for number in range(chance.randint(6, 12)):
        name, size, run = f"j{number}", chance.randint(1, 7), chance.choice([20, 60, 60, 200, 900])
        common = {"at": chance.choice([0, 0, 10, 50]), "queue": chance.choice("abc")}
        priority = chance.choice(["low", "low", "high"])
        kinds = [
            job(name, size, run=run, priority=priority, minimum=chance.randint(1, size), **common),
            job(name, task("w", size, run=run, code=1), on="PodFailed RestartJob", maxRetry=2, **common),
            job(name, task("a", run=run), task("b", size, run=30), **common),
            gang(name, size, run=run, **common),
            spark(name, size, run=run, **common),
            pod(name, cpu=chance.randint(1, 4), run=run, **common),
        ]
        manifests.append(chance.choice(kinds))
    return manifests


def test_with_exact_run_times_and_no_arrivals_it_equals_the_simulation():
    compared = 0
    for seed in range(20):
        chance = random.Random(seed)
        manifests, now = crowd(chance), T0 + chance.choice([50, 75, 400])
        objects, live = read(CLASSES, *manifests), Sandbox(Snapshot(), T0)
        for at in sorted({item.created for item in objects} | {now}):
            live.advance(at, [item for item in objects if item.created == at])
        found = forecast(Baseline.of(live.snapshot, now, SchedulerSettings()).sandbox)
        record = simulate(objects)
        waiting = {key for key, job in record.jobs.items() if job.started is None or job.started > now}
        assert waiting <= found.starts.keys(), seed
        for key, start in found.starts.items():
            assert start.at == next((at for at, _ in record.jobs[key].runs if at > now), None), (seed, key)
            compared += start.at is not None
    assert compared > 50


def test_it_says_what_the_time_rests_on_and_changes_nothing():
    sandbox = at_time(10, nodes(2), job("first", 2, run=100), job("next", 2, run=50, at=1), job("last", 2, at=2))
    before = list(sandbox.snapshot)
    found = forecast(sandbox).starts
    assert found["default/last"] == Start(T0 + 150, None, ("default/next",), {"declared": 2})
    assert found["default/next"].message == (
        "Pods of default/first end just then. It rests on: the declared run time of 1 job; no new arrivals."
    )
    assert not found["default/next"].estimated
    assert (list(sandbox.snapshot), sandbox.now) == (before, T0 + 10)


FINISHED = [pod(f"done-{run}", run=run) for run in (10, 30, 200)]


@pytest.mark.parametrize(("now", "start", "source"), [(310, 330, "median"), (400, 460, "overdue")])
def test_a_job_with_no_run_time_takes_the_median_of_its_queue(now, start, source):
    sandbox = at_time(now, nodes(3), FINISHED, job("open", 3, at=300), job("next", 1, at=301))
    found = forecast(sandbox).starts["default/next"]
    assert (found.at - T0, found.run_times, found.estimated) == (start, {source: 1}, True)


def test_without_a_run_time_or_a_median_the_start_is_unknown():
    elsewhere = [queue("q"), job("open", 3, at=300, queue="q"), job("next", 1, at=301, queue="q")]
    found = forecast(at_time(310, nodes(3), FINISHED, elsewhere)).starts["default/next"]
    assert found.at is None
    assert found.message.startswith("Nothing says when default/open will end.")


def test_it_names_what_else_keeps_a_start_out_of_sight():
    held = [nodes(2), pod("foreign", schedulerName="other", nodeName="n0"), FINISHED[0]]
    assert starts(at_time(20, held, job("wide", 2), job("huge", 3))) == {"wide": "never", "huge": "blocked"}
    assert starts(at_time(5, nodes(1), job("long", 1, run="31d"), job("next", 1, at=1))) == {"next": "too_far"}


def test_on_a_real_cluster_a_pod_may_outlast_its_run_time():
    live = at_time(10, nodes(1), job("slow", 1, run=100), job("next", 1, at=1))
    assert starts(Baseline.of(live.snapshot, T0 + 50, SchedulerSettings(), simulated=False).sandbox) == {"next": 100}
    assert starts(Baseline.of(live.snapshot, T0 + 500, SchedulerSettings(), simulated=False).sandbox) == {"next": 560}


def test_out_of_time_it_keeps_the_starts_that_it_has_found():
    sandbox = at_time(30, nodes(1), [pod(f"p{n}", run=100, at=n) for n in range(20)])
    calls = iter(range(12))

    def checkpoint():
        if next(calls, None) is None:
            raise OutOfTime

    found = forecast(sandbox, checkpoint).starts
    assert (found["default/p1"].at, found["default/p19"].obstacle) == (T0 + 100, "out_of_time")


def test_a_preview_says_how_an_edit_moves_the_starts():
    jobs = [job(name, 2, run=100, queue="q", at=at) for at, name in enumerate("abc")]
    baseline = Baseline.of(at_time(10, nodes(4), queue("q", cap=2), jobs).snapshot, T0 + 10, SchedulerSettings())

    def moved(*queues, applied=()):
        return preview(baseline, read(*queues), read(*applied), forecast_time=lambda: carry_on).moves.found

    assert moved(queue("q", cap=4)) == [Move("default/b", 90, 0), Move("default/c", 190, 90)]
    assert moved(queue("q", cap=1)) == [Move("default/b", 90, None), Move("default/c", 190, None)]
    assert moved(queue("q", cap=2, weight=5)) == []
    assert moved(applied=[job("new", 2, queue="q", at=10)]) == [Move("default/new", None, 290)]


def test_it_goes_by_estimates_and_not_by_actual_run_times():
    waiting, secret = job("next", 1, at=1), {"actual-run-time": "50s"}
    assert starts(at_time(10, nodes(1), job("j", 1, run=200, notes=secret), waiting)) == {"next": 200}
    assert starts(at_time(10, nodes(1), job("j", 1, notes=secret), waiting)) == {"next": "no_run_time"}


def test_a_start_that_comes_by_a_reclaim_names_its_victims():
    running = pod("train", queue="a", cpu=2, run=10**6 + 10**5)
    sandbox = at_time(10**6, nodes(2), queue("a"), queue("b"), running, pod("nb", 10**6, queue="b"))
    start = forecast(sandbox).starts["default/nb"]
    assert (start.at - sandbox.now, start.message.startswith("It then evicts default/train.")) == (4 * 3600, True)
