"""A real etcd and kube-apiserver on loopback, with Volcano's definitions. No kubelet or controller runs."""

import json
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import urllib3
import yaml

from clusters.backends.kubernetes.client.api import MERGE, Call, Client
from clusters.backends.kubernetes.client.outbox import Outbox
from tests.installation import wait_for
from tests.tools import TOOLS, free_ports

# Each kind's API, plural, and whether it has a namespace.
KINDS = {
    "Node": ("v1", "nodes", False),
    "Namespace": ("v1", "namespaces", False),
    "Pod": ("v1", "pods", True),
    "Event": ("v1", "events", True),
    "ServiceAccount": ("v1", "serviceaccounts", True),
    "ResourceQuota": ("v1", "resourcequotas", True),
    "BatchJob": ("batch/v1", "jobs", True),
    "Deployment": ("apps/v1", "deployments", True),
    "ReplicaSet": ("apps/v1", "replicasets", True),
    "TFJob": ("kubeflow.org/v1", "tfjobs", True),
    "PersistentVolume": ("v1", "persistentvolumes", False),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims", True),
    "StorageClass": ("storage.k8s.io/v1", "storageclasses", False),
    "DeviceClass": ("resource.k8s.io/v1", "deviceclasses", False),
    "ResourceSlice": ("resource.k8s.io/v1", "resourceslices", False),
    "ResourceClaim": ("resource.k8s.io/v1", "resourceclaims", True),
    "ResourceClaimTemplate": ("resource.k8s.io/v1", "resourceclaimtemplates", True),
    "PriorityClass": ("scheduling.k8s.io/v1", "priorityclasses", False),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets", True),
    "Lease": ("coordination.k8s.io/v1", "leases", True),
    "ClusterRole": ("rbac.authorization.k8s.io/v1", "clusterroles", False),
    "ClusterRoleBinding": ("rbac.authorization.k8s.io/v1", "clusterrolebindings", False),
    "ValidatingAdmissionPolicy": ("admissionregistration.k8s.io/v1", "validatingadmissionpolicies", False),
    "ValidatingAdmissionPolicyBinding": ("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings", False),
    "ValidatingWebhookConfiguration": ("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", False),
    "CustomResourceDefinition": ("apiextensions.k8s.io/v1", "customresourcedefinitions", False),
    "Queue": ("scheduling.volcano.sh/v1beta1", "queues", False),
    "PodGroup": ("scheduling.volcano.sh/v1beta1", "podgroups", True),
    "Job": ("batch.volcano.sh/v1alpha1", "jobs", True),
    "Command": ("bus.volcano.sh/v1alpha1", "commands", True),
    "HyperNode": ("topology.volcano.sh/v1alpha1", "hypernodes", False),
}
VOLCANO_KINDS = ("Queue", "PodGroup", "Job", "Command", "HyperNode")
NAMESPACE = "team"
AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


def path_of(kind, name="", namespace=NAMESPACE):
    version, plural, namespaced = KINDS[kind]
    scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}{name and '/'}{name}"


