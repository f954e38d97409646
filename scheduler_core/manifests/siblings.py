"""The pods of a job are listed together, and often differ only in who and where they are. Then one is read for all."""

from operator import itemgetter

import msgspec
from msgspec.structs import replace

from scheduler_core.manifests import values
from scheduler_core.model.objects import Pod


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str
    uid: str = ""
    resource_version: str = ""


class _Spec(msgspec.Struct, rename="camel", gc=False):
    node_name: str = ""


class _Identity(msgspec.Struct, gc=False):
    metadata: _Metadata
    spec: _Spec


_identity = msgspec.json.Decoder(_Identity).decode


class Model:
    """A pod that was read with nothing to remark on, and its JSON with gaps for those four values."""

    def __init__(self, pod: Pod, around: list[str], order: list[int]) -> None:
        self._pod, self._around, self._in_order = pod, around, itemgetter(*order)

    @classmethod
    def of(cls, raw: bytes, pod: Pod) -> "Model | None":
        text, own = raw.decode(), (pod.name, pod.uid, pod.resource_version, pod.node)
        given = [value for value in own if value]
        # A claim may be named after its pod, and a value that stands twice cannot be told from its double.
        if pod.shape.volume_claims or len(set(given)) < len(given) or any(text.count(f'"{v}"') != 1 for v in given):
            return None
        # A value that it lacks has its gap at the very end, where only an empty one fits.
        gaps = sorted((text.index(f'"{v}"') + 1 if v else len(text), len(v), place) for place, v in enumerate(own))
        starts, ends = [0, *(at + size for at, size, _ in gaps)], [*(at for at, _, _ in gaps), len(text)]
        return cls(pod, [text[a:b] for a, b in zip(starts, ends, strict=True)], [place for _, _, place in gaps])

    def sibling(self, raw: bytes) -> Pod | None:
        """What reading it would give, or None if that has to be done."""
        try:
            found, pod = _identity(raw), self._pod
            name, uid, version = found.metadata.name, found.metadata.uid, found.metadata.resource_version
            node = found.spec.node_name
            (a, b, c, d, e), (first, second, third, fourth) = self._around, self._in_order((name, uid, version, node))
            if raw != f"{a}{first}{b}{second}{c}{third}{d}{fourth}{e}".encode():
                return None
            if (pod.uid and not uid) or (pod.node and not node):
                return None
            name, node = values.parse_name(name), node and values.parse_common_name(node)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        return replace(pod, name=name, uid=uid, resource_version=version, node=node)
