"""One stream of whole JSON lines, made from what the children write."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime


class Lines:
    """Gathers a child's output, which arrives in pieces of any size, into lines."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[str]:
        *whole, self._rest = (self._rest + data).split(b"\n")
        return [line.decode(errors="replace") for line in whole if line.strip()]

    def flush(self) -> list[str]:
        return self.feed(b"\n")


def as_json(source: str, line: str) -> str:
    return line if line.startswith('{"') and line.endswith("}") else _record(source, line, "INFO")


def log(message: str, level: str = "INFO") -> None:
    write([_record("launcher", message, level)])


def write(lines: list[str]) -> None:
    # A closed terminal or a full disk must not keep the children from being looked after.
    with suppress(OSError):
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
        sys.stdout.buffer.flush()


def _record(source: str, message: str, level: str) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": now, "level": level, "logger": source, "message": message})
