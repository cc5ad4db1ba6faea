"""What the SDK adds to a command, beside a client that writes prepared bytes to a socket."""

import asyncio
import json
import socket
import time
from statistics import median

from harness import done, serving

from leasebox import AsyncSandbox, Sandbox

ROUNDS = 1000


def bare(server, box):
    connection = socket.create_connection(server.address)
    body = json.dumps({"uid": box.uid, "owner": box.owner, "argv": ["true"]})
    request = (
        f"POST /v1/runs/{box.run_id}/exec HTTP/1.1\r\nhost: bare\r\nauthorization: Bearer {server.token}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    ).encode()

    def run():
        connection.sendall(request)
        reply = connection.recv(4096)
        assert reply.startswith(b"HTTP/1.1 200"), reply
        while not reply.endswith((b"}", b"\r\n0\r\n\r\n")):
            reply += connection.recv(4096)

    return run


async def main():
    with serving() as server, Sandbox(url=server.url, token=server.token) as box:
        same = {"owner": box.owner, "lease": False, "url": server.url, "token": server.token}
        async with AsyncSandbox(box.run_id, **same) as twin:
            clients = {
                "bare socket": bare(server, box),
                "Sandbox": lambda: box.run(["true"], check=True),
                "AsyncSandbox": lambda: twin.run(["true"], check=True),
            }
            samples = {name: [] for name in clients}
            for _ in range(ROUNDS):
                for name, run in clients.items():
                    wall, cpu = time.perf_counter(), time.thread_time()
                    await done(run())
                    samples[name].append((time.perf_counter() - wall, time.thread_time() - cpu))

    medians = {
        name: [1000 * median(it) for it in zip(*pairs, strict=True)] for name, pairs in samples.items()
    }
    print(f"Medians of {ROUNDS} interleaved commands, in ms\n{'':14}{'total':>8}{'added':>8}{'own CPU':>9}")
    for name, (wall, cpu) in medians.items():
        print(f"{name:14}{wall:8.2f}{wall - medians['bare socket'][0]:8.2f}{cpu:9.2f}")


if __name__ == "__main__":
    asyncio.run(main())
