"""The worker's side of a question. It follows each cluster's mirror, and keeps a settled copy to try changes on."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import nullcontext

from django.db.models import QuerySet
from django.utils import timezone

from clusters import mirror
from clusters.models import Cluster, Question
from clusters.quarantine import Quarantine
from clusters.questions.kinds import KINDS, PREVIEW
from scheduler_core.memory import collector_paused
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Refused
from scheduler_core.whatif.baseline import Baseline, OutOfTime

_LOOK_EVERY = 0.2  # Seconds between looks at whether the answer is still wanted.

logger = logging.getLogger(__name__)


class _Copy:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reader = mirror.Reader()
        self._quarantine = Quarantine()
        self._kept: tuple[Baseline, int] | None = None

    def current(self, cluster: Cluster) -> tuple[Baseline, int]:
        """The baseline, and the revision that it rests on."""
        with self._lock:
            cluster.refresh_from_db()
            # The clock alone changes how much run time an eviction loses.
            if not self._kept or (self._kept[0].sandbox.now, self._kept[1]) != (cluster.now, cluster.revision):
                self._reader.catch_up(cluster)
                self._kept = self._settle(cluster), cluster.revision
            return self._kept

    def _settle(self, cluster: Cluster) -> Baseline:
        def settled(snapshot: Snapshot) -> Baseline:
            if self._kept:
                return self._kept[0].later(snapshot, cluster.now, cluster.policy)
            return Baseline.of(snapshot, cluster.now, cluster.policy, simulated=not cluster.real)

        while True:
            try:
                return settled(self._quarantine.without_culprits(self._reader.snapshot))
            except Exception:
                self._kept = None
                if not self._quarantine.find_culprit(self._reader.snapshot, settled):
                    raise


class Answerer:
    def __init__(self) -> None:
        self._copies: defaultdict[int, _Copy] = defaultdict(_Copy)

    def answer(self, question_id: str) -> None:
        wanted = Question.objects.filter(pk=question_id, status=Question.Status.PENDING)
        if question := wanted.select_related("cluster").first():
            # The collector would take a third of a preview's time. The others run many cycles, whose garbage must go.
            with collector_paused() if question.kind == PREVIEW.name else nullcontext():
                self._answer(question, wanted)

    def _answer(self, question: Question, wanted: QuerySet[Question]) -> None:
        kind, looked = KINDS[question.kind], time.monotonic()

        def checkpoint() -> None:
            nonlocal looked
            if timezone.now() > question.deadline:
                raise OutOfTime
            if time.monotonic() - looked > _LOOK_EVERY:
                looked = time.monotonic()
                if not wanted.exists():
                    raise OutOfTime

        outcome: dict[str, object] = {"status": Question.Status.FAILED}
        try:
            checkpoint()
            baseline, revision = self._copies[question.cluster_id].current(question.cluster)
            answer = kind.encode(kind.work_out(baseline, kind.body_of(question), checkpoint))
            outcome = {"status": Question.Status.DONE, "answer": answer, "revision": revision}
        except Refused as refusal:
            outcome = {"status": Question.Status.REFUSED, "cause": str(refusal)}
        except OutOfTime:
            outcome["cause"] = f"It could not be worked out within {kind.time_limit.seconds} s."
        except Exception:
            logger.exception("The %s of cluster %s failed.", kind.name, question.cluster.name)
            outcome["cause"] = "The engine failed on it. The log of the previews worker says how."
        wanted.update(answered=timezone.now(), **outcome)
