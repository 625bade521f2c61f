"""What operators configure: routes, API keys and idempotency keys."""
