import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of objects which stay: the garbage collector would walk them again and again."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def collector_rested() -> Iterator[None]:
    """For long work that keeps most of what it makes, and leaves too much garbage for the collector to pause."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def keep_until_exit(*objects: object) -> None:
    """For a command: the collector never walks what exists now, and the system frees these far sooner than Python."""
    ring: list[object] = [objects]
    ring.append(ring)
    gc.freeze()
