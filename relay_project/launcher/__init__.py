"""Starts and supervises Relay's processes, the private PostgreSQL and Redis among them."""

from click import ClickException


class LaunchError(ClickException):
    """Something that the operator must mend. It is shown as a message, with no traceback."""
