"""Sends evictions. A job's first pod goes alone: if that is refused, the job stays whole, and if not, all must go."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import compress

from clusters.backends.kubernetes.actuate.intents import Intent, Target
from clusters.backends.kubernetes.client.api import IN_FLIGHT, Call
from clusters.backends.kubernetes.client.outbox import Outbox
from clusters.backends.kubernetes.client.resources import PODS
from clusters.backends.kubernetes.status.statuses import pod_status_call
from scheduler_core.model.objects import Pod

CALLED_OFF = "apportion/EvictionCalledOff"
_WORTH_ANOTHER_TRY = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED)


def send(outbox: Outbox, intents: Sequence[Intent], pods: Mapping[str, Pod]) -> list[Intent]:
    """Sends the evictions. Gives the intents that have been called off, as their first eviction was refused."""
    unbegun, refused = [intent for intent in intents if not intent.begun and intent.unsent(pods)], []
    # A few at a time: an eviction that quotes an outdated version fails, and yet is charged to the pod's budget.
    for start in range(0, len(unbegun), IN_FLIGHT):
        # The leases are checked between this read and the eviction, and a worker that takes over later changes the
        # pod's version before it calls the eviction off. So a frozen worker's eviction cannot land late.
        firsts = _untouched(outbox, unbegun[start : start + IN_FLIGHT])
        refused += _evict(outbox, [(intent, intent.targets[0], version) for intent, version in firsts])
    _evict(outbox, list(_the_rest(intents, pods)))
    now = time.time()
    for intent in intents:
        intent.note_attempt(pods, now)
    failed = [intent for intent in intents if not intent.begun and (intent in refused or intent.is_hopeless(now))]
    return call_off(outbox, failed)


def call_off(outbox: Outbox, intents: Sequence[Intent]) -> list[Intent]:
    """Gives the intents that are now safe to drop.

    It writes each first pod's status, which changes its resourceVersion, so that an eviction in flight is refused.
    """
    untouched, calls = _untouched(outbox, intents), []
    note = {"type": CALLED_OFF, "status": "True", "message": f"At {datetime.now(UTC):%F %X.%f} UTC."}
    for intent, version in untouched:
        first = intent.targets[0]
        calls.append(pod_status_call(first.pod, first.uid, version, {"conditions": [note]}))
    replies = outbox.send("write a pod's status", calls)
    # If the cluster forbids the status write too, retrying would not help, so the intent is dropped all the same.
    settled = (reply.ok or (reply.refused and reply.status not in _WORTH_ANOTHER_TRY) for reply in replies)
    return [intent for intent, _ in compress(untouched, settled)]


def _untouched(outbox: Outbox, intents: Sequence[Intent]) -> list[tuple[Intent, str]]:
    """The intents whose first pod is not yet evicted, with its version. The others are marked as begun.

    It asks the API server, since an eviction may have landed though its reply, or its worker, was lost.
    """
    replies = outbox.send("read a pod", [Call("GET", PODS.path(intent.targets[0].pod)) for intent in intents])
    found = []
    for intent, reply in zip(intents, replies, strict=True):
        if reply.ok or reply.status == HTTPStatus.NOT_FOUND:
            metadata = reply.json["metadata"] if reply.ok else {}
            intent.begun = metadata.get("uid") != intent.targets[0].uid or "deletionTimestamp" in metadata
            found += [] if intent.begun else [(intent, metadata["resourceVersion"])]
    return found


def _the_rest(intents: Sequence[Intent], pods: Mapping[str, Pod]) -> Iterator[tuple[Intent, Target, str]]:
    """The unsent evictions of those that have begun. A pod that is in two gets one call."""
    sent = {uid for intent in intents for uid in intent.accepted}
    for intent in (intent for intent in intents if intent.begun):
        yield from ((intent, target, "") for target in intent.unsent(pods) if target.uid not in sent)
        sent.update(target.uid for target in intent.targets)


def _evict(outbox: Outbox, evictions: list[tuple[Intent, Target, str]]) -> list[Intent]:
    replies, refused = outbox.send("evict a pod", [_call(target, version) for _, target, version in evictions]), []
    for (intent, target, _), reply in zip(evictions, replies, strict=True):
        if reply.ok or reply.status == HTTPStatus.NOT_FOUND:
            intent.begun = True
            intent.accepted.add(target.uid)
        elif reply.refused and reply.status != HTTPStatus.CONFLICT:
            refused.append(intent)
    return refused


def _call(target: Target, version: str) -> Call:
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": target.pod.partition("/")[2]},
        "deleteOptions": {"preconditions": {"uid": target.uid} | ({"resourceVersion": version} if version else {})},
    }
    return Call("POST", PODS.path(target.pod, "eviction"), body)
