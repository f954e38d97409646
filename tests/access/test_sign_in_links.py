import pytest
from django.contrib.auth import get_user
from django.test import Client

from clusters import services
from tests.dashboard.helpers import HOME, form_data, text


def link_for(name, destination="/settings/password/"):
    return f"/sign-in/{services.create_sign_in_link(name)}/?next={destination}"


def test_a_link_is_spent_by_its_button_and_not_by_a_look(cluster, viewer):
    link, chat, browser = link_for("viewer", f"{HOME}jobs/"), Client(), Client(enforce_csrf_checks=True)
    assert [chat.head(link).status_code, chat.get(link).status_code] == [200, 200]
    assert get_user(chat).is_anonymous
    shown = browser.get(link)
    assert "Sign in as viewer" in text(shown)
    assert browser.post(link).status_code == 403  # Or another site could sign a visitor in as its own user.
    assert "team/fold" in text(browser.post(link, form_data(shown), follow=True))
    for again in (chat.get(link), chat.post(link)):
        assert (again.status_code, "apportion user link" in text(again)) == (403, True)


def test_a_link_says_whom_it_would_sign_out(admin, viewer):
    browser, link = Client(), link_for("viewer")
    browser.post(link_for("admin"))
    assert "This signs admin out of this browser." in text(browser.get(link))
    assert get_user(browser) == admin
    assert "Set a password for viewer" in text(browser.post(link, follow=True))


@pytest.mark.parametrize("method", ["get", "post"])
def test_a_spent_link_does_not_lead_to_the_password_of_whoever_is_signed_in(admin, viewer, method):
    browser, link = Client(), link_for("viewer")
    browser.post(link_for("admin"))
    Client().post(link)
    shown = getattr(browser, method)(link, follow=True)
    assert (shown.status_code, "/settings/password/" in shown.text) == (403, False)
    assert "It is spent" in text(shown)
    assert "You are still signed in as admin." in text(shown)


def test_a_new_link_cancels_the_earlier_ones_of_that_user_alone(admin, viewer):
    links = [link_for(name) for name in ("viewer", "admin", "viewer")]
    assert [Client().post(link).status_code for link in links] == [403, 302, 302]


@pytest.mark.parametrize("destination", ["https://example.com/", "//example.com/", "logout"])
def test_a_link_leads_nowhere_else(admin, destination):
    assert Client().post(link_for("admin", destination)).url == "/"
