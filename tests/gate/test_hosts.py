"""What processes tell each other through a host's map."""

import pytest

from delivery.gate.hosts import Host
from tests.learning.test_scopes import RESET, pools, refused


@pytest.mark.parametrize(("adopted_at", "expected"), [(50, [{1, 2}]), (2 * RESET, [])])
def test_lanes_that_different_processes_serve_are_joined_while_the_wait_lasts(adopted_at, expected):
    one, other = Host(1, lambda _: None), Host(1, lambda _: None)
    one.see(refused(1, 0), link_id=1)
    other.see(refused(2, 10), link_id=2)
    other.adopt(one.take_proposal().text, adopted_at)
    assert pools(other.scopes) == expected
