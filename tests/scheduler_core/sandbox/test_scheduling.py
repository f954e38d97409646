from tests.scheduler_core.sandbox.manifests import budget, gang, group, job, nodes, pod, queue, task
from tests.scheduler_core.sandbox.stories import case, each, play, stories

PROTECTED = {"volcano.sh/preemptable": "false"}
A_AND_B = [queue("a"), queue("b")]
TREE = [queue("eng"), queue("dev", parent="eng"), queue("prod", parent="eng"), queue("sci")]

# fmt: off
GANGS = {
    "a gang runs and completes": case(nodes(4), job("j", 3, run=60), j="Completed 0-60"),
    "a gang spans nodes": case(nodes(2, 2), job("j", 4, run=60), j="Completed 0-60"),
    "a gang waits whole for room": case(
        nodes(4), job("a", 3, run=60), job("b", 3, at=1, run=60), a="Completed 0-60", b="Completed 60-120"),
    "two gangs do not deadlock": case(
        nodes(2, 2, 2), A_AND_B, job("a", 4, run=60, queue="a"), job("b", 4, run=60, queue="b"),
        a="Completed 0-60", b="Completed 60-120"),
    "a small job passes a gang that does not fit": case(
        nodes(4), job("a", 3, run=60), job("b", 3, at=1, run=60), job("c", 1, at=2, run=10),
        a="Completed 0-60", b="Completed 60-120", c="Completed 2-12"),
    "surplus pods take turns in one run": case(nodes(2), job("j", 6, minimum=2, run=10), j="Completed 0-30"),
    "a gang starts when a node joins": case(
        nodes(2), job("j", 4, run=10), nodes(2, 2, at=30), j="Completed 30-40"),
    "a gang waits for its last pod to be made": case(
        nodes(4), group("g", 2), pod("a", group="g", run=10), pod("b", 30, "g", run=10), g="Completed 30-40"),
    "a task's minimum is part of the gang": case(
        nodes(3), job("a", 1, run=20), job("j", task("ps", cpu=2), task("w", 3, minimum=1), at=1, run=10),
        a="Completed 0-20", j="Completed 20-40"),
    "a foreign pod keeps its room until it ends": case(
        nodes(2), pod("f", run=30, schedulerName="other", nodeName="n0"), job("j", 2, run=10), j="Completed 30-40"),
    "room freed in a second goes to the best job of that second": case(
        nodes(1), job("a", 1, run=10), job("b", 1, at=1, run=10), job("c", 1, at=10, run=10, priority="high"),
        a="Completed 0-10", b="Completed 20-30", c="Completed 10-20"),
}

ADMISSION = {
    "larger than the cluster": case(nodes(2), job("j", 3), j="Pending ExceedsCluster"),
    "larger than the capability": case(
        nodes(8), queue("q", cap=2), job("j", 3, queue="q"), j="Pending ExceedsCapability"),
    "a raised capability admits it": case(
        nodes(8), queue("q", cap=2), queue("q", 30, cap=3), job("j", 3, run=10, queue="q"), j="Completed 30-40"),
    "a parent's capability is shared": case(
        nodes(8), queue("p", cap=2), queue("a", parent="p"), queue("b", parent="p"),
        job("a", 2, run=10, queue="a"), job("b", 2, at=1, run=10, queue="b"), a="Completed 0-10", b="Completed 10-20"),
    "its queue comes later": case(nodes(2), job("j", 1, run=10, queue="q"), queue("q", 30), j="Completed 30-40"),
    "an inner queue starts nothing": case(nodes(2), TREE, job("j", 1, queue="eng"), j="Pending QueueNotLeaf"),
    "closing a subtree lets running jobs end": case(
        nodes(4), TREE, job("a", 1, run=60, queue="dev"), queue("eng", 10, state="Closed"),
        job("b", 1, at=20, queue="dev"), a="Completed 0-60", b="Pending QueueClosed"),
    "reopening a subtree starts what waited": case(
        nodes(4), TREE, queue("eng", state="Closed"), job("j", 1, run=10, queue="dev"), queue("eng", 30),
        j="Completed 30-40"),
    "a limit on running jobs": case(
        nodes(4), queue("q", notes={"max-running-jobs": 1}), job("a", 1, run=10, queue="q"),
        job("b", 1, run=10, queue="q"), a="Completed 0-10", b="Completed 10-20"),
    "an idle guarantee is kept free": case(
        nodes(4), queue("a", guarantee=2), queue("b"), job("x", 2, queue="b"), job("y", 1, at=1, queue="b"),
        x="Running 0-", y="Pending GuaranteedToOthers"),
    "a pod waits for its group": case(nodes(1), pod("p", group="g", run=5), group("g", 1, 30), g="Completed 30-35"),
    "a group with no pods is admitted": case(nodes(1), group("g", 1), g="Inqueue TooFewPods"),
    "a group that is held from the start": case(
        nodes(2), gang("g", 2, group_notes={"suspended": "true"}), g="Suspended Suspended"),
}

