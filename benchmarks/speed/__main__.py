"""Needs nginx, wrk, node and npm, and the `bench` extra."""

import argparse
import os
import platform
import resource

import psutil

from benchmarks.speed import accounts, bulk, headline, scale, sparse, timing, tls, waiting, wide
from benchmarks.speed.report import HEADING
from benchmarks.speed.stage import PEERS, Stage, npm_install

PARTS = {
    "headline": headline,
    "timing": timing,
    "scale": scale,
    "wide": wide,
    "tls": tls,
    "accounts": accounts,
    "sparse": sparse,
    "bulk": bulk,
    "waiting": waiting,
}

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--only", action="append", choices=PARTS, help="one part; may be repeated")
parser.add_argument("--seconds", type=int, default=10, help="of load for each figure")
parser.add_argument("--jobs", type=int, default=100_000, help="in each backlog")
options = parser.parse_args()

resource.setrlimit(resource.RLIMIT_NOFILE, (20_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
npm_install(PEERS)
print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
with Stage(options.seconds, options.jobs) as stage:
    for part in (PARTS[name] for name in options.only or PARTS):
        psutil.cpu_times_percent()
        print(f"\n## {part.measure.__doc__}\n\n{HEADING}", flush=True)
        for row in part.measure(stage):
            print(row, flush=True)
        if stolen := getattr(psutil.cpu_times_percent(), "steal", 0):
            print(f"\nThis virtual machine's host took {stolen:.1f}% of the CPU meanwhile.")
