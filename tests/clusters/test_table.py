import random

from clusters.models import QueueRow
from clusters.results.table import Table
from tests.sandboxes import TEAMS

CHOICES = {
    "stored_spec": [{"name": "a"}, {"name": "b", "weight": 2}],
    "state": ["Open", "Closed"],
    "leaf": [True, False],
    "weight": [1, 2**40],
    "share": [None, 0.0, 1 / 3],
    "available": [{}, {"cpu": 2**60}],
}


def test_a_table_that_writes_only_some_columns_holds_the_rows_that_it_was_given(make_cluster):
    rng, cluster, other = random.Random(1), make_cluster(TEAMS), make_cluster(TEAMS, name="other")
    table, untouched = Table(cluster.pk, QueueRow.objects.all(), "name"), list(other.queues.values())
    for _ in range(20):
        names = rng.sample(["root", "eng", "dev", "prod", "sci"], 4)
        rows = {name: {column: rng.choice(values) for column, values in CHOICES.items()} for name in names}
        table.store(rows)
        assert {row.pop("name"): row for row in cluster.queues.values("name", *CHOICES)} == rows
        fresh = Table(cluster.pk, QueueRow.objects.all(), "name")
        assert fresh == table
        fresh.read_again(names[:2])
        assert fresh == table
    assert list(other.queues.values()) == untouched


def test_a_new_table_writes_only_what_differs_from_the_stored_rows(make_cluster, django_assert_num_queries):
    cluster, spec = make_cluster(TEAMS), {"stored_spec": {}, "parent": "", "state": "Open"}
    Table(cluster.pk, QueueRow.objects.all(), "name").store({"same": spec, "changed": spec, "gone": spec})
    table = Table(cluster.pk, QueueRow.objects.all(), "name")
    table.clear()
    table.put("same", spec)
    table.put("changed", spec | {"weight": 2})
    table.prepare()  # As for a cycle that an edit overtakes.
    assert [table.latest_of(name, "weight") for name in ("same", "changed", "gone")] == [1, 2, None]
    with django_assert_num_queries(2):
        table.prepare()()
    table.prepare()()
    assert dict(cluster.queues.values_list("name", "weight")) == {"same": 1, "changed": 2}
    assert table.latest("same") == table["same"]