PRIORITY = {
    "waiting jobs start by priority": case(
        nodes(1), *(job(name, 1, run=10, priority=name) for name in ("low", "medium", "high")),
        high="Completed 0-10", medium="Completed 10-20", low="Completed 20-30"),
    "a Job and a bare pod of the same second compete fairly": case(
        nodes(1), pod("low", run=10), job("high", 1, run=10, priority="high"),
        high="Completed 0-10", low="Completed 10-20"),
    "then by age": case(
        nodes(1), job("x", 1, run=10), job("b", 1, at=1, run=10), job("a", 1, at=2, run=10),
        x="Completed 0-10", b="Completed 10-20", a="Completed 20-30"),
    "a queue's priority goes first": case(
        nodes(2), queue("a"), queue("b", priority=5), job("a", 2, run=10, queue="a"), job("b", 2, run=10, queue="b"),
        b="Completed 0-10", a="Completed 10-20"),
    "a Job's priority can be raised while it waits": case(
        nodes(1), job("a", 1, run=60), job("b", 1, at=1, run=10), job("b", 1, at=20, run=10, priority="high"),
        a="Completed 0-20 30-90 evicted=1", b="Completed 20-30"),
}

PREEMPTION = {
    "high preempts low, which runs again": case(
        nodes(2), job("low", 2, run=100), job("high", 2, at=10, run=20, priority="high"),
        low="Completed 0-10 30-130 evicted=2", high="Completed 10-30"),
    "low does not preempt high": case(
        nodes(2), job("high", 2, run=100, priority="high"), job("low", 2, at=10, run=20),
        high="Completed 0-100", low="Completed 100-120"),
    "free room is used first": case(
        nodes(4), job("low", 2), job("high", 2, at=10, priority="high"), low="Running 0-", high="Running 10-"),
    "preemption frees quota": case(
        nodes(8), queue("q", cap=3), job("low", 3, queue="q"), job("high", 3, at=10, queue="q", priority="high"),
        low="Pending 0-10 evicted=3 AtCapability", high="Running 10-"),
    "surplus pods go first": case(
        nodes(4), job("low", 4, minimum=1), job("high", 3, at=10, run=10, priority="high"),
        low="Running 0- evicted=3", high="Completed 10-20"),
    "a gang goes whole for one pod": case(
        nodes(3), job("low", 3), job("high", 1, at=10, run=10, priority="high"),
        low="Running 0-10 20- evicted=3", high="Completed 10-20"),
    "the lowest priority goes": case(
        nodes(2), job("low", 1), job("medium", 1, priority="medium"), job("high", 1, at=10, priority="high"),
        low="Pending 0-10 evicted=1 NoRoom", medium="Running 0-", high="Running 10-"),
    "the least work is lost": case(
        nodes(2), job("old", 1), job("young", 1, at=5), job("high", 1, at=10, priority="high"),
        old="Running 0-", young="Pending 5-10 evicted=1 NoRoom", high="Running 10-"),
    "two jobs preempt one": case(
        nodes(12), job("low", 12, minimum=1), [job(name, 4, at=10, priority="high") for name in "ab"],
        low="Running 0- evicted=8 NoRoom", a="Running 10-", b="Running 10-"),
    "one job preempts two": case(
        nodes(2, 2), job("a", 2), job("b", 2), job("high", 4, at=10, run=10, priority="high"),
        a="Running 0-10 20- evicted=2", b="Running 0-10 20- evicted=2", high="Completed 10-20"),
    "the preemptor is preempted in turn": case(
        nodes(1), job("low", 1, run=50), job("medium", 1, at=10, run=50, priority="medium"),
        job("high", 1, at=20, run=50, priority="high"),
        high="Completed 20-70", medium="Completed 10-20 70-120 evicted=1", low="Completed 0-10 120-170 evicted=1"),
    "a bare pod comes back": case(
        nodes(1), pod("low", run=50), pod("high", 10, run=5, priorityClassName="high"),
        low="Completed 0-10 15-65 evicted=1", high="Completed 10-15"),
    "a class that never preempts": case(
        nodes(1), job("low", 1, run=50), job("p", 1, at=10, run=5, priority="polite"),
        low="Completed 0-50", p="Completed 50-55"),
    "a cooldown delays it": case(
        nodes(1), job("low", 1, notes={"volcano.sh/cooldown-time": "1m"}), job("high", 1, at=10, priority="high"),
        low="Pending 0-60 evicted=1 NoRoom", high="Running 60-"),
}

