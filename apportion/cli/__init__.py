"""The `apportion` command."""

from importlib import import_module

import click

# Each is a module here with a command of its own name. Their summaries are here so that --help imports none of them.
_COMMANDS = {
    "up": "Run the scheduler and its control room.",
    "cluster": "Add, change, list and remove real clusters.",
    "serve": "Run one process of an installation on PostgreSQL and Redis.",
    "migrate": "Bring the database up to date.",
    "user": "Manage users, and make sign-in links.",
    "token": "Print a new API token.",
    "plan": "Show what one scheduling cycle would do with some manifests.",
    "simulate": "Play manifests to the end in virtual time.",
}


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `plan` never pays for Django."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="apportion", prog_name="apportion")
def main() -> None:
    """A fair-share gang scheduler for Kubernetes."""
