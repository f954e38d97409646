"""The same binds through Apportion's connection pool and through aiohttp, to show whether the pool earns its place."""

import asyncio
import statistics
import time
from collections.abc import Iterator, Sequence

import aiohttp
import msgspec

from clusters.backends.kubernetes.client.api import IN_FLIGHT, Call, Client
from clusters.backends.kubernetes.client.credentials import Credentials
from tests.kubernetes import world
from tests.kubernetes.apiserver import ApiServer, path_of


def measure(kube: ApiServer, pods: int, runs: int) -> Iterator[tuple[str, float, float]]:
    """Each client's median time, and processor time in this process. A first run opens the connections."""
    client, identity = Client(str(kube.kubeconfig), "test"), Credentials(str(kube.kubeconfig), "test").current()

    async def open_session() -> aiohttp.ClientSession:
        headers = {name: value.decode() for name, value in identity.headers} | {"Content-Type": "application/json"}
        connector = aiohttp.TCPConnector(ssl=identity.tls)
        return aiohttp.ClientSession(
            kube.url, connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
        )

    with asyncio.Runner() as loop:
        session = loop.run(open_session())
        senders = {
            "Apportion": lambda calls: [reply.status for reply in client.send_all(calls)],
            "aiohttp": lambda calls: loop.run(_send(session, calls)),
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in senders}
        for run in range(runs + 1):
            for name in sorted(senders, reverse=bool(run % 2)):
                made = world.pods(f"{name.lower()}-{run}", pods, "default")
                client.send_all([Call("POST", path_of("Pod"), pod) for pod in made])
                calls = [_bind(pod["metadata"]["name"]) for pod in made]
                began, spent = time.perf_counter(), time.process_time()
                statuses = senders[name](calls)
                times[name].append((time.perf_counter() - began, time.process_time() - spent))
                if statuses != [201] * pods:
                    raise RuntimeError(f"{name} got the statuses {set(statuses)}.")
        loop.run(session.close())
    for name, (_, *taken) in times.items():
        seconds, processor_seconds = map(statistics.median, zip(*taken, strict=True))
        yield name, seconds, processor_seconds


def _bind(pod: str) -> Call:
    return Call("POST", path_of("Pod", f"{pod}/binding"), {"metadata": {"name": pod}, "target": {"name": "node"}})


async def _send(session: aiohttp.ClientSession, calls: Sequence[Call]) -> list[int]:
    waiting, statuses = iter(calls), []

    async def send_in_turn() -> None:
        for call in waiting:
            async with session.post(call.path, data=msgspec.json.encode(call.body)) as response:
                await response.read()
                statuses.append(response.status)

    await asyncio.gather(*(send_in_turn() for _ in range(IN_FLIGHT)))
    return statuses
