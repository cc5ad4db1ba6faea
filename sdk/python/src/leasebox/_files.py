"""Files and trees. A relative path in the sandbox starts where commands do."""

import json
import os
import tarfile
from collections.abc import Awaitable, Callable
from functools import partial
from io import BytesIO, TextIOBase
from pathlib import Path, PurePosixPath
from secrets import token_hex
from tempfile import TemporaryFile
from typing import IO as File
from typing import Any, TypeVar

from ._errors import LeaseboxError, TooLarge
from ._http import Fields
from ._session import Session
from ._types import FileEntry, decode

T = TypeVar("T")

# A sandbox makes a sparse file of any size for nothing.
READ_LIMIT = 256 << 20
DOWNLOAD_LIMIT = 8 << 30


async def read(box: Session, /, path: str, *, limit: int = READ_LIMIT) -> bytes:
    """Returns a file's bytes, or raises `TooLarge` past `limit`."""
    content = BytesIO()
    await _get(box, "/files", path, content, limit)
    return content.getvalue()


async def write(
    box: Session, /, path: str, content: bytes | str | File[bytes], *, mode: int | str | None = None
) -> FileEntry:
    """Writes a file in one step, making its parents. By default its mode is the old one, or 644."""
    query = {"path": path, "mode": f"{mode:03o}" if isinstance(mode, int) else mode}
    body = content.encode() if isinstance(content, str) else content
    return decode(FileEntry, await _put(box, "/files", query, body))


async def stat(box: Session, /, path: str) -> FileEntry:
    """Describes what a path leads to."""
    return decode(FileEntry, await box._ask("GET", "/files/stat", {"path": path}))


async def listdir(box: Session, /, path: str = ".") -> list[FileEntry]:
    """Lists a directory by name. Links are not followed."""
    entries: list[FileEntry] = []
    after = None
    while True:
        page = await box._ask("GET", "/files/list", {"path": path, "after": after})
        entries += (decode(FileEntry, item) for item in page["items"])
        if not (after := page.get("next")):
            return entries


async def remove(box: Session, /, path: str, *, recursive: bool = False) -> None:
    """Removes a file, a link or an empty directory; with `recursive`, any directory."""
    await box._ask("DELETE", "/files", {"path": path, "recursive": json.dumps(recursive)}, repeatable=False)


async def pack(box: Session, /, path: str, archive: File[bytes], *, limit: int = DOWNLOAD_LIMIT) -> None:
    """Writes what a directory holds to `archive`, as tar. Do not trust it."""
    await _get(box, "/files/tree", path, archive, limit)


async def unpack(box: Session, /, path: str, archive: bytes | File[bytes]) -> None:
    """Unpacks uncompressed tar into a directory."""
    await _put(box, "/files/tree", {"path": path}, archive)


async def upload(box: Session, /, local: str | os.PathLike[str], path: str) -> None:
    """Copies a local file or directory to `path`, in constant memory."""
    source = Path(local).resolve()
    if source.is_dir():
        with TemporaryFile() as archive:
            await box._io.offload(partial(_archive, source, archive))
            await unpack(box, path, archive)
    else:
        with source.open("rb") as file:
            await write(box, path, file, mode=source.stat().st_mode & 0o777)


async def download(
    box: Session, /, path: str, local: str | os.PathLike[str], *, limit: int = DOWNLOAD_LIMIT
) -> list[str]:
    """Copies a file or directory to `local`, in constant memory, and writes nowhere else.

    A file goes inside `local` if that is a directory. Links in a directory are left out, and
    their names returned: they could lead anywhere here.
    """
    target = Path(local)
    entry = await stat(box, path)
    if entry.type == "directory":
        with TemporaryFile() as archive:
            await pack(box, path, archive, limit=limit)
            return await box._io.offload(partial(_extract, archive, target))
    if target.is_dir():
        target /= PurePosixPath(path).name
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".leasebox-{token_hex(8)}"
    try:
        draft.touch(int(entry.mode, 8) & 0o755 | 0o600, exist_ok=False)
        if target.is_file():
            draft.chmod(target.stat().st_mode & 0o777 | 0o600)
        with draft.open("wb") as file:
            await _get(box, "/files", path, file, limit)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return []


def _archive(directory: Path, archive: File[bytes]) -> None:
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for entry in directory.iterdir():
            tar.add(entry, entry.name)
    archive.seek(0)


def _extract(archive: File[bytes], directory: Path) -> list[str]:
    left_out = []

    def plain(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        if member.isdir() or (member.isfile() and not member.issparse()):
            return tarfile.data_filter(member, destination)
        left_out.append(member.name)
        return None

    archive.seek(0)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            tar.extractall(directory, filter=plain)
    except tarfile.TarError as error:
        raise LeaseboxError(f"the sandbox's tree cannot be unpacked here: {error}") from error
    return left_out


async def _put(box: Session, route: str, query: Fields, body: bytes | File[bytes]) -> Any:
    pin = await box._enter()
    if isinstance(body, bytearray | memoryview):
        body = bytes(body)

    def send() -> Awaitable[Any]:
        return box._pool.ask("PUT", box._path + route, {**pin, **query}, body)

    return await box._within(pin, send if isinstance(body, bytes) else _from_the_start(body, send))


async def _get(box: Session, route: str, path: str, file: File[bytes], limit: int) -> None:
    pin = await box._enter()

    async def receive() -> None:
        size = 0
        file.truncate()
        with await box._pool.open("GET", box._path + route, {**pin, "path": path}) as exchange:
            while piece := await exchange.read():
                if (size := size + len(piece)) > limit:
                    raise TooLarge(f"{path!r} holds more than the limit of {limit} bytes")
                file.write(piece)

    await box._within(pin, _from_the_start(file, receive))


def _from_the_start(file: File[bytes], attempt: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
    """Rewinds `file` for each attempt: a retry must not go on from where the last one broke off."""
    if isinstance(file, TextIOBase | str | os.PathLike) or not file.seekable():
        raise TypeError("give a file that is open in binary mode and can seek")
    start = file.tell()

    def rewound() -> Awaitable[T]:
        file.seek(start)
        return attempt()

    return rewound
