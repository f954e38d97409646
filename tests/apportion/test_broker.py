from kombu import Connection

from apportion import broker


def test_the_newest_messages_arrive_in_order_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(broker, "BACKLOG", 3)
    with Connection(transport=broker.Transport, transport_options={"folder": tmp_path}) as connection:
        queue = connection.SimpleQueue("hints", no_ack=True)
        for number in range(5):
            queue.put(number)
        (tmp_path / "0_cut-short.hints.msg").touch()
        assert [queue.get_nowait().payload for _ in range(3)] == [2, 3, 4]
    assert not list(tmp_path.iterdir())
