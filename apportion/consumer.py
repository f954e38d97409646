from functools import partial
from typing import Any

from celery.worker import consumer

LONGEST_PAUSE = 4


class Consumer(consumer.Consumer):
    """Celery's own waits longer and longer for a broker, up to 32 s, and nothing would be scheduled meanwhile."""

    def ensure_connected(self, conn: Any) -> Any:
        conn.ensure_connection = partial(conn.ensure_connection, interval_max=LONGEST_PAUSE)
        return super().ensure_connected(conn)
