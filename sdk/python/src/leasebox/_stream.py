"""A command's output as it is written: each byte once, across dropped connections and restarts."""

import json
import struct
from collections.abc import Awaitable, Callable
from typing import Generic, Self, TypeVar, Unpack
from urllib.parse import quote

from ._commands import abandon, describe
from ._errors import ConnectionLost, foreign, refusal
from ._http import Exchange, Fields
from ._io import finish
from ._session import Session
from ._types import Chunk, Command, CommandOptions, Ending, decode

_HEAD = struct.Struct(">BI")
_POSITION, _STDOUT, _STDERR, _ENDING, _PROBLEM, _CAUGHT_UP = range(6)
# Far more than a server puts in one.
_MAX_FRAME = 8 << 20


class _Reader:
    """Reads at its caller's pace, which holds the command back."""

    def __init__(
        self,
        box: Session,
        command_id: str,
        connect: Callable[[Fields, int], Awaitable[Exchange]],
        *,
        offset: int,
        owns_command: bool,
    ) -> None:
        self.command_id = command_id
        self.offset = offset
        """Of the next byte, counting stdout and stderr together."""
        self.ending: Ending | None = None
        """How the command ended, once all of its output has been read."""
        self._box, self._connect, self._owns_command = box, connect, owns_command
        self._pin: Fields | None = None
        self._exchange: Exchange | None = None
        self._unread = bytearray()
        self._is_over = False

    async def _begin(self) -> None:
        pin = self._pin = await self._box._enter()
        try:
            await self._box._within(pin, lambda: self._connected(pin))
        except BaseException as error:
            if not isinstance(error, Exception):
                await self._end()
            raise

    async def _end(self) -> None:
        self._pin = None
        self._hang_up()
        if self._owns_command and not self.ending:
            await abandon(self._box, self.command_id, has_started=self.offset > 0)

    async def _next(self) -> Chunk | None:
        if (pin := self._pin) is None:
            raise RuntimeError("read a stream inside its `with` block")
        return None if self._is_over else await self._box._within(pin, lambda: self._attempt(pin))

    async def _connected(self, pin: Fields) -> Exchange:
        if not self._exchange:
            self._exchange = await self._connect(pin, self.offset)
            # A command may be silent for as long as it likes.
            self._exchange.timeout = None
        return self._exchange

    def _hang_up(self) -> None:
        if self._exchange:
            self._exchange.close()
        self._exchange = None
        self._unread.clear()

    async def _attempt(self, pin: Fields) -> Chunk | None:
        try:
            return await self._chunk(await self._connected(pin))
        except BaseException:
            self._hang_up()
            raise

    async def _chunk(self, exchange: Exchange) -> Chunk | None:
        while True:
            kind, payload = await self._frame(exchange)
            if kind in (_STDOUT, _STDERR):
                chunk = Chunk("stdout" if kind == _STDOUT else "stderr", payload, self.offset)
                self.offset += len(payload)
                return chunk
            if kind == _POSITION:
                self.offset = json.loads(payload)["offset"]
            elif kind == _PROBLEM:
                raise refusal(exchange.status, payload)
            elif kind in (_ENDING, _CAUGHT_UP):
                await exchange.rest()
                self.ending = decode(Ending, json.loads(payload)) if kind == _ENDING else None
                self._is_over = True
                return None

    async def _frame(self, exchange: Exchange) -> tuple[int, bytes]:
        kind, size = _HEAD.unpack(await self._take(exchange, _HEAD.size))
        if size > _MAX_FRAME:
            raise foreign(exchange.status)
        return kind, await self._take(exchange, size)

    async def _take(self, exchange: Exchange, size: int) -> bytes:
        while len(self._unread) < size:
            if not (piece := await exchange.read()):
                raise ConnectionLost("the stream was cut short")
            self._unread += piece
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


class Stream(_Reader):
    """Enter it with `with`, and iterate over its chunks."""

    def __enter__(self) -> Self:
        finish(self._begin())
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._end())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if chunk := finish(self._next()):
            return chunk
        raise StopIteration


class AsyncStream(_Reader):
    """Enter it with `async with`, and iterate over its chunks."""

    async def __aenter__(self) -> Self:
        await self._begin()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if chunk := await self._next():
            return chunk
        raise StopAsyncIteration


ReaderT = TypeVar("ReaderT", bound=_Reader)


class Streaming(Session, Generic[ReaderT]):
    _reader: type[ReaderT]

    def stream(self, command: Command, **options: Unpack[CommandOptions]) -> ReaderT:
        """Runs a command, and gives its exact output as it comes. Leaving the block stops it."""
        request, path = describe(command, options), f"{self._path}/stream"

        async def connect(pin: Fields, offset: int) -> Exchange:
            return await self._pool.open("POST", path, {"offset": offset}, {**pin, **request})

        return self._reader(self, request["command_id"], connect, offset=0, owns_command=True)

    def logs(self, command_id: str, *, offset: int = 0, follow: bool = False) -> ReaderT:
        """Gives what a spawned command has written or, with `follow`, all up to its end."""
        path = f"{self._path}/commands/{quote(command_id, safe='')}/logs"

        async def connect(pin: Fields, offset: int) -> Exchange:
            return await self._pool.open("GET", path, {**pin, "offset": offset, "follow": json.dumps(follow)})

        return self._reader(self, command_id, connect, offset=offset, owns_command=False)
