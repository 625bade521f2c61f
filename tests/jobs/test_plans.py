"""A plan that is cached while the tables are empty must still do with a million rows."""

import re

import psycopg
import pytest
from psycopg.types.json import Json

from delivery.jobs.deliver import claims
from delivery.storage import accounts, sql
from delivery.storage.connections import SESSION_SETTINGS
from tests.harness import Relay
from tests.jobs.support import submit_batch

JOB, KEY = "delivery_job_pkey", "routes_app_idempotencykey_pkey"
LANE, PAYLOAD = "delivery_lane_pkey", "delivery_payload_pkey"
PART, ACCOUNT = "delivery_replypart_pkey", "routes_app_account_pkey"
ATTEMPT = "delivery_attempt_pkey"
STATEMENTS = {
    **sql.STATEMENTS,
    "claim_due": claims.CLAIM_DUE,
    "accounts_by_id": accounts.READ_BY_ID,
    "accounts_by_name": accounts.READ_BY_NAME,
    "accounts_in_pool": accounts.READ_POOL,
    "accounts_after": accounts.READ_AFTER,
    "claim_in_strand": claims.CLAIM_IN_STRAND,
    "claim_probe": claims.CLAIM_PROBE,
    "claim_abandoned": claims.CLAIM_ABANDONED,
    "claim_expired": claims.CLAIM_EXPIRED,
}
INTENDED = {
    "insert_jobs": set(),
    "promote_heads": {"job_order", JOB},
    "due_lanes": {"routes_app_route_pkey", "lane_next", "job_due", LANE},
    "other_jobs_wait": {
        "job_due",
        "job_order",
        "delivery_count_total_pkey",
        "all of delivery_count_change",
    },
    "park_lanes": {LANE, "job_due"},
    "claim_due": {"job_retry", "job_due", PAYLOAD, ATTEMPT},
    "due_strands": {"job_strand"},
    "claim_in_strand": {"job_retry", "job_strand", PAYLOAD, ATTEMPT},
    "claim_probe": {"job_due", JOB, PAYLOAD, ATTEMPT},
    "read_reply_part": {PART},
    "delete_reply_parts": {PART},
    "claim_abandoned": {"job_list", PAYLOAD, ATTEMPT},
    "claim_expired": {"job_expiry", PAYLOAD, ATTEMPT},
    "accounts_by_id": {ACCOUNT},
    "accounts_by_name": {ACCOUNT, "account_name_unique"},
    "accounts_in_pool": {ACCOUNT, "account_name_unique"},
    "accounts_after": {ACCOUNT, "account_name_unique"},
    "advance_schedules": {"routes_app_schedule_pkey"},
    "renew_jobs": {JOB},
    "count_lease_as_lost": {JOB},
    "record_results": {JOB, PAYLOAD},
    "ended_jobs": {JOB},
    "read_labels": {PAYLOAD},
    "purge_jobs": {"job_finished", ATTEMPT, PART, PAYLOAD},
    "claim_keys": {JOB},
    "read_keys": {KEY},
    "renew_keys": {KEY},
    "settle_keys": {KEY},
    "purge_keys": {"routes_app_idempotencykey_expires_at", KEY, JOB, PART},
}
# Only their types matter. The rest are JSON.
PARAMETERS = dict.fromkeys(
    ["limit", "least_jobs", "lease_s", "keep_s", "route", "number", "order_key"], 1
)
PARAMETERS |= {
    "lease": 2**62,
    "lane": 2**62,
    "to_lane": 2**62,
    "keep_days": 1.0,
    "with_request": True,
}
PARAMETERS |= {"status": "failed", "id": "0" * 32, "owner": "0" * 32, "ids": []}
PARAMETERS |= {"requests": [], "labels": [], "replies": []}
EXCEPTIONS = {
    "due_lanes": {"lanes": 1, "jobs": 1},
    "due_strands": {"jobs": 1},
    "claim_keys": {"keys": []},
    "record_results": {"replies": b""},
    "ended_jobs": {"ids": Json([])},
    "accounts_after": {"name": ""},
    "accounts_by_id": {"ids": Json([])},
}


@pytest.fixture(scope="module", params=["new", "analysed", "emptied", "a few rows"])
def database(request, empty_relay):
    with psycopg.connect(empty_relay.database_url, autocommit=True) as connection:
        if request.param in ("emptied", "a few rows"):
            route = empty_relay.route("http://127.0.0.1", paused=True)
            count = 3000 if request.param == "emptied" else 3
            items = ({"idempotency_key": str(n), "order_key": str(n)} for n in range(count))
            submit_batch(empty_relay, route, items)
        if request.param == "emptied":
            for table in ("delivery_job", "delivery_lane", "routes_app_idempotencykey"):
                connection.execute(f"DELETE FROM {table}")
        if request.param != "new":
            connection.execute("VACUUM ANALYZE")
        connection.execute(SESSION_SETTINGS)
        yield connection


@pytest.fixture(scope="module")
def empty_relay():
    with Relay() as relay:
        yield relay


def scans_of(database, name):
    statement = STATEMENTS[name]
    values = PARAMETERS | EXCEPTIONS.get(name, {})
    given = {key: values.get(key, Json([])) for key in re.findall(r"%\((\w+)\)", statement)}
    database.execute(statement, given, prepare=True)
    newest = "SELECT name FROM pg_prepared_statements ORDER BY prepare_time DESC"
    prepared, nulls = database.execute(newest, prepare=False).fetchone()[0], ["NULL"] * len(given)
    explain = f"EXPLAIN (FORMAT JSON) EXECUTE {prepared}({', '.join(nulls)})"
    nodes = [database.execute(explain).fetchone()[0][0]["Plan"]]
    for node in nodes:
        nodes += node.get("Plans", [])
    return [node for node in nodes if "Relation Name" in node and "Scan" in node["Node Type"]]


def first_column(database, index):
    return database.execute("SELECT pg_get_indexdef(%s::regclass, 1, true)", [index]).fetchone()[0]


def test_each_statement_looks_up_its_rows_in_the_index_made_for_it(database):
    used = {}
    for name in INTENDED:
        scans = [scan for scan in scans_of(database, name) if scan["Node Type"] != "Tid Scan"]
        used[name] = {
            re.sub(r"_[0-9a-f]{8}$", "", scan["Index Name"])
            if "Index Cond" in scan
            and re.search(rf"\({first_column(database, scan['Index Name'])}\b", scan["Index Cond"])
            else f"all of {scan.get('Index Name', scan['Relation Name'])}"
            for scan in scans
        }
    wrong = {name: indexes for name, indexes in used.items() if indexes != INTENDED[name]}
    assert not wrong, str(wrong)
