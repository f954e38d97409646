"""Short ways to write a manifest and read it."""

import json

import pytest
import yaml

from scheduler_core.manifests import ManifestError, read


def manifest(kind, body="", metadata=""):
    return f"kind: {kind}\nmetadata: {{name: x, {metadata}}}\n{body}\n"


def only(text):
    """The one object of an input that deserves no warning."""
    (item,), warnings = read(text, "in.yaml")
    assert warnings == []
    return item


def warned(text):
    (item,), (warning,) = read(text, "in.yaml")
    return item, warning


def refusal(text):
    with pytest.raises(ManifestError) as caught:
        read(text, "in.yaml")
    return str(caught.value)


def as_json(text):
    return json.dumps(yaml.safe_load(text))
