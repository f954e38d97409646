from types import SimpleNamespace

from kombu import Connection

from apportion import broker, consumer
from apportion.celery import app


def test_the_newest_messages_arrive_in_order_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(broker, "BACKLOG", 3)
    with Connection(transport=broker.Transport, transport_options={"folder": tmp_path}) as connection:
        queue = connection.SimpleQueue("hints", no_ack=True)
        for number in range(5):
            queue.put(number)
        (tmp_path / "0_cut-short.hints.msg").touch()
        assert [queue.get_nowait().payload for _ in range(3)] == [2, 3, 4]
    assert not list(tmp_path.iterdir())


def test_a_worker_keeps_asking_for_a_broker_that_was_down_for_long(monkeypatch):
    connection, asked_at, slept = Connection("memory://"), [], []

    def connect():
        asked_at.append(sum(slept))
        if asked_at[-1] < 100:
            raise connection.recoverable_connection_errors[0]

    monkeypatch.setattr(connection, "_connection_factory", connect)
    monkeypatch.setattr("kombu.utils.functional.sleep", slept.append)
    controller = SimpleNamespace(use_eventloop=False)
    consumer.Consumer(None, app=app, controller=controller, timer=object()).ensure_connected(connection)
    assert asked_at[-1] - asked_at[-2] == consumer.LONGEST_PAUSE
