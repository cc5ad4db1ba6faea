"""All that differs between the blocking client and the asyncio one.

Everything else is written once, as coroutines over an `IO`. With `Blocking` none of them ever
suspends, so `finish` runs one to its end with no event loop.
"""

import asyncio
import selectors
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from ._endpoint import Endpoint

T = TypeVar("T")

PIECE = 256 << 10
_CONNECT_SECONDS = 10
# Unlike epoll it needs no descriptor, and unlike select it takes any.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Wire(Protocol):
    async def send(self, data: bytes, timeout: float | None) -> None: ...
    async def receive(self, timeout: float | None) -> bytes: ...
    def is_quiet(self) -> bool:
        """False once the server has hung up on an idle connection."""

    def close(self) -> None: ...


class IO(Protocol):
    async def connect(self, server: Endpoint) -> Wire: ...
    async def sleep(self, seconds: float) -> None: ...
    async def offload(self, work: Callable[[], T]) -> T:
        """Does work that blocks."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking call was suspended")


class Blocking:
    async def connect(self, server: Endpoint) -> Wire:
        sock = socket.create_connection((server.host, server.port), _CONNECT_SECONDS)
        _tune(sock)
        return _SocketWire(server.tls.wrap_socket(sock, server_hostname=server.host) if server.tls else sock)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 (blocking is the point)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()


class _SocketWire:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    async def send(self, data: bytes, timeout: float | None) -> None:
        self._socket.settimeout(timeout)
        self._socket.sendall(data)

    async def receive(self, timeout: float | None) -> bytes:
        self._socket.settimeout(timeout)
        return self._socket.recv(64 << 10)

    def is_quiet(self) -> bool:
        with _Selector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return not selector.select(0)

    def close(self) -> None:
        self._socket.close()


class Asyncio:
    async def connect(self, server: Endpoint) -> Wire:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                server.host, server.port, ssl=server.tls, limit=PIECE
            )
        _tune(writer.get_extra_info("socket"))
        return _StreamWire(reader, writer)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


class _StreamWire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, data: bytes, timeout: float | None) -> None:
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size() or self._writer.is_closing():
            async with asyncio.timeout(timeout):
                await self._writer.drain()

    async def receive(self, timeout: float | None) -> bytes:
        async with asyncio.timeout(timeout):
            return await self._reader.read(PIECE)

    def is_quiet(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    def close(self) -> None:
        self._writer.transport.abort()


def _tune(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A long command is silent on the wire, and a firewall forgets a silent connection.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
