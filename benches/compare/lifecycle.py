"""Sandboxes that come and go."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import ours
import peers
from commands import TRUE
from figures import Row, Times, close_to, faster, interleaved, under
from wire import expect, wait_for

POOL = 2


def starts(binary: str, database: ours.Postgres) -> Iterator[Row]:
    """Each trial cleans up after itself, so the next one finds the engine idle."""
    with (
        ours.server(binary, pool=POOL, SANDBOX_DATABASE_URL=database.url) as server,
        peers.llm_sandbox_pool(POOL) as their_pool,
    ):

        @contextmanager
        def leasebox(class_name: str) -> Iterator[None]:
            run = server.lease(**{"class": class_name})
            container = server.execute(run, argv=TRUE)["sandbox_id"]
            yield
            server.release(run)
            wait_for(lambda: not peers.exists(container) and server.gauge("leasebox_pool_ready") == POOL)

        @contextmanager
        def docker(**fields: bool) -> Iterator[None]:
            with peers.idle_container(**fields) as container:
                peers.docker_exec(container, TRUE)
                yield

        @contextmanager
        def llm_sandbox() -> Iterator[None]:
            session = peers.llm_sandbox_first_command(their_pool, "bash -c true")
            yield
            session.close()

        mine = partial(leasebox, "default"), partial(leasebox, "pooled")
        theirs = docker, partial(docker, NetworkDisabled=True), llm_sandbox
        cold, pooled, engine, tuned_engine, their_pooled = interleaved(40, *mine, *theirs)
        yield faster("Lease and first command, cold", cold, "Docker's create, start and exec", engine, 2)
        yield faster(
            "Lease and first command, cold", cold, "the same with `NetworkDisabled`", tuned_engine, None
        )
        yield faster("Lease and first command, pooled", pooled, "llm-sandbox's pool", their_pooled, 5)
        yield faster("Lease and first command, pooled", pooled, "Docker's create, start and exec", engine, 20)


def head_start(binary: str, database: ours.Postgres) -> Iterator[Row]:
    """A second of quiet slows any process's start, so a warm command is timed after one too."""
    first, later, at_once = Times([]), Times([]), Times([])
    with ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server:
        for _ in range(20):
            run = server.lease()
            for times, pause in (first, 1), (later, 1), (at_once, 0):
                time.sleep(pause)
                began = time.perf_counter()
                server.execute(run, argv=TRUE)
                times.milliseconds.append((time.perf_counter() - began) * 1000)
            server.release(run)
    work = "First command, a second after the lease"
    yield close_to(work, first, "a warm one, after a second's pause", later, 2)
    yield close_to(work, first, "a warm one, with no pause", at_once, 2)


def releases(binary: str, database: ours.Postgres) -> Iterator[Row]:
    stopped, answered, gone = Times([]), Times([]), Times([])
    with ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server:
        for _ in range(100):
            run = server.lease()
            container = server.execute(run, argv=TRUE)["sandbox_id"]
            sleeper = start_sleeper(server, run, container)
            caller, began = server.client, time.perf_counter()
            caller.connection.request("DELETE", f"/v1/runs/{run}/lease?{ours.QUERY}", None, caller.headers)
            wait_until_gone(sleeper.exists)
            stopped.milliseconds.append((time.perf_counter() - began) * 1000)
            reply = caller.connection.getresponse()
            expect((reply.status, bool(reply.read())), (200, True))
            answered.milliseconds.append((time.perf_counter() - began) * 1000)
            wait_until_gone(partial(peers.exists, container))
            gone.milliseconds.append((time.perf_counter() - began) * 1000)
        expect(server.containers(), 0)
    yield under("Release to processes stopped", stopped.p99, 50, "ms at p99", str(stopped))
    yield Row("Release to its reply", str(answered))
    yield under("Release to container gone", gone.p99, 250, "ms at p99", str(gone))


def wait_until_gone(exists: Callable[[], bool]) -> None:
    wait_for(lambda: not exists(), every=0.004)


def start_sleeper(server: ours.Server, run: str, container: str) -> Path:
    """Starts a long command, and returns its directory in the host's /proc."""
    caller, body = server.client.clone(), json.dumps(ours.HOLDER | {"argv": ["sleep", "600"]})
    caller.connection.request("POST", f"/v1/runs/{run}/exec", body, caller.headers)

    def find() -> list[str]:
        processes = peers.engine.call("GET", f"/containers/{container}/top")["Processes"]
        return [process[1] for process in processes if process[-1] == "sleep 600"]

    wait_for(find)
    return Path("/proc", find()[0])
