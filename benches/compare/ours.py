"""A leasebox server and its PostgreSQL, private to the benchmark."""

import itertools
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wire import ENGINE, IMAGE, Client, expect, free_port, wait_for

HOLDER = {"uid": "bench", "owner": "bench"}
QUERY = "uid=bench&owner=bench"
CLASSES = """\
apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: pooled}
spec: {pool: {size: %d}}
"""
NOBODY = 65534

run_ids = (f"run-{number}" for number in itertools.count())


class Postgres:
    """A cluster with its default settings, so every commit waits for the disk."""

    def __init__(self, directory: Path) -> None:
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs, self.directory, self.port = Path(found).resolve().parent, directory, free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"

    def run(self, program: str, *arguments: str) -> None:
        user = NOBODY if os.geteuid() == 0 else None
        command = [str(self.programs / program), *arguments]
        subprocess.run(command, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)

    def sql(self, text: str) -> None:
        self.run("psql", "--quiet", "--set=ON_ERROR_STOP=1", "--command", text, self.url)


@contextmanager
def postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="leasebox-bench.") as directory:
        if os.geteuid() == 0:
            os.chown(directory, NOBODY, NOBODY)
        cluster, data = Postgres(Path(directory)), f"{directory}/data"
        cluster.run("initdb", "--username=postgres", "--auth=trust", "--no-sync", data)
        options = f"-p {cluster.port} -h 127.0.0.1 -k ''"
        cluster.run("pg_ctl", "start", "--pgdata", data, "--log", f"{directory}/log", "--options", options)
        try:
            yield cluster
        finally:
            cluster.run("pg_ctl", "stop", "--pgdata", data, "--mode", "immediate")


class Server:
    def __init__(self, binary: str, state: Path, pool: int, settings: dict[str, str]) -> None:
        port, token = free_port(), secrets.token_hex(32)
        (state / "classes.yaml").write_text(CLASSES % pool)
        self.binary, self.state = binary, state
        self.url, self.token = f"http://127.0.0.1:{port}", token
        self.client = Client(port, {"Authorization": f"Bearer {token}"})
        self.environment = {
            "SANDBOX_STATE_DIR": str(state),
            "SANDBOX_CLASSES": str(state / "classes.yaml"),
            "SANDBOX_CONTAINER_IMAGE": IMAGE,
            "SANDBOX_CONTAINER_SOCKET": ENGINE,
            "SANDBOX_CONTAINER_MAX_CONTAINERS": "600",
            "SANDBOX_REMOVE_ON_STOP": "true",
            "SANDBOX_RUNNER_LISTEN": f"127.0.0.1:{port}",
            "SANDBOX_RUNNER_URL": self.url,
            "SANDBOX_RUNNER_TOKEN": token,
            **settings,
        }
        self.start()

    def start(self) -> None:
        with (self.state / "log").open("a") as log:
            self.process = subprocess.Popen([self.binary, "serve"], env=self.environment, stderr=log)
        wait_for(lambda: self.client.answers("/livez"), every=0.005)

    def lease(self, run: str | None = None, **fields: Any) -> str:
        run = run or next(run_ids)
        self.client.call("PUT", f"/v1/runs/{run}/lease", {**HOLDER, "ttl_seconds": 3600, **fields})
        return run

    def release(self, run: str) -> None:
        self.client.call("DELETE", f"/v1/runs/{run}/lease?{QUERY}")

    def execute(self, run: str, client: Client | None = None, **fields: Any) -> dict[str, Any]:
        reply: dict[str, Any] = (client or self.client).call("POST", f"/v1/runs/{run}/exec", HOLDER | fields)
        expect(reply["exit_code"], 0)
        return reply

    def gauge(self, series: str) -> int:
        lines = self.client.open("GET", "/metrics").read().decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(series))

    def running(self) -> int:
        return self.gauge('leasebox_sandboxes{state="Running"}')

    def containers(self) -> int:
        return int(self.client.call("GET", "/v1/stats")["total_containers"])


@contextmanager
def server(binary: str, pool: int = 0, **settings: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="leasebox-bench.") as state:
        running = Server(binary, Path(state), pool, settings)
        try:
            yield running
        finally:
            running.process.terminate()
            running.process.wait()


def rss_kib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0])


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/stat")
    ticks = sum(int(field) for task in tasks for field in task.read_text().rsplit(")")[-1].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")
