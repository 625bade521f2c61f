"""What a route's page says of whose quota a lane draws on."""

import pytest

from delivery.gate import Lane
from delivery.gate.summaries import learned_about
from delivery.learning.scopes import Pool, ScopeMap

SORTED = ScopeMap(
    (
        Pool(1, frozenset([1, 2]), "p", is_open=True, outsiders=frozenset([7])),
        Pool(2, frozenset([3, 4]), "p"),
        Pool(3, frozenset([5]), "p"),
    )
)


@pytest.mark.parametrize(
    ("lane_id", "expected"),
    [
        (1, ["All lanes on this host but 4"]),
        (3, ["These 2 lanes on this host"]),
        (5, []),
        (7, []),
    ],
)
def test_each_organisation_is_told_of_apart(lane_id, expected):
    sentences = learned_about(Lane(1, lane_id, (), None, 900), SORTED)
    assert [sentence.split(" share ")[0] for sentence in sentences] == expected
