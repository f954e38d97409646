"""A request's side of a question: storing it, and waiting for its answer."""

import time
from contextlib import suppress
from datetime import timedelta
from typing import cast

from django.contrib.auth.models import User
from django.db.models import Count, Q
from django.utils import timezone

from clusters import tasks
from clusters.access import Actor
from clusters.errors import TooManyQuestions
from clusters.models import Cluster, Question
from clusters.questions.kinds import Answer, Body, Kind

PATIENCE = 10.0
# A form asks at most five times a second, and each of its questions supersedes the last.
MOST_IN_A_MINUTE = 400
MOST_PENDING = 10
FRESH_FOR = timedelta(seconds=15)
_GRACE = timedelta(seconds=5)  # For the cycle that was under way at the deadline.
_POLL = 0.03

PENDING = Question.Status.PENDING


def ask(cluster: Cluster, kind: Kind[Body, Answer], body: Body, *, actor: Actor, subject: str = "") -> Question:
    """Supersedes the actor's unanswered questions on the same subject, if one is given."""
    now = timezone.now()
    own = Question.objects.filter(asker=actor.pk, asked__gt=now - timedelta(minutes=1))
    if subject:
        earlier = own.filter(cluster=cluster, kind=kind.name, subject=subject, status=PENDING)
        earlier.update(status=Question.Status.SUPERSEDED)
    load = own.aggregate(all=Count("id"), pending=Count("id", filter=Q(kind=kind.name, status=PENDING)))
    if load["all"] >= MOST_IN_A_MINUTE or load["pending"] >= MOST_PENDING:
        raise TooManyQuestions(
            f"You may ask for {MOST_IN_A_MINUTE} previews a minute, and {MOST_PENDING} at a time. Try again shortly."
        )
    question = cluster.questions.create(
        asker=cast(User, actor), kind=kind.name, subject=subject, body=kind.encode(body), deadline=now + kind.time_limit
    )
    tasks.send(tasks.answer_question, str(question.pk))
    return question


def wait_for(question: Question, patience: float | None = None) -> Question:
    """The question once it is no longer pending, or else as it is after that many seconds."""
    give_up = time.monotonic() + (PATIENCE if patience is None else patience)
    pending = Question.objects.filter(pk=question.pk, status=PENDING)
    while pending.exists() and time.monotonic() < give_up:
        time.sleep(_POLL)
    question.refresh_from_db()
    return _unless_lost(question)


def standing_answer(
    cluster: Cluster,
    kind: Kind[Body, Answer],
    body: Body,
    *,
    actor: Actor,
    subject: str,
    fresh_for: timedelta | None = None,
) -> tuple[Question | None, bool]:
    """For an answer that all users share: the last that is settled, and whether a newer one is on its way.

    It asks again once the cluster has moved on. `subject` must change with whatever makes an old answer wrong.
    `fresh_for` is for an answer that time alone outdates.
    """
    recent = [_unless_lost(question) for question in cluster.questions.filter(kind=kind.name, subject=subject)[:2]]
    last = next((question for question in recent if question.status != PENDING), None)
    if recent and recent[0].status == PENDING:
        return last, True
    stands = last and last.revision == cluster.revision and not fresh_for
    if last and (stands or timezone.now() - (last.answered or last.deadline) < (fresh_for or FRESH_FOR)):
        return last, False
    with suppress(TooManyQuestions):  # The next look asks again.
        ask(cluster, kind, body, actor=actor, subject=subject)
    return last, True


def _unless_lost(question: Question) -> Question:
    if question.status == PENDING and timezone.now() > question.deadline + _GRACE:
        question.status = Question.Status.FAILED
        question.cause = "No answer came in time. Check that the previews worker is running."
    return question
