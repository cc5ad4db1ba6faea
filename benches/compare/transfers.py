"""32 MiB out of a sandbox and into it."""

import base64
import json
import random
import struct
from collections.abc import Callable, Iterator
from functools import partial

import ours
import peers
from figures import Row, faster, race
from wire import MIB, expect

SIZE = 32 * MIB
CAT, COUNT, STORE = ["cat", "/tmp/data"], ["wc", "-c"], ["sh", "-c", "cat > /tmp/data"]
STDOUT, ENDING, STDIN, END_OF_INPUT = 1, 3, 16, 17


def log_lines() -> bytes:
    """Text with quotes and line ends to escape, as JSON can carry nothing else."""
    shuffler = random.Random(0)
    lines = (
        f'{n} level=info msg="request {shuffler.getrandbits(64):x}" ms={shuffler.random():.4f}\n'
        for n in range(SIZE // 50)
    )
    return "".join(lines).encode()[:SIZE]


def output_of(read: Callable[[int], bytes]) -> bytes:
    pieces: list[bytes] = []
    while True:
        kind, length = struct.unpack(">BI", read(5))
        payload = read(length)
        if kind == STDOUT:
            pieces.append(payload)
        elif kind == ENDING:
            expect(json.loads(payload)["exit_code"], 0)
            return b"".join(pieces)


def stream_out(server: ours.Server, run: str) -> bytes:
    reply = server.client.open("POST", f"/v1/runs/{run}/stream", ours.HOLDER | {"argv": CAT})
    output = output_of(reply.read)
    reply.read()
    return output


def stream_in(server: ours.Server, run: str, data: bytes) -> bytes:
    """Over a new WebSocket, as Docker's exec needs a new connection too."""
    client = server.client.clone()
    client.connection.connect()
    with client.connection.sock as raw, raw.makefile("rb") as reply:
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13"
        head = f"Host: leasebox\r\nAuthorization: Bearer {server.token}\r\nSec-WebSocket-Key: {'A' * 22}=="
        raw.sendall(f"GET /v1/runs/{run}/stream HTTP/1.1\r\n{head}\r\n{upgrade}\r\n\r\n".encode())
        while reply.readline() != b"\r\n":
            pass

        def send(opcode: int, lead: bytes, payload: bytes | memoryview = b"") -> None:
            # A mask of zeroes leaves the bytes as they are.
            raw.sendall(struct.pack(">BBQ4x", 0x80 | opcode, 0xFF, len(lead) + len(payload)) + lead)
            raw.sendall(payload)

        def read(length: int) -> bytes:
            # Each of these short messages has two bytes before the frame's own header.
            if length == 5 and reply.read(2)[1] == 126:
                reply.read(2)
            return bytes(reply.read(length))

        send(1, json.dumps(ours.HOLDER | {"argv": COUNT}).encode())
        for start in range(0, len(data), MIB // 4):
            piece = memoryview(data)[start : start + MIB // 4]
            send(2, struct.pack(">BI", STDIN, len(piece)), piece)
        send(2, struct.pack(">BI", END_OF_INPUT, 0))
        return output_of(read)


def json_in(server: ours.Server, run: str, data: bytes) -> None:
    """Built as the SDK builds it: base64 needs no escapes, so it does not go through `json`."""
    fields = json.dumps(ours.HOLDER | {"argv": STORE}).encode()
    body = b"".join([fields[:-1], b', "stdin_b64": "', base64.b64encode(data), b'"}'])
    expect(server.client.call("POST", f"/v1/runs/{run}/exec", body)["exit_code"], 0)


def transfers(binary: str, database: ours.Postgres) -> Iterator[Row]:
    data = log_lines()
    text, counted = data.decode(), f"{SIZE}\n".encode()
    with (
        ours.server(binary, SANDBOX_DATABASE_URL=database.url) as server,
        peers.idle_container() as container,
        peers.swe_rex() as rex,
    ):
        run = server.lease()
        file, docker = (
            f"/v1/runs/{run}/files?{ours.QUERY}&path=/tmp/data",
            partial(peers.docker_exec, container),
        )
        contests: list[tuple[str, Callable[[], object], str, Callable[[], object]]] = [
            (
                "in, as a file",
                lambda: expect(server.client.call("PUT", file, data)["size"], SIZE),
                "Docker's exec",
                lambda: docker(STORE, data),
            ),
            (
                "out, as a file",
                lambda: expect(server.client.open("GET", file).read(), data),
                "Docker's exec",
                lambda: expect(docker(CAT), data),
            ),
            (
                "in, by stream",
                lambda: expect(stream_in(server, run, data), counted),
                "Docker's exec",
                lambda: expect(docker(COUNT, data), counted),
            ),
            (
                "out, by stream",
                lambda: expect(stream_out(server, run), data),
                "Docker's exec",
                lambda: expect(docker(CAT), data),
            ),
            (
                "in, as JSON",
                lambda: json_in(server, run, data),
                "SWE-ReX",
                lambda: rex.call("POST", "/write_file", {"path": "/tmp/data", "content": text}),
            ),
            (
                "out, as JSON",
                lambda: expect(server.execute(run, argv=CAT, output_budget=SIZE)["output"], text),
                "SWE-ReX",
                lambda: expect(peers.swe_rex_execute(rex, CAT), text),
            ),
        ]
        for way, our_work, peer, their_work in contests:
            mine, theirs = race(20, our_work, their_work)
            expect(server.client.open("GET", file).read(), data)
            yield faster(f"32 MiB {way}", mine, peer, theirs, 2)
