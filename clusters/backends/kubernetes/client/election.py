"""The Kubernetes Lease that lets one installation schedule a cluster."""

import time
from datetime import UTC, datetime
from http import HTTPStatus

from clusters.backends.kubernetes.client.api import ApiError, Client, Json
from clusters.backends.kubernetes.client.resources import LEASES

NAMESPACE, NAME = "kube-system", "apportion"
TERM = 15
RENEW_AFTER = 4


class Election:
    """The holder's name is stored with the cluster, so a restart on the same data finds the Lease its own."""

    def __init__(self, client: Client, identity: str) -> None:
        self._client, self._identity = client, identity
        self._renewed = float("-inf")
        self._seen: tuple[str, float] = ("", 0)  # A version of the Lease, and since when.
        self.obstacle = ""

    def hold(self) -> bool:
        """Takes or renews the Lease. Where it cannot, `obstacle` says why."""
        asked = time.monotonic()
        if asked - self._renewed >= RENEW_AFTER:
            try:
                rival = self._claim()
                self.obstacle = rival and f"Another installation, {rival}, holds the Lease {NAMESPACE}/{NAME}."
            except ApiError as error:
                self.obstacle = f"The Lease {NAMESPACE}/{NAME} cannot be taken: {error}"
            if not self.obstacle:
                self._renewed = asked
        return not self.obstacle

    def _claim(self) -> str:
        """Gives the name of another holder, if there is one."""
        path, now = LEASES.path(f"{NAMESPACE}/{NAME}"), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        ours: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": TERM, "renewTime": now}
        try:
            lease = self._client.call("GET", path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            first = LEASES.manifest({"name": NAME}, spec=ours | {"acquireTime": now})
            self._client.call("POST", LEASES.collection(NAMESPACE), first)
            return ""
        spec, version = lease.get("spec", {}), lease["metadata"]["resourceVersion"]
        holder: str = spec.get("holderIdentity", "")
        if holder != self._identity:
            # Time the Lease from when we saw it change, and not by `renewTime`: the holder's clock may differ.
            if version != self._seen[0]:
                self._seen = version, time.monotonic()
            if holder and time.monotonic() - self._seen[1] < spec.get("leaseDurationSeconds", TERM):
                return holder
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        self._client.call("PUT", path, lease | {"spec": spec | ours})
        return ""
