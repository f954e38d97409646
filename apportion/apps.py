from importlib import import_module

from django.apps import AppConfig


class ApportionConfig(AppConfig):
    name = "apportion"

    def ready(self) -> None:
        # Not in __init__.py, as is usual, because `apportion plan` must start without Celery or Django.
        import_module("apportion.celery")
