import pytest

from tests.harness import Relay


@pytest.fixture(scope="package")
def relay():
    """A Relay that these tests harm. Each leaves it running, with no job unfinished."""
    with Relay() as harmed:
        yield harmed
