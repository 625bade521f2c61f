"""The servers of one run. All of them are on loopback, and end with the run."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from tests.harness import Relay, free_port, make_certificate, wait_until

HERE = Path(__file__).parent
PEERS = HERE / "peers"


def chat_request(size=1024):
    """A body that every peer accepts, of exactly this many bytes."""
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": ""}]}
    request["messages"][0]["content"] = "x" * (size - len(json.dumps(request)))
    return json.dumps(request)


BODY = chat_request()
_ANSWER = {"index": 0, "message": {"role": "assistant", "content": "y" * 860}}
REPLY = json.dumps({"id": "chatcmpl-1", "object": "chat.completion", "choices": [_ANSWER]})
TOKEN = json.dumps({"access_token": "token", "token_type": "Bearer", "expires_in": 3600})
BUDGET_HEADERS = {
    "limit-requests": 10**8,
    "remaining-requests": 10**8 - 1,
    "reset-requests": "1ms",
    "limit-tokens": 10**11,
    "remaining-tokens": 10**11 - 300,
    "reset-tokens": "1ms",
}


class Stage(ExitStack):
    def __init__(self, seconds, jobs):
        super().__init__()
        self.seconds, self.jobs = seconds, jobs
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="relay-speed-")))
        self.folder.chmod(0o755)
        self.certificate = make_certificate(self.folder)
        (self.folder / "large").write_bytes(os.urandom(10_000_000))
        self.upstream, self.tls_upstream = self.enter_context(self.new_upstream())

    def relay(self, web=1, workers=2, **env):
        env |= {"RELAY_CA_FILE": self.certificate.cert_file}
        return Relay(env=env, web=web, workers=workers)

    @cached_property
    def scripted_upstream(self):
        port = free_port()
        self.enter_context(running("node", "upstream.mjs", port, port=port))
        return f"http://127.0.0.1:{port}"

    @contextmanager
    def new_upstream(self):
        """Yields its plain address, and the one with TLS."""
        port, tls_port = free_port(), free_port()
        with self.nginx(port, self._upstream_servers(port, tls_port)) as plain:
            yield plain, f"https://127.0.0.1:{tls_port}"

    @contextmanager
    def nginx(self, port, servers):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        home.chmod(0o755)
        config = (HERE / "nginx.conf").read_text().replace("@SERVERS@", servers)
        (home / "nginx.conf").write_text(config)
        with running("nginx", "-p", home, "-c", "nginx.conf", "-e", "stderr", port=port):
            yield f"http://127.0.0.1:{port}"

    @contextmanager
    def redis(self, *settings):
        port, home = free_port(), tempfile.mkdtemp(dir=self.folder)
        where = ("--bind", "127.0.0.1", "--port", port, "--dir", home, "--save", "")
        with running("redis-server", *where, *settings, port=port):
            yield port

    def _upstream_servers(self, port, tls_port):
        budgets = "".join(f"add_header x-ratelimit-{n} {v};" for n, v in BUDGET_HEADERS.items())
        return f"""server {{
            listen 127.0.0.1:{port} backlog=8192;
            listen 127.0.0.1:{tls_port} ssl;
            ssl_certificate {self.certificate.cert_file};
            ssl_certificate_key {self.certificate.key_file};
            location / {{ return 200 '{REPLY}'; }}
            location /budgets {{ {budgets} return 200 '{REPLY}'; }}
            location /token {{ return 200 '{TOKEN}'; }}
            location /rejects {{ return 400; }}
            location /large {{ error_page 405 =200 $uri; root {self.folder}; }}
        }}"""


@contextmanager
def running(*argv, port=None, env=None, **streams):
    """A process in the peers' folder. With `port`, it is listening by the time this returns."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    process = subprocess.Popen(
        list(map(str, argv)),
        cwd=PEERS,
        env=os.environ | {"PATH": path} | (env or {}),
        **{"stdout": subprocess.DEVNULL, "text": True} | streams,
    )
    try:
        if port:
            wait_until(lambda: _is_listening(port))
        yield process
    finally:
        process.terminate()
        process.wait()


def npm_install(folder):
    options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--silent"]
    subprocess.run(["npm", "install", *options], cwd=folder, check=True)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
