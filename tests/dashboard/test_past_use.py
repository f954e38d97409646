import json
import re

import pytest
from click.testing import CliRunner
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apportion.cli import main
from clusters import lease, recordings, services
from clusters.past_use import PastUse
from scheduler_core.model.recording import read_recording
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule
from tests.dashboard.helpers import HOME, text
from tests.sandboxes import job, node, queue, together

API = "/api/v1/clusters/test/"
DAY = 24 * 3600


def past_use(client):
    return {row["name"]: row["past_use"].get("cpu", 0) for row in client.get(API + "queues/").json()["results"]}


def turns(client):
    return re.findall(r'id="turn-([^"]*)"', client.get(HOME + "queues/root/").text)


def test_past_use_grows_with_time_alone_and_no_row_is_written_for_it(client, cluster, cycle):
    with CaptureQueriesContext(connection) as queries:
        cycle(cluster, DAY)
    assert not [
        query for query in queries if re.match(r"(\d+ times: )?(UPDATE|INSERT INTO) \S*(queuerow|mirror)", query["sql"])
    ]
    assert past_use(client) == {"root": 6, "eng": 3, "dev": 3, "prod": 0, "sci": 3}
    assert client.get(API + "queue-tree/").json()["children"][0]["past_use"] == {"cpu": 3}
    assert "CPU 3 of 6 CPUs 50%" in text(client.get(HOME + "queues/sci/"))


def test_it_outlasts_the_worker_and_is_in_a_downloaded_snapshot(client, cluster, cycle, admin):
    cycle(cluster, DAY)
    cycle.runners.clear()
    lease.release_all()
    cycle(cluster, DAY)
    assert past_use(client)["sci"] == 4.5
    replayed = CliRunner().invoke(
        main, ["plan", "-o", "json", "-f", "-"], input=recordings.current(cluster, actor=admin)
    )
    assert {row["name"]: row["past_use"].get("cpu", 0) for row in json.loads(replayed.stdout)["queues"]} == past_use(
        client
    )


def test_the_turn_passes_with_time_alone_as_the_engine_would_have_it(client, make_cluster, cycle, admin):
    queues = [queue(name, reclaimable=False) for name in "ab"]
    cluster = make_cluster(node("n", cpu=5), *queues, job("first", "a", cpu=5, run_time="48h"))
    cycle(cluster, 2 * DAY)
    services.apply_manifest(cluster, job("small", "b"), actor=admin)
    cycle(cluster)
    later = job("a-next", "a", cpu=5), job("b-next", "b", cpu=5)
    services.apply_manifest(cluster, together(*later), actor=admin)
    for seconds, expected in (0, ["b", "a"]), (3 * DAY, ["a", "b"]):
        cycle(cluster, seconds)
        recorded = read_recording(recordings.current(cluster, actor=admin))
        assert turns(client) == expected == schedule(Snapshot(recorded.objects), recorded.now, recorded.policy).turns
    assert "1st a This queue team/a-next 2nd b team/b-next" in text(client.get(HOME + "queues/a/"))


def test_with_no_half_life_nothing_of_it_shows(client, cluster, cycle, admin):
    cycle(cluster, DAY)
    services.set_policy(cluster, actor=admin, half_life="0s")
    page = text(client.get(HOME + "queues/sci/"))
    assert ("Past use" in page, "Whose turn" in page, set(past_use(client).values())) == (False, False, {0})


@pytest.mark.parametrize("half_life", ["24h", "1h"])
def test_seeding_from_the_meters_gives_what_the_cycles_would_have_kept(make_cluster, cycle, admin, half_life):
    def after_a_history(name, first_half_life):
        cluster = make_cluster(node("n", cpu=8), queue("a"), queue("b"), name=name)
        services.set_policy(cluster, actor=admin, half_life=first_half_life)
        for number, (leaf, run_time) in enumerate([("a", "20h"), ("b", "61m"), ("b", "9h"), ("a", "330m")]):
            services.apply_manifest(cluster, job(f"j{number}", leaf, cpu=number + 1, run_time=run_time), actor=admin)
            cycle(cluster, 6 * 3600 + 7)
        services.set_policy(cluster, actor=admin, half_life=half_life)
        cycle(cluster, 600)
        return [PastUse(cluster).of(leaf)["cpu"] for leaf in "ab"]

    assert after_a_history("seeded", "0s") == pytest.approx(after_a_history("kept", half_life), rel=0.02, abs=20)
