"""The peers: Docker's own exec API, SWE-ReX and llm-sandbox."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wire import ENGINE, IMAGE, MIB, Client, expect, free_port, wait_for

# The limits of leasebox's class `default`.
LIMITS = {"Memory": 1024 * MIB, "MemorySwap": 1024 * MIB, "NanoCpus": 10**9, "PidsLimit": 256}

engine = Client()


def start_container(command: list[str], network: str = "none", **fields: Any) -> str:
    host = {"NetworkMode": network, "Tmpfs": {"/tmp": "exec"}, "LogConfig": {"Type": "none"}, **LIMITS}
    config = {"Image": IMAGE, "Cmd": command, "HostConfig": host, **fields}
    created = engine.call("POST", "/containers/create", config)
    engine.call("POST", f"/containers/{created['Id']}/start")
    return str(created["Id"])


def remove_container(container: str) -> None:
    engine.call("DELETE", f"/containers/{container}?force=true")


def exists(container: str) -> bool:
    return engine.answers(f"/containers/{container}/json")


@contextmanager
def idle_container(**fields: Any) -> Iterator[str]:
    container = start_container(["sleep", "infinity"], **fields)
    try:
        yield container
    finally:
        remove_container(container)


def docker_exec(container: str, argv: list[str], stdin: bytes | None = None) -> bytes:
    """Create, start and inspect: the least that gives the output and the exit code."""
    streams = {"AttachStdin": stdin is not None, "AttachStdout": True, "AttachStderr": True}
    created = engine.call("POST", f"/containers/{container}/exec", {"Cmd": argv, **streams})["Id"]
    # Starting takes the connection over, so it cannot be a kept one.
    with socket.socket(socket.AF_UNIX) as raw, raw.makefile("rb", MIB) as reply:
        raw.connect(ENGINE)
        head = "Host: engine\r\nUpgrade: tcp\r\nConnection: Upgrade\r\nContent-Type: application/json"
        raw.sendall(
            f"POST /exec/{created}/start HTTP/1.1\r\n{head}\r\nContent-Length: 2\r\n\r\n{{}}".encode()
        )
        while reply.readline() != b"\r\n":
            pass
        if stdin is not None:
            raw.sendall(stdin)
            raw.shutdown(socket.SHUT_WR)
        pieces = []
        while header := reply.read(8):
            pieces.append(reply.read(struct.unpack(">4xI", header)[0]))
    expect(engine.call("GET", f"/exec/{created}/json")["ExitCode"], 0)
    return b"".join(pieces)


@contextmanager
def swe_rex() -> Iterator[Client]:
    """On the host's loopback, which spares it Docker's port proxy."""
    port, token = free_port(), "bench"
    command = ["swerex-remote", "--host", "127.0.0.1", "--port", str(port), "--auth-token", token]
    container, client = start_container(command, network="host"), Client(port, {"X-API-Key": token})
    try:
        wait_for(lambda: client.answers("/is_alive"))
        yield client
    finally:
        remove_container(container)


def swe_rex_execute(client: Client, argv: list[str]) -> str:
    """With no timeout, which would have it poll for the command's end. leasebox's commands have one."""
    reply = client.call("POST", "/execute", {"command": argv})
    expect(reply["exit_code"], 0)
    return str(reply["stdout"])


@contextmanager
def llm_sandbox_pool(size: int) -> Iterator[Any]:
    from llm_sandbox.pool import PoolConfig, create_pool_manager

    pool = create_pool_manager(
        config=PoolConfig(min_pool_size=size, max_pool_size=size),
        image=IMAGE,
        keep_template=True,
        skip_environment_setup=True,
        runtime_configs={
            "network_mode": "none",
            "mem_limit": "1g",
            "nano_cpus": 10**9,
            "init": True,
            "command": ["sleep", "infinity"],
        },
    )
    try:
        wait_for(lambda: pool.get_stats()["state_counts"].get("idle") == size)
        yield pool
    finally:
        pool.close()


def llm_sandbox_first_command(pool: Any, command: str) -> Any:
    """Returns the open session, so that closing it is not timed."""
    from llm_sandbox import SandboxSession

    session = SandboxSession(pool=pool, workdir="/tmp")
    session.open()
    expect(session.execute_command(command).exit_code, 0)
    return session
