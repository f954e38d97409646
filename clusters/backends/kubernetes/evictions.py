"""Sends evictions. A job's first pod goes alone: if that is refused, the job stays whole, and if not, all must go."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from clusters.backends.kubernetes.client import Call
from clusters.backends.kubernetes.intents import Intent, Target
from clusters.backends.kubernetes.outbox import Outbox
from clusters.backends.kubernetes.resources import PODS
from scheduler_core.objects import Pod


def send(outbox: Outbox, intents: Sequence[Intent], pods: Mapping[str, Pod]) -> list[Intent]:
    """Gives the intents that were refused before they began."""
    firsts = [(intent, target) for intent in intents if not intent.begun for target in intent.unsent(pods)[:1]]
    refused = _evict(outbox, firsts)
    _evict(outbox, [(intent, target) for intent in intents if intent.begun for target in intent.unsent(pods)])
    now = time.time()
    for intent in intents:
        intent.note_attempt(pods, now)
    return refused + untouched(outbox, [intent for intent in intents if not intent.begun and intent.is_hopeless(now)])


def untouched(outbox: Outbox, intents: Sequence[Intent]) -> list[Intent]:
    """Those that can be called off. A first eviction may have been made though its reply, or its worker, was lost."""
    replies = outbox.send("read a pod", [Call("GET", PODS.path(intent.targets[0].pod)) for intent in intents])
    found = []
    for intent, reply in zip(intents, replies, strict=True):
        if reply.ok or reply.status == HTTPStatus.NOT_FOUND:
            metadata = reply.json["metadata"] if reply.ok else {}
            intent.begun = metadata.get("uid") != intent.targets[0].uid or "deletionTimestamp" in metadata
            found += [] if intent.begun else [intent]
    return found


def _evict(outbox: Outbox, evictions: list[tuple[Intent, Target]]) -> list[Intent]:
    replies, refused = outbox.send("evict a pod", [_call(target) for _, target in evictions]), []
    for (intent, target), reply in zip(evictions, replies, strict=True):
        if reply.ok or reply.status == HTTPStatus.NOT_FOUND:
            intent.begun = True
            intent.accepted.add(target.uid)
        elif reply.refused and reply.status != HTTPStatus.CONFLICT:
            refused.append(intent)
    return refused


def _call(target: Target) -> Call:
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": target.pod.partition("/")[2]},
        "deleteOptions": {"preconditions": {"uid": target.uid}},
    }
    return Call("POST", PODS.path(target.pod, "eviction"), body)
