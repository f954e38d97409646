"""Reads one context of a kubeconfig. Every field that says who calls, or by which route, is honoured or refused.

The official client's loader is not used for this: it ignores impersonation, and carries on if a plugin fails.
"""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml

Section = TypeVar("Section", bound=msgspec.Struct)


class BadCredentials(Exception):
    """Its message is shown to every user, so it never quotes a value that may be a secret."""


class Extension(msgspec.Struct):
    name: str
    extension: Any = None


class Server(msgspec.Struct, rename="kebab"):
    """A `cluster` entry. `disable-compression` is always met."""

    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class Variable(msgspec.Struct):
    name: str
    value: str


class Exec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    api_version: str
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    config: dict[str, Any] = {}


# An unknown field is refused, since a misspelt `as` would leave Apportion with more rights than were meant.
class User(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    extensions: list[Extension] = []


class Context(NamedTuple):
    server: Server
    user: User
    folder: Path  # Relative paths start here.


def read_context(kubeconfig: str, name: str) -> Context:
    content = _content(kubeconfig)
    names = _entry(content, "context", name)
    server = _section(_entry(content, "cluster", names.get("cluster")), Server, "cluster")
    user = _section(_entry(content, "user", names["user"]) if names.get("user") else {}, User, "user")
    if refusal := _route_refusal(server) or _user_refusal(user, server):
        raise BadCredentials(refusal)
    return Context(server, user, Path(kubeconfig).absolute().parent)


def choose_context(kubeconfig: str, context: str | None) -> str:
    """The name to store, so that a later `kubectl config use-context` cannot point a scheduler at another cluster."""
    try:
        content = _content(kubeconfig)
    except BadCredentials as error:
        raise BadCredentials(f"Cannot use {kubeconfig}: {error}") from None
    names, chosen = [entry.get("name") for entry in _entries(content, "context")], context
    if (chosen := chosen or content.get("current-context")) not in names or not chosen:
        lack = f"no context {chosen}" if chosen else "no current context"
        raise BadCredentials(f"{kubeconfig} has {lack}. Give --context as one of: {', '.join(map(str, names))}.")
    return str(chosen)


def _content(kubeconfig: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(Path(kubeconfig).read_bytes())
    except OSError as error:
        raise BadCredentials(f"{error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or not _entries(content, "context"):
        raise BadCredentials("It is not a valid kubeconfig.")
    return content


def _entries(content: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    listed = content.get(f"{kind}s")
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


def _entry(content: dict[str, Any], kind: str, name: object) -> dict[str, Any]:
    for entry in _entries(content, kind):
        if entry.get("name") == name and isinstance(found := entry.get(kind) or {}, dict):
            return found
    raise BadCredentials(f"It has no {kind} {name}.")


def _section(given: dict[str, Any], section: type[Section], label: str) -> Section:
    try:
        return msgspec.convert(_without_nulls(given), section)
    except msgspec.ValidationError as error:  # It names fields and types, and no value.
        raise BadCredentials(f"Its {label} cannot be read: {str(error).replace('`$.', '`')}.") from None


def _without_nulls(given: dict[str, Any]) -> dict[str, Any]:
    """kubectl writes `env: null` for a list that is empty."""
    present = {key: value for key, value in given.items() if value is not None}
    return present | ({"exec": _without_nulls(present["exec"])} if isinstance(present.get("exec"), dict) else {})


def _route_refusal(server: Server) -> str | None:
    if _scheme(server.server) not in ("http", "https"):
        return "`server` must be an address that starts with https:// or http://."
    if "@" in urlsplit(server.server).netloc:
        return "`server` must hold no user name or password. Give those as `username` and `password`."
    if server.proxy_url and _scheme(server.proxy_url) != "http":
        return "`proxy-url` must be an address that starts with http://. HTTPS and SOCKS proxies are not supported."
    if server.insecure_skip_tls_verify and (server.certificate_authority or server.certificate_authority_data):
        return "`insecure-skip-tls-verify` would leave `certificate-authority` unused. Remove one of them."
    return None


def _user_refusal(user: User, server: Server) -> str | None:
    has_certificate = bool(user.client_certificate or user.client_certificate_data)
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        return "`as-uid`, `as-groups` and `as-user-extra` need `as`."
    if not has_certificate and (user.client_key or user.client_key_data):
        return "`client-key` needs `client-certificate`."
    if has_certificate and _scheme(server.server) != "https":
        return "`client-certificate` needs a `server` that starts with https://."
    if (user.username or user.password) and (user.token or user.token_file or user.exec or user.auth_provider):
        return "`username` and `password` cannot go with a token, `exec` or `auth-provider`."
    if user.exec and user.auth_provider:
        return "`exec` and `auth-provider` cannot both be set."
    if user.exec and user.exec.interactive_mode == "Always":
        return "`exec` has `interactiveMode: Always`, and Apportion has no terminal to give it."
    if user.auth_provider and user.auth_provider.name not in ("oidc", "gcp"):
        return f"`auth-provider` {user.auth_provider.name} is not supported. Use its `exec` plugin."
    return None


def _scheme(address: str) -> str:
    """Empty for an address that cannot be used."""
    try:
        url = urlsplit(address)
        return url.scheme if url.hostname and url.port != 0 else ""
    except ValueError:
        return ""
