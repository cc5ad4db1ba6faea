"""Keeps a lease alive."""

import logging
import threading
import time
from contextlib import closing

from ._endpoint import Endpoint
from ._errors import LeaseboxError, LeaseLost
from ._http import Fields, Pool
from ._io import Blocking, finish

log = logging.getLogger("leasebox")


class Renewal(threading.Thread):
    """A thread for the asyncio client too, so that a busy event loop does not cost the lease."""

    def __init__(self, server: Endpoint, path: str, request: Fields) -> None:
        super().__init__(name="leasebox-renewal", daemon=True)
        self.lost: LeaseLost | None = None
        self.stopping = threading.Event()
        self._server, self._path, self._request = server, path, request

    def run(self) -> None:
        ttl = self._request["ttl_seconds"]
        # Renewed this often, a lease has most of its time left for a restart of the server.
        pause, expiry = ttl / 6, time.monotonic() + ttl
        with closing(Pool(self._server, Blocking())) as pool:
            while time.monotonic() < expiry and not self.stopping.wait(pause):
                try:
                    finish(pool.ask("PUT", self._path, body=self._request, timeout=min(ttl, 10)))
                    pause, expiry = ttl / 6, time.monotonic() + ttl
                except LeaseLost as lost:
                    self.lost = lost
                    return
                except LeaseboxError as error:
                    log.warning("a lease was not renewed: %s", error)
                    pause = min(pause, 1)
        if time.monotonic() >= expiry:
            self.lost = LeaseLost(f"the lease was not renewed for {ttl} s", "lease_expired", "stop_work")
