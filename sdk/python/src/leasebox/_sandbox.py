"""The two clients: the same calls, awaited or blocking."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from . import _commands, _files
from ._io import Asyncio, Blocking, finish
from ._session import Session
from ._stream import AsyncStream, Stream, Streaming

P = ParamSpec("P")
T = TypeVar("T")


class AsyncSandbox(Streaming[AsyncStream]):
    """A run's sandbox, for the length of an `async with` block. The tasks of one loop may share it."""

    _io = Asyncio()
    _reader = AsyncStream

    open = Session._open
    close = Session._close

    run = _commands.run
    spawn = _commands.spawn
    status = _commands.status
    commands = _commands.commands
    cancel = _commands.cancel

    read = _files.read
    write = _files.write
    stat = _files.stat
    listdir = _files.listdir
    remove = _files.remove
    upload = _files.upload
    download = _files.download
    pack = _files.pack
    unpack = _files.unpack

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        await self._exit(error)


def _blocking(
    call: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Session, P], T]:
    @wraps(call)
    def method(box: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(call(box, *args, **kwargs))

    return method


class Sandbox(Streaming[Stream]):
    """A run's sandbox, for the length of a `with` block. Threads may share it."""

    _io = Blocking()
    _reader = Stream

    open = _blocking(Session._open)
    close = _blocking(Session._close)

    run = _blocking(_commands.run)
    spawn = _blocking(_commands.spawn)
    status = _blocking(_commands.status)
    commands = _blocking(_commands.commands)
    cancel = _blocking(_commands.cancel)

    read = _blocking(_files.read)
    write = _blocking(_files.write)
    stat = _blocking(_files.stat)
    listdir = _blocking(_files.listdir)
    remove = _blocking(_files.remove)
    upload = _blocking(_files.upload)
    download = _blocking(_files.download)
    pack = _blocking(_files.pack)
    unpack = _blocking(_files.unpack)

    def __enter__(self) -> Self:
        finish(self._open())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        finish(self._exit(error))
