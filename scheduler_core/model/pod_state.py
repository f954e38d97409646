from enum import IntEnum


class PodState(IntEnum):
    """Where a pod stands in a plan. "Later" is once the leaving pods have gone: a bind needs room now and later."""

    WAITING = 0
    BOUND = 1  # On its node now, and later.
    NOMINATED = 2  # On its node only later.
    LEAVING = 3  # On its node only now: terminating, or evicted by this plan.
    TRIAL = 4  # On an empty copy of the nodes, to learn whether it could ever fit.


WAITING, BOUND, NOMINATED, LEAVING, TRIAL = PodState
