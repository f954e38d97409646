"""Past a limit comes a refusal that names it, and never a long wait or a lack of memory."""

import os
import subprocess

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.dashboard.helpers import HOME
from tests.installation import APPORTION, PATIENCE
from tests.sandboxes import job, queue, together

API = "/api/v1/clusters/test/"
CAPS = "ulimit -v 700000; ulimit -t 20"  # KiB, and seconds of CPU, which a busy machine does not stretch.

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
PAST = {
    "YAML nesting": ("[" * 10**6, "nesting"),
    "JSON nesting": ('{"kind": "List", "items": [' + '{"a":' * 10**5 + "1" + "}" * 10**5 + "]}", "nesting"),
    "aliases of aliases": (LAUGHS, "aliases"),
    "aliases of a long text": (f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 10**5}]", "aliases"),
    "replicas": (job("wide", "dev", pods=2**31 - 1), "replicas"),
    "replicas in all": (together(*(job(f"j{n}", "dev", pods=100_000) for n in range(100))), "replicas in all"),
}


def chain(length):
    return together(*(queue(f"q{n}", parent=f"q{n - 1}" if n else "root") for n in range(length)))


def capped_plan(path):
    command = ["sh", "-c", f'{CAPS}; exec "$@"', "sh", APPORTION, "plan", "-o", "json", "-f", path]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each would reserve address space.
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=one_thread)


@pytest.mark.parametrize(("content", "words"), PAST.values(), ids=list(PAST))
def test_the_command_line_refuses_under_a_cap_on_memory_and_time(tmp_path, content, words):
    (tmp_path / "in").write_text(content)
    done = capped_plan(tmp_path / "in")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr[-500:]
    assert words in done.stderr.removeprefix(f"Error: {tmp_path}")


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "in").touch()
    os.truncate(tmp_path / "in", 2**31)
    assert "larger than the size limit of 1024 MiB" in capped_plan(tmp_path / "in").stderr


def test_a_deep_tree_and_a_long_merge_stay_under_the_caps(tmp_path):
    merges = ", ".join(f"{{k{n}: v}}" for n in range(100_000))
    (tmp_path / "in").write_text(together(chain(2000), f"kind: ConfigMap\ndata: {{<<: [{merges}]}}"))
    done = capped_plan(tmp_path / "in")
    assert done.returncode == 0, done.stderr[-500:]
    assert "Queue q32 is invalid, and starts no job: it is deeper than the limit of 32 levels" in done.stderr


def test_the_api_refuses_the_same_and_more(client, admin, cluster):
    client.force_login(admin)
    more = [
        (chain(2000), "32 levels"),
        (chain(2001), "at most 2,000 queues"),
        (job("wide", "dev", pods=20_001), "at most 20,000 pods"),
        (job("fat", "dev", pods=20_000, pod_spec={"nodeSelector": {"a": "x" * 10**5}}), "size limit of 128 MiB"),
    ]
    for content, words in [*PAST.values(), *more]:
        answer = client.post(API + "manifests/", content, "application/yaml")
        assert (answer.status_code, words in answer.text) == (400, True), (words, answer.text[:300])
    assert not cluster.audit.filter(kind__in=["Job", "Queue"]).exists()


def test_a_large_body_is_refused_before_it_is_read(client, admin, cluster, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 2**20
    body = "#" * (2**20 + 1)
    answers = [client.post("/sign-in/", {"file": SimpleUploadedFile("a", body.encode())})]
    client.force_login(admin)
    answers += [client.post(HOME + "submit/", {"manifest": body}), client.post(API + "manifests/", body, "text/yaml")]
    assert [(answer.status_code, "size limit of 1 MiB" in answer.text) for answer in answers] == [(413, True)] * 3
