"""Output for people and for scripts. Text from callers and upstreams stays text in both."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.progress import Progress

# What a terminal would obey: control characters, and the marks that reorder a line.
_OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def harmless(text: str, keep: str = "") -> str:
    return _OBEYED.sub(lambda at: at[0] if at[0] in keep else ascii(at[0])[1:-1], text)


def say(text: str, *, err: bool = False) -> None:
    click.echo(harmless(text), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_json_array(values: Iterable[object]) -> None:
    """Item by item, so that a list of any length takes no memory."""
    before = "[\n"
    for value in values:
        sys.stdout.write(before + json.dumps(value))
        before = ",\n"
    sys.stdout.write("\n]\n" if before == ",\n" else "[]\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A line for each row, however narrow the terminal, so that ids can be copied and grepped."""
    lines = [[_cell(value) for value in row] for row in rows]
    if headings:
        lines.insert(0, list(headings))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def print_fields(fields: Mapping[str, object]) -> None:
    print_table([], fields.items())


def progress(*, shown: bool = True) -> "Progress":
    """A bar on standard error, if that is a terminal, which is gone once the work is done."""
    from rich import progress as bars
    from rich.console import Console

    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not (shown and sys.stderr.isatty()),
        transient=True,
        redirect_stdout=False,
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(instant: str | None) -> str | None:
    """One of the API's times, which are all in UTC, to the second."""
    return instant and f"{instant[:19]}Z"


def _cell(value: Any) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return harmless(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
