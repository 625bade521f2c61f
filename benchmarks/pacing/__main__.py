"""python -m benchmarks.pacing: prints the tables of docs/pacing.md."""

import tempfile
from statistics import mean

import click
from redis import Redis

from benchmarks.pacing import contenders, scenarios
from benchmarks.pacing.cases import CASES
from benchmarks.pacing.plot import plot
from benchmarks.pacing.promises import check_promises
from benchmarks.pacing.race import CONTENDERS, race
from benchmarks.pacing.simulator import simulate
from benchmarks.pacing.upstreams import HERE, Upstreams
from benchmarks.speed.stage import npm_install


def print_table(heading, rows):
    for cells in (heading, ["---"] * len(heading)):
        print("|", " | ".join(cells), "|")
    for cells in rows:
        print("|", " | ".join(cells), "|", flush=True)
    print()


def cell(*outcomes):
    """Refusals per job, then ideal time over actual time."""
    refused, pace = mean(o.refusals_per_job for o in outcomes), mean(o.pace for o in outcomes)
    note = " (unfinished)" if any(outcome.unfinished for outcome in outcomes) else ""
    return f"{refused:.{1 if refused < 0.1 else 0}%}, {pace:.2f}{note}"


@click.group(invoke_without_command=True)
@click.option("--contender", "-c", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--case", multiple=True, type=click.Choice(list(CASES)))
@click.option(
    "--promises/--no-promises", default=True, help="Also check what pacing must not cost."
)
@click.option(
    "--plot", "plot_file", type=click.Path(dir_okay=False), help="Where to draw the plot."
)
@click.pass_context
def main(context, contender, case, promises, plot_file):
    """Relay beside its peers, against real limiters, in real time."""
    if context.invoked_subcommand:
        return
    npm_install(HERE)
    names = case or list(CASES)
    with Upstreams() as upstreams:
        outcomes = {who: race(upstreams, who, names) for who in contender or CONTENDERS}
        rows = ([CASES[n].title, *(cell(of[n]) for of in outcomes.values())] for n in names)
        print_table(["Upstream", *outcomes], rows)
        if plot_file:
            plot(outcomes, plot_file)
        if promises:
            print_table(["Check", "Measured"], check_promises(upstreams))


@main.command()
@click.option("--tuned", is_flag=True, help="Run the scenarios that the gate was tuned on.")
@click.option("--seeds", default=2, show_default=True)
def simulated(tuned, seeds):
    """The gate alone, against many more upstreams and conditions, in virtual time."""
    conditions, first_seed = (scenarios.TUNED, 0) if tuned else (scenarios.HELD_OUT, 1000)
    with tempfile.TemporaryDirectory() as folder, contenders.redis_server(folder) as port:
        redis = Redis("127.0.0.1", port)

        def result(scenario):
            runs = (simulate(scenario, redis, first_seed + seed) for seed in range(seeds))
            return cell(*runs) if scenario else ""

        rows = (
            [name, *(result(by_name.get(name)) for by_name in conditions.values())]
            for name in conditions["backlog"]
        )
        print_table(["Upstream", *conditions], rows)


if __name__ == "__main__":
    main()
