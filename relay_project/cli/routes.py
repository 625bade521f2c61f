"""`relay routes`"""

import json
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from relay_project.cli.display import json_option, print_fields, print_json, print_table, say
from relay_project.cli.remote import Exit, Failure, ListsByDefault, over_api

if TYPE_CHECKING:
    from relay_client import Client

_settings = click.argument("settings", nargs=-1, metavar="[FIELD=VALUE]...")
_file = click.option(
    "--file",
    type=click.File("rb"),
    help="A JSON object of fields, or - for standard input. Keeps secrets off the command line.",
)


@click.group(cls=ListsByDefault)
def routes() -> None:
    """List, make and change routes."""


@routes.command("list")
@over_api
@json_option
def list_routes(client: "Client", as_json: bool) -> None:
    """List the routes. This is the default."""
    found = client.routes()
    if as_json:
        print_json(found)
    elif found:
        print_table(["NAME", "MODE", "STATE", "LIMITS", "DESTINATION"], map(_row, found))
    else:
        say("There are no routes. Make one with `relay routes add NAME URL`.", err=True)


@routes.command()
@click.argument("name")
@over_api
@json_option
def show(client: "Client", name: str, as_json: bool) -> None:
    """Show every field of a route."""
    (print_json if as_json else print_fields)(client.route(name))


@routes.command()
@click.argument("name")
@click.argument("destination")
@_settings
@_file
@over_api
@json_option
def add(client: "Client", name: str, destination: str, as_json: bool, **given: Any) -> None:
    """Make a route to the URL DESTINATION. A VALUE is JSON, or else text."""
    fields = _fields(**given) | {"name": name, "destination_url": destination}
    route = client.create_route(**fields)
    kind = "relay" if route["mode"] == "sync" else "jobs"
    _report(route, as_json, f"Made {client.url}/api/v1/{kind}/{route['name']}")


@routes.command("set")
@click.argument("name")
@_settings
@_file
@over_api
@json_option
def change(client: "Client", name: str, as_json: bool, **given: Any) -> None:
    """Change some of a route's fields. A VALUE is JSON, or else text; null is the default."""
    if not (fields := _fields(**given)):
        raise click.UsageError("Say what to change, as in max_attempts=8.")
    _report(client.update_route(name, **fields), as_json, f"Changed {name}.")


@routes.command()
@click.argument("name")
@over_api
@json_option
def pause(client: "Client", name: str, as_json: bool) -> None:
    """Hold a route's jobs. New ones are still accepted."""
    _report(client.update_route(name, paused=True), as_json, f"Paused {name}.")


@routes.command()
@click.argument("name")
@over_api
@json_option
def resume(client: "Client", name: str, as_json: bool) -> None:
    """Deliver a paused route's jobs again."""
    _report(client.update_route(name, paused=False), as_json, f"Resumed {name}.")


@routes.command()
@click.argument("name")
@click.confirmation_option(prompt="Delete the route, with its secrets and its finished jobs?")
@over_api
@json_option
def delete(client: "Client", name: str, as_json: bool) -> None:
    """Delete a route that has no unfinished or failed jobs."""
    client.delete_route(name)
    _report({"deleted": name}, as_json, f"Deleted {name}.")


@routes.command()
@click.argument("name")
@over_api
@json_option
def lanes(client: "Client", name: str, as_json: bool) -> None:
    """Show a route's lanes: their budgets, and why they wait."""
    found = client.lanes(name)
    if as_json:
        print_json(found)
    elif found:
        print_table(["LANE", "QUEUED", "FAILED", "BUDGETS", "WAITING BECAUSE"], map(_lane, found))
    else:
        say("This route has no lanes in use.", err=True)


def _report(result: dict[str, Any], as_json: bool, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        say(sentence)


def _row(route: dict[str, Any]) -> list[object]:
    limits = ", ".join(f"{r['limit']} in {r['window_ms'] / 1000:g} s" for r in route["rate_limits"])
    state = "paused" if route["paused"] else "active"
    return [route["name"], route["mode"], state, limits, route["destination_url"]]


def _lane(lane: dict[str, Any]) -> list[object]:
    known = (budget for budget in lane["budgets"] if budget["remaining"] is not None)
    budgets = ", ".join(f"{budget['name']}: {budget['remaining']:,.0f} left" for budget in known)
    return [lane["id"], lane["backlog"], lane["jobs"]["failed"], budgets, lane["waiting_because"]]


def _fields(settings: tuple[str, ...], file: BinaryIO | None) -> dict[str, Any]:
    return (_read(file) if file else {}) | dict(map(_setting, settings))


def _read(file: BinaryIO) -> dict[str, Any]:
    try:
        fields = json.load(file, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise Failure(Exit.BAD_INPUT, f"{file.name} is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise Failure(Exit.BAD_INPUT, f"{file.name} must hold one JSON object.")
    return fields


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise click.UsageError("Give each setting as FIELD=VALUE, as in max_attempts=8.")
    try:
        # No field takes a fraction, and a name such as 1.10 must not become 1.1.
        return name, json.loads(value, parse_float=str, parse_constant=str)
    except ValueError as error:
        if value.startswith(("[", "{")):
            raise Failure(Exit.BAD_INPUT, f"The value of {name} is not JSON: {error}.") from None
        return name, value
