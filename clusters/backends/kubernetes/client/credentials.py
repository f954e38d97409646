"""A cluster's credentials: one named context of one named kubeconfig, or the pod's service account. Nothing ambient."""

import base64
import math
import os
import ssl
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from clusters.backends.kubernetes.client.kubeconfig import BadCredentials, Context, Server, User, read_context
from clusters.backends.kubernetes.client.plugins import Issued, provider_token, run_plugin

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TOKEN_FILE_LASTS = 60  # Seconds until it is read again, since a kubelet rotates it.


class Identity(NamedTuple):
    """What a call needs to say who makes it."""

    headers: list[tuple[str, bytes]]
    tls: ssl.SSLContext


class Credentials:
    """Threads may share it. Whatever goes wrong is a BadCredentials that names the file and the field."""

    def __init__(self, kubeconfig: str, context: str) -> None:
        """With no kubeconfig, they are the service account's."""
        self._source, self._lock = kubeconfig or "the service account of this pod", threading.Lock()
        with self._naming_the_source():
            self._context = read_context(kubeconfig, context) if kubeconfig else _service_account()
            self.server, user = self._context.server, self._context.user
            authority = self.server.certificate_authority_data, self.server.certificate_authority
            self._authority = self._pem("certificate-authority", *authority)
            self._own_certificate = (
                self._pem("client-certificate", user.client_certificate_data, user.client_certificate),
                self._pem("client-key", user.client_key_data, user.client_key),
            )
            self._certificate: tuple[bytes, bytes] | None = None
            self._renew()

    def current(self) -> Identity:
        """Its `tls` stays the same object until the client certificate changes."""
        with self._lock:
            if time.time() >= self._expires:
                with self._naming_the_source():
                    self._renew()
            return self._identity

    def _renew(self) -> None:
        user, issued, expires = self._context.user, Issued(), math.inf
        if user.token_file:
            issued.token, expires = self._token_from_file(), time.time() + TOKEN_FILE_LASTS
        elif user.token.strip():
            issued.token = user.token
        elif user.auth_provider:
            issued.token = provider_token(user.auth_provider)
        elif user.exec:
            issued = run_plugin(user.exec, self._context, self._authority)
            expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else expires
        certificate = self._own_certificate
        if issued.client_certificate_data and issued.client_key_data:
            certificate = issued.client_certificate_data.encode(), issued.client_key_data.encode()
        headers = list(_headers(user, (issued.token or "").strip()))
        tls = self._identity.tls if certificate == self._certificate else self._tls(*certificate)
        self._identity: Identity = Identity(headers, tls)
        self._certificate = certificate
        # A plugin whose clock is behind must not be run for every call.
        self._expires: float = max(expires, time.time() + min(1, TOKEN_FILE_LASTS))

    def _token_from_file(self) -> str:
        """As with kubectl, `token` counts only while `tokenFile` gives none."""
        user = self._context.user
        try:
            return self._read("tokenFile", user.token_file).decode(errors="replace")
        except BadCredentials:
            if user.token:
                return user.token
            raise

    def _tls(self, certificate: bytes, key: bytes) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in Go, every certificate of the CA file is trusted, be it a root or an intermediate.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            if self.server.insecure_skip_tls_verify:
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            elif self._authority:
                tls.load_verify_locations(cadata=self._authority.decode("ascii", "ignore"))
            else:
                tls.load_default_certs()
        except (ssl.SSLError, ValueError):
            raise BadCredentials("`certificate-authority` holds no certificate in PEM.") from None
        if certificate:
            with tempfile.NamedTemporaryFile(prefix="apportion-") as file:  # `ssl` takes a key from a file only.
                file.write(certificate + b"\n" + key)
                file.flush()
                try:
                    tls.load_cert_chain(file.name, password="")  # With no password, OpenSSL would prompt for one.
                except ssl.SSLError:
                    raise BadCredentials("`client-certificate` and `client-key` are no unencrypted pair.") from None
        return tls

    def _pem(self, field: str, data: str, path: str) -> bytes:
        try:
            return base64.b64decode(data) if data else self._read(field, path) if path else b""
        except ValueError:
            raise BadCredentials(f"`{field}-data` is not base64.") from None

    def _read(self, field: str, path: str) -> bytes:
        try:
            content = (self._context.folder / path).read_bytes()
        except OSError as error:
            raise BadCredentials(f"`{field}` {path} cannot be read: {error.strerror}.") from None
        if not content.strip():
            raise BadCredentials(f"`{field}` {path} is empty.")
        return content

    @contextmanager
    def _naming_the_source(self) -> Iterator[None]:
        try:
            yield
        except BadCredentials as error:
            raise BadCredentials(f"Cannot use {self._source}: {error}") from None


def basic_authorization(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _service_account() -> Context:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise BadCredentials("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set.")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Context(Server(address, certificate_authority="ca.crt"), User(token_file="token"), SERVICE_ACCOUNT)


def _headers(user: User, token: str) -> Iterator[tuple[str, bytes]]:
    password = basic_authorization(user.username, user.password) if user.username or user.password else ""
    fields = [
        ("token", "Authorization", f"Bearer {token}" if token else password),
        ("as", "Impersonate-User", user.as_user),
        ("as-uid", "Impersonate-Uid", user.as_uid),
        *(("as-groups", "Impersonate-Group", group) for group in user.as_groups),
        *(
            ("as-user-extra", f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    for field, header, value in fields:
        if not value.isprintable():
            raise BadCredentials(f"`{field}` has a character that cannot be sent.")
        if value:
            yield header, value.encode()
