from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from django.core.exceptions import ValidationError

from apportion.cli.inputs import Command
from apportion.cli.installation import data_dir_option, set_up
from apportion.cli.output import BadInput, printable
from apportion.cli.policy import given, policy_options
from clusters.errors import Unreachable
from scheduler_core.manifests.values import format_duration, parse_short_name

if TYPE_CHECKING:
    from clusters.models import Cluster


def kubeconfig_options(command: Command) -> Command:
    """Gives the command `kubeconfig` and `context`."""
    command = click.option("--context", metavar="NAME", help="By default the kubeconfig's current one.")(command)
    return click.option(
        "--kubeconfig",
        type=click.Path(exists=True, dir_okay=False),
        # Not resolved: a mounted Secret is rotated by changing a link.
        callback=lambda _context, _option, path: path and str(Path(path).absolute()),
        metavar="FILE",
        help="The credentials of a real cluster. Its path is stored, and it is read again as needed.",
    )(command)


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise BadInput(error.messages[0]) from None
    except Unreachable as error:
        raise click.ClickException(printable(str(error))) from None


def _settings_options(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        kubeconfig_options,
        click.option("--in-cluster", is_flag=True, help="Use the service account of the pod that Apportion runs in."),
        click.option("--mode", type=click.Choice(["observe", "schedule"]), help="At first, observe."),
        policy_options(evictions="off", usual="at first"),
        click.option(
            "--eviction-rate", type=click.IntRange(1, 10**6), metavar="PODS", help="In a minute; at first, 500."
        ),
        click.option("--autoscaled/--no-autoscaled", default=None, help="Admit groups that lack nodes for now."),
        data_dir_option,
        click.argument("name", type=parse_short_name),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _settings(in_cluster: bool, **options: Any) -> dict[str, Any]:
    if in_cluster and options["kubeconfig"]:
        raise click.UsageError("Give --kubeconfig or --in-cluster, but not both.")
    return given(options | ({"kubeconfig": ""} if in_cluster else {}))


@click.group()
def cluster() -> None:
    """Add, change, list and remove real clusters. A running Apportion follows at once."""


@cluster.command()
@_settings_options
def add(name: str, data_dir: Path, **options: Any) -> None:
    """Add a real cluster, by --kubeconfig or --in-cluster."""
    if "kubeconfig" not in (settings := _settings(**options)):
        raise click.UsageError("Give --kubeconfig or --in-cluster: no credentials are used unless they are named.")
    set_up(data_dir)
    from clusters import services

    with refusals():
        click.echo(f"Added {say_standing(services.add_cluster(name, settings))}", err=True)


@cluster.command("set")
@_settings_options
def change(name: str, data_dir: Path, **options: Any) -> None:
    """Change a real cluster's mode, credentials or policy. What is not named stays."""
    if not (settings := _settings(**options)):
        raise click.UsageError("Name something to change, such as --mode.")
    found = _find(data_dir, name)
    from clusters import services

    with refusals():
        services.configure_cluster(found, settings)
    click.echo(f"Changed {say_standing(found)}", err=True)


@cluster.command("list")
@data_dir_option
def show(data_dir: Path) -> None:
    """List the clusters, with their settings and what is wrong with them."""
    set_up(data_dir)
    # Rich is slow to import, and `up` needs this module.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from clusters.models import Cluster

    table = Table("NAME", "MODE", "EVICTIONS", "CREDENTIALS", "SETTINGS", "STATE", box=None, pad_edge=False)
    for item in Cluster.objects.all():
        policy = item.policy
        settings = [*policy.scheduler_names, policy.node_choice, *(f"{k}={v}" for k, v in policy.node_selector.items())]
        settings += [f"half-life {format_duration(policy.half_life)}", f"moves {'on' if policy.moves else 'off'}"]
        named = {"pool-label": policy.pool_label, "pool-order": " ".join(policy.pool_order)}
        named |= {"accelerators": " ".join(policy.accelerators), "topology-labels": " ".join(policy.topology_labels)}
        settings += [f"{flag} {text}" for flag, text in named.items() if text]
        source = f"{item.kubeconfig} ({item.context})" if item.kubeconfig else "service account" if item.real else ""
        state = " ".join(item.alerts) or ("stale" if item.stale else "paused" if item.paused else "ready")
        cells: tuple[str, ...] = (item.name, item.mode, "on" if policy.evictions else "off", source)
        cells += (", ".join(settings + ["autoscaled"] * item.autoscaled + ["declared"] * bool(item.declared)), state)
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in cells))
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)


@cluster.command()
@data_dir_option
@click.argument("name")
def remove(data_dir: Path, name: str) -> None:
    """Forget a cluster and its history. Nothing in a real cluster is changed."""
    found = _find(data_dir, name)
    from clusters import services

    with refusals():
        services.remove_cluster(found)
    click.echo(f"Removed cluster {name}.", err=True)


def say_standing(item: "Cluster") -> str:
    evictions = "on" if item.policy.evictions else "off"
    mode = f"schedule mode, with evictions {evictions}" if item.schedules else "observe mode"
    return f"cluster {item.name}: it is in {mode}{', and paused' if item.paused else ''}."


def _find(data_dir: Path, name: str) -> "Cluster":
    set_up(data_dir)
    from clusters.models import Cluster

    if found := Cluster.objects.filter(name=name).first():
        return found
    names = ", ".join(Cluster.objects.values_list("name", flat=True)) or "none"
    raise BadInput(f"There is no cluster {name}. The clusters here are: {names}.")
