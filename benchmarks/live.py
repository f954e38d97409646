"""Times Apportion against a real API server: `python -m benchmarks.live --help`. Needs `make tools`."""

import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click
import django

# The manifests and the sender below are in modules that need Django's settings, though no database.
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()
# With the tests' value, a worker counts its whole cache afresh in each cycle.
del os.environ["APPORTION_VALIDATE_EVERY"]

from benchmarks import live_clients, live_steady  # noqa: E402
from clusters.backends.kubernetes.client.api import Call, Client  # noqa: E402
from tests.installation import Installation, apportion  # noqa: E402
from tests.kubernetes import world  # noqa: E402
from tests.kubernetes.apiserver import ApiServer, path_of  # noqa: E402

GANG, NODE_CPUS = 100, 32
PATIENCE = 240


@contextmanager
def _cluster(nodes: int) -> Iterator[ApiServer]:
    with tempfile.TemporaryDirectory(prefix="apportion-bench-") as folder, ApiServer(folder) as kube:
        made = [world.node(f"node-{number}", NODE_CPUS) for number in range(nodes)]
        for node in made:
            node["status"]["allocatable"]["pods"] = 110
        kube.create(*made)
        apportion("token", "--data-dir", kube.folder / "data")  # Sets the folder up.
        yield kube


@contextmanager
def _apportion(kube: ApiServer) -> Iterator[Installation]:
    installation = Installation(kube.folder / "data", "--kubeconfig", kube.kubeconfig, "--mode", "schedule")
    try:
        yield installation
    except click.ClickException as error:
        raise click.ClickException(f"{error.message} Apportion said:\n{installation.log}") from None
    finally:
        installation.stop()


@contextmanager
def _kube_scheduler(kube: ApiServer) -> Iterator[None]:
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kube.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "volcano"}],
    }
    (kube.folder / "scheduler.json").write_text(json.dumps(settings))
    kube.run("kube-scheduler", "--config=scheduler.json", "--bind-address=127.0.0.1", "--secure-port=0")
    yield


@contextmanager
def _binds_alone(kube: ApiServer, pods: list[str]) -> Iterator[None]:
    """Apportion's own sender, with nothing to decide, store or watch."""
    calls = [
        Call("POST", path_of("Pod", f"{name}/binding"), {"metadata": {"name": name}, "target": {"name": node}})
        for name, node in ((name, f"node-{index // NODE_CPUS}") for index, name in enumerate(pods))
    ]
    Client(str(kube.kubeconfig), "test").send_all(calls, lambda: True)
    yield


def _wait_until_bound(kube: ApiServer, every: float, sample: Iterable[str] = ()) -> None:
    """A list makes the server go through every pod, which would slow the race. So it first waits for some by name."""
    deadline = time.monotonic() + PATIENCE

    def pause() -> None:
        if time.monotonic() > deadline:
            raise click.ClickException(f"Pods are still unbound after {PATIENCE} s.")
        time.sleep(every)

    for name in sample:
        while not kube.call("GET", path_of("Pod", name))["spec"].get("nodeName"):
            pause()
    while kube.call("GET", f"{path_of('Pod')}?fieldSelector=spec.nodeName=&limit=1")["items"]:
        pause()


@click.group()
def main() -> None:
    """Each run has an etcd and a kube-apiserver of its own."""


@main.command()
@click.option("--nodes", default=100, show_default=True)
@click.option("--samples", default=20, show_default=True)
def latency(nodes: int, samples: int) -> None:
    """From creating a pod on an idle cluster to its bind."""
    with _cluster(nodes) as kube, _apportion(kube) as installation:
        installation.wait_until_up()
        times = []
        for number in range(samples):
            time.sleep(1 + number % 7 / 10)  # Idle again, and at varying points of every timer.
            began = time.monotonic()
            kube.create(world.pod(f"pod-{number}", "default"))
            _wait_until_bound(kube, every=0.01)
            times.append(time.monotonic() - began)
    click.echo(
        f"{samples} pods on {nodes:,} nodes: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s"
    )


@main.command()
@click.option("--nodes", default=1000, show_default=True, help=f"Of {NODE_CPUS} CPUs each.")
@click.option("--pods", default=5000, show_default=True, help=f"Of 1 CPU each, in gangs of {GANG}.")
@click.option("--runs", default=3, show_default=True)
def race(nodes: int, pods: int, runs: int) -> None:
    """From a scheduler's start to its last bind, in alternating runs."""
    if pods % GANG or pods > nodes * NODE_CPUS:
        raise click.UsageError(f"--pods must be a multiple of {GANG} that fits the nodes.")
    gangs = [f"gang-{number}" for number in range(pods // GANG)]
    members = [pod for gang in gangs for pod in world.pods(gang, GANG, group=gang)]
    names = [pod["metadata"]["name"] for pod in members]
    runners = {
        "Apportion": _apportion,
        "kube-scheduler": _kube_scheduler,
        "binds alone": lambda kube: _binds_alone(kube, names),
    }
    times: dict[str, list[float]] = {name: [] for name in runners}
    for run in range(runs):
        for name, runner in runners.items():
            with _cluster(nodes) as kube:
                kube.create(*(world.group(gang, "default", minMember=GANG) for gang in gangs), *members)
                began = time.monotonic()
                with runner(kube):
                    _wait_until_bound(kube, every=0.1, sample=random.Random(run).sample(names, GANG // 2))
                    times[name].append(time.monotonic() - began)
            click.echo(f"Run {run + 1}, {name}: {times[name][-1]:.1f} s", err=True)
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, median in medians.items():
        click.echo(f"{name:<15} {median:6.1f} s {pods / median:6.0f} pods a second")
    click.echo(f"Apportion is {medians['kube-scheduler'] / medians['Apportion']:.2f} times as fast as kube-scheduler.")


@main.command()
@click.option("--scale", default=1.0, show_default=True, help="Of the large snapshot.")
def steady(scale: float) -> None:
    """Cycles in schedule mode after a few pods have gone, while the nodes keep reporting their status."""
    with _cluster(nodes=0) as kube:
        running = live_steady.populate(kube, scale)
        with live_steady.reporting_nodes(kube), _apportion(kube) as installation:
            installation.wait_until_up(patience=PATIENCE)
            for name, value, unit, _ in live_steady.measure(kube, installation, running):
                click.echo(f"{name:<66}{value:>9,.2f} {unit}")


@main.command()
@click.option("--pods", default=1500, show_default=True)
@click.option("--runs", default=7, show_default=True)
def clients(pods: int, runs: int) -> None:
    """Binds through Apportion's own connection pool and through aiohttp, in alternating runs."""
    with _cluster(nodes=0) as kube:
        for name, seconds, processor_seconds in live_clients.measure(kube, pods, runs):
            click.echo(
                f"{name:<10} {seconds:5.2f} s, {processor_seconds / pods * 1e6:4.0f} µs of processor time a bind"
            )


if __name__ == "__main__":
    main()
