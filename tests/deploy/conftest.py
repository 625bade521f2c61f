from contextlib import ExitStack

import pytest

from tests.harness import Relay


@pytest.fixture
def new_relay():
    """Like `start_relay`, but the Relay is not started."""
    with ExitStack() as stack:

        def make(*args, **options):
            relay = Relay(*args, **options)
            stack.callback(relay.close)
            return relay

        yield make
