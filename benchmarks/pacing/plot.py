"""Requests against the quota, over time."""

import copy

from matplotlib.figure import Figure

from benchmarks.pacing.cases import CASES

PLOTTED = ("express-ietf", "named-sliding", "nginx")
SECONDS = 32
QUOTA, SERVED, REFUSED = "#c9ced6", "#1f5fbf", "#d1362b"


def _quota(scenario):
    """The times at which a sender that knew everything would be let in."""
    limiter, now, times = copy.deepcopy(scenario.limiter), 0.0, []
    while len(times) < scenario.jobs:
        if (wait_s := limiter.admit(now)) is None:
            times.append(now)
        else:
            now += max(wait_s, 1e-4)
    return times


def _count_up(axes, times, **style):
    axes.step([0, *times, SECONDS], [*range(len(times) + 1), len(times)], where="post", **style)


def _draw(axes, scenario, outcome):
    served, refused = ([t for t, status in outcome.arrivals if status == s] for s in (200, 429))
    _count_up(axes, _quota(scenario), color=QUOTA, linewidth=6, label="the quota")
    _count_up(axes, served, color=SERVED, linewidth=1.5, label="delivered")
    _count_up(axes, refused, color=REFUSED, linewidth=1.5, label="refused")
    axes.text(SECONDS, 170, f"{len(refused):,} refused", color=REFUSED, ha="right")
    axes.set(xlim=(-0.5, SECONDS), ylim=(-30, 1250))
    axes.spines[["top", "right"]].set_visible(False)


def plot(outcomes, file):
    """A row for each contender, and a column for each of three upstreams."""
    figure = Figure(figsize=(11, 2.6 * len(outcomes) + 0.8), layout="constrained")
    grid = figure.subplots(len(outcomes), len(PLOTTED), sharex=True, sharey=True, squeeze=False)
    for row, (contender, by_case) in zip(grid, outcomes.items(), strict=True):
        row[0].set_ylabel(f"{contender}: requests so far")
        for axes, name in zip(row, PLOTTED, strict=True):
            _draw(axes, CASES[name].scenario, by_case[name])
    for top, bottom, name in zip(grid[0], grid[-1], PLOTTED, strict=True):
        top.set_title(CASES[name].title, fontsize=10)
        bottom.set_xlabel("seconds")
    handles, labels = grid[0][0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(file, dpi=100)
