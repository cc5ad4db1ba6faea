"""Commands in a sandbox that is already running."""

import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import floor
import ours
import peers
from figures import Row, close_to, faster, race, under
from wire import expect

TRUE = ["bash", "-c", "true"]
ATTACHED = """
CREATE TABLE app_runs (id varchar(64) PRIMARY KEY, uid text, status text, worker_id text,
    lease_expires_at timestamp, runtime_cleanup_pending boolean DEFAULT false);
INSERT INTO app_runs SELECT 'old-' || n, 'bench', 'completed' FROM generate_series(1, 1000000) n;
INSERT INTO app_runs VALUES ('live', 'bench', 'running', 'bench', timezone('UTC', now()) + '1 hour');
"""


def spawn(argv: list[str]) -> None:
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def warm(binary: str, database: ours.Postgres) -> Iterator[Row]:
    with ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server:
        idle_mib = ours.rss_kib(server.process.pid) / 1024
        run = server.lease()
        command = partial(server.execute, run, argv=TRUE)
        with (
            peers.swe_rex() as rex,
            peers.idle_container() as container,
            floor.spawner(TRUE) as bash,
            floor.request(database) as bare_request,
        ):
            mine, theirs, request, _ = race(
                2000, command, partial(peers.swe_rex_execute, rex, TRUE), bare_request, bash
            )
            yield faster("Warm `bash -c true`", mine, "SWE-ReX", theirs, 2, tail=True)
            least = bash.times.p50 + request.p50
            parts = f"a spawn: {bash.times}; a request with one query: {request}"
            ratios = f"{mine.p50 / least:.2f}× as long; the floor is {theirs.p50 / least:.1f}× SWE-ReX"
            yield Row("Warm `bash -c true`", str(mine), f"the floor, {least:.2f} ms ({parts})", ratios)
            # The engine cleans up for about 4 ms after it has answered, which slows whoever is next.
            mine, theirs = race(400, command, partial(peers.docker_exec, container, TRUE), turn=20)
            yield faster("Warm `bash -c true`", mine, "Docker's exec", theirs, 15)
            mine, theirs = race(200, command, partial(peers.docker_exec, container, TRUE))
            yield faster("The same, in turns of one", mine, "Docker's exec", theirs, None)

            cli = partial(
                subprocess.run, [binary, "exec", run, "--", *TRUE], env=server.environment, check=True
            )
            mine, theirs = race(100, cli, partial(spawn, ["docker", "exec", container, *TRUE]))
            yield faster("`leasebox exec`, the whole process", mine, "`docker exec`", theirs, 5)

        supervisor = peers.engine.call("GET", f"/containers/{command()['sandbox_id']}/json")["State"]["Pid"]
        yield under("The supervisor's RSS, after these", ours.rss_kib(supervisor) / 1024, 4, "MiB")
        yield under("The idle controller's RSS", idle_mib, 40, "MiB")


def variants(binary: str, database: ours.Postgres) -> Iterator[Row]:
    """The other ways in which users run commands."""
    script = "printf 'b\\na\\nc\\n' | sort | head -n 1"
    source = "import json; print(json.dumps(sum(range(1000))))"
    database.sql(ATTACHED)
    with (
        ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server,
        ours.server(binary) as on_sqlite,
        ours.server(binary, POSTGRES_URL=database.url, SANDBOX_RUNS_TABLE="app_runs") as attached,
        peers.swe_rex() as rex,
    ):
        run, rex_execute = server.lease(), partial(peers.swe_rex_execute, rex)
        stock = ["/bin/bash", "-c", "true"]
        cases: list[tuple[str, dict[str, Any], list[str], str]] = [
            ("Debian's own `/bin/bash -c true`", {"argv": stock}, stock, ""),
            ("A login shell's `command`: `echo`", {"command": "echo hi"}, ["bash", "-lc", "echo hi"], "hi\n"),
            ("A login shell's `command`: a pipeline", {"command": script}, ["bash", "-lc", script], "a\n"),
            ("`python`", {"command": source, "python": True}, ["python3", "-c", source], "499500\n"),
        ]
        for work, fields, argv, output in cases:
            expect((server.execute(run, **fields)["output"], rex_execute(argv)), (output, output))
            mine, theirs = race(300, partial(server.execute, run, **fields), partial(rex_execute, argv))
            yield faster(work, mine, "SWE-ReX", theirs, None)

        usual, sqlite, read_only = race(
            1000,
            partial(server.execute, run, argv=TRUE),
            partial(on_sqlite.execute, on_sqlite.lease(), argv=TRUE),
            partial(attached.execute, "live", argv=TRUE),
        )
        yield close_to("Warm, on SQLite", sqlite, "on PostgreSQL", usual)
        yield close_to("Warm, attached to a million rows", read_only, "on PostgreSQL", usual)


def per_second(clients: list[Callable[[], object]], seconds: float = 2) -> float:
    """Each client is a process, so that Python's lock holds none of them up."""
    context = multiprocessing.get_context("fork")
    counts, together = context.SimpleQueue(), context.Barrier(len(clients))

    def work(command: Callable[[], object]) -> None:
        count = 0
        try:
            command()
            together.wait(30)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                command()
                count += 1
        finally:
            counts.put(count)

    processes = [context.Process(target=work, args=(command,)) for command in clients]
    for process in processes:
        process.start()
    total: int = sum(counts.get() for _ in processes)
    for process in processes:
        process.join()
        expect(process.exitcode, 0)
    return total / seconds


def throughput(binary: str, database: ours.Postgres) -> Iterator[Row]:
    with ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server, ExitStack() as stack:
        runs = [server.lease() for _ in range(4)] * 2
        rexes = [stack.enter_context(peers.swe_rex()) for _ in range(4)] * 2
        contenders: list[list[Callable[[], object]]] = [
            [partial(server.execute, run, server.client.clone(), argv=TRUE) for run in runs],
            [partial(peers.swe_rex_execute, rex.clone(), TRUE) for rex in rexes],
            [stack.enter_context(floor.spawner(TRUE)) for _ in range(8)],
        ]
        rounds = [[per_second(clients) for clients in contenders] for _ in range(5)]
        mine, theirs, bare = map(statistics.median, zip(*rounds, strict=True))
        beside, ratio = f"SWE-ReX: {theirs:.0f}; bare spawns: {bare:.0f}", mine / theirs
        yield Row(
            "Commands a second, 8 clients on 4 sandboxes",
            f"{mine:.0f}",
            beside,
            f"{ratio:.1f}×",
            "2×",
            ratio >= 2,
            ratio,
        )
