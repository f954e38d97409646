import pytest
from click.testing import CliRunner

from apportion.cli import main, user


@pytest.fixture
def run(cluster, monkeypatch):
    monkeypatch.setattr(user, "set_up", lambda folder: None)  # The test's own database is open already.
    return lambda line: CliRunner().invoke(main, ["user", *line.split()])


def test_a_role_is_set_replaced_and_removed(run):
    run("set kim --operator test/eng --operator test/sci")
    refused = run("set kim --operator test/none")
    assert (refused.exit_code, "no queue 'test/none'" in refused.stderr) == (2, True)
    assert run("list").stdout == "kim\toperator\ttest/eng,test/sci\n"
    run("set kim")
    assert run("list").stdout == "kim\tviewer\t\n"
    assert [run("remove kim").exit_code for _ in range(2)] == [0, 2]


def test_a_link_leads_to_the_public_address_and_signs_in(run, viewer, settings, client):
    settings.PUBLIC_URL = "https://apportion.example.com"
    link = run("link viewer").stdout.strip()
    assert link.startswith("https://apportion.example.com/sign-in/")
    assert client.post(link, follow=True).context["user"] == viewer


def test_the_last_admin_stays(run, admin):
    refused = run("set admin")
    assert (refused.exit_code, "admin is the last admin" in refused.stderr) == (2, True)
    assert run("list").stdout == "admin\tadmin\t\n"
