"""The worker's side of a question. It follows each cluster's mirror, and keeps a settled copy to try changes on."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import nullcontext

from django.db.models import QuerySet
from django.utils import timezone

from clusters import mirror
from clusters.backends import backend_of
from clusters.models import Cluster, Question
from clusters.quarantine import Quarantine
from clusters.questions.kinds import KINDS, PREVIEW
from clusters.watchdog import Overrun, Watchdog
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
        self._baseline: Baseline | None = None
        self._basis: object = None

    def current(self, cluster: Cluster) -> tuple[Baseline, int]:
        """The baseline, and the revision that it rests on."""
        with self._lock:
            cluster.refresh_from_db()
            # The clock alone changes how much run time an eviction loses.
            basis = cluster.now, cluster.revision, self._quarantine.version
            if self._baseline is None or basis != self._basis:
                self._reader.catch_up(cluster)
                self._baseline, self._basis = self._settle(cluster), basis
            return self._baseline, cluster.revision

    def _settle(self, cluster: Cluster) -> Baseline:
        quarantine, whole = self._quarantine, self._reader.snapshot

        def settled(snapshot: Snapshot) -> Baseline:
            policy = quarantine.restrict(cluster.policy)
            if self._baseline:
                return self._baseline.later(snapshot, cluster.now, policy)
            return backend_of(cluster).baseline(snapshot, cluster.now, policy)

        while True:
            try:
                return Watchdog().run(lambda: settled(quarantine.without_culprits(whole)))
            except (Exception, Overrun) as error:
                self._baseline = None
                if endless := isinstance(error, Overrun):
                    quarantine.note_overrun()
                if not quarantine.find_culprit(whole, settled, endless=endless):
                    raise
                logger.exception("Previews of cluster %s: %s", cluster.name, " ".join(quarantine.warnings))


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
        kind, looked, watchdog = KINDS[question.kind], time.monotonic(), Watchdog()

        def checkpoint() -> None:
            nonlocal looked
            watchdog.reset()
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
            answer = kind.encode(watchdog.run(lambda: kind.work_out(baseline, kind.body_of(question), checkpoint)))
            outcome = {"status": Question.Status.DONE, "answer": answer, "revision": revision}
        except Refused as refusal:
            outcome = {"status": Question.Status.REFUSED, "cause": str(refusal)}
        except OutOfTime:
            outcome["cause"] = f"It could not be worked out within {kind.time_limit.seconds} s."
        except Overrun:
            logger.exception("The %s of cluster %s did not end.", kind.name, question.cluster.name)
            outcome["cause"] = "The engine did not come to an end on it. The log of the previews worker says where."
        except Exception:
            logger.exception("The %s of cluster %s failed.", kind.name, question.cluster.name)
            outcome["cause"] = "The engine failed on it. The log of the previews worker says how."
        wanted.update(answered=timezone.now(), **outcome)
