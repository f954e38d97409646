"""The short cut for large Lists gives what reading each object with care gives, errors and warnings included."""

import json
import re

import pytest

from benchmarks import large
from scheduler_core.manifests import ManifestError, quick, read_all, reader

POD = (
    '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "NAME", "uid": "u", "labels": {"a": "b"}}, '
    '"spec": {"nodeName": "n", "containers": [{"name": "c", "resources": {"requests": {"cpu": "1"}}}]}}'
)
# What is replaced in the last of three pods, and then in all of them.
SLIPS = {
    "none": ("", ""),
    "a repeated key": ('"a": "b"', '"a": "b", "a": "b"'),
    "a repeated key that is not read": ('"name": "c"', '"name": "c", "image": "a", "image": "b"'),
    "a repeated key and an escaped colon": ('"a": "b"', '"a": "b", "a": "\\u003a"'),
    "a bad name": ("NAME", "Upper"),
    "a number as a name": ('"NAME", "uid": "u"', '5, "lables": {}'),
    "no name": ('"name": "NAME", ', ""),
    "a bad node": ('"n"', '"N!"'),
    "no node": ('"nodeName": "n", ', ""),
    "a null node": ('"n"', "null"),
    "no uid": ('"uid": "u", ', ""),
    "a misspelling": ('"uid": "u", "labels"', '"lables"'),
    "a float": ('"1"', "0.10"),
    "a huge float": ('"1"', "1e999"),
    "NaN": ('"1"', "NaN"),
    "a number as a label": ('"b"', "1.10"),
    "a likely slip": ('"1"', '"100M"'),
    "a bad quantity": ('"1"', '"one"'),
    "half a surrogate pair": ('"b"', '"\\ud800"'),
    "a trailing comma": ('"b"', '"b",'),
    "its name as a label": ('"b"', '"NAME"'),
    "the first one's name as a label": ('"b"', '"p0"'),
    "its name as its uid and node": (
        '"u", "labels": {"a": "b"}}, "spec": {"nodeName": "n"',
        '"NAME"}, "spec": {"nodeName": "NAME"',
    ),
    "an escape in its name": (
        '"NAME", "uid": "u", "labels": {"a": "b"',
        '"\\u0061", "uid": "u", "labels": {"a": "a-NAME"',
    ),
    "a quote in its uid": ('"u"', '"u\\"NAME"'),
    "an empty uid": ('"u"', '""'),
    "an empty node": ('"n"', '""'),
    "another kind": ('"Pod"', '"Secret"'),
    "a claim of its own": ('"nodeName"', '"volumes": [{"name": "v", "ephemeral": {}}], "nodeName"'),
    "deep nesting": ('"1"', "[" * 5000 + "]" * 5000),
}


def outcome(*texts):
    try:
        return read_all((text, "input") for text in texts)
    except ManifestError as error:
        return str(error)


@pytest.fixture
def carefully(monkeypatch):
    def read_carefully(*texts):
        with monkeypatch.context() as patched:
            patched.setattr(reader._Reader, "add_quickly", lambda *_: False)
            return outcome(*texts)

    return read_carefully


@pytest.mark.parametrize("first", [2, 0], ids=["last", "all"])
@pytest.mark.parametrize(("old", "new"), SLIPS.values(), ids=list(SLIPS))
def test_a_slip_has_the_same_outcome(carefully, old, new, first):
    pods = [(POD.replace(old, new) if n >= first else POD).replace("NAME", f"p{n}") for n in range(3)]
    text = '\n{"kind": "List", "items": [' + ", ".join(pods) + "]}"
    assert outcome(text, text) == carefully(text, text)


@pytest.mark.parametrize(
    "text",
    [
        '{"kind": "List", "items": [], "items": []}',
        '{"kind": "List", "metadata": {"a": 1, "a": 1}, "items": []}',
        '{"kind": "List", "items": [A, B], "items": [A, B]}',
        '{"kind": "List", "items": [A, B, A], "items": [A, A]}',
        '{"kind": "List", "other": [A, B], "items": [A, B]}',
        '{"kind": "List", "other": A, "items": [A]}',
        '{"items": [A, B], "kind": "List", "metadata": {"a": 1, "a": 1}}',
        '{"kind": "List", "items": null}',
        '{"kind": "List", "other": [], "items": []}',
        '{"kind": "List", "items": ['
        + ", ".join(['{"kind": "List", "items": [' + POD.replace("NAME", "p") + "]}"] * 2)
        + "]}",
        '{"kind": "Namespace", "metadata": {"name": "a", "name": "b"}, "items": []}',
        '{"kind": "PodList", "items": [{"metadata": {"name": "a"}, "spec": {}}, null, 5]}',
    ],
)
def test_an_odd_list_has_the_same_outcome(carefully, text):
    text = re.sub(r"\b[AB]\b", lambda letter: POD.replace("NAME", letter[0].lower()), text)
    assert outcome(text) == carefully(text)


@pytest.mark.parametrize("layout", [{"indent": 4}, {"separators": (",", ":")}], ids=["indented", "compact"])
def test_what_kubectl_prints_takes_the_short_cut(layout):
    pods = [json.loads(POD.replace("NAME", name)) for name in "abc"]
    envelope = {"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}}
    (_, content), items = quick.json_list(json.dumps(envelope | {"items": pods}, sort_keys=True, **layout))
    assert content == envelope | {"items": []}
    assert [quick.dumped_pod(item).metadata.name for item in items] == list("abc")


@pytest.mark.parametrize("uid", [r"\g<0>", ""], ids=["dumped", "written"])
def test_generated_clusters_take_the_short_cut_and_read_the_same(carefully, uid):
    dumps = large.as_json("apart", 0.005), large.as_json("gpus", 0.005, 4, features=True)
    texts = [re.sub('"uid": "[^"]+"', uid or '"uid": ""', dump) for dump in dumps]
    assert outcome(*texts) == carefully(*texts)
    items = quick.json_list(texts[0])[1]
    assert [quick.decoded(bytes(item)) for item in items] == json.loads(texts[0])["items"]
    assert sum(quick.dumped_pod(item) is not None for item in items) == (600 if uid else 0)


def test_in_a_large_dump_only_pods_may_repeat_a_key(monkeypatch):
    monkeypatch.setattr(quick, "TRUSTED_FROM", 0)
    twice = POD.replace("NAME", "p").replace('"a": "b"', '"a": "b", "a": "c"')
    as_list = '{{"kind": "List", "items": [{}]}}'.format
    assert outcome(as_list(twice)).objects[0].labels == {"a": "c"}
    for written in (twice.replace('"uid": "u", ', ""), twice.replace('"Pod"', '"Node"')):
        assert "appears twice" in outcome(as_list(written))


def test_pods_that_share_a_template_keep_their_groups():
    grouped = POD.replace('"labels"', '"annotations": {"scheduling.k8s.io/group-name": "GROUP"}, "labels"')
    pods = [
        grouped.replace("NAME", f"p{n}").replace("GROUP", group) for n, group in enumerate(["a", "b", "", "B!", "a"])
    ]
    objects, (warning,) = outcome('{"kind": "List", "items": [' + ", ".join(pods) + "]}")
    assert [pod.group for pod in objects] == ["a", "b", "", "invalid-name", "a"]
    assert warning.startswith("input: Pod p3: metadata.annotations[scheduling.k8s.io/group-name]: 'B!' is not a valid")
