"""A sandbox client for the OpenAI Agents SDK. Needs the extra `leasebox[openai-agents]`."""

import asyncio
import io
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal, cast
from uuid import uuid4

from agents.sandbox import errors
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxClient, BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User
from agents.sandbox.util.tar_utils import should_skip_tar_member

from . import AsyncSandbox, FileNotFound, LeaseboxError, LeaseLost

__all__ = ["LeaseboxSandboxClient", "LeaseboxSessionState"]

# In place of the SDK's /workspace, as a sandbox's root is read-only.
_ROOT = "/home/user/workspace"
_OUTPUT_BUDGET = 64 << 20


class LeaseboxSessionState(SandboxSessionState):
    type: Literal["leasebox"] = "leasebox"
    run_id: str | None = None
    owner: str | None = None


class LeaseboxSandboxClient(BaseSandboxClient[None]):
    """Gives each session a run, whose lease it keeps until the session is shut down."""

    backend_id = "leasebox"
    supports_default_options = True

    def __init__(
        self,
        *,
        sandbox_class: str | None = None,
        uid: str = "sdk",
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        # No workdir: restoring a snapshot empties the workspace first, which would lose its files.
        self._sandbox = partial(AsyncSandbox, sandbox_class=sandbox_class, uid=uid, url=url, token=token)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root == Manifest().root:
            manifest = manifest.model_copy(update={"root": _ROOT})
        session_id = uuid4()
        snapshot = resolve_snapshot(snapshot, str(session_id))
        return await self.resume(
            LeaseboxSessionState(session_id=session_id, snapshot=snapshot, manifest=manifest)
        )

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, LeaseboxSessionState):
            raise TypeError(f"cannot resume a session of the type {state.type!r}")
        state.assert_path_grants_rebound()
        session = _Session(state, self._sandbox)
        await session._ensure_backend_started()
        return self._wrap_session(session)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session._inner._shutdown_backend()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, LeaseboxSessionState)


class _Session(BaseSandboxSession):
    state: LeaseboxSessionState
    _box: AsyncSandbox

    def __init__(self, state: LeaseboxSessionState, sandbox: Callable[..., AsyncSandbox]) -> None:
        self.state, self._sandbox = state, sandbox
        self._is_open = False
        self._env: dict[str, str] = {}

    async def _ensure_backend_started(self) -> None:
        """Goes on with the state's run if its lease still stands, or else starts another."""
        if self._is_open:
            return
        self._env = await self.state.manifest.environment.resolve()
        box = self._sandbox(self.state.run_id, owner=self.state.owner)
        try:
            await box.open()
        except LeaseLost:
            box = self._sandbox()
            await box.open()
        self._set_start_state_preserved(box.run_id == self.state.run_id)
        self.state.run_id, self.state.owner = box.run_id, box.owner
        # Makes the SDK look: even a run that lives may have had its sandbox replaced.
        self.state.workspace_root_ready = False
        self._box, self._is_open = box, True

    async def _prepare_backend_workspace(self) -> None:
        await self._box.run(["mkdir", "-p", "--", self.state.manifest.root], check=True)

    async def _shutdown_backend(self) -> None:
        self._is_open = False
        with suppress(LeaseLost):
            await self._box.close()

    async def running(self) -> bool:
        try:
            return self._is_open and bool(await self._box.stat("/"))
        except LeaseboxError:
            return False

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse_other(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        output = {"stdout": bytearray(), "stderr": bytearray()}
        stream = self._box.stream(
            [str(word) for word in command],
            cwd=self.state.manifest.root,
            env=self._env,
            timeout=None if timeout is None else min(max(timeout, 1), 3600),
            output_budget=_OUTPUT_BUDGET,
        )
        with _raising(partial(errors.ExecTransportError, command=command)):
            async with stream:
                async for chunk in stream:
                    output[chunk.pipe] += chunk.data
        assert stream.ending
        if stream.ending.ended_by == "timeout":
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        note = b"\n[output past 64 MiB was dropped]\n" if stream.ending.truncated else b""
        stdout, stderr = bytes(output["stdout"]), bytes(output["stderr"]) + note
        return ExecResult(stdout=stdout, stderr=stderr, exit_code=stream.ending.exit_code)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_other(user)
        inside = await self._validate_path_access(path)
        with _raising(partial(errors.WorkspaceArchiveReadError, path=path)):
            try:
                return io.BytesIO(await self._box.read(inside.as_posix()))
            except FileNotFound as error:
                raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_other(user)
        inside = await self._validate_path_access(path, for_write=True)
        content = await asyncio.to_thread(coerce_write_payload(path=path, data=data).stream.read)
        with _raising(partial(errors.WorkspaceArchiveWriteError, path=path)):
            await self._box.write(inside.as_posix(), content)

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        """Follows links in the sandbox, so that none leads around the manifest's grants."""
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        with TemporaryFile() as whole, _raising(partial(errors.WorkspaceArchiveReadError, path=Path(root))):
            await self._box.pack(root, whole)
            return await asyncio.to_thread(_without, self._persist_workspace_skip_relpaths(), whole)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self.state.manifest.root
        with _raising(partial(errors.WorkspaceArchiveWriteError, path=Path(root))):
            await self._box.unpack(root, cast(IO[bytes], data) if data.seekable() else data.read())


def _without(ephemeral: set[Path], archive: IO[bytes]) -> io.IOBase:
    archive.seek(0)
    kept = TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with tarfile.open(fileobj=archive, mode="r:") as source, tarfile.open(fileobj=kept, mode="w") as sink:
        for member in source:
            if not should_skip_tar_member(member.name, skip_rel_paths=ephemeral, root_name=None):
                sink.addfile(member, source.extractfile(member) if member.isfile() else None)
    kept.seek(0)
    return kept


def _refuse_other(user: str | User | None) -> None:
    if (user.name if isinstance(user, User) else user) not in (None, "user"):
        raise ValueError("a leasebox sandbox has one user, named 'user'")


@contextmanager
def _raising(kind: Callable[..., Exception]) -> Iterator[None]:
    try:
        yield
    except LeaseboxError as error:
        raise kind(cause=error, context={"reason": str(error)}) from error
