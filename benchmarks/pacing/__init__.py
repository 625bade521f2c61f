"""How much of a quota Relay uses, and how often it is refused. docs/pacing.md has the results."""
