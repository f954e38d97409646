"""What each queue has been allocated lately. It decides who goes next, and never what a queue deserves."""

from collections.abc import Collection
from itertools import compress
from operator import add

from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.model.objects import QueueMemo
from scheduler_core.queues.accounts import Account


class PastUse:
    def __init__(self, cache: ClusterCache) -> None:
        """Make it before the plan moves any pod: the past is what the snapshot shows."""
        self._cache, self._memos, self._half_life = cache, cache.snapshot[QueueMemo], cache.settings.half_life
        self._known: dict[Account, list[int]] = {}
        self._changed: dict[str, QueueMemo | None] = dict.fromkeys(self._memos.keys() - cache.queues.tree.named.keys())
        for name, leaf in cache.queues.own_accounts.items():
            memo, held = self._memos.get(name), leaf.allocated if leaf and self._half_life else ()
            allocated = dict(compress(zip(cache.resources, held, strict=False), held))
            if allocated != (memo.allocated if memo else {}):
                mean, since = (memo.past_use(cache.now, self._half_life), memo.entitled_since) if memo else ({}, None)
                self._changed[name] = QueueMemo(
                    name=name, at=cache.now, allocated=allocated, mean=mean, entitled_since=since
                )

    def of(self, account: Account) -> list[int]:
        """For its whole subtree, by resource."""
        if account not in self._known:
            memo = None if account.branch.hidden else self._memos.get(account.name)
            own = memo.past_use(self._cache.now, self._half_life) if memo else {}
            found = [own.get(name, 0) for name in self._cache.resources]
            for child in account.children:
                found = list(map(add, found, self.of(child)))
            self._known[account] = found
        return self._known[account]

    def entitled_since(self, leaf: Account) -> int:
        memo = self._memos.get(leaf.name)
        return self._cache.now if memo is None or memo.entitled_since is None else memo.entitled_since

    def memos_after(self, entitled: Collection[str]) -> dict[str, QueueMemo | None]:
        """Those that change. `entitled` are the leaves that the plan leaves with a job waiting within their share."""
        changed = self._changed
        for name in {name for name, memo in self._memos.items() if memo.entitled_since is not None} ^ set(entitled):
            if memo := changed.get(name, self._memos.get(name) or QueueMemo(name=name)):
                changed[name] = replace(memo, entitled_since=self._cache.now if name in entitled else None)
        return dict(sorted(changed.items()))
