import fcntl
import http.client
import os
import signal
import socket
import time
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

import click
from django import conf
from django.db.models import Q
from django.utils import timezone

from apportion import data_folder, processes
from apportion.cli.cluster import kubeconfig_options, refusals, say_standing
from apportion.cli.declarations import apply_declarations
from apportion.cli.inputs import files_option, load, newest_time, warn
from apportion.cli.installation import data_dir_option, listen, open_lock, set_up
from apportion.cli.output import printable
from apportion.supervisor import Supervisor
from scheduler_core.manifests.values import parse_short_name
from scheduler_core.model.objects import AnyObject

POLL = 0.1
MOST_FAILED_STARTS = 6
WEB_WAITS_AT_MOST = 15


@click.command()
@files_option(required=False)
@kubeconfig_options
@click.option("--mode", type=click.Choice(["sandbox", "observe", "schedule"]), help="With --kubeconfig, observe.")
@click.option("--evictions", type=click.Choice(["on", "off"]), help="At first on in a sandbox, off on a real cluster.")
@click.option(
    "--cluster", type=parse_short_name, metavar="NAME", help="By default demo; with -f or --kubeconfig, default."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@data_dir_option
def up(
    files: Sequence[str],
    kubeconfig: str | None,
    context: str | None,
    mode: str | None,
    evictions: str | None,
    cluster: str | None,
    host: str,
    port: int,
    data_dir: Path,
) -> None:
    """Run the scheduler and its dashboard: on a real cluster, on the manifests of -f, or else on a demo."""
    if kubeconfig and (files or mode == "sandbox"):
        raise click.UsageError("--kubeconfig is for a real cluster, so it goes with neither -f nor --mode sandbox.")
    if not kubeconfig and (context or mode in ("observe", "schedule")):
        raise click.UsageError("A real cluster needs --kubeconfig: no credentials are used unless they are named.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    loaded = load(files) if files else None
    with open_lock(data_dir, "up") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(
                printable(f"Apportion is already running on {data_dir}. Stop it, or choose another --data-dir.")
            ) from None
        with listen(host, port) as listener, Supervisor(lambda text: warn([text]), private=[lock]) as supervisor:
            address = _allow_host(host, listener)
            data_folder.note_address(data_dir, address)
            set_up(data_dir)
            from clusters import lease

            lease.release_all()
            # Before any cycle, which would otherwise run in the mode of the last start.
            declared = _declare()
            usual = "demo" if mode == "sandbox" else next(iter(declared), "demo")
            name = cluster or ("default" if files or kubeconfig else usual)
            if kubeconfig:
                _connect(name, {"kubeconfig": kubeconfig, "context": context, "mode": mode or "observe"}, evictions)
            supervisor.start("worker", processes.worker)
            supervisor.start("sync", processes.sync)
            if kubeconfig:
                _wait_for_first_cycle(supervisor, name)
            elif _open_cluster(name, loaded.objects if loaded else None, evictions) and loaded:
                warn(loaded.warnings)
            # Only now, or /readyz would pass with no cluster to show.
            supervisor.start("web", lambda: processes.web(str(listener.detach())))
            supervisor.start("previews", processes.previews)
            _wait_until_ready(supervisor, name, address)
            _say_way_in(conf.settings.PUBLIC_URL or f"http://{address}", f"/clusters/{name}/")
            while True:
                _tend(supervisor, 5 * POLL)


def _declare() -> list[str]:
    """Gives the declared clusters."""
    from clusters import services

    with refusals():
        services.declare_first_admin()
    services.follow_sign_in_settings()
    declarations = apply_declarations()
    return list(declarations.clusters) if declarations else []


def _say_way_in(site: str, page: str) -> None:
    from clusters import services

    # A deployment's output goes to a log, which more people read than may be its admin.
    if conf.settings.ADMIN_PASSWORD:
        click.echo(f"Apportion is up; Ctrl-C stops it. Sign in as {services.FIRST_ADMIN}, with its password:", err=True)
        click.echo(site + page)
        return
    secret = services.create_sign_in_link(services.FIRST_ADMIN)
    click.echo(f"Apportion is up; Ctrl-C stops it. {_say_link()}", err=True)
    click.echo(f"{site}/sign-in/{secret}/?next={page}")


def _say_link() -> str:
    from clusters import roles, services

    name = services.FIRST_ADMIN
    role = roles.role_of(services.named_user(name))
    if role.admin:
        return f"This link signs you in as {name}, once:"
    return (
        f"The user {name} has only the role {role.name}, which `apportion user set {name} --admin` changes. "
        "This link signs you in as that user, once:"
    )


def _stop(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise SystemExit(0)


def _tend(supervisor: Supervisor, pause: float) -> None:
    time.sleep(pause)
    # Python drops an exception that a signal raises inside a fork hook or a finalizer, and `_stop` runs only once.
    if signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:
        raise SystemExit(0)
    supervisor.revive()


def _allow_host(host: str, listener: socket.socket) -> str:
    """Lets requests name the host, and gives the address at which this machine reaches the server."""
    bound, port = listener.getsockname()[:2]
    everywhere = ip_address(bound).is_unspecified
    if everywhere:
        host = "::1" if ":" in bound else "127.0.0.1"
    host = f"[{host}]" if ":" in host else host
    stated = os.environ.get("APPORTION_ALLOWED_HOSTS")
    os.environ["APPORTION_ALLOWED_HOSTS"] = f"{host},{stated}" if stated else "*" if everywhere else host
    return f"{host}:{port}"


def _open_cluster(name: str, objects: list[AnyObject] | None, evictions: str | None) -> bool:
    """Whether it had to be created."""
    from clusters import services
    from clusters.models import Cluster

    if others := Cluster.objects.exclude(name=name).values_list("name", flat=True):
        click.echo(f"This data folder's other clusters go on where they were: {', '.join(others)}.", err=True)
    if cluster := Cluster.objects.filter(name=name).first():
        unused = " The files were not applied: to load them, choose another --cluster or --data-dir."
        standing = "is declared" if cluster.declared else "exists, and goes on where it was"
        click.echo(f"Cluster {name} {standing}.{'' if objects is None else unused}", err=True)
        if evictions:
            with refusals():
                services.set_evictions(cluster, evictions == "on", actor=None)
    elif objects is None:
        services.create_demo(name, evictions=evictions != "off")
    else:
        services.create_sandbox(name, objects, newest_time(objects) or int(time.time()), evictions=evictions != "off")
    return cluster is None


def _connect(name: str, settings: dict[str, object], evictions: str | None) -> None:
    from clusters import services
    from clusters.models import Cluster

    settings |= {"evictions": evictions == "on"} if evictions else {}
    with refusals():
        if cluster := Cluster.objects.filter(name=name).first():
            services.configure_cluster(cluster, settings)
            click.echo(f"Cluster {name} exists, and goes on where it was.", err=True)
        else:
            cluster = services.add_cluster(name, settings)
    click.echo(printable(f"Using context {cluster.context} for {say_standing(cluster)}"), err=True)


def _wait_for_first_cycle(supervisor: Supervisor, name: str) -> None:
    """Pods wait for that, and nobody for the pages yet, so it gets the processor first."""
    from clusters.models import Cluster

    deadline, before = time.monotonic() + WEB_WAITS_AT_MOST, timezone.now()
    done = Cluster.objects.filter(Q(as_of__gt=before) | ~Q(sync_alerts=[]), name=name)
    while time.monotonic() < deadline and not done.exists():
        _tend(supervisor, POLL)


def _wait_until_ready(supervisor: Supervisor, name: str, address: str) -> None:
    from clusters.models import Cluster

    before = Cluster.objects.get(name=name)

    def has_news() -> bool:
        """Alerts are logged, and the pages explain them, so a cluster that cannot be scheduled holds up nothing."""
        now = Cluster.objects.get(name=name)
        return now.as_of != before.as_of or bool(now.sync_alerts) or now.cycle_alerts != before.cycle_alerts

    while not has_news() or not _answers(address):
        _tend(supervisor, POLL)
        if supervisor.restarts >= MOST_FAILED_STARTS:
            raise click.ClickException("Apportion cannot start: its processes keep ending, as the lines above show.")


def _answers(address: str) -> bool:
    connection = http.client.HTTPConnection(address, timeout=2)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
