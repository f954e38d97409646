"""An engine that never returns for some snapshots, as the watchdog must expect of any."""

from scheduler_core.model.objects import Job, Pod
from scheduler_core.scheduler import Scheduler

# The watchdog knows the engine's code by its module's name. This loop also outlives the first exception.
_engine_module = {"__name__": "scheduler_core.endless"}
exec(
    """
def spin():
    try:
        while True:
            sum(range(100))
    except BaseException:
        while True:
            sum(range(100))
""",
    _engine_module,
)
spin = _engine_module["spin"]


def has_poison(snapshot, policy):
    ours = (key for key, pod in snapshot[Pod].items() if pod.scheduler_name in policy.scheduler_names)
    return any("poison" in key for key in (*snapshot[Job], *ours))


def make_endless(patch, condition=has_poison):
    """`patch` is `setattr`, or a monkeypatch's."""
    plan = Scheduler.__call__

    def call(scheduler, snapshot, now, policy, *more):
        return spin() if condition(snapshot, policy) else plan(scheduler, snapshot, now, policy, *more)

    patch(Scheduler, "__call__", call)
