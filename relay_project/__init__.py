"""Relay's settings, its front door, its Celery app and the `relay` command."""
