"""Asks a kubeconfig's `exec` plugin or `auth-provider` for credentials. A failure is an error, never anonymity."""

import base64
import logging
import os
import subprocess
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from clusters.backends.kubernetes.client.kubeconfig import AuthProvider, BadCredentials, Context, Exec

PLUGIN_TIMEOUT = 30
_PLUGIN_SETTINGS = "client.authentication.k8s.io/exec"

logger = logging.getLogger(__name__)


class Issued(msgspec.Struct, rename="camel"):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


def run_plugin(plugin: Exec, context: Context, authority: bytes) -> Issued:
    """`authority` is the server's CA certificate, which a plugin may ask to be told."""
    name = f"The `exec` plugin {Path(plugin.command).name}"
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = _request(plugin, context, authority)
    try:
        done = subprocess.run(
            [plugin.command, *plugin.args],
            cwd=context.folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_TIMEOUT,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadCredentials(
            f"{name} cannot be run: {cause}. {' '.join(plugin.install_hint.split())}".strip()
        ) from None
    except subprocess.TimeoutExpired:
        raise BadCredentials(f"{name} gave no answer in {PLUGIN_TIMEOUT} s.") from None
    if done.returncode:
        _log_once(name, done.stderr.decode(errors="replace").strip()[-1000:])
        raise BadCredentials(f"{name} ended with status {done.returncode}. The log has what it said.")
    try:
        answer = msgspec.json.decode(done.stdout, type=_ExecCredential)
    except (msgspec.DecodeError, UnicodeError):
        raise BadCredentials(f"{name} printed no ExecCredential.") from None
    if answer.api_version != plugin.api_version:
        raise BadCredentials(f"{name} did not answer in its `apiVersion`, {plugin.api_version}.")
    issued = answer.status
    if not ((issued.token or "").strip() or (issued.client_certificate_data and issued.client_key_data)):
        raise BadCredentials(f"{name} gave neither a token nor a certificate with its key.")
    return issued


def provider_token(provider: AuthProvider) -> str:
    """The official client knows these older kinds of plugin, and how to renew their tokens."""
    import certifi
    from kubernetes import client, config

    # With no authority of its own, the official client would not check the OIDC issuer's certificate at all.
    given = {"name": provider.name, "config": {"idp-certificate-authority": certifi.where()} | provider.config}
    content = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": given}}],
    }
    settings = client.Configuration(proxy="", no_proxy="")
    try:
        config.load_kube_config_from_dict(content, "only", settings, persist_config=False)
        return str(settings.api_key["BearerToken"]).removeprefix("Bearer ")
    except Exception as error:  # It fails in any number of ways, and may quote a secret.
        raise BadCredentials(f"`auth-provider` {provider.name} gave no token ({type(error).__name__}).") from None


def _request(plugin: Exec, context: Context, authority: bytes) -> str:
    server, spec = context.server, dict[str, object](interactive=False)
    if plugin.provide_cluster_info:
        facts = {
            "server": server.server,
            "tls-server-name": server.tls_server_name,
            "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": server.proxy_url,
            "config": next((item.extension for item in server.extensions if item.name == _PLUGIN_SETTINGS), None),
        }
        spec["cluster"] = {key: value for key, value in facts.items() if value}
    return msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()


@lru_cache(maxsize=16)
def _log_once(name: str, complaint: str) -> None:
    """Every watch retries a failing plugin every few seconds."""
    logger.warning("%s failed: %s", name, complaint)
