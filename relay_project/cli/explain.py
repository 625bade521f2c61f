"""`relay explain`, which needs no server."""

import time
from typing import Any, BinaryIO

import click

from relay_project.cli.display import json_option, print_fields, print_json, print_table
from relay_project.cli.remote import Exit, Failure

# Far more than a verdict reads, so an endless download costs nothing.
_MOST_READ = 4 * 2**20


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--path", default="", help="The request's path, which matters for GraphQL.")
@json_option
def explain(file: BinaryIO, path: str, as_json: bool) -> None:
    """Say what Relay makes of a response: curl -si URL | relay explain"""
    from delivery import verdicts

    if file.isatty():
        raise click.UsageError("Pipe in the output of `curl -si URL`, or name a file that has it.")
    try:
        status, headers, body = verdicts.parse_curl_output(file.read(_MOST_READ))
    except ValueError as error:
        raise Failure(Exit.BAD_INPUT, str(error)) from None
    (print_json if as_json else _print)(verdicts.explain(status, headers, body, path, time.time()))


def _print(verdict: dict[str, Any]) -> None:
    wait_s, retry = verdict["wait_s"], verdict["retry"]
    unnamed = "the route's backoff" if retry else None
    wait = unnamed if wait_s is None else f"{round(wait_s, 3)} s"
    print_fields({"Retry": "yes" if retry else "no", "Wait": wait, "Why": verdict["reason"]})
    if budgets := verdict["budgets"]:
        click.echo()
        columns = ("name", "unit", "limit", "remaining", "reset_s", "window_s")
        print_table(
            ["BUDGET", "UNIT", "LIMIT", "REMAINING", "RESET (S)", "WINDOW (S)"],
            ([budget[column] for column in columns] for budget in budgets),
        )
