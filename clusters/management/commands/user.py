from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser

from clusters import services
from clusters.models import QueueRow


class Command(BaseCommand):
    help = "Add a user, or replace a user's role. With neither --admin nor --operator, the role is viewer."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        role = parser.add_mutually_exclusive_group()
        role.add_argument("--admin", action="store_true")
        role.add_argument("--operator", action="append", default=[], metavar="CLUSTER/QUEUE", help="May be repeated.")

    def handle(self, *args: Any, name: str, admin: bool, operator: list[str], **options: Any) -> None:
        try:
            services.set_role(name, admin=admin, operates=[_queue(path) for path in operator])
        except ValidationError as error:
            raise CommandError(" ".join(error.messages), returncode=2) from None


def _queue(path: str) -> QueueRow:
    cluster, _, name = path.partition("/")
    if queue := QueueRow.objects.filter(cluster__name=cluster, name=name).first():
        return queue
    raise ValidationError(f"There is no queue {path!r}. Write it as CLUSTER/QUEUE.")
