from typing import Any

from django.core.management.base import BaseCommand

from clusters import sync


class Command(BaseCommand):
    help = "Ask the workers for each cluster's cycles when they are due, until stopped."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        sync.run()
