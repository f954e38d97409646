import random

import pytest

from scheduler_core.model import snapshot
from scheduler_core.model.objects import Node, Queue
from scheduler_core.model.snapshot import Snapshot


def contents(objects):
    return {(type(item), item.key): item for item in objects}


@pytest.mark.parametrize("longest_log", [2, 6, 1000])
def test_following_finds_every_difference_however_two_snapshots_are_related(monkeypatch, longest_log):
    monkeypatch.setattr(snapshot, "_LONGEST_LOG", longest_log)
    rng, family = random.Random(1), [Snapshot() for _ in range(4)]
    for step in range(3000):
        one, other = rng.sample(family, 2)
        kind, name, roll = rng.choice([Node, Queue]), rng.choice("abcd"), rng.random()
        if roll < 0.4:
            one.put(kind(name=name, created=step % 2))
        elif roll < 0.6:
            one.discard(kind, name)
        elif roll < 0.7:
            family[rng.randrange(4)] = rng.choice([one.copy(), Snapshot(one)])
        else:
            old, new = contents(one), contents(other)
            expected = [(old.get(ref), new.get(ref)) for ref in old | new if old.get(ref) != new.get(ref)]
            assert sorted(one.differences(other), key=repr) == sorted(expected, key=repr)
            assert sorted(one.follow(other), key=repr) == sorted(expected, key=repr)
            assert contents(one) == new
