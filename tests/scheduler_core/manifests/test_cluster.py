import pytest

from scheduler_core.model.objects import DisruptionBudget, Node, PriorityClass, StorageClass, Volume, VolumeClaim
from scheduler_core.model.shapes import NodeTerm, Requirement, Taint
from tests.scheduler_core.manifests.reading import manifest, only, refusal, warned

IN_ZONE = (NodeTerm((Requirement("zone", "In", ("a",)),)),)


def test_a_node_from_a_cluster():
    body = """
spec: {unschedulable: true, taints: [{key: gpu, value: a100, effect: NoSchedule}]}
status:
  capacity: {cpu: 8, example.com/fpga: 1}
  allocatable: {cpu: 7500m, pods: 110, hugepages-1Gi: 0}
  conditions: [{type: DiskPressure, status: "True"}, {type: Ready, status: Unknown}]
"""
    assert only(manifest("Node", body, "uid: u")) == Node(
        name="x",
        uid="u",
        allocatable={"cpu": 7500},
        max_pods=110,
        taints=(Taint("gpu", "NoSchedule", "a100"),),
        cordoned=True,
        ready=False,
    )


def test_a_node_written_by_hand():
    assert only(manifest("Node", "status: {capacity: {cpu: 8}}", "namespace: ignored")) == Node(
        name="x", labels={"kubernetes.io/hostname": "x"}, allocatable={"cpu": 8000}
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "this node has no resources"),
        ("status: {allocatable: {gpu: 8}}", "Did you mean 'nvidia.com/gpu'?"),
        ("status: {allocatable: {cpu: 500M}}", "Did you mean 500m?"),
    ],
)
def test_slips_in_a_node_get_a_warning(body, words):
    assert words in warned(manifest("Node", body))[1]


def test_allocatable_must_fit_the_matrices():
    assert (
        only(manifest("Node", f"status: {{allocatable: {{memory: {2**53 - 1}}}}}")).allocatable["memory"] == 2**53 - 1
    )
    assert "must be below 8 PiB" in refusal(manifest("Node", "status: {allocatable: {memory: 8Pi}}"))


def test_a_namespace_is_labelled_with_its_name():
    assert only(manifest("Namespace", metadata="labels: {a: b}")).labels == {
        "a": "b",
        "kubernetes.io/metadata.name": "x",
    }


def test_a_priority_class():
    text = manifest("PriorityClass", "value: -3\nglobalDefault: true\npreemptionPolicy: Never")
    assert only(text) == PriorityClass(name="x", value=-3, global_default=True, preempts=False)


@pytest.mark.parametrize(
    ("body", "metadata", "fields"),
    [
        ("spec: {minAvailable: 2, selector: {}}", "", {"min_available": 2, "selector": ()}),
        ("spec: {maxUnavailable: 50%}", "", {"max_unavailable": "50%"}),
        ("status: {disruptionsAllowed: 0}", "", {"allowed": 0}),
        ("status: {disruptionsAllowed: 0, expectedPods: 0}", "", {}),
        ("status: {disruptionsAllowed: 1, observedGeneration: 2}", "generation: 2", {"allowed": 1}),
        ("status: {disruptionsAllowed: 1, observedGeneration: 1}", "generation: 2", {"allowed": 1, "stale": True}),
    ],
)
def test_disruption_budgets(body, metadata, fields):
    expected = DisruptionBudget(name="x", namespace="default", **fields)
    assert only(manifest("PodDisruptionBudget", body, metadata)) == expected


def test_storage():
    terms = "{nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}"
    volume = manifest("PersistentVolume", f"spec: {{nodeAffinity: {{required: {terms}}}}}")
    assert only(volume) == Volume(name="x", node_affinity=IN_ZONE)

    claim = manifest(
        "PersistentVolumeClaim",
        "spec: {volumeName: v, storageClassName: fast, volumeMode: Block}",
        "annotations: {volume.kubernetes.io/selected-node: n}",
    )
    assert only(claim) == VolumeClaim(
        name="x", namespace="default", volume="v", storage_class="fast", selected_node="n"
    )

    body = "volumeBindingMode: WaitForFirstConsumer\n"
    body += "allowedTopologies: [matchLabelExpressions: [{key: zone, values: [a]}]]"
    expected = StorageClass(name="x", waits_for_consumer=True, allowed_topologies=IN_ZONE)
    assert only(manifest("StorageClass", body)) == expected
