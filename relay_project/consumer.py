"""Celery's consumer, quick to return after Redis has been away."""

from functools import partial
from typing import Any

from celery.worker.consumer import Consumer


class EagerConsumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        # Its pauses otherwise grow to half a minute, and no setting reaches them.
        pauses = {"interval_start": 0.5, "interval_step": 0.5, "interval_max": 2}
        conn.ensure_connection = partial(conn.ensure_connection, **pauses)
        return super().ensure_connected(conn)
