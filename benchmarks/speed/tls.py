"""Deliveries over TLS against plain. One pair of runs is too noisy to give their ratio."""

from statistics import fmean, stdev

from benchmarks.speed.load import deliveries
from benchmarks.speed.report import Row, rate

PAIRS = 10


def measure(stage):
    """Deliveries over TLS, handshakes included"""
    ratios = []
    with stage.relay() as relay:
        deliveries(relay, stage.upstream, stage.jobs // 2)  # the first run of all is slower
        for pair in range(PAIRS):
            # On new ports, so that no run finds a connection open. Each kind goes first in turn.
            with stage.new_upstream() as (plain, tls):
                order = (plain, tls) if pair % 2 else (tls, plain)
                rates = {url: deliveries(relay, url, stage.jobs // 2) for url in order}
            ratios.append(rates[tls] / rates[plain])
            yield rate(f"Pair {pair + 1}", rates[tls], plain=rates[plain])
    yield Row("Mean ratio", fmean(ratios))
    yield Row("Its standard error", stdev(ratios) / PAIRS**0.5)
