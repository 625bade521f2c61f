"""Runs the examples in a page of the docs, as a reader would paste them."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$", re.M | re.S)
# An example whose request is refused must fail.
_STRICT_CURL = 'curl() { command curl -sS --noproxy "*" --fail-with-body "$@"; }\n'


class Example(NamedTuple):
    language: str
    code: str

    def run(self, relay, *, replace=None, env=None):
        """Returns what it printed. `replace` swaps texts in the code, such as an upstream's URL.

        $KEY is the admin key, port 8080 is this Relay's, and `relay` is its command.
        """
        code = re.sub(r"(localhost|127\.0\.0\.1):8080", f"127.0.0.1:{relay.port}", self.code)
        for old, new in (replace or {}).items():
            code = code.replace(old, new)
        command = {
            "sh": ["bash", "-euo", "pipefail", "-c", _STRICT_CURL + code],
            "python": [sys.executable, "-c", code],
        }[self.language]
        path = f"{Path(sys.executable).parent}{os.pathsep}{relay.env['PATH']}"
        done = subprocess.run(
            command,
            env=relay.env | {"KEY": relay.key, "PATH": path} | (env or {}),
            cwd=relay.data_dir.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        return done.stdout


def examples_in(page):
    """The `sh` and `python` blocks of a page, such as "README.md", by the heading above them."""
    examples, heading = {}, ""
    for title, language, code in _HEADING_OR_BLOCK.findall((ROOT / page).read_text("utf-8")):
        heading = title or heading
        if language in ("sh", "python"):
            examples.setdefault(heading, []).append(Example(language, code))
    return examples
