from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from clusters import services
from clusters.access import Access
from clusters.models import SignInLink
from tests.sandboxes import job, node, pod, pod_group, queue, together

# What the operator of eng may do, in an order that works.
INSIDE = [
    ("patch", "queues/dev/", {"weight": 4}),
    ("post", "queues/", {"name": "test", "parent": "eng"}),
    ("patch", "queues/test/", {"parent": "prod"}),
    ("delete", "queues/test/", None),
    ("post", "jobs/team/build/suspend/", None),
    ("post", "jobs/team/build/resume/", None),
    ("delete", "jobs/team/build/", None),
    ("apply", together(queue("new", parent="eng"), job("mine", "new"), pod("single", "new")), None),
]
OUTSIDE = [
    ("patch", "queues/eng/", {"weight": 4}),
    ("patch", "queues/eng/", {"capability": {"cpu": 100}}),
    ("patch", "queues/sci/", {"state": "Closed"}),
    ("patch", "queues/dev/", {"parent": "root"}),
    ("patch", "queues/dev/", {"guarantee": {"cpu": 12}}),
    ("patch", "queues/dev/", {"floor": {"cpu": 12}}),
    ("post", "queues/", {"name": "top"}),
    ("delete", "queues/eng/", None),
    ("post", "jobs/team/fold/restart/", None),
    ("delete", "jobs/team/fold/", None),
    ("apply", queue("eng", weight=9), None),
    ("apply", queue("sci", parent="eng"), None),
    ("apply", queue("x", {"volcano.sh/hierarchy": "root/top/x", "volcano.sh/hierarchy-weights": "1/9/1"}), None),
    ("apply", node("mine"), None),
    ("apply", job("theirs", "sci"), None),
    ("apply", job("fold", "sci", pods=1), None),
    ("apply", job("unseen", "dev", pod_spec={"schedulerName": "other"}), None),
    ("apply", pod("pinned", "dev", nodeName="node-1.example"), None),
    ("apply", pod("fold-worker-0", "dev"), None),
    ("apply", pod("unseen", "dev", schedulerName="other"), None),
    ("apply", pod_group("theirs", "sci"), None),
]


def send(client, method, target, body):
    return client.apply(target) if method == "apply" else getattr(client, method)(target, body)


def test_nobody_reads_or_writes_without_a_good_token(api_as, cluster, viewer):
    client = api_as(None)
    revoked = services.create_token("viewer")
    expired = services.create_token("viewer", timedelta(seconds=-1), revoke_others=True)
    for header in ["", "Bearer wrong", "Bearer é", f"Bearer {expired}", f"Bearer {revoked}"]:
        client.credentials(HTTP_AUTHORIZATION=header)
        for request in [("get", "queue-tree/", None), ("get", "/api/v1/clusters/", None), *INSIDE]:
            assert send(client, *request).status_code == 401, request


def test_a_viewer_reads_and_cannot_write(api_as, cluster, viewer):
    client = api_as(viewer)
    assert client.get("audit/").status_code == 200
    for request in [*INSIDE[:2], *INSIDE[4:], *OUTSIDE]:
        assert send(client, *request).status_code == 403, request


def test_an_operator_manages_only_what_lies_below_their_queue(api_as, cluster, operator):
    client, revision = api_as(operator), cluster.revision
    for request in OUTSIDE:
        assert send(client, *request).status_code == 403, request
    cluster.refresh_from_db()
    assert cluster.revision == revision
    for request in INSIDE:
        assert send(client, *request).status_code < 300, request


def test_an_operator_may_hand_out_their_own_guarantee(api, api_as, operator):
    api.patch("queues/eng/", {"guarantee": {"cpu": 4}})
    client = api_as(operator)
    assert client.patch("queues/dev/", {"guarantee": {"cpu": 3}}).status_code == 200
    refused = client.patch("queues/prod/", {"guarantee": {"cpu": 2}})
    assert "raise the guarantee of eng from 4 CPUs to 5 CPUs" in refused.json()["detail"]


def test_only_an_admin_sets_the_clock_or_evictions(cluster, operator):
    with pytest.raises(PermissionDenied):
        services.set_clock(cluster, actor=operator, paused=False)
    with pytest.raises(PermissionDenied):
        services.set_evictions(cluster, False, actor=operator)


def test_a_grant_ends_with_its_queue(api, cluster):
    user = services.set_role("lead", operates=[cluster.queues.get(name="prod")])
    api.delete("queues/prod/")
    api.post("queues/", {"name": "prod"})
    assert not Access(user, cluster).operates("prod")


def test_a_browser_needs_its_csrf_token_to_write(api_as, cluster, admin):
    client = api_as(None)
    client.handler.enforce_csrf_checks = True
    client.force_login(admin, "django.contrib.auth.backends.ModelBackend")
    assert client.get("queues/").status_code == 200
    assert client.apply(queue("new")).status_code == 403


def test_a_link_works_once_and_not_after_it_expires(admin):
    first = services.create_sign_in_link("admin")
    assert first not in SignInLink.objects.values_list("digest", flat=True)
    assert [services.redeem_sign_in_link(first) for _ in range(2)] == [admin, None]
    second = services.create_sign_in_link("admin")
    SignInLink.objects.update(expires=timezone.now())
    assert services.redeem_sign_in_link(second) is None