ROLLBACK = {
    "too few victims, so none": case(
        nodes(4), job("kept", 3, notes=PROTECTED), job("low", 1), job("high", 2, at=10, priority="high"),
        kept="Running 0-", low="Running 0-", high="Pending NoRoom"),
    "enough room, but not on one node": case(
        nodes(2, 2), [pod(f"k{n}", nodeName=f"n{n}", notes=PROTECTED) for n in (0, 1)], job("low", 2),
        job("high", task("w", cpu=2), at=10, priority="high"),
        k0="Running 0-", k1="Running 0-", low="Running 0-", high="Pending NoRoom"),
    "a budget protects a gang": case(
        nodes(4), job("a", 2), job("b", 2), budget("a", minAvailable=2), job("high", 2, at=10, priority="high"),
        a="Running 0-", b="Pending 0-10 evicted=2 NoRoom", high="Running 10-"),
    "a budget leaves too few": case(
        nodes(4), job("low", 4, minimum=1), budget("low", minAvailable=3), job("high", 2, at=10, priority="high"),
        low="Running 0-", high="Pending NoRoom"),
    "victims go only once they are enough": case(
        nodes(4), job("kept", 3, run=30, notes=PROTECTED), job("low", 1), job("high", 4, at=10, priority="high"),
        kept="Completed 0-30", low="Pending 0-30 evicted=1 NoRoom", high="Running 30-"),
}

RECLAIM = {
    "a queue gets its half back": case(
        nodes(4), A_AND_B, job("a", 4, minimum=1, queue="a"), job("b", 4, minimum=1, at=10, queue="b"),
        a="Running 0- evicted=2 NoRoom", b="Running 10- NoRoom"),
    "and lends it again": case(
        nodes(4), A_AND_B, job("a", 4, minimum=1, queue="a"), job("b", 1, at=10, run=10, queue="b"),
        a="Running 0- evicted=1", b="Completed 10-20"),
    "by weight": case(
        nodes(4), queue("a"), queue("b", weight=3), job("a", 4, minimum=1, queue="a"), job("b", 3, at=10, queue="b"),
        a="Running 0- evicted=3 NoRoom", b="Running 10-"),
    "when a weight is raised": case(
        nodes(4), A_AND_B, job("a", 4, minimum=1, queue="a"), job("b", 3, at=10, queue="b"), queue("b", 50, weight=3),
        a="Running 0- evicted=3 NoRoom", b="Running 50-"),
    "whatever the victim's priority": case(
        nodes(2), A_AND_B, job("a", 2, minimum=1, queue="a", priority="high"), job("b", 1, at=10, queue="b"),
        a="Running 0- evicted=1 NoRoom", b="Running 10-"),
    "not from a queue that is not reclaimable": case(
        nodes(2), queue("a", reclaimable=False), queue("b"), job("a", 2, minimum=1, queue="a"),
        job("b", 1, at=10, queue="b"), a="Running 0-", b="Pending NoRoom"),
    "not by priority across queues": case(
        nodes(2), A_AND_B, job("a", 1, queue="a"), job("b", 2, at=10, queue="b", priority="high"),
        a="Running 0-", b="Pending NoRoom"),
    "siblings settle their own split": case(
        nodes(12), TREE, job("dev", 6, minimum=1, queue="dev"), job("sci", 6, minimum=1, queue="sci"),
        job("prod", 6, minimum=1, at=10, queue="prod"),
        dev="Running 0- evicted=3 NoRoom", sci="Running 0-", prod="Running 10- NoRoom"),
    "across the tree": case(
        nodes(12), TREE, job("dev", 12, minimum=1, queue="dev"), job("sci", 12, minimum=1, at=10, queue="sci"),
        dev="Running 0- evicted=6 NoRoom", sci="Running 10- NoRoom"),
    "a new guarantee evicts nobody by itself": case(
        nodes(4), queue("a"), job("a", 4, minimum=1, queue="a"), queue("b", 10, guarantee=2), a="Running 0-"),
    "a paused queue gives up everything": case(
        nodes(2), A_AND_B, job("a", 2, queue="a"), job("b", 2, at=10, queue="b"), queue("a", 50, weight=0),
        a="Pending 0-50 evicted=2 QueuePaused", b="Running 50-"),
}
# fmt: on

CASES = GANGS | ADMISSION | PRIORITY | PREEMPTION | ROLLBACK | RECLAIM


@each(CASES)
def test_scheduling(manifests, expected):
    assert stories(play(manifests)) == expected
