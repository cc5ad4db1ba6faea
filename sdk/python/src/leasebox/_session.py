"""A run's lease, and the rules that every call into its sandbox obeys."""

import copy
import secrets
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar
from urllib.parse import quote

from . import _endpoint
from ._errors import LeaseboxError, SandboxReplaced, Unreachable
from ._http import TIMEOUT, Fields, Pool
from ._io import IO
from ._renewal import Renewal, log
from ._retry import patiently

T = TypeVar("T")
Status: TypeAlias = Literal["completed", "failed", "cancelled", "interrupted", "pending", "yielded"]

_START_SECONDS = 120


class Session:
    _io: ClassVar[IO]

    def __init__(
        self,
        run_id: str | None = None,
        *,
        uid: str = "sdk",
        owner: str | None = None,
        workdir: str | None = None,
        sandbox_class: str | None = None,
        thread_id: str | None = None,
        ttl: int = 60,
        lease: bool = True,
        url: str | None = None,
        token: str | None = None,
        patience: float = 30,
    ) -> None:
        """Describes a run. Nothing is sent until it is opened.

        Args:
            run_id: By default a random one.
            uid: The user whose workspace and skills the run sees.
            owner: Who holds the lease. By default a random name.
            workdir: A directory of the user's workspace to mount. Its files outlast the run.
            sandbox_class: By default `default`.
            thread_id: Runs of one thread wait for each other's cleanup.
            ttl: Seconds by which the sandbox outlives this process, if it dies.
            lease: False if something else takes, renews and releases the lease for `owner`.
            url: By default SANDBOX_RUNNER_URL, or else http://127.0.0.1:8090.
            token: By default SANDBOX_RUNNER_TOKEN, or else the one that a local server generated.
            patience: Seconds to go on retrying while the server is away or busy.
        """
        if not lease and not (run_id and owner):
            raise ValueError("with lease=False, give the run_id and the owner that holds its lease")
        self.run_id = f"run-{secrets.token_hex(6)}" if run_id is None else run_id
        self.uid = uid
        self.owner = f"sdk-{secrets.token_hex(6)}" if owner is None else owner
        self.workdir = workdir
        self._holder = {"uid": uid, "owner": self.owner, "workdir": workdir}
        self._terms = {**self._holder, "class": sandbox_class, "thread_id": thread_id, "ttl_seconds": ttl}
        self._takes_lease = lease
        self._path = f"/v1/runs/{quote(self.run_id, safe='')}"
        self._pool = Pool(_endpoint.find(url, token), self._io)
        self._patience = patience
        self._is_open = False
        self._renewal: Renewal | None = None
        self._sandbox_id: str | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.run_id!r}, uid={self.uid!r}, owner={self.owner!r})"

    def raise_if_lost(self) -> None:
        """Raises `LeaseLost` if a renewal has found the lease gone. It sends nothing."""
        if self._renewal and self._renewal.lost:
            raise copy.copy(self._renewal.lost)

    async def _open(self) -> None:
        """Takes the lease and keeps it alive. The sandbox starts meanwhile."""
        if self._is_open:
            raise RuntimeError("the sandbox is open already")
        if self._takes_lease:
            path = f"{self._path}/lease"
            try:
                await self._retry(lambda: self._pool.ask("PUT", path, body=self._terms))
            except BaseException:
                self._pool.close()
                raise
            self._renewal = Renewal(self._pool.server, path, self._terms)
            self._renewal.start()
            # One that is dropped unclosed lets its lease lapse.
            weakref.finalize(self, self._renewal.stopping.set)
        self._is_open, self._sandbox_id = True, None

    async def _close(self, status: Status = "completed") -> None:
        """Ends the run, and returns once its processes are stopped.

        After `pending` or `yielded` its lease can be taken again. Raises `LeaseLost` if the lease
        went before this.
        """
        was_open, self._is_open = self._is_open, False
        try:
            if was_open and self._renewal:
                await self._release(self._renewal, status)
        finally:
            self._pool.close()

    async def _exit(self, error: BaseException | None) -> None:
        if error is None:
            return await self._close()
        try:
            await self._close("failed" if isinstance(error, Exception) else "cancelled")
        except LeaseboxError as second:
            if not isinstance(error, type(second)):
                error.add_note(f"leasebox: also, {second}")

    async def _release(self, renewal: Renewal, status: Status) -> None:
        renewal.stopping.set()
        # A renewal that came after the release would take a yielded run again.
        await self._io.offload(renewal.join)
        self.raise_if_lost()
        query = {"uid": self.uid, "owner": self.owner, "status": status}
        try:
            await patiently(
                self._pool,
                min(self._patience, 5),
                lambda: self._pool.ask("DELETE", f"{self._path}/lease", query),
            )
        except Unreachable as error:
            log.warning("the lease of %s was not released, and will lapse: %s", self.run_id, error)

    async def _retry(self, attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True) -> T:
        return await patiently(self._pool, self._patience, attempt, repeatable=repeatable)

    async def _enter(self) -> Fields:
        """Waits for the sandbox, and returns the fields that keep a request from any other."""
        if not self._is_open:
            raise RuntimeError("the sandbox is not open: use it in a `with` block, or call open()")
        self.raise_if_lost()
        if not (sandbox_id := self._sandbox_id):
            path, timeout = f"{self._path}/sandbox", TIMEOUT + _START_SECONDS
            started = await self._retry(lambda: self._pool.ask("POST", path, None, self._holder, timeout))
            sandbox_id = self._sandbox_id = started["sandbox_id"]
        return {**self._holder, "sandbox_id": sandbox_id}

    async def _within(
        self, pin: Fields, attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True
    ) -> T:
        """Retries a request that carries `pin`. Its caller hears of a replacement once."""
        try:
            return await self._retry(attempt, repeatable=repeatable)
        except SandboxReplaced:
            if self._sandbox_id == pin["sandbox_id"]:
                self._sandbox_id = None
            raise

    async def _ask(self, method: str, route: str, query: Fields, *, repeatable: bool = True) -> Any:
        pin = await self._enter()
        return await self._within(
            pin, lambda: self._pool.ask(method, self._path + route, {**pin, **query}), repeatable=repeatable
        )
