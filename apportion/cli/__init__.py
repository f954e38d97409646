"""The `apportion` command."""

import os
from importlib import import_module
from keyword import iskeyword

import click
from click.shell_completion import CompletionItem

from scheduler_core.memory import collector_paused

# NumPy starts a thread for each core, which spin for a while. Nothing here multiplies matrices.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Each is a module here with a command of its own name. Their summaries are here so that --help imports none of them.
_COMMANDS = {
    "up": "Run the scheduler and its dashboard.",
    "queues": "Show the tree of queues, and what each has and deserves.",
    "jobs": "List the jobs that wait or run.",
    "why": "Say why a job waits, until when, and what would start it.",
    "usage": "Add up what was used, in resource-hours.",
    "diff": "Show what applying some manifests to a running installation would do.",
    "cluster": "Add, change, list and remove real clusters.",
    "serve": "Run one process of an installation on PostgreSQL and Redis.",
    "migrate": "Bring the database up to date.",
    "user": "Manage users, and make sign-in links.",
    "token": "Print a new API token.",
    "plan": "Show what one scheduling cycle would do with some manifests.",
    "simulate": "Play manifests to the end in virtual time.",
    "import": "Turn another scheduler's queues into Queue manifests.",
    "completion": "Print the script that completes commands and names in a shell.",
}


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `plan` never pays for Django."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    @collector_paused()
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        return getattr(import_module(f"{__name__}.{name}"), name) if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=_COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = [CompletionItem(name, help=text) for name, text in _COMMANDS.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="apportion", prog_name="apportion")
def main() -> None:
    """A fair-share gang scheduler for Kubernetes."""
