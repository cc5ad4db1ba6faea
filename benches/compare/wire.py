"""One kept-alive HTTP client for every contender, so that none gains from its own."""

import http.client
import json
import os
import socket
import time
from collections.abc import Callable
from typing import Any

IMAGE = "leasebox-bench:dev"
ENGINE = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
MIB = 1 << 20


class UnixConnection(http.client.HTTPConnection):
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(ENGINE)


class Client:
    """Talks to a loopback port or, with none, to the engine."""

    def __init__(self, port: int | None = None, headers: dict[str, str] | None = None) -> None:
        self.port = port
        self.headers = {"Content-Type": "application/json", **(headers or {})}
        self.connection = http.client.HTTPConnection("127.0.0.1", port) if port else UnixConnection("engine")

    def clone(self) -> "Client":
        return Client(self.port, self.headers)

    def open(self, method: str, path: str, body: Any = None) -> http.client.HTTPResponse:
        payload = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        try:
            self.connection.request(method, path, payload, self.headers)
            response = self.connection.getresponse()
        except (ConnectionError, http.client.ImproperConnectionState):
            # Servers close a connection that has been idle.
            self.connection.close()
            self.connection.request(method, path, payload, self.headers)
            response = self.connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {response.read()[:300]!r}")
        return response

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.open(method, path, body).read() or "null")

    def answers(self, path: str) -> bool:
        try:
            self.open("GET", path).read()
        except (OSError, RuntimeError):
            return False
        return True


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def wait_for(condition: Callable[[], object], seconds: float = 60, every: float = 0.02) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"a condition did not hold within {seconds} s")
        time.sleep(every)


def expect(found: object, wanted: object) -> None:
    """A fast wrong answer must not count."""
    if found != wanted:
        raise RuntimeError(f"expected {wanted!r:.200}, got {found!r:.200}")
