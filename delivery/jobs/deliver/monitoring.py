"""What `celery inspect` and Flower show. Celery's task ends at once, so they show jobs instead."""

import os
import time
from typing import Any

from celery import bootsteps
from celery.worker.control import inspect_command

from delivery.jobs.deliver.worker import worker
from routes_app.snapshot import snapshot


@inspect_command(alias="dump_active")
def active(panel: Any, **_: object) -> list[dict[str, Any]]:
    """List the jobs in flight."""
    routes, to_epoch = snapshot.routes, time.time() - time.monotonic()
    return [
        {
            "id": job.id,
            "name": "relay.job",
            "type": "relay.job",
            "args": [route.name],
            "kwargs": {"attempt": job.attempts_count + 1},
            "hostname": panel.hostname,
            "time_start": job.claimed_at + to_epoch,
            "acknowledged": True,
            "delivery_info": {"routing_key": route.queue},
            "worker_pid": os.getpid(),
        }
        for job in sorted(worker.in_flight(), key=lambda job: job.claimed_at)
        if (route := routes.get(job.route_id))
    ]


class CountJobsAsActive(bootsteps.StartStopStep):
    """Flower takes a worker's count of active tasks from its heartbeats."""

    requires = ("celery.worker.consumer.heart:Heart",)

    def start(self, parent: Any) -> None:
        if parent.heart:
            parent.heart.eventer = _HeartbeatSender(parent.event_dispatcher)


class _HeartbeatSender:
    def __init__(self, events: Any) -> None:
        self._events = events

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)

    def send(self, event: str, **fields: Any) -> Any:
        return self._events.send(event, **fields | {"active": len(worker.in_flight())})
