"""The rows of the tree table: which queues a search or the folds in the address leave in view."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from django.http import QueryDict

from clusters.models import QueueRow
from clusters.queries import Branch
from dashboard.bars import Standing
from dashboard.marks import Mark, Marker
from dashboard.pages import Page

ROWS_SHOWN = 150


@dataclass
class Row:
    page: Page
    marker: Marker
    queue: QueueRow
    depth: int = 0
    foldable: bool = False
    folded: bool = False
    folded_by_default: bool = False

    @property
    def indent(self) -> range:
        return range(self.depth)

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.queue, self.page.resource, self.page.pool)

    @property
    def marks(self) -> list[Mark]:
        return self.marker(self.queue)

    @property
    def editable(self) -> bool:
        return self.page.access.can_edit(self.queue.name)

    @property
    def toggle(self) -> str:
        """The address with this row folded the other way."""
        query: QueryDict = self.page.request.GET.copy()
        for name in ("fold", "unfold"):
            query.setlist(name, [other for other in query.getlist(name) if other != self.queue.name])
        if self.folded == self.folded_by_default:
            query.appendlist("unfold" if self.folded else "fold", self.queue.name)
        return f"?{query.urlencode()}"


class TreeTable:
    def __init__(self, page: Page, root: Branch, marker: Marker) -> None:
        self.page, self.root, self.marker = page, root, marker
        self.search = page.request.GET.get("search", "").strip().lower()
        # A large tree opens only as many levels as fit on one page.
        by_depth = Counter(branch.depth for branch in root.walk())
        self._open_levels = max(1, sum(rows <= ROWS_SHOWN for rows in accumulate(by_depth.values())) - 1)

    def rows(self, invalid: list[QueueRow]) -> list[Row]:
        outside = [Row(self.page, self.marker, queue) for queue in invalid if self.search in queue.name.lower()]
        return [*(self._found() if self.search else self._unfolded()), *outside]

    def _unfolded(self) -> Iterator[Row]:
        query = self.page.request.GET
        chosen = dict.fromkeys(query.getlist("fold"), True) | dict.fromkeys(query.getlist("unfold"), False)
        stack = [self.root]
        while stack:
            branch = stack.pop()
            by_default = branch.depth >= self._open_levels
            folded = chosen.get(branch.queue.name, by_default)
            yield Row(self.page, self.marker, branch.queue, branch.depth, bool(branch.children), folded, by_default)
            if not folded:
                stack.extend(reversed(branch.children))

    def _found(self) -> list[Row]:
        """The matches, under their ancestors."""
        branches, kept = list(self.root.walk()), set()
        for queue in (branch.queue for branch in reversed(branches)):
            if queue.name in kept or self.search in queue.name.lower():
                kept |= {queue.name, queue.parent}
        return [Row(self.page, self.marker, item.queue, item.depth) for item in branches if item.queue.name in kept]
