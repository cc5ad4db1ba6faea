"""HTTP/1.1 on kept-alive connections straight to the server, through no proxy."""

import json
import os
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import IO as File
from typing import Any, Self, TypeAlias
from urllib.parse import urlencode

import h11

from ._endpoint import Endpoint
from ._errors import ConnectionLost, Unreachable, foreign, refusal
from ._io import IO, PIECE, Wire

Fields: TypeAlias = Mapping[str, Any]
Body: TypeAlias = Fields | bytes | File[bytes] | None

TIMEOUT = 60.0
_MAX_IDLE = 16
# JSON spends at most six bytes on each of a command's 160 MiB.
_MAX_REPLY = 1 << 30


class Base64:
    """A field's bytes. Base64 needs no escapes, and `json` would take far longer to find that out."""

    def __init__(self, data: bytes) -> None:
        self.encoded = b64encode(data)


class Pool:
    """Threads may share it: each exchange takes a connection for itself."""

    def __init__(self, server: Endpoint, io: IO) -> None:
        self.server, self.io = server, io
        self.has_connected = False
        self.idle: deque[Wire] = deque()
        self._headers = [("host", server.authority)]
        if server.token:
            self._headers.append(("authorization", f"Bearer {server.token}"))

    async def open(
        self, method: str, path: str, query: Fields | None = None, body: Body = None, timeout: float = TIMEOUT
    ) -> "Exchange":
        """Sends a request, and returns once its reply has begun as a success."""
        target = self.server.prefix + path
        if query:
            target += "?" + urlencode({name: value for name, value in query.items() if value is not None})
        media_type = "application/octet-stream"
        if isinstance(body, Mapping):
            body, media_type = _to_json(body), "application/json"
        headers = [*self._headers, ("content-type", media_type)]
        if isinstance(body, bytes):
            headers.append(("content-length", str(len(body))))
        elif body is not None:
            headers.append(("transfer-encoding", "chunked"))
        request = h11.Request(method=method, target=target, headers=headers)

        exchange = Exchange(self, await self._wire(), timeout)
        try:
            await exchange.begin(request, b"" if body is None else body)
        except BaseException:
            exchange.close()
            raise
        return exchange

    async def ask(
        self, method: str, path: str, query: Fields | None = None, body: Body = None, timeout: float = TIMEOUT
    ) -> Any:
        """Sends a request, and returns the JSON of its reply."""
        with await self.open(method, path, query, body, timeout) as exchange:
            try:
                return json.loads(await exchange.rest())
            except ValueError:
                raise foreign(exchange.status) from None

    def close(self) -> None:
        while wire := self._take_idle():
            wire.close()

    def _take_idle(self) -> Wire | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None

    async def _wire(self) -> Wire:
        while wire := self._take_idle():
            if wire.is_quiet():
                return wire
            wire.close()
        try:
            wire = await self.io.connect(self.server)
        except OSError as error:
            remedy = "start `leasebox serve`, or set SANDBOX_RUNNER_URL"
            raise Unreachable(f"cannot reach {self.server.authority}: {error!r}; {remedy}") from error
        self.has_connected = True
        return wire


class Exchange:
    """One request and its reply. Closing it keeps the connection only if both were whole."""

    def __init__(self, pool: Pool, wire: Wire, timeout: float) -> None:
        self.status = 0
        self.timeout: float | None = timeout
        """The longest silence."""
        self._pool, self._wire = pool, wire
        self._http = h11.Connection(h11.CLIENT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def begin(self, request: h11.Request, body: bytes | File[bytes]) -> None:
        # A server that refuses a body may hang up on the rest, and its reply says why.
        with suppress(ConnectionLost):
            if isinstance(body, bytes) and len(body) <= PIECE:
                await self._send(request, h11.Data(body), h11.EndOfMessage())
            else:
                await self._send_in_pieces(request, body)
        while not isinstance(head := await self._event(), h11.Response):
            pass
        self.status = head.status_code
        if self.status != 200:
            raise refusal(self.status, await self.rest())

    async def read(self) -> bytes:
        """The next piece of the reply's body, which is empty at its end."""
        event = await self._event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def rest(self) -> bytes:
        pieces, size = [], 0
        while piece := await self.read():
            pieces.append(piece)
            if (size := size + len(piece)) > _MAX_REPLY:
                raise foreign(self.status)
        return b"".join(pieces)

    def close(self) -> None:
        is_whole = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        if is_whole and len(self._pool.idle) < _MAX_IDLE:
            self._pool.idle.append(self._wire)
        else:
            self._wire.close()

    async def _send_in_pieces(self, request: h11.Request, body: bytes | File[bytes]) -> None:
        await self._send(request)
        if isinstance(body, bytes):
            for start in range(0, len(body), PIECE):
                await self._send(h11.Data(body[start : start + PIECE]))
        else:
            while piece := await self._pool.io.offload(lambda: body.read(PIECE)):
                await self._send(h11.Data(piece))
        await self._send(h11.EndOfMessage())

    async def _send(self, *events: h11.Event) -> None:
        try:
            await self._wire.send(b"".join([self._http.send(event) or b"" for event in events]), self.timeout)
        except OSError as error:
            raise _lost(error) from error

    async def _event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._wire.receive(self.timeout))
        except (OSError, h11.RemoteProtocolError) as error:
            raise _lost(error) from error
        return event


def _to_json(fields: Fields) -> bytes:
    """Beside a `Base64` there must be another field."""
    plain = {name: value for name, value in fields.items() if not isinstance(value, Base64)}
    pieces = [json.dumps(plain, default=os.fspath).encode()[:-1]]
    for name in fields.keys() - plain.keys():
        pieces += [f', "{name}": "'.encode(), fields[name].encoded, b'"']
    return b"".join([*pieces, b"}"])


def _lost(cause: Exception) -> ConnectionLost:
    what = "the server did not answer in time" if isinstance(cause, TimeoutError) else "the connection broke"
    return ConnectionLost(f"{what}; the request may have been served")
