"""The commands that run a cluster."""

import os
import sys

import click

from hepaflow.orchestrator.cli.common import cli, settings, slots_option, workspace_option
from hepaflow.workers.threads import ONE_THREAD

CHECKS = "database", "broker", "store", "sources", "gpu", "weights", "workers", "alive"


@cli.command()
@slots_option
@workspace_option
def up(slots: int | None) -> None:
    """Run every service on this machine, until stopped: Redis, workers, the scheduler, Flower and the web pages."""
    from hepaflow.orchestrator.services.up import up

    up(settings(slots=slots))


@cli.command()
@click.argument("queue", type=click.Choice(["cpu", "gpu"]))
@slots_option
@click.option("--standby", is_flag=True, hidden=True)
@workspace_option
def worker(queue: str, slots: int | None, standby: bool) -> None:
    """Work on the jobs that HEPAFLOW_BROKER_URL announces. SIGTERM lets the running ones end first."""
    os.environ.update(ONE_THREAD if queue == "cpu" else {})
    from hepaflow.orchestrator.services.worker import work

    sys.exit(work(settings(slots=slots), queue, standby))


@cli.command()
@workspace_option
def scheduler() -> None:
    """Dispatch jobs, carry on interrupted runs, and start each night, until stopped."""
    from hepaflow.orchestrator.services.scheduler import schedule

    schedule(settings())


@cli.command("carry-on", hidden=True)
@click.argument("run_id", type=int)
@workspace_option
def carry_on(run_id: int) -> None:
    from hepaflow.orchestrator.runs import running

    running.carry_on(settings(), run_id)


@cli.command()
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 5555]")
@click.option("--host", help="The address to listen on. [default: 127.0.0.1]")
@workspace_option
def flower(port: int | None, host: str | None) -> None:
    """Show the workers, queues and tasks in Flower, until stopped."""
    from hepaflow.orchestrator.services.flower import show

    show(settings(flower_port=port, flower_host=host))


@cli.command()
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 8000]")
@click.option("--host", help="The address to listen on. [default: 127.0.0.1]")
@workspace_option
def web(port: int | None, host: str | None) -> None:
    """Serve the pages on which people see and correct the results, until stopped."""
    from hepaflow.orchestrator.web.server import serve

    serve(settings(web_port=port, web_host=host))


@cli.command()
@click.argument("checks", nargs=-1, type=click.Choice(CHECKS))
@workspace_option
def doctor(checks: tuple[str, ...]) -> None:
    """Check from this node what its work needs. `alive`, made only if named, asks for a service on this host."""
    from hepaflow.orchestrator.services.doctor import examine

    sys.exit(not examine(settings(), checks or CHECKS[:-1]))
