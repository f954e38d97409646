from enum import IntEnum


class Stance(IntEnum):
    """Where a pod stands while a plan is made. A bind needs room that is free both now and later."""

    WAITING = 0
    BOUND = 1  # On its node now, and later.
    NOMINATED = 2  # On its node only later, once the pods that are leaving have gone.
    LEAVING = 3  # On its node only now: terminating, or evicted by this plan.
    TRIAL = 4  # On an empty copy of the nodes, to learn whether it could ever fit.


WAITING, BOUND, NOMINATED, LEAVING, TRIAL = Stance
