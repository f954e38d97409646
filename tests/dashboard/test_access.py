from django.conf import settings
from django.test import Client

from clusters import services
from tests.dashboard.helpers import HOME, HTMX, submit, text

WRITES = [
    *(f"queues/prod/{action}/" for action in ("edit", "move", "close", "open", "delete")),
    *(f"jobs/team/build/{command}/" for command in ("suspend", "resume", "restart", "delete")),
    *("new-queue/", "submit/", "clock/", "evictions/switch/"),
]


def test_a_viewer_is_refused_every_write(client, cluster, viewer):
    client.force_login(viewer)
    assert {path: client.post(HOME + path, {"speed": 10}).status_code for path in WRITES} == dict.fromkeys(WRITES, 403)
    assert "Not allowed A viewer may not make changes." in text(client.get(HOME + "submit/"))


def test_a_viewer_is_offered_no_control(client, cluster, viewer):
    paths = ["", "queues/prod/", "jobs/", "jobs/team/build/"]
    assert all("#dialog-body" in client.get(HOME + path).text for path in paths)
    client.force_login(viewer)
    for path in paths:
        html = client.get(HOME + path).text
        assert "#dialog-body" not in html.replace('#dialog-body">Would it start?', "")
        assert "hx-post" not in html


def test_an_operator_manages_only_what_lies_below(client, cluster, operator):
    client.force_login(operator)
    tree = client.get(HOME).text
    assert [name for name in ("eng", "dev", "prod", "sci") if f"Edit {name}" in tree] == ["dev", "prod"]
    assert client.get(HOME + "queues/eng/edit/").status_code == 403
    assert client.get(HOME + "jobs/team/fold/delete/").status_code == 403
    assert submit(client, "queues/dev/edit/", {"weight": "2"}).status_code == 204


def test_a_stranger_is_sent_to_sign_in_and_a_live_page_is_told(cluster):
    assert Client().get(HOME).url == f"/sign-in/?next={HOME}"
    assert Client().get(HOME, headers=HTMX, follow=True).status_code == 401


def test_a_password_signs_in_and_out(cluster, viewer):
    viewer.set_password("correct horse")
    viewer.save()
    client = Client()
    signed_in = client.post("/sign-in/", {"username": "viewer", "password": "correct horse"}, follow=True)
    assert signed_in.request["PATH_INFO"] == HOME
    client.post("/sign-out/")
    assert client.get(HOME).status_code == 302


def test_scripts_get_neither_the_session_nor_a_way_into_a_page(cluster, admin):
    client = Client()
    session = client.post(f"/sign-in/{services.create_sign_in_link('admin')}/").cookies[settings.SESSION_COOKIE_NAME]
    assert (session["httponly"], session["samesite"]) == (True, "Lax")
    for path in (HOME, "/settings/", "/no-such-page/", "/api/v1/clusters/", "/static/dashboard/icons.svg"):
        answer = client.get(path)
        policy = answer["Content-Security-Policy"].split("; ")
        assert {"default-src 'self'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy), path
        assert answer["X-Content-Type-Options"] == "nosniff"


def test_guessing_is_locked_out(viewer, settings):
    settings.AXES_FAILURE_LIMIT = 2
    answers = [Client().post("/sign-in/", {"username": "viewer", "password": "guess"}) for _ in range(2)]
    assert (answers[-1].status_code, "blocked for 15m" in text(answers[-1])) == (429, True)


def test_a_post_without_its_token_is_explained(cluster, admin):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin)
    assert "This form has expired" in text(client.post(HOME + "clock/", {"speed": 10}))