class ApiServer:
    """Has `url` and `kubeconfig`, which is an admin's. Methods take a kind and a name in the namespace `team`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._etcd_port, self._peer_port, self._port = free_ports(3)
        self.url, self._token = f"https://127.0.0.1:{self._port}", secrets.token_hex()
        self.authority = self.folder / "certs" / "apiserver.crt"
        self._http = urllib3.PoolManager(maxsize=16, ca_certs=str(self.authority), retries=False, timeout=60)
        self._processes = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for name in list(self._processes):
            self.stop(name)

    def _start(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self.run(
            *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.folder / "accounts.key"]
        subprocess.run([TOOLS / "openssl", *key], check=True)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.start_serving()
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self._token})
        self.create({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        self.define(*VOLCANO_KINDS)

    def start_serving(self):
        """Starts kube-apiserver, also again after `stop("kube-apiserver")`."""
        process = self.run(
            *("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{self._etcd_port}", f"--secure-port={self._port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--cert-dir=certs", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *("--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=127.1.0.0/16"),
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
        )
        wait_for(lambda: process.poll() is not None or self._answers("/readyz"))
        assert process.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-2000:]

    def run(self, program, *arguments):
        """Starts one of the tools, which ends with this server."""
        with (self.folder / f"{program}.log").open("a") as log:
            process = subprocess.Popen([TOOLS / program, *arguments], cwd=self.folder, stdout=log, stderr=log)
        self._processes[program] = process
        return process

    def last_words(self, program):
        """The end of its log, or None while it runs."""
        has_ended = self._processes[program].poll() is not None
        return (self.folder / f"{program}.log").read_text()[-2000:] if has_ended else None

    def stop(self, program):
        process = self._processes.pop(program)
        process.kill()
        process.wait()

    def define(self, *kinds):
        self.create(*map(_definition, kinds))
        wait_for(lambda: all(self._answers(path_of(kind)) for kind in kinds))

    @contextmanager
    def defined_as(self, **definitions):
        """For a while, each kind has this definition in place of the usual one, or with None has none."""

        def put(kind, definition):
            name = f"{KINDS[kind][1]}.{KINDS[kind][0].partition('/')[0]}"
            self.request("DELETE", path_of("CustomResourceDefinition", name))
            wait_for(lambda: not self._answers(path_of("CustomResourceDefinition", name)))
            if definition:
                self.create(definition)
            wait_for(lambda: self._answers(path_of(kind)) == self._is_discovered(kind) == bool(definition))

        try:
            for kind, definition in definitions.items():
                put(kind, definition)
            yield
        finally:
            for kind in definitions:
                put(kind, _definition(kind))

    def _is_discovered(self, kind):
        response = self.request("GET", f"/apis/{KINDS[kind][0]}")
        return response.status == 200 and any(item["kind"] == kind for item in response.json()["resources"])

    def write_kubeconfig(self, name, user, server=None):
        cluster = {"server": server or self.url, "certificate-authority": str(self.authority)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def token_of(self, account, namespace=NAMESPACE):
        """A new token of a service account that exists."""
        return self.call("POST", path_of("ServiceAccount", f"{account}/token", namespace), {})["status"]["token"]

    def kubectl(self, *arguments):
        command = [TOOLS / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def request(self, method, path, body=None, agent="tests", **options):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}", "User-Agent": agent}
        data = None if body is None else json.dumps(body)
        return self._http.request(method, self.url + path, body=data, headers=headers, **options)

    def call(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.status < 300, response.data
        return response.json()

    def _answers(self, path):
        try:
            return self.request("GET", path).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def create(self, *manifests):
        """Each is a dict, or JSON. Many are made side by side, and so in no set order."""

        def create(manifest):
            item = json.loads(manifest) if isinstance(manifest, str) else manifest
            kind = "BatchJob" if item.get("apiVersion") == "batch/v1" else item["kind"]
            path = path_of(kind, namespace=item["metadata"].get("namespace") or NAMESPACE)
            return self.call("POST", path, {"apiVersion": KINDS[kind][0]} | item)

        with ThreadPoolExecutor(8 if len(manifests) > 30 else 1) as pool:
            return list(pool.map(create, manifests))

    def get(self, kind, name):
        return self.call("GET", path_of(kind, name))

    def list(self, kind):
        """By name, in all namespaces."""
        return {item["metadata"]["name"]: item for item in self.call("GET", path_of(kind, namespace=""))["items"]}

    def patch(self, kind, name, changes):
        """`name` may end in a subresource, as in `web/status`."""
        return self.call("PATCH", path_of(kind, name), changes)

    def delete(self, kind, name=""):
        """With no name, all of the kind."""
        self.call("DELETE", path_of(kind, name), AT_ONCE)

    def strip_claims(self):
        """Removes their finalizers, even where opaque parameters keep a patch from doing so."""
        claims = {name: item["metadata"]["resourceVersion"] for name, item in self.list("ResourceClaim").items()}
        patches = {name: {"metadata": {"resourceVersion": own, "finalizers": []}} for name, own in claims.items()}
        calls = [Call("PATCH", path_of("ResourceClaim", name), patch, MERGE) for name, patch in patches.items()]
        for reply in Outbox("tests", Client(str(self.kubeconfig), "test"), lambda: True).send("tidy up", calls):
            assert reply.ok or reply.status == 404, reply.message

    def clear(self):
        """Removes what a test has made, so that the next can share this server."""
        for kind in (
            *("Deployment", "ReplicaSet", "BatchJob", "Pod", "Node", *VOLCANO_KINDS, "Event", "PodDisruptionBudget"),
            *("ResourceQuota", "PersistentVolumeClaim", "PersistentVolume", "StorageClass"),
            *("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"),
        ):
            response = self.request("DELETE", path_of(kind), AT_ONCE)
            assert response.status < 300 or (response.status == 404 and kind in VOLCANO_KINDS), response.data
        for name in self.list("Pod"):
            self.request("PATCH", path_of("Pod", name), {"metadata": {"finalizers": None}})
        self.strip_claims()
        for name in self.list("PriorityClass"):
            if not name.startswith("system-"):
                self.delete("PriorityClass", name)
        for name, lease in self.list("Lease").items():
            if name.startswith("apportion"):
                self.call("DELETE", path_of("Lease", name, lease["metadata"]["namespace"]))


def _definition(kind):
    """Volcano's own, from the folder in VOLCANO_CRDS, or else one that takes any content."""
    api, plural, namespaced = KINDS[kind]
    group, version = api.split("/")
    if kind in VOLCANO_KINDS and (folder := os.environ.get("VOLCANO_CRDS")):
        return yaml.load((Path(folder) / f"{group}_{plural}.yaml").read_text(), yaml.CSafeLoader)
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if kind in ("Queue", "Job") else {},
    }
    scope, names = "Namespaced" if namespaced else "Cluster", {"kind": kind, "plural": plural}
    return {
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
    }
