"""Kubernetes' own controllers and scheduler on the tests' API server, and a stand-in for the kubelets."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tests.kubernetes.apiserver import AT_ONCE, path_of
from tests.tools import require_tools

_CONTROLLERS = ("job", "garbage-collector", "resourcequota", "deployment", "replicaset", "resourceclaim")
_PROGRAMS = {
    "kube-controller-manager": [f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}"],
    "kube-scheduler": [],
}
# The Job controller waits for up to 10 minutes, from the end of a failed pod, before it makes another.
_LONGEST_BACKOFF = timedelta(minutes=11)


@contextmanager
def control_plane(kube):
    require_tools(*_PROGRAMS)
    for program in _PROGRAMS:
        _run(kube, program)
    try:
        yield
        for program in _PROGRAMS:
            assert (words := kube.last_words(program)) is None, words
    finally:
        for program in _PROGRAMS:
            kube.stop(program)


def revive_scheduler(kube):
    """It exits if a pod is made again under its name while its watch is down: kubernetes/kubernetes#141255."""
    if "Pod updated on a different node" in (kube.last_words("kube-scheduler") or ""):
        _run(kube, "kube-scheduler")


def _run(kube, program):
    common = (f"--kubeconfig={kube.kubeconfig}", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200")
    kube.run(program, *common, *_PROGRAMS[program])


def start(kube, pod):
    conditions = [*pod["status"].get("conditions", ()), {"type": "Ready", "status": "True"}]
    _report(kube, pod, {"phase": "Running", "conditions": conditions}, pod["metadata"]["resourceVersion"])


def fail(kube, pod):
    """As by a signal. Its end is dated back, to spare the test the Job controller's backoff."""
    ended = {"exitCode": 143, "finishedAt": f"{datetime.now(UTC) - _LONGEST_BACKOFF:%FT%TZ}"}
    statuses = [{"name": each["name"], "state": {"terminated": ended}} for each in pod["spec"]["containers"]]
    _report(kube, pod, {"phase": "Failed", "containerStatuses": statuses})


def kill(kube, pod):
    """As a kubelet stops a pod: it turns Failed, and only then goes."""
    if not has_ended(pod):
        fail(kube, pod)
    only_this = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    return kube.request("DELETE", path_of("Pod", pod["metadata"]["name"]), AT_ONCE | only_this).json()


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _report(kube, pod, status, version=None):
    metadata = {"uid": pod["metadata"]["uid"]} | ({"resourceVersion": version} if version else {})
    path = path_of("Pod", f"{pod['metadata']['name']}/status")
    reply = kube.request("PATCH", path, {"metadata": metadata, "status": status})
    # The pod may have changed, gone or been made again since it was listed.
    assert reply.status < 300 or reply.status in (404, 409) or b"uid" in reply.data, reply.data


class Kubelets:
    """A context manager that runs in a thread. Bound pods start, and deleted ones stop while `stopping` is set."""

    def __init__(self, kube):
        self.kube, self.stopping, self._done = kube, threading.Event(), threading.Event()
        self.stopping.set()
        self._thread, self._failure = threading.Thread(target=self._run, daemon=True), None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            while not self._done.wait(0.1):
                for pod in self.kube.list("Pod").values():
                    self._tend(pod)
        except Exception as error:
            self._failure = error

    def _tend(self, pod):
        if "deletionTimestamp" in pod["metadata"]:
            if self.stopping.is_set():
                kill(self.kube, pod)
        elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
            start(self.kube, pod)
