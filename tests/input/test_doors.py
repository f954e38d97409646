"""A manifest means the same whichever way it comes in."""

import json
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction

from apportion.cli import main
from tests.dashboard.helpers import HOME, HTMX, text

API = "/api/v1/clusters/test/"
CLEAN = """\
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: qa
spec:
  weight: 3
  capability:
    cpu: "1500m"
    memory: 8Gi
"""
EXPECTED = {"weight": 3, "capability": {"cpu": 1.5, "memory": 2**33}}
SAVED = {
    "clean": CLEAN.encode(),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "PowerShell's UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "comments and empty documents": f"# Équipe\n---\n---\n{CLEAN}---\n# end".encode(),
    "indented as a whole": "".join(f"  {line}\n" for line in CLEAN.splitlines()).encode(),
    "anchors": CLEAN.replace("weight: 3", "<<: {priority: &three 3}\n  weight: *three").encode(),
    "null sections": f"{CLEAN}  guarantee: null\nstatus:\n".encode(),
    "numbers for quantities": CLEAN.replace('"1500m"', "1.5").replace("8Gi", str(2**33)).encode(),
}
NEAR_MISSES = {
    ("8Gi", "8GB"): "Queue qa: spec.capability.memory: '8GB' has an unknown unit. Write 8Gi",
    ('"1500m"', "1,5"): "Queue qa: spec.capability.cpu: '1,5' is not a quantity. Use a point",
    ("kind:", "Kind:"): "(qa): kind: it is missing. Write 'kind', not 'Kind'",
    ("weight", "wieght"): "Queue qa: spec: the unknown field 'wieght' is ignored. Did you mean 'weight'?",
    ("  weight", "\tweight"): "line 6, column 1: invalid YAML: it is indented with a tab",
    ("  weight: 3", "  weight: 3\n  weight: 4"): "line 7: the key 'weight' appears twice",
    ("8Gi", "512m"): "Queue qa: spec.capability.memory: '512m' is in thousandths of a byte. Did you mean 512Mi?",
    ("8Gi", "64"): "Queue qa: spec.capability.memory: '64' has no unit, so it is in bytes. Did you mean 64Gi?",
}


def as_text(data):
    """What an editor would put on the clipboard, with the mark that some leave in."""
    return data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8")


def command_line(_, data):
    result = CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json"], input=data)
    queues = json.loads(result.stdout)["queues"] if result.exit_code == 0 else []
    return result.stderr, next((queue for queue in queues if queue["name"] == "qa"), None)


def stored(client):
    return client.get(API + "queues/qa/").json()


def pasted(client, data):
    return text(client.post(HOME + "submit/", {"manifest": as_text(data)}, headers=HTMX)), stored(client)


def uploaded(client, data):
    file = SimpleUploadedFile("qa.yaml", data)
    return text(client.post(HOME + "submit/", {"file": file}, headers=HTMX)), stored(client)


def api(client, data):
    return client.post(API + "manifests/", data, "application/yaml").text, stored(client)


def preview(client, data):
    answer = client.post(API + "previews/", {"manifest": as_text(data)}, "application/json")
    return answer.text, answer.json().get("status")


@pytest.fixture
def client(client, admin, cluster):
    client.force_login(admin)
    return client


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.mark.parametrize("door", [command_line, pasted, uploaded, api])
def test_a_file_gives_the_clean_result_however_it_was_saved(client, door):
    for name, data in SAVED.items():
        with undone():
            said, queue = door(client, data)
            assert (queue or {}).items() >= EXPECTED.items(), (name, said)


def test_a_preview_takes_it_too(client):
    assert {name: preview(client, data)[1] for name, data in SAVED.items()} == dict.fromkeys(SAVED, "done")


@pytest.mark.parametrize("door", [command_line, pasted, uploaded, api, preview])
def test_a_near_miss_is_named_with_its_fix(client, door):
    for (right, wrong), words in NEAR_MISSES.items():
        with undone():
            assert words in door(client, CLEAN.replace(right, wrong).encode())[0]


def test_a_refused_upload_is_named_since_the_form_forgets_it(client):
    assert "qa.yaml: Queue qa: spec.weight" in uploaded(client, CLEAN.replace("3", "x").encode())[0]
