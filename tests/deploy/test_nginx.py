"""deploy/nginx.conf, run as it stands but for its ports and paths."""

import http.client
import os
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from tests.harness import Reply, free_port, make_certificate, wait_until

EXAMPLE = Path(__file__).parents[2] / "deploy" / "nginx.conf"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture
def proxy(relay, tmp_path):
    """An HTTPS connection to nginx, which stands in front of the Relay."""
    port, certificate = free_port(), make_certificate(tmp_path)
    site = EXAMPLE.read_text().replace(":8080", f":{relay.port}")
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("/etc/ssl/relay", str(tmp_path)).replace("/var/log/nginx", str(tmp_path))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; pid pid; events {{}} http {{ access_log off; {scratch}\n{site}\n}}"
    )
    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until((tmp_path / "pid").exists)
            context = ssl.create_default_context(cafile=certificate.cert_file)
            yield http.client.HTTPSConnection("127.0.0.1", port, timeout=30, context=context)
        finally:
            nginx.terminate()


def test_a_call_passes_unaltered_and_its_path_is_not_logged(proxy, relay, upstream, tmp_path):
    upstream.script(Reply(headers={"X-Accel-Redirect": "/admin/"}, body=b"the upstream's"))
    target, body = "/hush%2Fa//%7Eb%20c?q=%2f+x", b"x" * 2**21
    headers = {"X-API-Key": relay.key, "snake_case": "1", "X-Long": "v" * 20_000}
    proxy.request("POST", f"/api/v1/relay/{relay.route(upstream.url)}{target}", body, headers)
    assert proxy.getresponse().read() == b"the upstream's"

    [request] = upstream.requests
    assert (request.target, request.body) == (target, body)
    assert (request.header("snake_case"), request.header("X-Long")) == ("1", headers["X-Long"])
    assert request.header("X-Forwarded-For") is None
    assert "hush" not in wait_until((tmp_path / "relay.log").read_text)


def test_a_stream_is_not_held_back(proxy, relay, upstream):
    first_was_read = threading.Event()
    upstream.script(Reply(chunks=[b"first\n", first_was_read, b"second\n"]))
    path = f"/api/v1/relay/{relay.route(upstream.url)}"
    proxy.request("GET", path, headers={"X-API-Key": relay.key})
    stream = proxy.getresponse()
    assert stream.readline() == b"first\n"
    first_was_read.set()
    assert stream.read() == b"second\n"
