"""The pods of a job are listed together, and often differ only in who and where they are. Then one is read for all."""

from typing import Any

from msgspec.structs import replace

from scheduler_core.manifests import values
from scheduler_core.objects import Pod

Content = dict[str, Any]

_NO_IDENTITY = dict.fromkeys(("name", "uid", "resourceVersion"))


class Model:
    """A pod that was read with nothing to remark on."""

    def __init__(self, content: Content, pod: Pod) -> None:
        self._pod, self._rest = pod, _rest(content)

    def sibling(self, content: object) -> Pod | None:
        """What reading it would give, or None if that has to be done."""
        if not isinstance(content, dict) or (rest := _rest(content)) is None or rest != self._rest:
            return None
        pod, metadata = self._pod, content["metadata"]
        name, uid, version = metadata.get("name"), metadata.get("uid", ""), metadata.get("resourceVersion", "")
        node = content["spec"].get("nodeName", "")
        if not (type(name) is type(uid) is type(version) is type(node) is str):
            return None
        # A claim may be named after its pod.
        if (not uid, not node) != (not pod.uid, not pod.node) or pod.shape.volume_claims:
            return None
        try:
            name, node = values.parse_name(name), node and values.parse_common_name(node)
        except ValueError:
            return None
        return replace(pod, name=name, uid=uid, resource_version=version, node=node)


def _rest(content: Content) -> Content | None:
    metadata, spec = content.get("metadata"), content.get("spec")
    if type(metadata) is not dict or type(spec) is not dict:
        return None
    return {**content, "metadata": metadata | _NO_IDENTITY, "spec": {**spec, "nodeName": None}}
