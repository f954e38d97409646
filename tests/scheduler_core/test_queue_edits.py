import pytest
from msgspec.structs import replace

from scheduler_core.model.objects import Queue
from scheduler_core.queues.edits import QueueEditError, change_queue, check_deletion, create_queue
from scheduler_core.queues.tree import MAX_DEPTH, queue_specs


def cpus(count):
    return {"cpu": count * 1000}


def by_name(*queues):
    return {queue.name: queue for queue in queues}


QUEUES = by_name(
    Queue(name="eng", capability=cpus(10)),
    Queue(name="dev", parent="eng", guarantee=cpus(4), capability={"cpu": 6000, "memory": 1024}),
    Queue(name="prod", parent="eng"),
    Queue(name="web", parent="prod", guarantee=cpus(4)),
    Queue(name="etl", guarantee=cpus(3), paused=True),
    Queue(name="vision", parent="root.sci", implied_ancestors=(("root.sci", 8),)),
)
BUSY = {"etl"}


def change(name, changes, queues=QUEUES):
    return change_queue(queues, BUSY, name, changes)


def test_a_new_queue_takes_values_as_users_give_them():
    given = {"parent": " eng ", "weight": "3", "priority": 2, "reclaimable": "false", "state": "closed"}
    amounts = {"guarantee": {"cpu": 0.5, "memory": ""}, "floor": {"cpu": 0}, "capability": {"memory": "1 KiB"}}
    assert create_queue(QUEUES, BUSY, "qa", given | amounts) == Queue(
        name="qa",
        parent="eng",
        weight=3,
        priority=2,
        reclaimable=False,
        state="Closed",
        guarantee={"cpu": 500},
        capability={"memory": 1024},
    )


@pytest.mark.parametrize(
    ("changes", "capability"),
    [
        ({"capability": {"cpu": 8}}, cpus(8)),
        ({"capability": None}, {}),
        ({"capability.cpu": "8"}, {"cpu": 8000, "memory": 1024}),
        ({"capability.memory": ""}, cpus(6)),
        ({"capability": {"memory": 1024}}, {"memory": 1024}),  # As it was.
        ({"capability": {"memory": "64B"}}, {"memory": 64}),
        ({"capability": {"memory": 2**20, "storage": 0}}, {"memory": 2**20, "storage": 0}),
        ({"capability.nvidia.com/gpu": 0}, {"cpu": 6000, "memory": 1024, "nvidia.com/gpu": 0}),
    ],
)
def test_amounts_change_whole_or_by_resource(changes, capability):
    assert change("dev", changes) == replace(QUEUES["dev"], capability=capability)


def test_only_a_positive_weight_ends_a_pause():
    assert not change("etl", {"weight": 1}).paused
    assert change("etl", {"weight": 0}).paused
    assert change("etl", {"priority": 1}).paused
    assert change("dev", {"weight": 0}).weight == 0


REFUSED = [
    ("vison", {}, "name", "Did you mean 'vision'?"),
    ("dev", {"wieght": 1}, "wieght", "Did you mean 'weight'?"),
    ("dev", {"weight": -1}, "weight", "'-1' is not a whole number"),
    ("dev", {"weight": 1.5}, "weight", "'1.5'"),
    ("dev", {"weight": True}, "weight", "'True'"),
    ("dev", {"weight": 65_536}, "weight", "to 65535"),
    ("dev", {"reclaimable": "maybe"}, "reclaimable", "neither true nor false"),
    ("dev", {"state": "Closing"}, "state", "not one of Open, Closed"),
    ("dev", {"floor": "5"}, "floor", "which resource"),
    ("dev", {"floor": {"memory": "8GB"}}, "floor", "memory: '8GB' has an unknown unit"),
    ("dev", {"floor": {"memory": "512m"}}, "floor", "Did you mean 512Mi?"),
    ("dev", {"capability.memory": "64"}, "capability", "'64' has no unit, so it is in bytes. Did you mean 64Gi?"),
    ("dev", {"guarantee": {"memory": 0.5}}, "guarantee", "Did you mean 0.5Gi?"),
    ("dev", {"floor": {"ephemeral-storage": 512}}, "floor", "Did you mean 512Mi or 512Gi?"),
    ("dev", {"capability.hugepages-2Mi": " +65536 "}, "capability", "Did you mean 65536Mi or"),
    ("dev", {"floor": {"<b>": 1}}, "floor", "not a resource name"),
    ("dev", {"capability.gpu": 1}, "capability", "Did you mean 'nvidia.com/gpu'?"),
    ("dev", {"capability.cpu": 0}, "capability", "0 as unlimited"),
    ("dev", {"parent": "gone"}, "parent", "There is no queue 'gone'"),
    ("dev", {"parent": "dev"}, "parent", "cycle"),
    ("eng", {"parent": "web"}, "parent", "cycle"),
    ("dev", {"parent": "etl"}, "parent", "etl has unfinished jobs"),
    ("dev", {"guarantee.cpu": 7}, "guarantee", "7 CPUs, is above the capability, 6 CPUs"),
    ("dev", {"capability.cpu": 3}, "capability", "4 CPUs, is above the capability, 3 CPUs"),
    ("web", {"guarantee.cpu": 7}, "guarantee", "under eng would add up to 11 CPUs"),
    ("eng", {"capability.cpu": 7}, "capability", "under eng would add up to 8 CPUs"),
    ("etl", {"parent": "prod"}, "parent", "under eng would add up to 11 CPUs"),
    ("root", {"parent": "eng"}, "parent", "cannot be moved"),
    ("root", {"state": "Closed"}, "state", "cannot be closed"),
]


