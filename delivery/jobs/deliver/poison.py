"""A poison job kills its worker. Jobs that may be one run apart, so that only it fails."""

from delivery.jobs.deliver.claims import Claimed
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch


class Quarantine:
    """Lets one such job at a time run in this worker."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._running: Claimed | None = None

    async def admit(self, job: Claimed) -> bool:
        """Whether the job may run now. If so, the worker's death will be counted against it."""
        if self._running:
            return False
        self._running = job
        return bool(await fetch(self._pool, sql.count_lease_as_lost, id=job.id, lease=job.lease))

    def release(self, jobs: list[Claimed]) -> None:
        """Called once their results are recorded, or given up."""
        if self._running and self._running in jobs:
            self._running = None
