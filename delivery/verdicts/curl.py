"""Reads a response as `curl -i` prints it."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

_STATUS_LINE = re.compile(
    rb"\s*HTTP/\d(?:\.\d)?[ \t]+([1-9]\d\d)(?:[ \t][^\r\n]*)?(?:\r*\n|\r*\Z)", re.IGNORECASE
)
_END_OF_HEAD = re.compile(rb"^[ \t\r]*(?:\n|\Z)", re.MULTILINE)
_HEADER_LINE = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*)")
_INDENTED_HEADER = re.compile(r"\s+[A-Za-z][\w-]*:\s")


def parse_curl_output(data: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
    """The status, headers and body of the final response. Raises ValueError if there is none."""
    status, headers, rest = _response(_without_bom(data))
    # Before it may come a 100 Continue, a proxy's answer to CONNECT, and redirects.
    while _STATUS_LINE.match(rest) and not _has_a_body_to_show(status, headers):
        status, headers, rest = _response(rest)
    if status < 200:
        raise ValueError(f"The input ends after an interim {status}, before the response itself.")
    return status, headers, rest


def _without_bom(data: bytes) -> bytes:
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as PowerShell's `>` saves it
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(BOM_UTF8)


def _response(data: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
    status_line = _STATUS_LINE.match(data)
    if not status_line:
        found = "does not start with a status line" if data.strip() else "is empty"
        raise ValueError(
            f"The input {found}. Give it the output of `curl -si URL`, "
            "which starts like 'HTTP/2 429'."
        )
    head, *body = _END_OF_HEAD.split(data[status_line.end() :], maxsplit=1)
    return int(status_line[1]), _headers(head), b"".join(body)


def _headers(head: bytes) -> list[tuple[str, str]]:
    headers: list[tuple[str, str]] = []
    lines = [line.decode(errors="replace") for line in head.splitlines() if line]
    for position, line in enumerate(lines, start=1):
        if headers and line[0] in " \t" and not _INDENTED_HEADER.match(line):
            name, value = headers[-1]
            headers[-1] = name, f"{value} {line.strip()}".strip()
        elif match := _HEADER_LINE.fullmatch(line):
            headers.append((match[1], match[2].strip()))
        else:
            raise ValueError(
                f"Header line {position} is not 'Name: value'. "
                "If the body starts there, put a blank line before it."
            )
    return headers


def _has_a_body_to_show(status: int, headers: list[tuple[str, str]]) -> bool:
    return 200 <= status < 300 and any(name.lower() == "content-type" for name, _ in headers)
