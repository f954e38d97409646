"""The nodes' side of the cache: which pods are on which node, and the pool that this leaves to share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby, repeat
from operator import attrgetter, sub

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member, PendingMember
from scheduler_core.devices.claims import Standing, standing_of
from scheduler_core.devices.index import ClaimIndex
from scheduler_core.devices.inventory import Inventory
from scheduler_core.model.node_pools import NO_POOL, Columns, NodePools, QuotaCharge
from scheduler_core.model.objects import Pod, ResourceClaim
from scheduler_core.model.pod_state import LEAVING, NOMINATED, WAITING, PodState
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import NodeGroups, Shape
from scheduler_core.model.snapshot import Pairs, Snapshot
from scheduler_core.nodes.capacity import NodeCapacity, NodeRequest
from scheduler_core.nodes.devices import DeviceRoom
from scheduler_core.nodes.domains import Domains
from scheduler_core.nodes.pod_rules import PodRuleIndex
from scheduler_core.nodes.profiles import Profiles
from scheduler_core.nodes.rules import NodeRules

# It remembers every shape of pod that it meets, so it is replaced after this many more than it began with.
_NEW_SHAPES = 2000
_node, _labels = attrgetter("node"), attrgetter("pod.labels")
_likeness = attrgetter("pod.shape", "pod.namespace", "state", "request")


class NodeOccupancy:
    def __init__(
        self,
        snapshot: Snapshot,
        settings: SchedulerSettings,
        columns: Columns,
        pools: NodePools,
        pods: list[Pod],
        inventory: Inventory | None = None,
    ) -> None:
        """It starts empty. `pods` must include all that wait, and all that have anti-affinity."""
        self.nodes = NodeRules(snapshot, settings)
        self.columns, places = columns, {name: place for place, name in enumerate(columns.pools)}
        # By node. The last is for a node that does not exist.
        self.pool_at = [places.get(pools.of[node.name], 0) for node in self.nodes.nodes] + [NO_POOL]
        self.domains, tightest = Domains(self.nodes, snapshot, settings), settings.node_choice == "tightest"
        racks = self.domains.levels[0] if self.domains.levels and tightest else None
        self.devices = DeviceRoom(inventory, self.nodes) if inventory else None
        self.capacity = NodeCapacity(self.nodes, columns, self.pool_at[:-1], racks, self.devices, tightest=tightest)
        columns.sizes = self.capacity.total
        self.pod_rules = PodRuleIndex(snapshot, settings, self.nodes, pods)
        self.profiles = Profiles(self.capacity, self.pod_rules, columns)
        self.foreign: dict[str, Member] = {}  # Pods that take room, and count in no queue.
        self.stranded: set[Member] = set()  # Pods whose node has gone.
        self._foreign_total, self._most_shapes = [0] * len(columns.names), 0
        self._by_node: list[dict[Member, Gang]] = []  # Built on first use, since only reservations need it.
        self._unflushed: defaultdict[tuple[NodeRequest, PodState], list[int]] = defaultdict(list)
        self._removed: defaultdict[tuple[NodeRequest, PodState], list[int]] = defaultdict(list)  # Until `flush`.

    def take_over(self, old: "NodeOccupancy", gangs: Collection[Gang]) -> None:
        """Counts the pods that its predecessor had. Its inventory, and which nodes are lost, must be the same."""
        old.flush()
        self.foreign, self._foreign_total = old.foreign, old._foreign_total
        if self.devices and old.devices:
            self.devices.take_over_claims(old.devices)
        if old.nodes.index == self.nodes.index and not (old.pod_rules.in_use or self.pod_rules.in_use):
            self.stranded, self._by_node = old.stranded, old._by_node
            self.capacity.take_over(old.capacity)
            return
        parts = [(list(self.foreign.values()), None), *(([m for m in g.members if m.pod.node], g) for g in gangs)]
        for members, gang in parts:
            for member in members:
                member.node = self.nodes.index.get(member.pod.node or member.pod.nominated_node, NO_NODE)
                member.counters = ()
            for _, run in groupby(members, _likeness):
                alike = list(run)
                self._count(alike, list(map(_node, alike)), gang)

    def follow(self, pods: Pairs[Pod]) -> bool:
        """Call it between cycles. Says False if it must be replaced before these changes of pods are counted."""
        self.capacity.forget_old_changes()
        self._most_shapes = self._most_shapes or self.profiles.remembered + _NEW_SHAPES
        return self.pod_rules.follow(pods) and self.profiles.remembered <= self._most_shapes

    def pool(self) -> list[int]:
        """Call it only while no plan has moved a pod."""
        pool = list(map(sub, self.capacity.offered_or_held(), self._foreign_total))
        for member in self.stranded:
            for resource, amount in member.charge if member.state is not LEAVING else ():
                pool[resource] += amount
        return pool

    def pending(self, pods: list[Pod], node_groups: NodeGroups | None) -> list[PendingMember]:
        """For waiting pods of one shape and namespace."""
        (request, charge), found = self.amounts(pods[0].shape, NO_NODE), []
        for alike in [list(run) for _, run in groupby(pods, attrgetter("labels"))] if self.pod_rules.in_use else [pods]:
            profile = self.profiles.of(alike[0], node_groups)
            fields = request, charge, WAITING, NO_NODE, False, profile.counters
            found += [PendingMember(pod, *fields, profile=profile) for pod in alike]
        return found

    def add(self, pods: list[Pod], state: PodState, gang: Gang | None) -> list[Member]:
        """Puts pods of one shape and namespace on their nodes, as of the next `flush`. Foreign pods have no gang."""
        request, charge = self.amounts(pods[0].shape, NO_NODE)
        nodes = list(map(self.nodes.index.get, map(_node, pods), repeat(NO_NODE)))
        lost = map(self.nodes.lost.__getitem__, nodes)
        charges: Iterable[QuotaCharge] = repeat(charge)
        if self.columns.pools:
            charges = map(self.columns.charges(request).__getitem__, map(self.pool_at.__getitem__, nodes))
        members = list(map(Member, pods, repeat(request), charges, repeat(state), nodes, lost))
        if self.devices and pods[0].shape.claims:
            for member in members:
                held = self.devices.view_of(member.pod.devices, member.node)
                member.request = NodeRequest(self.devices.use(tuple(request), None, held))
                self._count([member], [member.node], gang)
        else:
            self._count(members, nodes, gang)
        if gang is None:
            for member in members:
                self.foreign[member.pod.key] = member
                self._count_foreign(member, 1)
        elif self._by_node:
            self._index(gang, members)
        return members

    def add_nominee(self, pod: Pod) -> None:
        """Another scheduler has made room for it, and would preempt again if that room were taken."""
        node = self.nodes.index.get(pod.nominated_node, NO_NODE)
        # It has no particular devices yet, so it keeps only their number.
        request, charge = self.amounts(pod.shape, node)
        member = self.foreign[pod.key] = Member(pod, NodeRequest(tuple(request)), charge, NOMINATED, node)
        self._count([member], [node], None)
        self._count_foreign(member, 1)

    def follow_claims(self, keys: Iterable[str], index: ClaimIndex, snapshot: Snapshot) -> None:
        for key in keys if self.devices else ():
            claim, devices, standing = snapshot[ResourceClaim].get(key), list[str](), Standing.KEPT
            if claim and claim.allocation:
                devices, standing = claim.allocation.devices, standing_of(claim, index.users_of(key), snapshot)
            self.capacity.note_changes(self.devices.follow_claim(key, devices, standing) if self.devices else ())

    def flush(self) -> None:
        """Equal pods are counted together, which is far quicker for a whole cluster's."""
        # A changed job is removed and added whole, though most of its pods stay where they are.
        while self._removed:
            (request, state), nodes = self._removed.popitem()
            change = Counter(self._unflushed.pop((request, state), ()))
            change.subtract(nodes)
            for node, pods in change.items():
                if pods < 0:
                    self.capacity.add(request, (), node, state, pods)
            if come := list(change.elements()):
                self._unflushed[request, state] = come
        while self._unflushed:
            (request, state), nodes = self._unflushed.popitem()
            self.capacity.add_many(request, nodes, state)

    def remove(self, member: Member) -> None:
        """Its room is free as of the next `flush`."""
        if member.node == NO_NODE:
            self.stranded.discard(member)
        else:
            self._removed[member.request, member.state].append(member.node)
            for counter in member.counters:
                counter.add(member.node, member.state, -1)
            if self._by_node:
                self._by_node[member.node].pop(member, None)

    def remove_foreign(self, keys: Iterable[str]) -> None:
        for key in keys if self.foreign else ():
            if member := self.foreign.pop(key, None):
                self.remove(member)
                self._count_foreign(member, -1)

    def pods_on(self, node: int, gangs: Iterable[Gang]) -> dict[Member, Gang]:
        """Our pods that the snapshot has on a node. `gangs` are all that there are."""
        if not self._by_node:
            self._by_node = [{} for _ in self.nodes.nodes]
            for gang in gangs:
                self._index(gang, [m for m in gang.members if m.pod.node] if gang.pending else gang.members)
        return self._by_node[node]

    def amounts(self, shape: Shape, node: int) -> tuple[NodeRequest, QuotaCharge]:
        request = self.profiles.request(shape)
        return request, self.charge_on(node, request)

    def charge_on(self, node: int, request: NodeRequest) -> QuotaCharge:
        return self.columns.charges(request)[self.pool_at[node]] if self.columns.pools else QuotaCharge(tuple(request))

    def _count(self, alike: list[Member], nodes: list[int], gang: Gang | None) -> None:
        if NO_NODE in nodes:
            self.stranded.update(member for member in alike if member.node == NO_NODE)
            nodes = [node for node in nodes if node != NO_NODE]
        self._unflushed[alike[0].request, alike[0].state] += nodes
        for _, run in groupby(alike, _labels) if self.pod_rules.in_use else ():
            members = list(run)
            counters = self.pod_rules.counters_of(members[0].pod, gang.account.branch.node_groups if gang else None)
            for member in members if counters else ():
                member.counters = counters
                for counter in counters if member.node != NO_NODE else ():
                    counter.add(member.node, member.state, 1)

    def _index(self, gang: Gang, members: Iterable[Member]) -> None:
        for member in members:
            if member.node != NO_NODE:
                self._by_node[member.node][member] = gang

    def _count_foreign(self, member: Member, sign: int) -> None:
        for resource, amount in member.charge if member.state is not LEAVING else ():
            self._foreign_total[resource] += sign * amount
