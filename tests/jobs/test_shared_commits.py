"""Submissions that arrive together share one commit, whatever becomes of one of them."""

import asyncio

from django.db import connection

from delivery.jobs.submit.options import Options
from delivery.jobs.submit.store import JobStore
from delivery.jobs.submit.submission import new_submission
from delivery.sending.reply import StoredReply
from delivery.sending.request import Request
from delivery.storage.connections import database_pool, fetch
from routes_app.config import Caller


def test_a_reused_idempotency_key_splits_no_commit(stored_route):
    def submission(key, body=b""):
        request = Request("POST", "", "", [("idempotency-key", key)], body)
        return new_submission(stored_route, Caller(1, "send", None), request, Options())

    first, reused = submission("k"), submission("k", b"other")
    together = [*map(submission, "abcd"), reused, *map(submission, "efgh")]

    async def submit():
        async with database_pool(size=1) as pool:
            store = JobStore(pool)
            await store.submit(first)
            return await asyncio.gather(*map(store.submit, together), return_exceptions=True)

    answers = asyncio.run(submit())
    assert answers.pop(4).status == 422
    with connection.cursor() as cursor:
        commits = (
            "SELECT count(*), count(DISTINCT xmin::text) FROM delivery_job WHERE id = ANY (%s)"
        )
        cursor.execute(commits, [[answer.job_id for answer in answers]])
        assert cursor.fetchone() == (8, 1)


def test_commits_in_a_row_use_one_connection_of_a_grown_pool(stored_route):
    async def server_processes():
        async with database_pool(size=3) as pool:
            async with pool.connection(), pool.connection(), pool.connection():
                pass
            return {(await fetch(pool, "SELECT pg_backend_pid()"))[0] for _ in range(6)}

    assert len(asyncio.run(server_processes())) == 1


def test_a_replys_headers_count_towards_the_size_of_its_commit():
    assert StoredReply(200, [(b"link", b"x" * 1000)], b"body", cut=False).size == 1008
