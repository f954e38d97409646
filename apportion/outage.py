"""Tells a database that cannot be used from a fault of ours, whether a view met it or a middleware did."""

import re
import sys

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.log import log_response
from django.views import defaults


def server_error(request: HttpRequest) -> HttpResponse:
    error = sys.exception()
    if not isinstance(error, OperationalError):
        return defaults.server_error(request)
    # Its own words may name a host or a user, and the caller may be anyone.
    is_full = re.search("disk is full|No space left", str(error))
    cause = "The database's disk is full." if is_full else "The database does not answer. The server's log says why."
    if request.path.startswith("/api/"):
        response: HttpResponse = JsonResponse({"detail": cause}, status=503)
    else:
        response = HttpResponse(render_to_string("503.html", {"cause": cause}), status=503)
    # Django logs a response once, so this spares the log a traceback for each browser's poll.
    log_response("The database does not answer: %s", error, response=response, request=request, level="warning")
    return response
