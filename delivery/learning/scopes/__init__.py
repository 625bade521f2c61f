"""Works out which requests to one host share a quota.

A sighting is what one reply showed. `revise` takes the recent ones and the host's map, and gives
the map that fits them. Times and durations are milliseconds on the gate's clock.
"""

from collections.abc import Sequence

from delivery.learning.scopes.joining import joined
from delivery.learning.scopes.parting import parted
from delivery.learning.scopes.scope_map import Pool, ScopeMap
from delivery.learning.scopes.sightings import Counter, Sighting
from delivery.learning.scopes.suspicion import with_suspect

__all__ = ["Counter", "Pool", "ScopeMap", "Sighting", "revise"]


def revise(scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting) -> ScopeMap:
    """`seen` ends with `latest`. Returns the very same map if nothing is new."""
    scopes = parted(scopes, seen, latest) or joined(scopes, seen, latest) or scopes
    return with_suspect(scopes, seen, latest)
