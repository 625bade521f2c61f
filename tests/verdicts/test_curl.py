import pytest

from delivery.verdicts import explain, parse_curl_output
from tests.verdicts.support import NOW

CLEAN = "HTTP/1.1 429 Too Many Requests\nRetry-After: 7\nX-Note: a b\n\n{}"
CRLF = CLEAN.replace("\n", "\r\n")

VARIANTS = {
    "lf": CLEAN.encode(),
    "crlf": CRLF.encode(),
    "crlf-twice-converted": CLEAN.replace("\n", "\r\r\n").encode(),
    "bom": CRLF.encode("utf-8-sig"),
    "utf-16": CRLF.encode("utf-16"),
    "leading-blank-lines": f"\r\n \n{CLEAN}".encode(),
    "http-2": CLEAN.replace("1.1 429 Too Many Requests", "2 429 ").encode(),
    "folded": CLEAN.replace("a b", "a\n\t b").encode(),
    "indented": CLEAN.replace("\nR", "\n  R").replace("\nX", "\n  X").encode(),
    "trailing-spaces": CLEAN.replace("\n", " \n").encode(),
    "continue": f"HTTP/1.1 100 Continue\r\n\r\n{CRLF}".encode(),
    "proxy": f"HTTP/1.0 200 Connection established\r\nVia: p\r\n\r\n{CRLF}".encode(),
    "redirect": f"HTTP/2 301\nlocation: /b\ncontent-type: text/html\n\n{CLEAN}".encode(),
}


@pytest.mark.parametrize("data", VARIANTS.values(), ids=VARIANTS)
def test_every_way_of_saving_it_reads_alike(data):
    assert parse_curl_output(data) == (429, [("Retry-After", "7"), ("X-Note", "a b")], b"{}")


def test_the_head_may_be_all_there_is():
    assert parse_curl_output(b"HTTP/2 429") == (429, [], b"")
    assert parse_curl_output(b"HTTP/2 429\nretry-after:1") == (429, [("retry-after", "1")], b"")


def test_a_body_that_quotes_a_response_stays_a_body():
    status, _, body = parse_curl_output(f"HTTP/2 200\ncontent-type: text/plain\n\n{CLEAN}".encode())
    assert (status, body) == (200, CLEAN.encode())


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd"])
def test_a_body_that_curl_has_decompressed(coding):
    data = f'HTTP/2 429\ncontent-encoding: {coding}\n\n{{"retry_after": 3}}'.encode()
    assert explain(*parse_curl_output(data), "", NOW)["wait_s"] == 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b'{"error": 1}', "does not start with a status line"),
        (b"HTTP/1.1 42 No", "does not start with a status line"),
        (b"HTTP/1.1 100 Continue\r\n\r\n", "interim 100"),
        (b'HTTP/2 429\na: b\n{"error": 1}', "Header line 2"),
    ],
)
def test_anything_else_names_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_curl_output(data)
