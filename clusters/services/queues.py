"""`fields` are the changes that `scheduler_core.queue_edits` describes. A ValidationError names the field."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.core.exceptions import ValidationError

from clusters.access import Access, Actor
from clusters.audit import audit, audited
from clusters.backends.base import Editor
from clusters.errors import NotFound, require_current
from clusters.models import Cluster, QueueRow
from clusters.models.results import queue_etag
from clusters.roles import ending_roles
from clusters.services.editing import busy_queues, editing
from scheduler_core.model.objects import Queue
from scheduler_core.queues import edits as queue_edits
from scheduler_core.queues.tree import queue_specs
from scheduler_core.sandbox.updates import stamped

Fields = Mapping[str, object]


def create_queue(cluster: Cluster, name: str, fields: Fields, *, actor: Actor) -> QueueRow:
    access = Access(actor, cluster)
    access.require_writer()
    with editing(cluster) as editor, _naming_the_field():
        queue = queue_edits.create_queue(editor.snapshot[Queue], busy_queues(cluster), name, fields)
        _save(cluster, editor, access, None, queue)
        return cluster.queues.get(name=name)


def edit_queue(cluster: Cluster, name: str, fields: Fields, *, actor: Actor, etag: str | None = None) -> QueueRow:
    """Also moves a queue (`parent`), and opens or closes it with all below it (`state`)."""
    access = Access(actor, cluster)
    access.require_writer()
    with editing(cluster) as editor, _naming_the_field():
        before = _current(cluster, editor, access, name, etag)
        queue = queue_edits.change_queue(editor.snapshot[Queue], busy_queues(cluster), name, fields)
        if queue != before:
            _save(cluster, editor, access, before, queue)
        return cluster.queues.get(name=name)


def edit_queues(
    cluster: Cluster, edits: Mapping[str, Fields], *, actor: Actor, etags: Mapping[str, str]
) -> list[QueueRow]:
    """Checks all the edits together, and then makes all or none. A refusal is named `queues.NAME.FIELD`."""
    access = Access(actor, cluster)
    access.require_writer()
    with editing(cluster) as editor, naming_the_queue():
        before = {name: _current(cluster, editor, access, name, etags.get(name)) for name in edits}
        queues = editor.snapshot[Queue]
        altered = queue_edits.change_queues(queues, busy_queues(cluster), edits)
        access.require_queue_changes(queues, {**queues, **{queue.name: queue for queue in altered}})
        editor.apply([stamped(queue, cluster.now) for queue in altered])
        for queue in altered:
            audit(actor, cluster, "edit", "Queue", queue.name, audited(before[queue.name]), audited(queue))
        return list(cluster.queues.filter(name__in=edits))


def delete_queue(cluster: Cluster, name: str, *, actor: Actor, etag: str | None = None) -> None:
    access = Access(actor, cluster)
    access.require_writer()
    with editing(cluster) as editor, _naming_the_field():
        before = _current(cluster, editor, access, name, etag)
        queue_edits.check_deletion(editor.snapshot[Queue], busy_queues(cluster), name)
        with ending_roles(cluster, [name], actor):
            editor.delete_queue(name)
        audit(actor, cluster, "delete", "Queue", name, audited(before), None)


def _current(cluster: Cluster, editor: Editor, access: Access, name: str, etag: str | None) -> Queue:
    """From the editor where it can, since a real cluster's rows lag behind its objects."""
    row = cluster.queues.filter(name=name).first()
    queue = queue_specs(editor.snapshot[Queue]).get(name, row.spec if row else None)
    if queue is None:
        raise NotFound(f"There is no queue {name}.")
    access.require_editor(name)
    require_current(f"Queue {name}", queue_etag(queue), etag)
    return queue


def _save(cluster: Cluster, editor: Editor, access: Access, before: Queue | None, queue: Queue) -> None:
    queues = editor.snapshot[Queue]
    access.require_queue_changes(queues, {**queues, queue.name: queue})
    # With a uid it counts as the object itself, state included, and not as a manifest of it.
    editor.apply([stamped(queue, cluster.now)])
    action = "edit" if before else "create"
    audit(access.user, cluster, action, "Queue", queue.name, audited(before) if before else None, audited(queue))


@contextmanager
def naming_the_queue() -> Iterator[None]:
    try:
        yield
    except queue_edits.QueueEditError as error:
        raise ValidationError({f"queues.{error.queue}.{error.field}": error.message}) from None


@contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except queue_edits.QueueEditError as error:
        raise ValidationError({error.field: error.message}) from None
