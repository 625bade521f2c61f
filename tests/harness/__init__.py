"""Real Relays and scriptable upstreams, for the tests and the benchmarks. Needs no pytest."""

from tests.harness.relay import Relay
from tests.harness.support import free_port, make_certificate, wait_until
from tests.harness.upstream import Reply, Request, Upstream

__all__ = ["Relay", "Reply", "Request", "Upstream", "free_port", "make_certificate", "wait_until"]
