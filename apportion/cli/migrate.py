from pathlib import Path

import click

from apportion.cli.installation import data_dir_option, set_up


@click.command()
@data_dir_option
def migrate(data_dir: Path) -> None:
    """Bring the database up to date, as every other command that opens it does first."""
    set_up(data_dir)
    click.echo("The database is up to date.", err=True)
