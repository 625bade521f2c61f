"""Makes the backup that every later version must open: python -m tests.deploy.make_kept_backup

The secret and the API key inside it are throwaways that guard nothing.
"""

import gzip
from pathlib import Path

from tests.harness import Relay

ARCHIVE = Path(__file__).with_name("backup-0.1.tar.gz")
ROUTE = "kept"
TARGET = "/hooks/a%2Fb?token=1"
ROUTE_HEADERS = {"X-Route-Token": "the route's secret"}
CALLER_HEADERS = {"Authorization": "Bearer the-callers-secret"}
BODIES = [b'{"n": 1}', "dès lors".encode(), bytes(range(256))]


def main():
    with Relay() as relay:
        relay.route("http://127.0.0.1:9", name=ROUTE, headers=ROUTE_HEADERS, paused=True)
        for number, body in enumerate(BODIES):
            keys = {"X-Relay-Order-Key": "one-by-one", "Idempotency-Key": f"kept-{number}"}
            relay.submit(ROUTE, TARGET, data=body, headers=CALLER_HEADERS | keys)
        plain = relay.data_dir / "backup.tar"
        relay.cli("backup", plain).check_returncode()
        ARCHIVE.write_bytes(gzip.compress(plain.read_bytes()))


if __name__ == "__main__":
    main()
