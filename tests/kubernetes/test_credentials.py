"""Each field of a kubeconfig is honoured, as the real API server or a server of the test's own sees it, or refused."""

import base64
import json
import select
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import yaml
from django.core.exceptions import ValidationError

from clusters import services
from clusters.backends.kubernetes.client import credentials, plugins
from clusters.backends.kubernetes.client.api import ApiError, Client
from clusters.backends.kubernetes.client.kubeconfig import BadCredentials
from tests.installation import wait_for
from tests.kubernetes.world import account
from tests.tools import TOOLS, require_tools

EXEC_API = "client.authentication.k8s.io/v1"
SECRET = "s3cret"


class Echo(BaseHTTPRequestHandler):
    """Says who called. As a proxy, it leads only to the port that its server has as `onward`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.calls.append(self.headers["Authorization"])
        peer = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        name = peer and peer["subject"][0][0][1]
        body = json.dumps({"authorization": self.headers["Authorization"], "certificate": name}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.server.calls.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.onward)) as onward:
            ends = {onward: self.connection, self.connection: onward}
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(2**16):
                ends[source].sendall(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Echo))
            server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
            server.calls, server.url = [], f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.fixture
def connect(tmp_path):
    def connect(user, **cluster):
        config = {
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {key.replace("_", "-"): value for key, value in cluster.items()}}],
            "users": [] if user is None else [{"name": "u", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return Client(str(tmp_path / "kubeconfig"), "c")

    return connect


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A root, an intermediate, and under that a server named api.test and two clients."""
    require_tools("openssl")
    folder = tmp_path_factory.mktemp("pki")
    for name, issuer in ("root", None), ("mid", "root"), ("api.test", "mid"), ("ann", "mid"), ("bob", "mid"):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key -out {name}.crt"
        command += f" -subj /CN={name} -addext subjectAltName=DNS:{name}"
        command += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        subprocess.run([TOOLS / "openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secure(serve, pki):
    """The fields of a cluster whose CA file holds only the intermediate."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "api.test.crt", pki / "api.test.key")
    tls.load_verify_locations(cadata=(pki / "root.crt").read_text() + (pki / "mid.crt").read_text())
    tls.verify_mode = ssl.CERT_OPTIONAL
    return {"server": serve(tls).url, "certificate_authority": str(pki / "mid.crt"), "tls_server_name": "api.test"}


def plugin(script, **more):
    return {"exec": {"apiVersion": EXEC_API, "command": "sh", "args": ["-c", script], "env": None, **more}}


def issued(**status):
    return json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status})


def admin_token(kube):
    return yaml.safe_load(kube.kubeconfig.read_text())["users"][0]["user"]["token"]


def who(client):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]


def test_every_call_and_watch_is_made_as_the_impersonated_user(kube):
    extra = {"example.com/scope": ["a", "b"]}
    user = {"token": admin_token(kube), "as": "zoë", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    client = Client(str(kube.write_kubeconfig("as", user)), "test")
    assert who(client) == {"username": "zoë", "uid": "7", "groups": ["x", "y", "system:authenticated"], "extra": extra}
    with pytest.raises(ApiError, match="cannot watch"):
        next(client.stream("/api/v1/nodes?watch=true", 5))


def test_a_cluster_is_not_added_if_its_user_may_not_impersonate(db, kube):
    account(kube, "humble")
    kubeconfig = kube.write_kubeconfig("humble", {"tokenFile": "humble.token", "as": "admin"})
    with pytest.raises(ValidationError, match=r"Cannot use `as` of .* cannot impersonate"):
        services.add_cluster("real", {"kubeconfig": str(kubeconfig)})


def test_the_service_account_of_a_pod_is_read_again_as_it_is_rotated(kube, tmp_path, monkeypatch):
    account(kube, "mounted")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "TOKEN_FILE_LASTS", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(kube.url).port))
    (tmp_path / "ca.crt").write_bytes(kube.authority.read_bytes())
    (tmp_path / "token").write_text(admin_token(kube))
    client = Client("", "")
    assert who(client)["username"] == "admin"
    (tmp_path / "token").write_text(kube.token_of("mounted"))
    assert who(client)["username"] == "system:serviceaccount:team:mounted"


def test_an_intermediate_is_trusted_alone_and_only_for_its_own_names(connect, secure, pki):
    key = base64.b64encode((pki / "ann.key").read_bytes()).decode()
    user = {"client-certificate": str(pki / "ann.crt"), "client-key-data": key}
    assert connect(user, **secure).call("GET", "/")["certificate"] == "ann"
    for wrong in ({"tls_server_name": "other.test"}, {"certificate_authority": str(pki / "bob.crt")}):
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(user, **secure | wrong).check()


def test_calls_go_through_the_proxy_with_its_password(connect, secure, serve):
    proxy = serve()
    proxy.onward = urlsplit(secure["server"]).port
    connect({}, **secure, proxy_url=proxy.url.replace("//", "//me:p%40ss@")).check()
    assert proxy.calls == [(f"127.0.0.1:{proxy.onward}", f"Basic {base64.b64encode(b'me:p@ss').decode()}")]


def test_a_plugin_is_run_again_at_expiry_and_no_call_is_made_while_it_fails(connect, secure, pki, tmp_path, caplog):
    def issue(name):
        certificate, key = ((pki / f"{name}.{end}").read_text() for end in ("crt", "key"))
        status = {"token": name, "clientCertificateData": certificate, "clientKeyData": key}
        (tmp_path / "issued").write_text(issued(**status, expirationTimestamp="2001-01-01T00:00:00Z"))

    def caller():
        try:
            return client.call("GET", "/")
        except ApiError as error:
            return str(error)

    issue("ann")
    client = connect(plugin("printenv KUBERNETES_EXEC_INFO > asked; cat issued", provideClusterInfo=True), **secure)
    assert caller() == {"authorization": "Bearer ann", "certificate": "ann"}
    told = json.loads((tmp_path / "asked").read_text())["spec"]["cluster"]
    assert base64.b64decode(told["certificate-authority-data"]) == (pki / "mid.crt").read_bytes()
    (tmp_path / "issued").unlink()
    wait_for(lambda: "The `exec` plugin sh ended with status 1" in caller())
    assert "No such file" in caplog.text
    issue("bob")
    assert caller() == {"authorization": "Bearer bob", "certificate": "bob"}


UNSIGNED_JWT = f"e30.{base64.urlsafe_b64encode(b'{}').decode().rstrip('=')}.x"
HONOURED = {
    "a password": ({"username": "me", "password": "pw"}, "Basic bWU6cHc="),
    "a file before a token": ({"token": "old", "tokenFile": "token"}, "Bearer filed"),
    "a token while its file is missing": ({"token": "old", "tokenFile": "absent"}, "Bearer old"),
    "a token before a plugin": ({"token": "own"} | plugin("false"), "Bearer own"),
    "oidc": ({"auth-provider": {"name": "oidc", "config": {"id-token": UNSIGNED_JWT}}}, f"Bearer {UNSIGNED_JWT}"),
}


@pytest.mark.parametrize(("user", "sent"), HONOURED.values(), ids=list(HONOURED))
def test_what_is_sent(connect, serve, tmp_path, user, sent):
    (tmp_path / "token").write_text("filed\n")
    assert connect(user, server=serve().url).call("GET", "/")["authorization"] == sent


# The user, more fields of the cluster, and what the refusal says. {address} is the test's own server.
REFUSED = [
    (plugin("", command="./absent", installHint="Get\nit."), {}, "plugin absent cannot be run: No such .* Get it"),
    (plugin(f"echo {SECRET} >&2; exit 3"), {}, "plugin sh ended with status 3"),
    (plugin(f"echo {SECRET}"), {}, "printed no ExecCredential"),
    (plugin(f"echo '{issued()}'"), {}, "neither a token nor a certificate"),
    (plugin(f"echo '{issued(token=SECRET)}'", apiVersion=f"{EXEC_API}beta1"), {}, "did not answer in its `apiVersion`"),
    (plugin("true", interactiveMode="Always"), {}, "`interactiveMode: Always`"),
    ({"auth-provider": {"name": "azure"}}, {}, "`auth-provider` azure is not supported"),
    ({"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}, {}, "`auth-provider` oidc gave no token"),
    ({"as-groups": ["x"]}, {}, "need `as`"),
    ({"as-user": SECRET}, {}, "unknown field `as-user`"),
    ({"token": [SECRET]}, {}, "at `token`"),
    ({"token": f"{SECRET}\nX: y"}, {}, "`token` has a character"),
    ({"tokenFile": "absent"}, {}, "`tokenFile` absent cannot be read"),
    ({"token": SECRET, "username": "me"}, {}, "`username`"),
    ({"client-key": "key"}, {}, "`client-key` needs"),
    ({"client-certificate-data": "eA=="}, {}, "`client-certificate` needs"),
    ({"client-certificate-data": "eA=="}, {"server": "https://{address}"}, "no unencrypted pair"),
    (None, {}, "no user u"),
    ({}, {"server": "{address}"}, "`server` must be"),
    ({}, {"proxy_url": f"socks5://me:{SECRET}@{{address}}"}, "`proxy-url` must be"),
    ({}, {"server": f"http://me:{SECRET}@{{address}}"}, "`server` must hold no user name"),
    ({}, {"proxy_url": "https://{address}"}, "`proxy-url` must be"),
    ({}, {"certificate_authority_data": "eA=="}, "`certificate-authority` holds no certificate"),
    ({}, {"certificate_authority_data": "eA==", "insecure_skip_tls_verify": True}, "`insecure-skip-tls-verify`"),
]


@pytest.mark.parametrize(("user", "cluster", "refusal"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_cannot_be_honoured_is_refused_by_name_before_any_call(connect, serve, user, cluster, refusal):
    server = serve()
    address = urlsplit(server.url).netloc
    cluster = {
        key: value.format(address=address) if isinstance(value, str) else value for key, value in cluster.items()
    }
    with pytest.raises(BadCredentials, match=f"Cannot use .*kubeconfig: .*{refusal}") as raised:
        connect(user, **{"server": server.url} | cluster).check()
    assert (server.calls, SECRET in str(raised.value)) == ([], False)


def test_a_plugin_that_never_answers_is_given_up(connect, serve, monkeypatch):
    monkeypatch.setattr(plugins, "PLUGIN_TIMEOUT", 0.1)
    with pytest.raises(BadCredentials, match="gave no answer"):
        connect(plugin("exec sleep 600"), server=serve().url).check()
