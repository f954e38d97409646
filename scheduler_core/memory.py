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


def keep_until_exit(*objects: object) -> None:
    """For a process that is about to end: the system takes its memory back far sooner than Python can free it."""
    ring: list[object] = [objects]
    ring.append(ring)
    gc.freeze()
