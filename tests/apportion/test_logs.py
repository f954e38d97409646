import logging
import sys

from django.conf import settings
from django.utils.module_loading import import_string

FORGERY = "a\nERROR forged\x1b[2J"


def test_a_message_can_neither_forge_a_line_nor_steer_a_terminal():
    text = settings.LOGGING["formatters"]["text"]
    try:
        raise ValueError(FORGERY)
    except ValueError:
        record = logging.LogRecord("clusters", logging.ERROR, "", 0, "Pod %s", (FORGERY,), sys.exc_info())
    first, *traceback = import_string(text["class"])(text["format"], style=text["style"]).format(record).split("\n")
    assert first.endswith(r"ERROR clusters: Pod a\nERROR forged\x1b[2J")
    assert traceback[-2:] == ["  ValueError: a", r"  ERROR forged\x1b[2J"]
