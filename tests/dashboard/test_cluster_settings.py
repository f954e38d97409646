from clusters import services
from tests.dashboard.helpers import HOME, HTMX, form_data, submit, text


def policy(cluster):
    cluster.refresh_from_db()
    return cluster.policy.half_life, cluster.policy.moves


def test_the_settings_are_saved_and_audited(client, cluster):
    assert submit(client, "settings/", {"half_life": "0s", "moves": ""}).status_code == 204
    assert policy(cluster) == (0, False)
    assert "half_life 24h → 0s moves true → false" in text(client.get(HOME + "audit/"))


def test_a_bad_half_life_saves_nothing(client, cluster):
    assert "Add a unit" in text(submit(client, "settings/", {"half_life": "12", "moves": ""}))
    assert policy(cluster) == (86_400, True)


def test_another_admins_change_stands(client, cluster, admin):
    opened = form_data(client.get(HOME + "settings/", headers=HTMX))
    services.set_policy(cluster, actor=admin, moves=False)
    client.post(HOME + "settings/", opened | {"half_life": "7d"}, headers=HTMX)
    assert policy(cluster) == (7 * 86_400, False)
