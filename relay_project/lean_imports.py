"""Some libraries load others wherever those are installed, for features that Relay doesn't use.

That would slow the start of every process, and add to its memory.
"""

import sys
from importlib import import_module


def import_without(module: str, unwanted: str) -> None:
    """Imports `module` as if `unwanted` were not installed."""
    if unwanted not in sys.modules:
        sys.modules[unwanted] = None  # type: ignore[assignment]
        try:
            import_module(module)
        finally:
            del sys.modules[unwanted]


# For this, the module is imported ahead of redis-py.
import_without("redis", "opentelemetry")
