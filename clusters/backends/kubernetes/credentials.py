"""A cluster's credentials: one named context of one named kubeconfig, or the pod's service account. Nothing ambient."""

import ssl
import tempfile
import threading
from pathlib import Path
from typing import Any

import yaml

_loading = threading.Lock()


class BadCredentials(Exception):
    pass


def load(kubeconfig: str, context: str) -> tuple[Any, ssl.SSLContext]:
    """The official client's `Configuration` and its certificates; with no kubeconfig, the service account's."""
    # Here, so that a process with no real cluster never pays for this import.
    from kubernetes import client, config

    settings = client.Configuration(proxy="", no_proxy="")
    try:
        # The loader puts inline keys into files, which it shares between calls and would leave behind at a kill.
        with _loading, tempfile.TemporaryDirectory(prefix="apportion-") as folder:
            if kubeconfig:
                config.load_kube_config(kubeconfig, context, settings, persist_config=False, temp_file_path=folder)
            else:
                config.load_incluster_config(settings)
            tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file)
    except Exception as error:  # A malformed file fails in the loader in any number of ways.
        raise _explain(kubeconfig, error) from None
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return settings, tls


def choose_context(kubeconfig: str, context: str | None) -> str:
    """The name to store, so that a later `kubectl config use-context` cannot point a scheduler at another cluster."""
    try:
        content = yaml.safe_load(Path(kubeconfig).read_bytes())
        names, chosen = [entry["name"] for entry in content["contexts"]], context or content.get("current-context")
    except (OSError, yaml.YAMLError, LookupError, TypeError) as error:
        raise _explain(kubeconfig, error) from None
    if chosen not in names:
        lack = f"no context {chosen}" if chosen else "no current context"
        raise BadCredentials(f"{kubeconfig} has {lack}. Give --context as one of: {', '.join(map(str, names))}.")
    return str(chosen)


def _explain(kubeconfig: str, error: Exception) -> BadCredentials:
    # Only these two are sure to quote no line of the file, which holds secrets.
    told = isinstance(error, OSError) or type(error).__name__ == "ConfigException"
    cause = (getattr(error, "strerror", None) or str(error)).rstrip(".") if told else "It is not a valid kubeconfig"
    return BadCredentials(f"Cannot use {kubeconfig or 'the service account of this pod'}: {cause}.")
