from tests.dashboard.helpers import HOME, figure, text
from tests.sandboxes import job, node, pod, queue


def test_a_node_shows_who_holds_it(client, make_cluster):
    foreign = pod("agent", cpu=3, schedulerName="default-scheduler", nodeName="n")
    make_cluster(node("n"), queue("a"), job("train", "a", pods=6), foreign)
    page = text(client.get(HOME + "nodes/"))
    assert "n 75%" in page
    assert "9 of 12 CPUs" in page
    assert "a 6 CPUs Other schedulers 3 CPUs" in page
    assert "team/agent Another scheduler's" in text(client.get(HOME + "nodes/n/"))


def test_many_nodes_are_all_drawn_and_listed_by_the_page(client, make_cluster):
    make_cluster(*(node(f"n{number:02}") for number in range(70)), queue("a"), job("train", "a", pods=6))
    response = client.get(HOME + "nodes/")
    cells = [cell for row in figure(response)["data"][0]["z"] for cell in row if cell is not None]
    assert cells == [50] + [0] * 69
    assert "1\N{EN DASH}50 of 70" in text(response)
