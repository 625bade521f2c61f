"""Every other test believes what the harness's upstream reports."""

import socket

import pytest
import requests

from tests.harness import Reply, Upstream, wait_until


def test_a_script_is_followed_on_one_connection_and_its_end_repeats(upstream):
    upstream.script(Reply(429, {"Retry-After": 1}), Reply(json={"ok": True}))
    with requests.Session() as session:
        replies = [session.post(upstream.url + "/a%2Fb?q", data=iter([b"x", b"y"])) for _ in "123"]
    assert [reply.status_code for reply in replies] == [429, 200, 200]
    assert replies[2].json() == {"ok": True}
    assert {(seen.target, seen.body) for seen in upstream.requests} == {("/a%2Fb?q", b"xy")}
    assert len({seen.connection for seen in upstream.requests}) == 1


@pytest.mark.parametrize("reply", [Reply.hang(), Reply(delay=600)])
def test_a_hang_up_is_seen_while_the_reply_is_held(upstream, reply):
    upstream.script(reply)
    with socket.create_connection(("127.0.0.1", upstream.port)) as caller:
        caller.sendall(b"GET / HTTP/1.1\r\nX-A: 1\r\nx-a: 2\r\n\r\n")
        [request] = upstream.wait_for(1)
        assert request.header_values("X-a") == ["1", "2"]
        assert request.closed_at is None
    assert wait_until(lambda: request.closed_at) > request.time


def test_streams_can_end_or_break(upstream):
    chunks = [b"a", 0.01, b"b"]
    upstream.script(Reply(chunks=chunks), Reply(chunks=chunks, then="drop"), Reply.drop())
    assert requests.get(upstream.url).content == b"ab"
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(upstream.url)
    with pytest.raises(requests.ConnectionError):
        requests.get(upstream.url)


def test_tls_and_async_handlers():
    async def echo(request):
        return Reply(body=request.body)

    with Upstream(tls=True) as upstream:
        upstream.handler = echo
        assert requests.post(upstream.url, data=b"hi", verify=upstream.ca_file).content == b"hi"
