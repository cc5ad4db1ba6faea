"""Many live sandboxes on one machine."""

import itertools
import multiprocessing
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path

import ours
from commands import TRUE
from figures import Row, Times, close_to, race, under
from wire import expect, wait_for

# Each lease has the default length and is renewed at a quarter of it.
TTL_SECONDS = 120
HEARTBEAT_SECONDS = 30
# Long enough to hold a relist and a heartbeat of every run.
IDLE_SECONDS = 30
# Room for the logarithm of a sorted map, and for caches. A square would make it 100.
LINEAR = 3


@contextmanager
def heartbeats(server: ours.Server, runs: list[str]) -> Iterator[None]:
    def beat() -> None:
        server.client = server.client.clone()
        for run in itertools.cycle(runs):
            # The server is restarted in between.
            with suppress(OSError, HTTPException, RuntimeError):
                server.lease(run, ttl_seconds=TTL_SECONDS)
            time.sleep(HEARTBEAT_SECONDS / len(runs))

    process = multiprocessing.get_context("fork").Process(target=beat)
    process.start()
    try:
        yield
        expect(process.is_alive(), True)
    finally:
        process.kill()
        process.join()
    # Long leases again, so that nothing after this can come of a lapse.
    for run in runs:
        server.lease(run)


def crowd(binary: str, database: ours.Postgres) -> Iterator[Row]:
    """The lone sandbox has a controller and a database of its own, so the two can be interleaved."""
    database.sql("CREATE DATABASE crowd")
    with (
        ours.server(binary, SANDBOX_DATABASE_URL=database.url) as alone,
        ours.server(binary, SANDBOX_DATABASE_URL=database.url.removesuffix("postgres") + "crowd") as server,
    ):
        lone, runs = alone.lease(), [server.lease()]
        server.execute(runs[0], argv=TRUE)
        base_kib = ours.rss_kib(server.process.pid)

        def both() -> list[Times]:
            return race(
                1000, partial(server.execute, runs[-1], argv=TRUE), partial(alone.execute, lone, argv=TRUE)
            )

        before, _ = both()
        for count in 50, 500:
            runs += [server.lease() for _ in range(count - len(runs))]
            wait_for(partial(all_running, server, count), seconds=900, every=1)
            for run in runs:
                server.execute(run, argv=TRUE)
            with heartbeats(server, runs):
                name = f"{count} sandboxes"
                many, one = both()
                yield close_to(f"{name}: warm command", many, "a controller with one", one, 1.2)
                yield close_to(f"{name}: warm command", many, "one, before the others started", before, 1.2)
                yield from upkeep(name, server, count, base_kib)

        began = time.monotonic()
        with ThreadPoolExecutor(16) as pool:
            path = "/v1/runs/{}/lease?" + ours.QUERY
            list(pool.map(lambda run: server.client.clone().call("DELETE", path.format(run)), runs))
        with suppress(TimeoutError):
            wait_for(lambda: server.containers() == 0, seconds=300, every=0.5)
        left = server.containers()
        yield Row(
            "500 sandboxes: all released at once",
            f"{left} left after {time.monotonic() - began:.0f} s",
            goal="none left",
            met=left == 0,
        )


def planner(_binary: str, _database: ours.Postgres) -> Iterator[Row]:
    """Built as the tests are: an optimised build would take minutes, and replace the binary under test."""
    command = ["cargo", "bench", "--quiet", "--locked", "--profile", "dev", "--bench", "planner"]
    few, many = map(float, subprocess.check_output(command, cwd=Path(__file__).parent).split())
    yield Row(
        "The planner, for each of 100,000 runs",
        f"{many:.2f} µs",
        f"for each of 1,000: {few:.2f} µs",
        f"{many / few:.2f}× as long",
        "linear",
        many / few <= LINEAR,
    )


def all_running(server: ours.Server, count: int) -> bool:
    return server.running() == count


def upkeep(name: str, server: ours.Server, count: int, base_kib: int) -> Iterator[Row]:
    pid = server.process.pid
    yield under(
        f"{name}: controller memory for each", (ours.rss_kib(pid) - base_kib) / (count - 1), 200, "KiB"
    )

    spent = ours.cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    yield under(
        f"{name}: controller's CPU, idle",
        (ours.cpu_seconds(pid) - spent) / IDLE_SECONDS * 100,
        2,
        "% of a core",
    )

    server.process.kill()
    server.process.wait()
    began = time.monotonic()
    server.start()
    wait_for(partial(all_running, server, count), every=0.05)
    yield under(f"{name}: a restart reconnects to all", time.monotonic() - began, 3, "s")
