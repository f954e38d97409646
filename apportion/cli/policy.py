"""The options that say how a cluster is scheduled, which `cluster`, `plan` and `simulate` share."""

from collections.abc import Callable, Mapping
from typing import Any

import click
from msgspec.structs import replace

from apportion.cli.inputs import Command
from scheduler_core.manifests.values import (
    parse_duration,
    parse_label_key,
    parse_name,
    parse_pool_order,
    parse_resource_name,
)
from scheduler_core.model.settings import SchedulerSettings


def _labels(text: str) -> dict[str, str]:
    pairs = [part.strip().partition("=") for part in text.split(",") if part.strip()]
    if not all(key and sign and not key.endswith("!") and "=" not in value for key, sign, value in pairs):
        raise ValueError("Write it as KEY=VALUE, with commas between several.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _switch(name: str, text: str) -> Callable[[Command], Command]:
    return click.option(
        name,
        type=click.Choice(["on", "off"]),
        callback=lambda _context, _option, word: word and word == "on",
        help=text,
    )


def node_options(command: Command) -> Command:
    """Those that say which nodes there are to share, and in which pools."""
    options = [
        click.option(
            "--node-selector", type=_labels, metavar="KEY=VALUE,...", help="Use only these nodes; '' for all."
        ),
        click.option(
            "--pool-label",
            type=lambda text: text and parse_label_key(text),
            metavar="KEY",
            help="A label that names each node's pool; '' for only apportion/pool and the accelerator's model.",
        ),
        click.option(
            "--topology-labels",
            type=lambda text: list(dict.fromkeys(map(parse_label_key, text.replace(",", " ").split()))),
            metavar="BLOCK,RACK",
            help="Node labels that name the network's domains, the widest first, where there are no HyperNodes.",
        ),
        click.option(
            "--accelerators",
            type=lambda text: list(map(parse_resource_name, text.replace(",", " ").split())),
            metavar="RESOURCE,...",
            help="Resources that are accelerators, besides the well-known ones.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def policy_options(*, evictions: str, usual: str = "by default") -> Callable[[Command], Command]:
    """Gives the command fields of `SchedulerSettings`. The help gives each default after the words `usual`."""

    def add(command: Command) -> Command:
        options: list[Callable[[Command], Command]] = [
            _switch("--evictions", f"Whether pods may be evicted; {usual}, {evictions}."),
            _switch("--moves", f"Whether small pods may restart on other nodes, to make room for a job; {usual}, on."),
            click.option(
                "--half-life",
                type=parse_duration,
                metavar="DURATION",
                help=f"Queues that have used less go first, and use that is this old counts half; {usual}, 24h. "
                "0s ignores the past.",
            ),
            click.option(
                "--reserve-after",
                type=parse_duration,
                metavar="DURATION",
                help=f"How long a job waits before it reserves room; {usual}, 5m. A long one, such as 365d, for never.",
            ),
            click.option(
                "--scheduler-name",
                "scheduler_names",
                type=parse_name,
                multiple=True,
                metavar="NAME",
                help=f"The schedulerName of the pods to schedule; {usual}, volcano. Repeat it for more.",
            ),
            node_options,
            click.option(
                "--node-choice", type=click.Choice(["tightest", "emptiest"]), help=f"{usual.capitalize()}, tightest."
            ),
            click.option(
                "--pool-order",
                type=lambda text: list(parse_pool_order(text)),
                metavar="POOL,...",
                help="The node pools to fill first; '' for those without accelerators, and then by GPU memory.",
            ),
        ]
        for option in reversed(options):
            command = option(command)
        return command

    return add


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the command line names."""
    named = {name: value for name, value in options.items() if value not in (None, ())}
    # Lists tell "none" from an option that was not given, and the settings take tuples.
    return {name: tuple(value) if isinstance(value, list) else value for name, value in named.items()}


def policy_of(options: Mapping[str, Any], recorded: SchedulerSettings | None = None) -> SchedulerSettings:
    return replace(recorded or SchedulerSettings(), **given(options))
