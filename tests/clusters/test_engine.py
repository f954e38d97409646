from clusters.engine import LiveScheduler
from scheduler_core.scheduler import schedule
from tests.scheduler_core.builders import NOON, cluster, node, pod


def test_a_worker_replaces_a_cache_that_has_gone_wrong(settings, caplog):
    settings.VALIDATE_EVERY, engine = 2, LiveScheduler()
    engine(cluster(node("n", 2)), NOON)
    engine._cache.occupancy.capacity.free.fill(0)
    snapshot = cluster(node("n", 2), pod("x", 1))
    assert engine(snapshot, NOON) == schedule(snapshot, NOON)
    assert "wrong about free room" in caplog.text
