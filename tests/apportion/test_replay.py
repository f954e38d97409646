import json

import pytest
from click.testing import CliRunner

from apportion.cli import main
from scheduler_core.model.recording import encode_recording
from scheduler_core.model.settings import SchedulerSettings
from tests.scheduler_core.builders import NOON, cluster, node, pod, queue

LATE = cluster(node("n", 1), queue("q", pods_ready_timeout=10), pod("late", 1, "q", on="n", age=20, ready=False))
SAVED = encode_recording(LATE, NOON, SchedulerSettings())


def plan(content, *more):
    return CliRunner().invoke(main, ["plan", "-o", "json", "-f", "-", *more], input=content)


@pytest.mark.parametrize(
    ("content", "evictions"),
    [
        (SAVED, 1),
        (json.dumps(json.loads(SAVED), indent=2).encode("utf-16"), 1),
        (encode_recording(LATE, NOON - 15, SchedulerSettings()), 0),
        (encode_recording(LATE, NOON, SchedulerSettings(evictions=False)), 0),
    ],
    ids=["as saved", "through PowerShell", "its time", "its policy"],
)
def test_a_snapshot_is_replayed(content, evictions):
    assert len(json.loads(plan(content).stdout)["evictions"]) == evictions


def test_a_snapshot_that_is_cut_short_or_not_alone_is_refused():
    for result, words in (plan(SAVED[:-9]), "cut short"), (plan(SAVED, "-f", __file__), "no other file"):
        assert (result.exit_code, words in result.stderr) == (2, True)
