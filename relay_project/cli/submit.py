"""`relay jobs submit`: a JSON Lines file of any length, sent a batch at a time."""

import io
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import click

from relay_project.cli.display import counted, json_option, progress, say
from relay_project.cli.remote import Exit, Failure, failure_of, over_api

if TYPE_CHECKING:
    from relay_client import Client

_BATCH_BYTES = 4 * 2**20
# The most that the API takes in one batch, and so in one line.
_LONGEST_LINE = 50 * 2**20
# The API counts within a batch, and the user counts in the file.
_PLACE_IN_BATCH = re.compile(r"^Item \d+ \(.*?\): | No job of the batch was stored\.$")

# Each line's text, by its number in the file.
Batch = dict[int, bytes]


@click.command()
@click.argument("route")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--from-line", type=click.IntRange(1), default=1, help="Skip the lines before this.")
@click.option("--batch-size", type=click.IntRange(1, 10_000), default=2000, show_default=True)
@over_api
@json_option
def submit(
    client: "Client",
    route: str,
    file: io.BufferedReader,
    from_line: int,
    batch_size: int,
    as_json: bool,
) -> None:
    """Submit a job for each line of FILE, or of standard input.

    A line is a JSON object such as {"body": {"text": "Hi"}, "idempotency_key": "hi-1"}.
    With --json, each accepted line's number and job id are printed, as JSON Lines.
    """
    if file.isatty():
        raise click.UsageError("Name a JSON Lines file, or pipe one in.")
    upload = _Upload(client, route, file.name, as_json, next_line=from_line)
    try:
        upload.send_all(file, batch_size)
    except Failure as failure:
        raise Failure(Exit(failure.exit_code), f"{failure.message}\n{upload.account()}") from None
    except KeyboardInterrupt:
        raise Failure(Exit.INTERRUPTED, f"Interrupted.\n{upload.account()}") from None
    say(f"Accepted {counted(upload.accepted, 'job')}.", err=as_json)


@dataclass
class _Upload:
    client: "Client"
    route: str
    file_name: str
    as_json: bool
    next_line: int
    accepted: int = 0
    # The last line of a batch that was sent and not answered.
    in_doubt_to: int | None = None

    def send_all(self, file: io.BufferedReader, batch_size: int) -> None:
        size = os.fstat(file.fileno()).st_size if file.seekable() else None
        text = _as_text(file)
        with progress(shown=not (self.as_json and sys.stdout.isatty())) as bar:
            task = bar.add_task("Submitting", total=size)
            for batch in _batches(_lines(text, self.next_line), batch_size):
                self._send(batch)
                done = file.tell() if size else 0
                bar.update(task, completed=done, description=counted(self.accepted, "job"))

    def account(self) -> str:
        """What became of the file, for a run that stopped short."""
        line, accepted = self.next_line, counted(self.accepted, "job")
        done = f"Accepted {accepted}, up to line {line - 1}." if self.accepted else "Accepted none."
        resume = f"To go on, run it again with --from-line {line}"
        if self.in_doubt_to:
            return (
                f"{done} Lines {line} to {self.in_doubt_to} were either all stored or none was. "
                f"{resume}: a line with an idempotency_key is never stored twice."
            )
        return f"{done} Nothing from line {line} on was stored. {resume}." if line > 1 else done

    def _send(self, batch: Batch) -> None:
        import requests

        self.in_doubt_to = max(batch)
        try:
            ids = self.client.batch(self.route, batch.values())
        except (requests.RequestException, ValueError) as error:
            raise self._failure(error, list(batch)) from None
        self.accepted, self.next_line = self.accepted + len(ids), max(batch) + 1
        self.in_doubt_to = None
        if self.as_json:
            self._print_ids(dict(zip(batch, ids, strict=True)))

    def _print_ids(self, ids: dict[int, str]) -> None:
        try:
            click.echo("\n".join(json.dumps({"line": n, "job_id": id}) for n, id in ids.items()))
        except BrokenPipeError:
            raise Failure(Exit.REFUSED, "Whatever read the output has closed it.") from None

    def _failure(self, error: Exception, numbers: list[int]) -> Failure:
        from relay_client import RelayError

        failure = failure_of(error, self.client)
        if failure.exit_code != Exit.UNAVAILABLE:
            self.in_doubt_to = None
        if isinstance(error, RelayError) and "item" in error.errors:
            cause = _PLACE_IN_BATCH.sub("", failure.message)
            return _bad_line(self.file_name, numbers[error.errors["item"]], cause)
        return failure


def _as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    # Bytes that are not UTF-8 pass through, for the API to refuse with their line's number.
    encoding = json.detect_encoding(file.peek(4)[:4])
    return io.TextIOWrapper(file, encoding, errors="surrogateescape")


def _lines(text: io.TextIOWrapper, first: int) -> Iterator[tuple[int, bytes]]:
    number = 0
    try:
        for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise _bad_line(text.name, number, "A line is limited to 50 MB.")
            # Files joined with `cat` have a byte order mark at the start of each part.
            if number < first or not (line := line.lstrip("\ufeff").strip()):
                continue
            if not line.startswith("{"):
                cure = "If the file is a JSON array, `jq -c '.[]'` makes lines of it."
                raise _bad_line(text.name, number, f"Each line must be a JSON object. {cure}")
            yield number, line.encode(errors="surrogateescape")
    except (UnicodeError, OSError) as error:
        raise _bad_line(
            text.name, number + 1, f"Reading failed at or after here: {error}."
        ) from None


def _batches(lines: Iterator[tuple[int, bytes]], most: int) -> Iterator[Batch]:
    batch: Batch = {}
    size = 0
    for number, line in lines:
        if batch and (len(batch) == most or size + len(line) > _BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[number] = line
        size += len(line)
    if batch:
        yield batch


def _bad_line(file_name: str, number: int, cause: str) -> Failure:
    return Failure(Exit.BAD_INPUT, f"{file_name}, line {number}: {cause}")