@pytest.mark.parametrize(("name", "changes", "field", "words"), REFUSED)
def test_refused_changes_name_the_field(name, changes, field, words):
    with pytest.raises(QueueEditError) as caught:
        change(name, changes)
    assert caught.value.field == field
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("eng", {}, "already exists"),
        ("root", {}, "already exists"),
        ("root.sci", {}, "already exists"),
        ("My Team", {}, "as in 'my-team'"),
        ("qa", {"parent": "etl"}, "unfinished jobs"),
        ("qa", {"parent": "eng", "guarantee.cpu": 3}, "11 CPUs"),
    ],
)
def test_refused_creations(name, changes, words):
    with pytest.raises(QueueEditError, match=words):
        create_queue(QUEUES, BUSY, name, changes)


def test_only_the_first_child_of_a_busy_queue_is_refused():
    assert create_queue(QUEUES, {"eng"}, "qa", {"parent": "eng"}).parent == "eng"


def test_the_tree_cannot_grow_deeper_than_the_engine_reads():
    chain = by_name(*(Queue(name=f"q{n}", parent=f"q{n - 1}" if n > 1 else "root") for n in range(1, MAX_DEPTH + 1)))
    assert create_queue(chain, (), "last", {"parent": f"q{MAX_DEPTH - 1}"}).name == "last"
    with pytest.raises(QueueEditError, match="levels below the root"):
        create_queue(chain, (), "last", {"parent": f"q{MAX_DEPTH}"})


def test_an_old_fault_stops_only_an_edit_that_makes_it_worse():
    queues = by_name(
        Queue(name="over", guarantee=cpus(9), capability=cpus(5), weight=70_000, state="Closing"),
        Queue(name="child", parent="over", guarantee=cpus(8)),
        Queue(name="orphan", parent="gone"),
        Queue(name="loop", parent="loop"),
    )
    assert change("over", {"guarantee.cpu": 8, "weight": 70_000, "state": "Closing"}, queues).guarantee == cpus(8)
    assert change("child", {"guarantee.cpu": 7}, queues).guarantee == cpus(7)
    assert change("orphan", {"parent": "gone", "weight": 2}, queues).weight == 2
    assert change("loop", {"weight": 2}, queues).weight == 2
    assert change("loop", {"parent": None}, queues).parent == "root"
    with pytest.raises(QueueEditError):
        change("child", {"guarantee.cpu": 9}, queues)


def test_editing_a_queue_with_no_object_makes_one():
    assert change("root.sci", {"priority": 1}) == Queue(name="root.sci", weight=8, priority=1)
    assert change("default", {"weight": 2}) == Queue(name="default", weight=2)


def test_an_implied_parent_lasts_as_long_as_any_child():
    assert change("vision", {"parent": "eng"}).implied_ancestors == ()
    moved = change("dev", {"parent": "root.sci"})
    assert queue_specs(by_name(moved))["root.sci"].weight == 8


@pytest.mark.parametrize(
    ("name", "words"),
    {
        "root": "cannot be deleted",
        "eng": "has children: dev, prod",
        "root.sci": "has children: vision",
        "etl": "unfinished jobs",
        "default": "no Queue object",
        "gone": "no queue",
    }.items(),
)
def test_refused_deletions(name, words):
    with pytest.raises(QueueEditError, match=words):
        check_deletion(QUEUES, BUSY, name)


def test_an_idle_leaf_can_be_deleted():
    assert check_deletion(QUEUES, BUSY, "dev") is None
