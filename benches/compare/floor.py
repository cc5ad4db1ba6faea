"""The least that a command costs: a spawn, a request and a read of the lease, with no leasebox."""

import multiprocessing
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ours
import peers
from figures import Times
from wire import Client, expect

LOOP = """
import os, socket, struct, sys, time
link, environment = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), dict(os.environb)
while link.recv(1):
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(sys.argv[2], sys.argv[2:], environment), 0)
    link.sendall(struct.pack("di", time.perf_counter() - began, status))
"""


class Spawner:
    """Each call spawns once. `times` are taken in the container, so they leave out the way there."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.times = link, Times([])

    def __call__(self) -> None:
        self.link.sendall(b"!")
        seconds, status = struct.unpack("di", self.link.recv(12, socket.MSG_WAITALL))
        expect(status, 0)
        self.times.milliseconds.append(seconds * 1000)


@contextmanager
def spawner(argv: list[str]) -> Iterator[Spawner]:
    """In the contenders' image, under their limits."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["python3", "-c", LOOP, str(listener.getsockname()[1]), *argv]
        container = peers.start_container(command, network="host")
        try:
            listener.settimeout(60)
            with listener.accept()[0] as link:
                yield Spawner(link)
        finally:
            peers.remove_container(container)


@contextmanager
def request(database: ours.Postgres) -> Iterator[Callable[[], object]]:
    """A request to a server that parses nothing, runs one prepared query, and answers with a constant."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("fork").Process(target=serve, args=(listener, database.port))
        server.start()
        try:
            client = Client(listener.getsockname()[1])
            yield lambda: expect(client.call("GET", "/"), {})
        finally:
            server.kill()
            server.join()


def serve(listener: socket.socket, database_port: int) -> None:
    postgres = socket.create_connection(("127.0.0.1", database_port))

    def ask(kind: bytes, message: bytes) -> None:
        postgres.sendall(kind + struct.pack(">I", len(message) + 4) + message)
        reply = b""
        while not reply.endswith(b"Z\0\0\0\5I"):
            reply += postgres.recv(4096)
        expect(b"SERROR" in reply, False)

    ask(b"", b"\0\3\0\0user\0postgres\0\0")
    ask(b"Q", b"PREPARE lease AS SELECT * FROM leasebox.agent_runs WHERE id = $1\0")
    link, _ = listener.accept()
    while link.recv(4096):
        ask(b"Q", b"EXECUTE lease('run-0')\0")
        link.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
